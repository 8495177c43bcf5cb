"""Tiny ONNX networks with random weights, in the forms that people's exports have."""

import numpy as np
import onnx
import yaml
from onnx import helper, numpy_helper

WIDTH = 6  # of a pillar's vector
GRID = (16, 32)
CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}


def save_parameters(path, **parameters):
    path.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return path


class Network:
    def __init__(self, **inputs):
        self.inputs = [helper.make_tensor_value_info(name, 1, s) for name, s in inputs.items()]
        self.nodes = []
        self.weights = []

    def add(self, operator, *inputs, name=None, **attributes):
        names = []
        for given in inputs:
            if isinstance(given, str):
                names.append(given)
            else:
                names.append(f"w{len(self.weights)}")
                self.weights.append(numpy_helper.from_array(np.asarray(given), names[-1]))
        name = name or str(len(self.nodes))
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def encode(self, features, count):
        layer = self.add("Relu", self.add("MatMul", features, encoder_weights(count)))
        return self.add("ReduceMax", layer, axes=[1])

    def predict(self, canvas, kind, task, channels, name=None):
        rng = np.random.default_rng([task, sum(kind.encode())])
        weights = rng.normal(0, 0.3, (channels, WIDTH, 1, 1)).astype("f4")
        bias = np.full(channels, -2.5 if kind == "hm" else 0.1, "f4")
        return self.add("Conv", canvas, weights * (3 if kind == "hm" else 1), bias, name=name)

    def save(self, path, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        for port in ports:
            port.type.tensor_type.elem_type = 1
        graph = helper.make_graph(self.nodes, "sample", self.inputs, ports, self.weights)
        versions = {"ir_version": 6, "opset_imports": [helper.make_opsetid("", 11)]}
        onnx.save(helper.make_model(graph, **versions), path)
        return path


def encoder_weights(count):
    return np.random.default_rng(1).normal(0, 0.2, (count, WIDTH)).astype("f4")


def encoder(path, count, pillars="pillars"):
    network = Network(points=[pillars, 20, count])
    return network.save(path, network.add("Squeeze", network.encode("points", count)))


def convolutional_encoder(path, count, pillars):
    network = Network(points=[1, count, pillars, 20])
    layer = network.add("Conv", "points", encoder_weights(count).T[:, :, None, None].copy())
    pooled = network.add("MaxPool", network.add("Relu", layer), kernel_shape=[1, 20])
    network.nodes.reverse()  # as after an edit by hand
    return network.save(path, pooled)


def head(path, task_sizes, extra=()):
    network = Network(canvas=[1, WIDTH, *GRID])
    outputs = [
        network.predict("canvas", kind, task, channels, name=f"{kind}_{task}")
        for task, classes in enumerate(task_sizes)
        for kind, channels in (CHANNELS | {"hm": classes} | dict(extra)).items()
    ]
    return network.save(path, *outputs)


def finished_head(path, task_sizes):
    """As the TensorRT ports of det3d have it: no names, sizes, and the best score and class."""
    network = Network(canvas=[1, WIDTH, *GRID])
    outputs = []
    for task, classes in enumerate(task_sizes):
        for kind, channels in CHANNELS.items():
            tensor = network.predict("canvas", kind, task, channels)
            outputs.append(network.add("Exp", tensor) if kind == "dim" else tensor)
        scores = network.add("Sigmoid", network.predict("canvas", "hm", task, classes))
        outputs.append(network.add("ReduceMax", scores, axes=[1], keepdims=0))
        outputs.append(network.add("Cast", network.add("ArgMax", scores, axis=1), to=1))
    return network.save(path, *outputs)


def whole_model(path, count, task_sizes):
    """As mmdeploy has it. What stands for its features and its scatter is never run."""
    network = Network(voxels=["n", 20, 5], num_points=["n"], coors=["n", 4])
    encoded = network.encode(network.add("Mul", "voxels", "num_points"), count)
    canvas = network.add("Mul", encoded, "coors")
    heatmaps, boxes, rotations = [], [], []
    for task, classes in enumerate(task_sizes):
        heatmaps.append(network.predict(canvas, "hm", task, classes))
        for kind, channels in CHANNELS.items():
            joined = rotations if kind == "rot" else boxes
            joined.append(network.predict(canvas, kind, task, channels))
    parts = {"cls_score0": heatmaps, "bbox_pred0": boxes, "dir_cls_pred0": rotations}
    outputs = [network.add("Concat", *tensors, axis=1, name=n) for n, tensors in parts.items()]
    return network.save(path, *outputs)
