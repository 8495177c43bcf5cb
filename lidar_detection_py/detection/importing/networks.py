"""Finding the encoder and the head in a framework's ONNX files."""

from collections.abc import Sequence
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.heads import CHANNELS, standard_name
from lidar_detection_py.detection.importing.frameworks import Description
from lidar_detection_py.detection.networks import exports
from lidar_detection_py.detection.networks.graphs import Graph


def read_networks(
    paths: Sequence[Path], description: Description, config: DetectorConfig
) -> tuple[Graph, Graph]:
    """Return the encoder and the head in standard form, from one whole model or from both."""
    if checkpoints := [path for path in paths if path.suffix in (".pth", ".pt", ".ckpt")]:
        raise InputError(
            f"{checkpoints[0]} is a checkpoint. Export it to ONNX first, as docs/models.md shows"
        )
    graphs = [Graph.read(path) for path in paths]
    if len(graphs) == 1 and len(graphs[0].inputs) == 3:
        encoder, head = _split(graphs[0], config)
    elif len(graphs) == 2:
        encoder, head = sorted(graphs, key=lambda graph: len(graph.outputs))
        _check_pair(encoder, head, config)
    else:
        raise InputError(
            "give the pillar encoder and the head as two ONNX files, or one that takes voxels, "
            "num_points and coors, as mmdeploy's does"
        )
    if len(head.outputs) == 3:
        head = _unjoin(head, config)
    head = exports.standard_head(head, description.outputs, len(config.task_sizes))
    if not description.has_log_sizes:
        ends = {name: name for name in head.outputs}
        ends |= {name: head.append("Log", name) for name in ends if _kind(name) == "dim"}
        head = head.part(exports.HEAD_INPUT, exports.HEAD_INPUT, head.shape(head.inputs[0]), ends)
    return exports.standard_encoder(encoder), head


def _check_pair(encoder: Graph, head: Graph, config: DetectorConfig) -> None:
    if len(encoder.outputs) == len(head.outputs):
        missing = "head" if len(head.outputs) == 1 else "pillar encoder"
        raise InputError(f"neither {encoder.path} nor {head.path} is a CenterPoint's {missing}")
    # Its shapes may well fit another framework's config, and every box would be turned.
    if config.convention != "openpcdet" and any("center_z" in name for name in head.outputs):
        raise InputError(f"{head.path} has the outputs of OpenPCDet, but the config is another's")


def _kind(name: str) -> str:
    return (standard_name(name) or ("", 0))[0]


def _split(whole: Graph, config: DetectorConfig) -> tuple[Graph, Graph]:
    """Cut out the layers of a whole model. Its features and its scatter give way to ours."""
    convolution = next((node for node in whole.nodes if node.op_type == "Conv"), None)
    canvas = convolution.input[0] if convolution else ""
    if (padding := whole.producer(canvas)) and padding.op_type == "Pad":
        canvas = padding.input[0]
    before = whole.ancestors(canvas)
    linear = [node for node in before if node.op_type == "MatMul"]
    pooling = [node for node in before if node.op_type == "ReduceMax"]
    if not linear or not pooling:
        raise InputError(
            f"{whole.path.name} has no pillar encoder of linear layers and max pooling"
        )

    voxels = max(map(whole.shape, whole.inputs), key=len)
    shape = [voxels[0], voxels[1], whole.rows_of(linear[0].input[1])]
    ends = {exports.ENCODER_OUTPUT: pooling[-1].output[0]}
    encoder = whole.part(linear[0].input[0], exports.ENCODER_INPUT, shape, ends)
    ends = {name: name for name in whole.outputs}
    return encoder, whole.part(canvas, exports.HEAD_INPUT, [1, None, *config.pillar_grid], ends)


def _unjoin(head: Graph, config: DetectorConfig) -> Graph:
    """Part mmdeploy's three outputs: all heatmaps, all boxes and all rotations."""
    heatmaps, boxes, rotations = head.outputs
    box_tensors = ["reg", "height", "dim", "vel"] if config.has_twist else ["reg", "height", "dim"]
    taken = dict.fromkeys(head.outputs, 0)

    def take(joined: str, channels: int) -> str:
        start = taken[joined]
        taken[joined] += channels
        return head.append("Slice", joined, [start], [start + channels], [1])

    ends = {}
    for task, classes in enumerate(config.task_sizes):
        ends[f"heatmap_{task}"] = take(heatmaps, classes)
        ends |= {f"{name}_{task}": take(boxes, CHANNELS[name]) for name in box_tensors}
        ends[f"rot_{task}"] = take(rotations, CHANNELS["rot"])
    inferred = head.with_shapes()
    for joined, needed in taken.items():
        if inferred.shape(joined)[1:2] not in ([], [None], [needed]):
            raise InputError(
                f"{joined} of {head.path.name} has {inferred.shape(joined)[1]} channels, but the "
                f"config calls for {needed}"
            )
    start = head.inputs[0]
    return head.part(start, exports.HEAD_INPUT, head.shape(start), ends)
