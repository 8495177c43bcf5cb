"""The starter model's two networks, and their ONNX files."""

import functools
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from lidar_detection_py.detection import DetectorConfig
from lidar_detection_py.detection.networks.exports import AUTOWARE_ORDER

CHANNELS = 32  # of a pillar
ENCODER_FILE = "pts_voxel_encoder.onnx"
HEAD_FILE = "pts_backbone_neck_head.onnx"


class Encoder(nn.Module):
    """A small PointNet, from the points of a pillar to its channels."""

    def __init__(self) -> None:
        super().__init__()
        # A tenth input is 1 for a point in use. It stands in for the biases, so that unused points
        # stay zero and need no mask.
        self.first = nn.Linear(10, CHANNELS, bias=False)
        self.second = nn.Linear(CHANNELS, CHANNELS, bias=False)
        self.mix = nn.Linear(2 * CHANNELS + 1, CHANNELS)
        self.register_buffer("scale", torch.tensor([0.03, 0.03, 2, 0, 8, 8, 2, 8, 8, 1]))
        self.first.weight.data[:, -1].uniform_(-1, 1)
        nn.init.eye_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Encode (pillars, points, 9), where unused points are zero."""
        used = (features[..., :1] != 0).to(features.dtype)
        each = self._each(features, used)
        return self._mixed(each.amax(1), each.sum(1), used.sum(1))[:, None]

    def packed(self, features: Tensor, counts: Tensor) -> Tensor:
        """Encode (points, 9) that come pillar after pillar, which trains several times faster."""
        each = self._each(features, torch.ones_like(features[:, :1]))
        most, total = (
            torch.segment_reduce(each, kind, lengths=counts, unsafe=True, initial=0)
            for kind in ("max", "sum")
        )
        return self._mixed(most, total, counts[:, None].to(each.dtype))

    def _each(self, features: Tensor, used: Tensor) -> Tensor:
        hidden = torch.cat([features, used], dim=-1) @ (self.first.weight * self.scale).T
        return self.second(hidden.relu()).relu()

    def _mixed(self, most: Tensor, total: Tensor, count: Tensor) -> Tensor:
        count = count.clamp(min=1)
        return torch.relu(self.mix(torch.cat([most, total / count, count.log()], dim=1)))


def block(channels: int, out: int, layers: int, stride: int = 2, kernel: int = 3) -> nn.Sequential:
    """Return `layers` convolutions, of which the first has the stride and changes the channels."""
    parts = []
    for _ in range(layers):
        convolution = nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False)
        parts += [convolution, nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
        channels = out
        stride = 1
    return nn.Sequential(*parts)


class Head(nn.Module):
    """A U-Net over the canvas, which ends in CenterPoint's outputs."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([block(CHANNELS, 48, 3), block(48, 96, 4), block(96, 128, 3)])
        self.up = nn.ModuleList([block(128, 96, 1, 1, 1), block(96, 48, 1, 1, 1)])
        self.merge = nn.ModuleList([block(96, 96, 1, 1), block(48, 48, 1, 1)])
        self.out = nn.Conv2d(48, classes + 8, 3, padding=1)
        self.out.weight.data *= 0.1
        self.out.bias.data[:classes] = -4.6  # scores start at 0.01

    def forward(self, canvas: Tensor) -> tuple[Tensor, ...]:
        """Return the tensors of an Autoware head."""
        outputs = self.joined(canvas).split([self.out.out_channels - 8, 2, 1, 3, 2], dim=1)
        return *outputs, outputs[1] * 0  # one sweep shows no velocity

    def joined(self, canvas: Tensor) -> Tensor:
        """Return the scores' logits and the 8 box values, as the channels of one tensor."""
        levels = [canvas]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = up(x)
            with torch.autocast(x.device.type, enabled=False):  # which would make it float32
                x = functional.interpolate(x, scale_factor=2)
            x = merge(levels.pop() + x)
        return self.out(x)


class Model(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder()
        self.head = Head(len(config.class_names))

    def load(self, path: Path) -> None:
        """Take the weights from a checkpoint, or from a folder that `export` wrote."""
        if not path.is_dir():
            self.load_state_dict(torch.load(path, map_location="cpu"))
            return
        for network, file in ((self.encoder, ENCODER_FILE), (self.head, HEAD_FILE)):
            tensors = onnx.load(path / file).graph.initializer
            network.load_state_dict(
                {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in tensors}
            )

    def export(self, folder: Path) -> None:
        """Write both networks in Autoware's format."""
        self.eval()
        # Nothing is folded, so that the weights keep their names and training can go on from them.
        write = functools.partial(
            torch.onnx.export, dynamo=False, opset_version=17, do_constant_folding=False
        )
        write(
            self.encoder,
            (torch.ones(2, *self.config.pillars_shape[1:]),),
            folder / ENCODER_FILE,
            input_names=["input_features"],
            output_names=["pillar_features"],
            dynamic_axes={"input_features": {0: "pillars"}, "pillar_features": {0: "pillars"}},
        )
        write(
            self.head,
            (torch.ones(1, CHANNELS, *self.config.pillar_grid),),
            folder / HEAD_FILE,
            input_names=["spatial_features"],
            output_names=list(AUTOWARE_ORDER),
        )
