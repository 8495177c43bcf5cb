"""Train the starter model on simulated scenes, and export it in Autoware's format.

python tools/train_starter.py train weights.pt --seconds 330     # PyTorch, a GPU and 16 cores
python tools/train_starter.py export weights.pt                  # PyTorch and onnx
"""

import argparse
import math
import os
import time
from collections.abc import Iterator

import numpy as np
import torch
import training_scenes
from torch import Tensor, nn
from torch.nn import functional

from lidar_detection_py.detection import DetectorConfig, Pillarizer, read_autoware_settings
from lidar_detection_py.detection.decode.heads import NAMES
from lidar_detection_py.detection.models import STARTER

CONFIG = DetectorConfig(**read_autoware_settings(STARTER, pillars=True))
BATCH = 16
VARIATIONS = 2  # of each simulated scan
PEAK_RATE = 3e-3


class Encoder(nn.Module):
    """A small PointNet, from the points of a pillar to 32 channels."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(9, 16)
        self.mix = nn.Linear(33, 32)
        self.register_buffer("scale", torch.tensor([0.01, 0.01, 1, 0, 4, 4, 2, 4, 4]))

    def forward(self, features: Tensor) -> Tensor:
        used = (features[..., :1] != 0).to(features.dtype)
        each = torch.relu(self.linear(features * self.scale)) * used
        count = used.sum(1).clamp(min=1)
        pooled = torch.cat([each.amax(1), each.sum(1) / count, count.log()], dim=1)
        return self.mix(pooled)[:, None]


def block(channels: int, out: int, layers: int, stride: int = 2, kernel: int = 3) -> nn.Sequential:
    """Return `layers` convolutions, of which the first has the stride and changes the channels."""
    parts = []
    for _ in range(layers):
        convolution = nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False)
        parts += [convolution, nn.BatchNorm2d(out), nn.ReLU()]
        channels = out
        stride = 1
    return nn.Sequential(*parts)


class Head(nn.Module):
    """A U-Net over the canvas, which ends in CenterPoint's outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([block(32, 48, 3), block(48, 96, 4), block(96, 128, 3)])
        self.up = nn.ModuleList([block(96, 48, 1, 1, 1), block(128, 96, 1, 1, 1)])
        self.merge = nn.ModuleList([block(48, 48, 2, 1), block(96, 96, 1, 1)])
        self.out = nn.Conv2d(48, len(CONFIG.class_names) + 8, 3, padding=1)
        self.out.bias.data[:-8] = -4.6  # scores start at 0.01

    def forward(self, canvas: Tensor) -> tuple[Tensor, ...]:
        levels = [canvas]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.up[::-1], self.merge[::-1], strict=True):
            x = merge(levels.pop() + functional.interpolate(up(x), scale_factor=2))
        outputs = self.out(x).split([len(CONFIG.class_names), 2, 1, 3, 2], dim=1)
        return *outputs, outputs[1] * 0  # one sweep shows no velocity


class Scenes(torch.utils.data.IterableDataset):
    """Endless batches: all points, each cloud's size, and the three stacked targets."""

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        rng = np.random.default_rng(torch.utils.data.get_worker_info().id)
        while True:
            scans = [training_scenes.scan(rng) for _ in range(BATCH)]
            for _ in range(VARIATIONS):
                varied = [training_scenes.vary(rng, points, boxes) for points, boxes, *_ in scans]
                wanted = [
                    training_scenes.targets(boxes, *scan[2:], CONFIG)
                    for (_, boxes), scan in zip(varied, scans, strict=True)
                ]
                clouds = [points for points, _ in varied]
                yield (
                    np.concatenate(clouds),
                    list(map(len, clouds)),
                    *map(np.stack, zip(*wanted, strict=True)),
                )


def loss_of(outputs: tuple[Tensor, ...], heat: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Return CenterPoint's focal loss on the heatmap, plus an L1 loss on the boxes."""
    logits = outputs[0].float()
    score = logits.sigmoid()
    is_peak = heat == 1
    hit = -functional.logsigmoid(logits) * (1 - score) ** 2
    miss = -functional.logsigmoid(-logits) * score**2 * (1 - heat) ** 4
    focal = torch.where(is_peak, hit, miss).sum() / is_peak.sum().clamp(min=1)

    boxes = torch.cat(outputs[1:5], dim=1).float()
    errors = (boxes[:, :6] - values[:, :6]).abs().sum(1)
    # Front and back look alike, so the axis counts for more than the direction along it.
    ahead = (boxes[:, 6:] - values[:, 6:]).abs().sum(1)
    behind = (boxes[:, 6:] + values[:, 6:]).abs().sum(1)
    errors = errors + torch.minimum(ahead, behind) + 0.2 * ahead
    return focal + 0.5 * (errors * weights).sum() / weights.sum().clamp(min=1)


def canvas_of(clouds: tuple[Tensor, ...], pillarize: Pillarizer, encoder: Encoder) -> Tensor:
    """Encode a batch's pillars, and scatter them in a way that gradients can pass."""
    features = []
    indices = []
    for cloud in clouds:
        pillars = pillarize(cloud)
        index = torch.from_dlpack(pillars.index_of_cell)
        earlier_pillars = sum(map(len, features))
        indices.append(torch.where(index < 0, -1, index + earlier_pillars))
        features.append(torch.from_dlpack(pillars.features).clone())
    encoded = encoder(torch.cat(features))[:, 0]
    index = torch.stack(indices).flatten()
    (cells,) = (index >= 0).nonzero(as_tuple=True)
    canvas = encoded.new_zeros(len(index), 32)
    canvas = canvas.index_copy(0, cells, encoded.index_select(0, index[cells]))
    return canvas.view(-1, *CONFIG.pillar_grid, 32).permute(0, 3, 1, 2)


def train(path: str, seconds: float) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    workers = max(1, len(os.sched_getaffinity(0)) - 1)
    batches = iter(torch.utils.data.DataLoader(Scenes(), None, num_workers=workers))
    pillarize = Pillarizer(CONFIG)
    device = pillarize.device
    model = nn.ModuleList([Encoder(), Head().to(memory_format=torch.channels_last)]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    encoder, head = model
    start = None  # the clock runs from the end of the first step, which compiles
    for step, (points, sizes, *wanted) in enumerate(batches):
        progress = (time.monotonic() - start) / seconds if start else 0
        if progress >= 1:
            break
        optimizer.param_groups[0]["lr"] = (
            PEAK_RATE * min(1, step / 100) * math.cos(progress * math.pi / 2) ** 2
        )
        canvas = canvas_of(points.to(device).split(sizes), pillarize, encoder)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            outputs = head(canvas)
        loss = loss_of(outputs, *(tensor.to(device).float() for tensor in wanted))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        start = start or time.monotonic()
        if step % 250 == 0:
            print(f"step {step}, {progress:.0%}: loss {loss.item():.3f}", flush=True)
    torch.save(model.cpu().state_dict(), path)


def export(path: str) -> None:
    model = nn.ModuleList([Encoder(), Head()]).eval()
    model.load_state_dict(torch.load(path))
    encoder, head = model
    torch.onnx.export(
        encoder,
        (torch.ones(2, 32, 9),),
        STARTER / "pts_voxel_encoder.onnx",
        input_names=["input_features"],
        output_names=["pillar_features"],
        dynamic_axes={"input_features": {0: "pillars"}, "pillar_features": {0: "pillars"}},
        dynamo=False,
        opset_version=17,
    )
    torch.onnx.export(
        head,
        (torch.ones(1, 32, *CONFIG.pillar_grid),),
        STARTER / "pts_backbone_neck_head.onnx",
        input_names=["spatial_features"],
        output_names=list(NAMES),
        dynamo=False,
        opset_version=17,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["train", "export"])
    parser.add_argument("weights")
    parser.add_argument("--seconds", type=float, default=330)
    arguments = parser.parse_args()
    if arguments.action == "train":
        train(arguments.weights, arguments.seconds)
    else:
        export(arguments.weights)
