"""Networks with the layers of Autoware's base model and random weights, to time and to compare."""

import warnings

import torch
import yaml
from torch import nn

from lidar_detection_py.detection.decode.heads import CHANNELS, NAMES


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linears = nn.ModuleList([nn.Linear(9, 16), nn.Linear(32, 32)])
        self.norms = nn.ModuleList([nn.BatchNorm1d(16), nn.BatchNorm1d(32)])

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


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        stages = (32, 64, 1, 3), (64, 128, 2, 5), (128, 256, 2, 5)  # as `convolutions` takes them
        self.down = nn.ModuleList(convolutions(*stage) for stage in stages)
        self.up = nn.ModuleList(nn.ConvTranspose2d(64 * n, 128, n, n) for n in (1, 2, 4))
        self.shared = convolutions(384, 64)
        self.outputs = nn.ModuleList(
            convolutions(64, 64).append(nn.Conv2d(64, CHANNELS.get(name, 5), 3, 1, 1))
            for name in NAMES
        )

    def forward(self, canvas):
        levels = []
        for down, up in zip(self.down, self.up, strict=True):
            canvas = down(canvas)
            levels.append(up(canvas).relu())
        shared = self.shared(torch.cat(levels, dim=1))
        return tuple(output(shared) for output in self.outputs)


def export(folder):
    """Write a model folder, and return its encoder and head."""
    torch.manual_seed(0)
    encoder = Encoder().eval()
    head = Head().eval()
    for layer in head.modules():
        if isinstance(layer, nn.Conv2d):  # so that the signal reaches the last layer
            nn.init.kaiming_normal_(layer.weight)
    head.outputs[0][-1].bias.data[:] = -1000  # an empty road
    for module, file, shape, varying in [
        (encoder, "pts_voxel_encoder.onnx", (2, 32, 9), {0: "pillars"}),
        (head, "pts_backbone_neck_head.onnx", (1, 32, 16, 16), {2: "rows", 3: "columns"}),
    ]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = {"input_names": ["input"], "dynamic_axes": {"input": varying}}
            torch.onnx.export(module, torch.zeros(shape), folder / file, dynamo=False, **names)
    settings = {"/**": {"ros__parameters": {"model_params": {"downsample_factor": 1}}}}
    (folder / "ml_package.param.yaml").write_text(yaml.safe_dump(settings))
    return encoder, head
