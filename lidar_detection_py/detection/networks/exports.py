"""Bringing ONNX exports into one form, whoever made them.

The encoder takes (pillars, points, features), and gives a vector for each pillar. The head takes
the canvas, and gives each task's raw tensors under the decoder's names.
"""

import collections
import re
from collections.abc import Iterator, Sequence

from onnx import NodeProto

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.decode.heads import standard_name
from lidar_detection_py.detection.networks.graphs import Graph

ENCODER_INPUT = "input_features"
ENCODER_OUTPUT = "pillar_features"
HEAD_INPUT = "spatial_features"
AUTOWARE_ORDER = ("heatmap", "reg", "height", "dim", "rot", "vel")

# These only move or clamp numbers, so an activation shows through them.
_PASSIVE = {"Identity", "Cast", "Clip", "Transpose", "Reshape", "Squeeze", "Unsqueeze"}
_PASSIVE |= {"Concat", "Slice", "Split", "Gather"}
_ACTIVATIONS = {"heatmap": "Sigmoid", "dim": "Exp"}  # the decoder applies these itself
_KINDS = re.compile(r"(?<![a-z])(heatmap|hm|reg|center_z|center|height|dim|rot|vel|iou)(?![a-z])")


def standard_encoder(graph: Graph) -> Graph:
    """Return an encoder in the standard form. The argument may be changed."""
    start = _only_input(graph)
    shape = graph.shape(start)
    if len(shape) == 4:  # made of 1 x 1 convolutions, on (1, features, pillars, points)
        _, features, pillars, points = shape
        by_pillar = graph.append("Transpose", graph.outputs[0], perm=[2, 0, 1, 3])
        ends = {ENCODER_OUTPUT: graph.append("Flatten", by_pillar)}
        by_feature = graph.append("Transpose", "pillars", perm=[2, 0, 1])
        batch = graph.append("Reshape", by_feature, [1, features or 0, -1, points or 0])
        graph.feed(start, batch)
        return graph.part("pillars", ENCODER_INPUT, [pillars, points, features], ends)
    if len(shape) != 3:
        raise InputError(
            f"{graph.path.name} must take (pillars, points, features), not shape {tuple(shape)}"
        )
    return graph


def standard_head(graph: Graph, order: Sequence[str] = AUTOWARE_ORDER, tasks: int = 1) -> Graph:
    """Return a head in the standard form. The argument may be changed.

    Args:
        graph: The backbone, neck and head.
        order: What a task's outputs are, in case their names do not tell.
        tasks: How many there are, in that case.
    """
    start = _only_input(graph)
    outputs = _raw_outputs(graph)
    names = _names_from(list(outputs))
    if not names:
        if len(outputs) % tasks or len(outputs) // tasks > len(order):
            raise InputError(
                f"the {len(outputs)} outputs of {graph.path.name} must be named hm_0, reg_0 and "
                f"so on, or be {', '.join(order)} for each of {tasks} tasks"
            )
        own = order[: len(outputs) // tasks]
        positions = [_numbered(kind, task, tasks) for task in range(tasks) for kind in own]
        names = dict(zip(positions, outputs, strict=True))
    ends = {name: outputs[label] for name, label in names.items()}
    for name, tensor in ends.items():
        _undo_finishing(graph, name, tensor)
    return graph.part(start, HEAD_INPUT, graph.shape(start), ends)


def _only_input(graph: Graph) -> str:
    if len(graph.inputs) != 1:
        raise InputError(
            f"{graph.path} must have one input, not {', '.join(graph.inputs)}. If it holds the "
            "whole model, lidar-detection import-model splits it"
        )
    return graph.inputs[0]


def _raw_outputs(graph: Graph) -> dict[str, str]:
    """Return each output's tensor, by a label. A best score and its class become their heatmap."""
    outputs: dict[str, str] = {}
    for output in graph.outputs:
        source = next(_sources(graph, output), None)
        if source and source.op_type == "ReduceMax":
            outputs[f"heatmap {len(outputs)}"] = source.input[0]
        elif not source or source.op_type != "ArgMax":
            outputs[output] = output
    return outputs


def _names_from(labels: list[str]) -> dict[str, str]:
    """Return the labels by the decoder's names, or nothing if they do not tell what they are."""
    by_kind = collections.defaultdict(list)
    for label in sorted(labels, key=lambda label: [int(n) for n in re.findall(r"\d+", label)]):
        if kind := _KINDS.search(label.lower()):
            by_kind[kind[0]].append(label)
    tasks = len(by_kind.get("heatmap") or by_kind.get("hm") or ())
    if not tasks or "dim" not in by_kind:
        return {}
    names = {
        label: _numbered(kind, task, tasks)
        for kind, own in by_kind.items()
        for task, label in enumerate(own)
    }
    return {names[label]: label for label in labels if label in names}


def _numbered(kind: str, task: int, tasks: int) -> str:
    return kind if tasks == 1 and task == 0 else f"{kind}_{task}"


def _undo_finishing(graph: Graph, name: str, tensor: str) -> None:
    """Take out a last activation, with any clamp after it, and a change to channels last."""
    last = graph.producer(tensor)
    kind, _ = standard_name(name) or ("", 0)
    nodes = list(_way_back(graph, tensor))
    if any(node.op_type == _ACTIVATIONS.get(kind) for node in nodes):
        for node in nodes:
            if node.op_type in (_ACTIVATIONS[kind], "Clip"):
                _skip(node)
    if last and last.op_type == "Transpose" and last.attribute[0].ints == [0, 2, 3, 1]:
        _skip(last)


def _way_back(graph: Graph, tensor: str) -> Iterator[NodeProto]:
    """Yield the passive nodes before a tensor, and the first other node on each branch."""
    waiting = [tensor]
    seen = {tensor}
    while waiting:
        if node := graph.producer(waiting.pop()):
            yield node
            if node.op_type in _PASSIVE:
                earlier = set(node.input if node.op_type == "Concat" else node.input[:1]) - seen
                waiting += sorted(earlier)
                seen |= earlier


def _sources(graph: Graph, tensor: str) -> Iterator[NodeProto]:
    return (node for node in _way_back(graph, tensor) if node.op_type not in _PASSIVE)


def _skip(node: NodeProto) -> None:
    node.op_type = "Identity"
    del node.input[1:]
    del node.attribute[:]
