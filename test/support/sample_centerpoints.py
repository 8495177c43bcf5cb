"""Small CenterPoints with random weights, in the layers that the frameworks export."""

import numpy as np
from sample_models import CHANNELS, Network, save_parameters

SLOTS = 20
FEATURES = 9


class Layers(Network):
    def __init__(self, **inputs):
        super().__init__(**inputs)
        self.rng = np.random.default_rng(0)

    def random(self, *shape, inputs=100):
        return self.rng.normal(0, np.sqrt(2 / inputs), shape).astype("f4")

    def norm(self, x, channels):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, channels)).astype("f4")
        statistics = scale, self.random(channels), self.random(channels), variance
        return self.add("BatchNormalization", x, *statistics, epsilon=1e-3)

    def point_layer(self, x, inputs, outputs):
        x = self.add("MatMul", x, self.random(inputs, outputs, inputs=4 * inputs))
        x = self.norm(self.add("Transpose", x, perm=[0, 2, 1]), outputs)
        return self.add("Relu", self.add("Transpose", x, perm=[0, 2, 1]))

    def convolve(self, x, inputs, outputs, stride=1, size=3, pad=1, gain=1.0, bias=0.0, name=None):
        weights = gain * self.random(outputs, inputs, size, size, inputs=inputs * size**2)
        form = {"strides": [stride] * 2, "pads": [pad] * 4, "name": name}
        return self.add("Conv", x, weights, self.random(outputs) + np.float32(bias), **form)

    def block(self, x, inputs, outputs, **form):
        return self.add("Relu", self.norm(self.convolve(x, inputs, outputs, **form), outputs))

    def enlarge(self, x, inputs, outputs, factor):
        weights = self.random(inputs, outputs, factor, factor, inputs=inputs)
        x = self.add("ConvTranspose", x, weights, strides=[factor] * 2)
        return self.add("Relu", self.norm(x, outputs))


def encoder(path, width, style="expand", pillars="pillars"):
    """Two layers, with the first one's maximum given back to each point in one of three styles."""
    network = Layers(points=[pillars, SLOTS, FEATURES])
    each = network.point_layer("points", FEATURES, 12)
    if style == "masked":  # as for OpenPCDet's dynamic pillars
        is_set = network.add("Not", network.add("Equal", "points", np.float32(0)))
        count = network.add("ReduceSum", network.add("Cast", is_set, to=7), axes=[2])
        is_used = network.add("Cast", network.add("Greater", count, np.int64(0)), to=1)
        each = network.add("Mul", each, is_used)
        is_small = network.add("Less", each, np.float32(0.5))
        each = network.add("Where", is_small, each, np.float32(0.5))
    best = network.add("ReduceMax", each, axes=[1])
    if style == "tile":
        best = network.add("Tile", network.add("Reshape", best, [pillars, 1, 12]), [1, SLOTS, 1])
    else:
        best = network.add("Expand", best, network.add("Shape", each))
    each = network.point_layer(network.add("Concat", each, best, axis=2), 24, width)
    pooled = network.add("ReduceMax", each, axes=[1])
    if style == "masked":
        pooled = network.add("Add", pooled, network.add("ReduceMean", each, axes=[1]))
    return network.save(path, pooled)


def head(path, width, grid, task_sizes, downsample, neck, hidden_width, ending):
    """SECOND's backbone and neck, and CenterHead. `ending` is an operator after each `dim`."""
    network = Layers(canvas=[1, width, *grid])
    first = network.block("canvas", width, 64)
    second = network.block(network.add("Pad", first, [0, 0, 1, 1] * 2), 64, 128, stride=2, pad=0)
    third = network.block(second, 128, 20, stride=2)
    third = network.add("Relu", network.add("Add", third, network.convolve(third, 20, 20)))
    third = network.block(third, 20, 256, size=1, pad=0)
    levels = [
        network.block(first, 64, neck, stride=downsample, size=downsample, pad=0),
        network.enlarge(second, 128, neck, 2 // downsample),
        network.enlarge(third, 256, neck, 4 // downsample),
    ]
    shared = network.block(network.add("Concat", *levels, axis=1), 3 * neck, 16)
    outputs = []
    for task, classes in enumerate(task_sizes):
        for kind, channels in (CHANNELS | {"hm": classes}).items():
            name = f"{kind}_{task}"
            hidden = network.block(shared, 16, hidden_width)
            gain, bias = (0.5, -3) if kind == "hm" else (0.02, 1)
            if kind == "dim" and ending:
                sizes = network.convolve(hidden, hidden_width, channels, gain=gain, bias=3)
                outputs.append(network.add(ending, sizes, name=name))
            else:
                form = {"gain": gain, "bias": bias, "name": name}
                outputs.append(network.convolve(hidden, hidden_width, channels, **form))
    return network.save(path, *outputs)


def write(folder, grid=(20, 28), task_sizes=(2,), downsample=1, width=32, neck=64, **options):
    """Write a model folder whose pillars are 0.25 m wide. The options are `style` and so on."""
    folder.mkdir(exist_ok=True)
    ending = options.pop("ending", None)
    hidden_width = options.pop("hidden_width", 12)
    encoder(folder / "pts_voxel_encoder.onnx", width, **options)
    path = folder / "pts_backbone_neck_head.onnx"
    head(path, width, grid, task_sizes, downsample, neck, hidden_width, ending)
    y, x = np.divide(grid, 8).tolist()
    model = {
        "class_names": [f"CLASS{i}" for i in range(sum(task_sizes))],
        "point_cloud_range": [-x, -y, -2.0, x, y, 2.0],
        "voxel_size": [0.25, 0.25, 4.0],
        "downsample_factor": downsample,
        "max_voxel_size": 4000,
    }
    save_parameters(folder / "ml_package.param.yaml", model_params=model)
    return folder


def cloud(config, seed=0):
    """Points all over the range, its corners included, and a clump that fills its pillars."""
    rng = np.random.default_rng(seed)
    low, high = np.reshape(config.point_cloud_range, (2, 3))
    corners = [(x, y, 0) for x in (low[0], high[0] - 0.1) for y in (low[1], high[1] - 0.1)]
    count = min(np.prod(config.pillar_grid), 3000)
    return np.vstack([rng.uniform(low, high, (count, 3)), corners, rng.normal(1, 0.2, (600, 3))])
