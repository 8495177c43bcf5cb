"""Finding the layers of a backbone, neck and head in their ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from lidar_detection_py.detection.networks.fused import layers
from lidar_detection_py.detection.networks.fused.layers import (
    Canvas,
    Convolution,
    Enlarged,
    Join,
    Layer,
    Logarithm,
    Padded,
    Sum,
    Upconvolution,
)
from lidar_detection_py.detection.networks.fused.tracing import Node, Tracer, UnknownGraphError
from lidar_detection_py.detection.networks.graphs import Graph

_CHANNEL_AXES = (1, -3)
# The ways to find the nearest cell that simply repeat cells, when the factor is whole.
_REPEATING = {
    (b"asymmetric", b"floor"),
    (b"half_pixel", b"round_prefer_floor"),
    (b"half_pixel", b"round_prefer_ceil"),
}


def trace_head(graph: Graph, canvas: Canvas) -> dict[str, Layer]:
    """Return the layers that give a head's outputs, by name.

    Raises:
        UnknownGraphError: It has other layers than those of layers.py.
    """
    given = graph.shape(graph.inputs[0])
    lengths = zip(given, canvas.shape, strict=False)
    if len(given) != 4 or any(length not in (None, needed) for length, needed in lengths):
        raise UnknownGraphError("an input that does not fit the settings")
    return _HeadTracer().trace(graph, canvas)


def _convolve(node: Node, x: Layer, kernel: object, bias: object = None) -> Layer:
    weights = node.constant(kernel).transpose(0, 2, 3, 1).astype(np.float32)
    _require_plain(node, x, weights)
    strides = tuple(node.attributes.get("strides", (1, 1)))
    top, left, bottom, right = pads = _pads(node, x, weights.shape[1:3], strides)
    rows = (top + x.rows + bottom - weights.shape[1]) // strides[0] + 1
    columns = (left + x.columns + right - weights.shape[2]) // strides[1] + 1
    if isinstance(x, Padded):
        pads = tuple(own + more for own, more in zip(pads, x.pads, strict=True))
        x = x.source
    offsets = _bias(node, bias, len(weights))
    return Convolution(rows, columns, len(weights), x, weights, offsets, False, strides, pads)


def _pads(node: Node, x: Layer, kernel: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Return a convolution's zeros at the top, left, bottom and right."""
    mode = node.attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return tuple(node.attributes.get("pads", (0, 0, 0, 0)))
    axes = zip(x.shape[2:], kernel, strides, strict=True)
    totals = [max(size - 1 - (length - 1) % stride, 0) for length, size, stride in axes]
    fewer = [total // 2 for total in totals]
    more = [total - total // 2 for total in totals]
    return (*fewer, *more) if mode == b"SAME_UPPER" else (*more, *fewer)


def _upconvolve(node: Node, x: Layer, kernel: object, bias: object = None) -> Layer:
    weights = node.constant(kernel).transpose(1, 2, 3, 0).astype(np.float32)
    _require_plain(node, x, weights)
    factor = weights.shape[1]
    sizes = {weights.shape[2], *node.attributes.get("strides", (1, 1))}
    node.require(sizes == {factor}, "whose stride is not its kernel's size")
    margins = [node.attributes.get(name, ()) for name in ("pads", "output_padding", "output_shape")]
    node.require(not any(map(any, margins)), "with padding")
    offsets = _bias(node, bias, len(weights))
    return Upconvolution(
        factor * x.rows, factor * x.columns, len(weights), x, weights, offsets, False
    )


def _require_plain(node: Node, x: Layer, weights: np.ndarray) -> None:
    node.require(node.attributes.get("group", 1) == 1, "with groups")
    node.require(set(node.attributes.get("dilations", (1,))) == {1}, "with dilation")
    node.require(weights.shape[3] == x.channels, "whose weights do not fit its input")


def _bias(node: Node, bias: object, channels: int) -> np.ndarray:
    if bias is None:
        return np.zeros(channels, np.float32)
    return node.constant(bias).reshape(channels).astype(np.float32)


def _pad(node: Node, x: Layer, given: object = None, value: object = None) -> Layer:
    before, after = np.reshape(node.attributes.get("pads") or node.constant(given), (2, 4)).tolist()
    filling = node.attributes.get("value", 0) if value is None else node.constant(value).any()
    is_zeros = node.attributes.get("mode", b"constant") == b"constant" and not filling
    is_around = not any(before[:2] + after[:2]) and min(before + after) >= 0
    node.require(is_zeros and is_around, "that does not put zeros around the image")
    rows = before[2] + x.rows + after[2]
    columns = before[3] + x.columns + after[3]
    return Padded(rows, columns, x.channels, x, (*before[2:], *after[2:]))


def _resize(node: Node, x: Layer, *others: object) -> Layer:
    attributes = node.attributes
    rounding = (
        attributes.get("coordinate_transformation_mode", b"half_pixel"),
        attributes.get("nearest_mode", b"round_prefer_floor"),
    )
    is_nearest = attributes.get("mode", b"nearest") == b"nearest" and rounding in _REPEATING
    node.require(is_nearest and "axes" not in attributes, "that interpolates")
    # The last input holds either the scales or the sizes.
    last = [node.constant(other) for other in others if other is not None][-1]
    scales = last if last.dtype.kind == "f" else last / x.shape
    factor = int(scales[-1])
    node.require(factor and scales.tolist() == [1, 1, factor, factor], "by no whole factor")
    return Sum(factor * x.rows, factor * x.columns, x.channels, (Enlarged(x, factor),))


def _add(node: Node, a: Layer | np.ndarray, b: Layer | np.ndarray) -> Layer:
    if isinstance(a, np.ndarray):
        return _add(node, b, a)
    if isinstance(b, np.ndarray):
        return layers.scaled(a, 1, _by_channel(node, a, b))
    node.require(a.shape == b.shape, "of images of different shapes")
    return Sum(a.rows, a.columns, a.channels, (_as_term(a), _as_term(b)))


def _subtract(node: Node, a: Layer | np.ndarray, b: Layer | np.ndarray) -> Layer:
    return _add(node, a, np.asarray(-b) if isinstance(b, np.ndarray) else layers.scaled(b, -1, 0))


def _as_term(layer: Layer) -> Enlarged:
    if isinstance(layer, Sum) and len(layer.terms) == 1 and not layer.has_relu:
        return layer.terms[0]
    return Enlarged(layer, 1)


def _multiply(node: Node, a: Layer | np.ndarray, b: Layer | np.ndarray) -> Layer:
    if isinstance(a, np.ndarray):
        return _multiply(node, b, a)
    return layers.scaled(a, _by_channel(node, a, node.constant(b)), 0)


def _divide(node: Node, x: Layer, divisors: object) -> Layer:
    node.require(node.constant(divisors).all(), "by zero")
    return layers.scaled(x, 1 / _by_channel(node, x, node.constant(divisors)).astype(float), 0)


def _by_channel(node: Node, x: Layer, values: np.ndarray) -> np.ndarray:
    node.require(set(values.shape[-2:]) <= {1}, "with a constant that differs from cell to cell")
    return np.broadcast_to(values, (1, x.channels, 1, 1)).ravel()


def _concat(node: Node, *parts: Layer) -> Layer:
    node.require(all(isinstance(part, Layer) for part in parts), "with a constant")
    is_aligned = len({part.shape[2:] for part in parts}) == 1
    node.require(
        node.attributes["axis"] in _CHANNEL_AXES and is_aligned, "that is not along the channels"
    )
    return Join(parts[0].rows, parts[0].columns, sum(part.channels for part in parts), parts)


def _take_channels(node: Node, x: Layer, *others: object) -> list[Layer]:
    constants: list[Any] = [other if other is None else node.constant(other) for other in others]
    # The numbers below would not show a new order of the rows or columns.
    if node.operator == "Gather":
        is_along_channels = node.attributes.get("axis") in _CHANNEL_AXES
        node.require(is_along_channels and constants[0].ndim == 1, "that is not along the channels")
    if len(constants) > 3 and constants[3] is not None and (constants[3] < 0).any():  # of a Slice
        node.require(np.isin(constants[2], _CHANNEL_AXES).all(), "that is not along the channels")
    numbers = np.broadcast_to(np.arange(x.channels)[:, None, None], x.shape)
    results = []
    for taken in node.run([numbers, *constants]):
        node.require(
            taken.size and taken.shape[2:] == x.shape[2:], "that is not along the channels"
        )
        results.append(layers.sliced(x, taken[0, :, 0, 0]))
    return results


def _cast(node: Node, x: Layer) -> Layer:
    node.require(node.attributes["to"] in (TensorProto.FLOAT, TensorProto.FLOAT16), "that rounds")
    return x


def _normalize(node: Node, x: Layer, *statistics: object) -> Layer:
    return layers.scaled(x, *node.normalization(statistics))


class _HeadTracer(Tracer[Layer]):
    def __init__(self) -> None:
        self.rules = {
            "Conv": _convolve,
            "ConvTranspose": _upconvolve,
            "BatchNormalization": _normalize,
            "Relu": lambda _, x: layers.rectified(x),
            "Pad": _pad,
            "Resize": _resize,
            "Upsample": _resize,
            "Add": _add,
            "Sub": _subtract,
            "Mul": _multiply,
            "Div": _divide,
            "Neg": lambda _, x: layers.scaled(x, -1, 0),
            "Concat": _concat,
            "Slice": _take_channels,
            "Split": _take_channels,
            "Gather": _take_channels,
            "Cast": _cast,
            "Log": lambda _, x: Logarithm(x.rows, x.columns, x.channels, x),
        }
