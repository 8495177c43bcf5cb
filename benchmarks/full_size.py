"""Networks with the layers of published CenterPoints and random weights, to time and to compare."""

import warnings
from dataclasses import dataclass

import torch
import yaml
from torch import nn

from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.decode.heads import CHANNELS

_CAR = (1.9, 4.5, 1.6)  # metres, in the order of Autoware's `dim`


@dataclass(frozen=True)
class Design:
    width: int  # of a pillar's vector
    first_stride: int
    downsample: int  # of the head's grid
    task_sizes: tuple[int, ...]
    reach: float  # metres
    pillar: float  # metres

    @property
    def names(self):
        """Of the outputs."""
        suffixes = [f"_{task}" for task in range(len(self.task_sizes))]
        if len(suffixes) == 1:
            suffixes = [""]
        return [kind + suffix for suffix in suffixes for kind in ("heatmap", *CHANNELS)]


BASE = Design(32, 1, 1, (5,), 76.8, 0.32)  # Autoware's
TINY = Design(32, 2, 2, (5,), 76.8, 0.32)
SIX_TASKS = Design(64, 2, 4, (1, 2, 2, 1, 2, 2), 51.2, 0.2)  # as for nuScenes


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linears = nn.ModuleList([nn.Linear(9, width // 2), nn.Linear(width, width)])
        self.norms = nn.ModuleList([nn.BatchNorm1d(width // 2), nn.BatchNorm1d(width)])

    def layer(self, i, points):
        return self.norms[i](self.linears[i](points).transpose(1, 2)).transpose(1, 2).relu()

    def forward(self, features):
        each = self.layer(0, features)
        with_pillar = torch.cat([each, each.amax(1, keepdim=True).expand(-1, 32, -1)], dim=2)
        return self.layer(1, with_pillar).amax(1, keepdim=True)


def convolutions(channels, out, stride=1, more=0):
    layers = [nn.Conv2d(channels, out, 3, stride, 1), nn.ReLU()]
    for _ in range(more):
        layers += [nn.Conv2d(out, out, 3, 1, 1), nn.ReLU()]
    return nn.Sequential(*layers)


def resampling(channels, stride, wanted_stride):
    if stride < wanted_stride:
        return nn.Conv2d(channels, 128, wanted_stride // stride, wanted_stride // stride)
    return nn.ConvTranspose2d(channels, 128, stride // wanted_stride, stride // wanted_stride)


class Head(nn.Module):
    def __init__(self, design):
        super().__init__()
        # As `convolutions` takes them.
        stages = (design.width, 64, design.first_stride, 3), (64, 128, 2, 5), (128, 256, 2, 5)
        self.down = nn.ModuleList(convolutions(*stage) for stage in stages)
        self.up = nn.ModuleList(
            resampling(64 * n, design.first_stride * n, design.downsample) for n in (1, 2, 4)
        )
        self.shared = convolutions(384, 64)
        self.outputs = nn.ModuleList(
            convolutions(64, 64).append(nn.Conv2d(64, channels, 3, 1, 1))
            for classes in design.task_sizes
            for channels in (classes, *CHANNELS.values())
        )

    def forward(self, canvas):
        levels = []
        for down, up in zip(self.down, self.up, strict=True):
            canvas = down(canvas)
            levels.append(up(canvas).relu())
        shared = self.shared(torch.cat(levels, dim=1))
        return tuple(output(shared) for output in self.outputs)


def export(folder, design, points):
    """Write a model folder, and return its encoder and head. It sees cars in these points."""
    torch.manual_seed(0)
    encoder = Encoder(design.width).eval()
    head = Head(design).eval()
    for layer in head.modules():
        if isinstance(layer, nn.Conv2d):  # so that the signal reaches the last layer
            nn.init.kaiming_normal_(layer.weight)
    encoder.linears[0].weight.data[:, :2] /= design.reach  # or only the far points would count
    reach = design.reach
    model = {
        "class_names": [f"CLASS{i}" for i in range(sum(design.task_sizes))],
        "point_cloud_range": [-reach, -reach, -4.0, reach, reach, 6.0],
        "voxel_size": [design.pillar, design.pillar, 10.0],
        "downsample_factor": design.downsample,
    }
    settings = {"/**": {"ros__parameters": {"model_params": model}}}
    (folder / "ml_package.param.yaml").write_text(yaml.safe_dump(settings))
    _write_networks(folder, design, encoder, head)
    _set_ranges(folder, design, head, points)
    _write_networks(folder, design, encoder, head)
    return encoder, head


def _set_ranges(folder, design, head, points):
    """Scale the last layers, so that scores spread and boxes are those of cars."""
    detector = Detector.load(folder, precision="fp16")
    tensors = detector.network(Pillarizer(detector.config)(points))
    for name, branch in zip(design.names, head.outputs, strict=True):
        kind = name.split("_")[0]
        spread = 4 if kind == "heatmap" else 0.3
        branch[-1].weight.data *= spread / float(abs(tensors[name]).max())
        branch[-1].bias.data[:] = {"heatmap": -2, "rot": 0.7}.get(kind, 0)
        if kind == "dim":
            branch[-1].bias.data = torch.tensor(_CAR).log()


def _write_networks(folder, design, encoder, head):
    canvas = (1, design.width, 16, 16)
    for module, file, shape, varying, outputs in [
        (encoder, "pts_voxel_encoder.onnx", (2, 32, 9), {0: "pillars"}, ["vectors"]),
        (head, "pts_backbone_neck_head.onnx", canvas, {2: "rows", 3: "columns"}, design.names),
    ]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module,
                torch.zeros(shape),
                folder / file,
                dynamo=False,
                input_names=["input"],
                output_names=outputs,
                dynamic_axes={"input": varying},
            )
