"""One step of training: the loss, and the optimisers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lidar_detection_py.simulation.shapes import BICYCLE, PEDESTRIAN
from starter_training.layout import CROP
from starter_training.networks import CHANNELS, Model
from starter_training.render import Renderer

LOSSES = ("scores", "centre", "size", "axis", "direction")
_CLASS_WEIGHTS = {PEDESTRIAN: 5, BICYCLE: 2.5}  # they are the hardest to tell from clutter
_PEAK_RATE = 2.5e-3
_WEIGHT_DECAY = 0.1
_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


class Learner:
    """Trains a model on whatever a renderer holds.

    On a GPU, a step is one CUDA graph, since launching its kernels takes longer than running them.

    Attributes:
        losses: The running means of LOSSES.
    """

    def __init__(self, model: Model, renderer: Renderer) -> None:
        self._model = model
        self._renderer = renderer
        device = renderer.features.device
        self._is_cuda = device.type == "cuda"
        self.losses = torch.zeros(len(LOSSES), device=device)
        self._rate = torch.zeros((), device=device)
        self._progress = torch.zeros((), device=device)

        layers = [each for each in model.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
        hidden = [layer.weight for layer in layers if layer is not model.head.out]
        others = [p for p in model.parameters() if all(p is not weight for weight in hidden)]
        self._muon = _Muon(hidden)
        self._adam = torch.optim.AdamW(
            others, self._rate, (0.9, 0.99), weight_decay=0.01, fused=True, capturable=self._is_cuda
        )
        self._steps = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self, progress: float) -> None:
        """Learn from the batch. `progress` runs from 0 to 1 over the training."""
        self._rate.fill_(_PEAK_RATE * min(self._steps / 150, 1, 1.25 * (1 - progress)))
        self._progress.fill_(progress)
        self._steps += 1
        if not self._is_cuda:
            self._learn()
            return
        if self._graph is None:
            self._graph = self._captured()
        self._graph.replay()

    def _canvas(self) -> Tensor:
        """Return the batch's encoded pillars, spread over each view's square."""
        batch = self._renderer
        encoded = self._model.encoder.packed(batch.features, batch.count_of_pillar)
        if self._is_cuda:
            encoded = encoded.bfloat16()
        cells = encoded.new_zeros(batch.cells + 1, CHANNELS)
        cells.index_copy_(0, batch.cell_of_pillar, encoded)
        return cells[:-1].view(batch.size, CROP, CROP, CHANNELS).permute(0, 3, 1, 2)

    def _captured(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # cuDNN chooses its kernels, and Adam makes its state
                self._learn()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._learn()
        return graph

    def _learn(self) -> None:
        self._model.zero_grad()
        canvas = self._canvas()
        with torch.autocast("cuda", torch.bfloat16, self._is_cuda, cache_enabled=False):
            outputs = self._model.head.joined(canvas)
        losses = _losses(
            outputs.permute(0, 2, 3, 1).float(), self._renderer.targets, self._progress
        )
        losses.sum().backward()
        nn.utils.clip_grad_norm_(self._model.parameters(), 5)
        self._adam.step()
        self._muon.step(self._rate)
        self.losses.lerp_(losses.detach(), 0.02)


def _losses(outputs: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
    """Return LOSSES. Both tensors have their channels last."""
    classes = outputs.shape[-1] - 8
    logits, boxes, rotation = outputs.split([classes, 6, 2], dim=-1)
    scores, true_boxes, heading, box_weight, score_weight = targets.split([classes, 6, 2, 1, 1], -1)

    # The quality focal loss of Li et al., "Generalized Focal Loss", 2020. A cell should score less
    # the more its centre is off, so that the best box survives NMS, and none between two people.
    squared_miss = (boxes[..., :2].detach() - true_boxes[..., :2]).square().sum(-1, keepdim=True)
    tolerance = 0.25 + 0.25 * true_boxes[..., 4:5].exp()  # in cells, by the box's length
    peaks = (scores == 1).sum().clamp(min=1)
    scores = scores * torch.exp(-squared_miss / (2 * tolerance.square()))
    entropy = functional.binary_cross_entropy_with_logits(logits, scores, reduction="none")
    focal = entropy * (logits.sigmoid() - scores).square() * score_weight
    by_class = focal.sum((0, 1, 2))
    total = sum(_CLASS_WEIGHTS.get(label, 1) * by_class[label] for label in range(classes))
    score_loss = 1.3 * total / peaks

    weight = box_weight / box_weight.sum().clamp(min=1)
    errors = ((boxes - true_boxes).abs() * weight).sum((0, 1, 2))

    # A box whose front is in doubt must still lie along the right axis. Late in the training its
    # angle counts too, however short the vector. Early on, that would lock in wrong directions.
    is_vehicle = true_boxes[..., 4:5] > 0.3  # by the logarithm of its length
    weight = (weight * torch.where(is_vehicle, 1, 0.3))[..., 0]
    sine, cosine = rotation.unbind(-1)
    true_sine, true_cosine = heading.unbind(-1)
    along = sine * true_sine + cosine * true_cosine
    across = (sine * true_cosine - cosine * true_sine).abs()
    angle = across * (along.square() + across.square() + 0.02).rsqrt()
    axis_loss = ((0.6 * across + 0.5 * progress * angle) * weight).sum()
    direction_loss = 0.5 * ((1 - along).abs() * weight).sum()
    centre_loss = 0.6 * errors[:3].sum()
    return torch.stack([score_loss, centre_loss, errors[3:].sum(), axis_loss, direction_loss])


class _Muon:
    """Momentum whose update is made orthogonal (Jordan et al., "Muon", 2024), for hidden layers.

    All layers are padded with zeros to one size, and go through the iteration as one batch.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = weights
        rows = max(len(weight) for weight in weights)
        columns = max(weight[0].numel() for weight in weights)
        self._gradients = weights[0].new_zeros(len(weights), rows, columns)
        self._momentum = torch.zeros_like(self._gradients)

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for padded, weight in zip(self._gradients, self._weights, strict=True):
            _corner(padded, weight).copy_(weight.grad)
        self._momentum.lerp_(self._gradients, 1 - _MOMENTUM)
        updates = self._gradients.lerp(self._momentum, _MOMENTUM)
        updates /= updates.norm(dim=(1, 2), keepdim=True) + 1e-12
        a, b, c = _NEWTON_SCHULZ
        for _ in range(5):
            gram = updates @ updates.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            updates = torch.baddbmm(updates, polynomial, updates, beta=a)
        updates *= rate
        kept = 1 - rate * _WEIGHT_DECAY
        for padded, weight in zip(updates, self._weights, strict=True):
            # This gives an update about the size of Adam's.
            scale = 0.2 * max(len(weight), weight[0].numel()) ** 0.5
            weight.mul_(kept).sub_(_corner(padded, weight), alpha=scale)


def _corner(padded: Tensor, weight: Tensor) -> Tensor:
    """Return the part of a padded matrix that belongs to a weight, in the weight's shape."""
    return padded[: len(weight), : weight[0].numel()].view(weight.shape)
