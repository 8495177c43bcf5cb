"""Finding the steps of a pillar encoder in its ONNX graph.

Exporters transpose, reshape and tile in many ways. So the graph is traced on a few pillars, with
labels in place of numbers: each element says which pillar, slot and channel it stands for. ONNX's
own operators move the labels, and only those that compute need a rule here.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from lidar_detection_py.detection.networks.fused.encoder_steps import (
    Features,
    Function,
    Linear,
    Pool,
    Step,
)
from lidar_detection_py.detection.networks.fused.tracing import Node, Tracer, UnknownGraphError
from lidar_detection_py.detection.networks.graphs import Graph

_ALL = -1  # the pillar or slot of an element that is the same for all of them
_FEW_PILLARS = 3
_MOST_TRACED_PILLARS = 256
_MOST_CHANNELS = 2048  # of all steps together
_MOVES = ("Transpose", "Squeeze", "Unsqueeze", "Flatten", "Tile", "Slice", "Split", "Gather")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
# By operator, the names in encoder.cuh.
_FUNCTIONS = {
    "Max": "Larger",
    "Min": "Smaller",
    "Log": "Logarithm",
    "Sqrt": "Root",
    "Abs": "Magnitude",
}
_COMPARISONS = {"Equal": "IsEqual", "Greater": "IsGreater", "Less": "IsLess"}


@dataclass(frozen=True)
class _Labels:
    """What each element of a tensor stands for. The three arrays have the tensor's shape."""

    pillar: np.ndarray
    slot: np.ndarray
    channel: np.ndarray  # a row of the _Channels
    is_integer: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channel.shape

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.pillar, self.slot, self.channel

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "_Labels":
        return _Labels(move(self.pillar), move(self.slot), move(self.channel), self.is_integer)


_Operand = _Labels | np.ndarray


class _Channels:
    """Every channel so far, as a weighted sum of the steps' outputs, plus a constant.

    Thus linear layers, batch norms, slices and concatenations in a row become one Linear step.
    """

    def __init__(self) -> None:
        self.sums = np.zeros((0, _MOST_CHANNELS + 1))  # the last column holds the constant
        self._columns: dict[Step, slice] = {}

    def add_sums(self, sums: np.ndarray) -> np.ndarray:
        """Return the numbers of new channels."""
        self.sums = np.vstack([self.sums, sums])
        return np.arange(len(self.sums) - len(sums), len(self.sums))

    def add_constants(self, values: np.ndarray) -> np.ndarray:
        return self.add_sums(np.pad(values.astype(float)[:, None], ((0, 0), (_MOST_CHANNELS, 0))))

    def add_step(self, step: Step) -> np.ndarray:
        first = sum(earlier.width for earlier in self._columns)
        if first + step.width > _MOST_CHANNELS:
            raise UnknownGraphError(f"more than {_MOST_CHANNELS} channels in all")
        self._columns[step] = slice(first, first + step.width)
        return self.add_sums(np.eye(step.width, _MOST_CHANNELS + 1, first))

    def step_for(self, channels: np.ndarray) -> Step:
        """Return a step that gives these channels."""
        sums = self.sums[channels]
        bias = sums[:, -1]
        matrices = {step: sums[:, columns].T for step, columns in self._columns.items()}
        matrices = {step: matrix for step, matrix in matrices.items() if matrix.any()}
        if len(matrices) == 1 and not bias.any():
            ((step, matrix),) = matrices.items()
            if np.array_equal(matrix, np.eye(step.width)):
                return step
        is_per_point = any(step.is_per_point for step in matrices)
        return Linear(len(channels), tuple(matrices), is_per_point, tuple(matrices.values()), bias)


def trace_encoder(graph: Graph, slots: int, features: int) -> Step:
    """Return the step that gives a pillar's vector.

    Args:
        graph: An encoder in the standard form.
        slots: The most points in a pillar.
        features: Of each point.

    Raises:
        UnknownGraphError: It cannot be written as steps.
    """
    batch, *given = graph.shape(graph.inputs[0])
    if given[0] not in (None, slots) or given[1] not in (None, features):
        raise UnknownGraphError("an input that does not fit the settings")
    return _EncoderTracer(batch, slots).result_of(graph, features)


class _EncoderTracer(Tracer[_Labels]):
    def __init__(self, fixed_batch: int | None, slots: int) -> None:
        self._fixed_batch = fixed_batch
        self._pillars = _FEW_PILLARS
        if fixed_batch and fixed_batch <= _MOST_TRACED_PILLARS:
            self._pillars = fixed_batch
        self._slots = slots
        self._channels = _Channels()
        self.rules = {
            **dict.fromkeys(_MOVES, self._move),
            **dict.fromkeys(("Reshape", "Expand"), self._reshape),
            **dict.fromkeys(_FUNCTIONS, self._function),
            **dict.fromkeys(_COMPARISONS, self._compare),
            **dict.fromkeys(("Add", "Sub", "Mul", "Div"), self._arithmetic),
            **dict.fromkeys(("ReduceMax", "ReduceSum", "ReduceMean"), self._reduce),
            "Concat": self._concat,
            "Cast": self._cast,
            "Not": self._negate,
            "Relu": lambda _, x: self._apply("Larger", x, np.zeros(())),
            "Clip": self._clip,
            "Where": self._choose,
            "BatchNormalization": self._normalize,
            "MatMul": lambda node, x, matrix: self._multiply(x, -1, node.constant(matrix)),
            "Gemm": self._gemm,
            "Conv": self._convolve,
            "MaxPool": self._max_pool,
        }

    def result_of(self, graph: Graph, features: int) -> Step:
        pillar, slot, feature = np.indices((self._pillars, self._slots, features))
        channels = self._channels.add_step(Features(features, (), is_per_point=True))
        result, *_ = self.trace(graph, _Labels(pillar, slot, channels[feature])).values()
        is_by_pillar = result.shape[:-1] in ((self._pillars,), (self._pillars, 1))
        if is_by_pillar:
            rows = result.moved(lambda labels: labels.reshape(self._pillars, -1))
            is_by_pillar = (np.arange(self._pillars) == rows.pillar.T).all()
            is_by_pillar &= (rows.slot == _ALL).all() and (rows.channel == rows.channel[0]).all()
        if not is_by_pillar:
            raise UnknownGraphError("an output that is not one vector for each pillar")
        return self._channels.step_for(rows.channel[0])

    # Operators that only move elements.

    def _move(self, node: Node, x: _Labels, *others: object) -> list[_Labels]:
        constants = [other if other is None else node.constant(other) for other in others]
        moved = [node.run([labels, *constants]) for labels in self._labels(x).arrays]
        return [_Labels(*arrays, x.is_integer) for arrays in zip(*moved, strict=True)]  # type: ignore[call-arg]

    def _reshape(self, node: Node, x: _Labels, shape: object) -> list[_Labels]:
        lengths = node.constant(shape)
        if batch := self._fixed_batch:  # the export may have its number of pillars in constants
            lengths = np.where(lengths % batch, lengths, lengths // batch * self._pillars)
        return self._move(node, x, lengths)

    def _concat(self, node: Node, *parts: _Operand) -> _Labels:
        arrays = zip(*(self._labels(part).arrays for part in parts), strict=True)
        pillar, slot, channel = (np.concatenate(each, node.attributes["axis"]) for each in arrays)
        return _Labels(pillar, slot, channel)

    # Operators that work element by element.

    def _cast(self, node: Node, x: _Labels) -> _Labels:
        if node.attributes["to"] == TensorProto.BOOL:
            return self._negate(node, self._apply("IsEqual", x, np.zeros(())))
        is_integer = node.attributes["to"] not in _FLOATS
        node.require(x.is_integer or not is_integer, "that rounds")
        return replace(x, is_integer=is_integer)

    def _negate(self, _: Node, x: _Labels) -> _Labels:
        return replace(self._combine(np.subtract, np.ones(()), x), is_integer=True)

    def _function(self, node: Node, *operands: _Operand) -> _Labels:
        node.require(len(operands) <= 2, "of more than two tensors")
        return self._apply(_FUNCTIONS[node.operator], *operands)

    def _compare(self, node: Node, a: _Operand, b: _Operand) -> _Labels:
        return replace(self._apply(_COMPARISONS[node.operator], a, b), is_integer=True)

    def _choose(self, _: Node, condition: _Operand, a: _Operand, b: _Operand) -> _Labels:
        return self._apply("Choice", condition, a, b)

    def _clip(self, node: Node, x: _Labels, low: object = None, high: object = None) -> _Labels:
        for function, name, limit in [("Larger", "min", low), ("Smaller", "max", high)]:
            limit = node.attributes.get(name, limit)
            if limit is not None:
                x = self._apply(
                    function, x, limit if isinstance(limit, _Labels) else np.array(limit)
                )
        return x

    def _arithmetic(self, node: Node, a: _Operand, b: _Operand) -> _Labels:
        if node.operator in ("Add", "Sub"):
            return self._combine(np.add if node.operator == "Add" else np.subtract, a, b)
        if node.operator == "Div":
            is_integer = b.is_integer if isinstance(b, _Labels) else b.dtype.kind != "f"
            node.require(not is_integer, "of integers")
            if isinstance(b, np.ndarray) and b.all():
                return self._scale(a, 1 / b.astype(float))
            return self._apply("Quotient", a, b)
        if isinstance(a, np.ndarray):
            return self._scale(b, a)
        return self._scale(a, b) if isinstance(b, np.ndarray) else self._apply("Product", a, b)

    def _normalize(self, node: Node, x: _Labels, *statistics: object) -> _Labels:
        factor, offset = node.normalization(statistics)
        along_channels = (-1, *[1] * (len(x.shape) - 2))
        scaled = self._scale(x, factor.reshape(along_channels))
        return self._combine(np.add, scaled, offset.reshape(along_channels))

    # Operators that work along an axis.

    def _gemm(self, node: Node, x: _Labels, matrix: object, bias: object = None) -> _Labels:
        node.require(not node.attributes.get("transA"), "that transposes its input")
        weights = node.constant(matrix) * node.attributes.get("alpha", 1.0)
        product = self._multiply(x, -1, weights.T if node.attributes.get("transB") else weights)
        if bias is None:
            return product
        return self._combine(np.add, product, node.constant(bias) * node.attributes.get("beta", 1))

    def _convolve(self, node: Node, x: _Labels, kernel: object, bias: object = None) -> _Labels:
        weights = node.constant(kernel)
        node.require(set(weights.shape[2:]) == {1} and _is_plain(node), "that is not 1 x 1")
        product = self._multiply(x, 1, weights.reshape(weights.shape[:2]).T)
        if bias is None:
            return product
        return self._combine(np.add, product, node.constant(bias).reshape(-1, *weights.shape[2:]))

    def _max_pool(self, node: Node, x: _Labels) -> _Labels:
        node.require(not any(node.attributes.get("pads", ())), "with padding")
        node.require(
            node.attributes.get("auto_pad", b"VALID") in (b"NOTSET", b"VALID"), "that pads"
        )
        strides = node.attributes.get("strides", [1] * len(x.shape))
        for i, length in enumerate(node.attributes["kernel_shape"]):
            if length == x.shape[2 + i]:
                x = self._reduce_axis(x, 2 + i, "max")
            else:
                node.require(length == strides[i] == 1, "over part of an axis")
        return x

    def _reduce(self, node: Node, x: _Labels, given_axes: object = None) -> _Labels:
        listed = (
            node.attributes.get("axes", ()) if given_axes is None else node.constant(given_axes)
        )
        node.require(len(listed), "over all axes")
        axes = tuple(map(int, np.ravel(listed)))
        result = x
        for axis in axes:
            result = self._reduce_axis(result, axis, "max" if "Max" in node.operator else "sum")
            if node.operator == "ReduceMean":
                result = self._scale(result, np.array(1 / x.shape[axis]))
        if not node.attributes.get("keepdims", 1):
            result = result.moved(lambda labels: labels.squeeze(axes))
        return replace(result, is_integer=x.is_integer)

    def _reduce_axis(self, x: _Labels, axis: int, name: str) -> _Labels:
        """Return the "max" or "sum" along an axis, which is kept with length 1."""
        parts = [
            x.moved(functools.partial(np.take, indices=[i], axis=axis))
            for i in range(x.shape[axis])
        ]
        is_over_slots = len(parts) == self._slots > 1 and all(
            (part.slot == i).all() and np.array_equal(part.channel, parts[0].channel)
            for i, part in enumerate(parts)
        )
        if not is_over_slots:
            if name == "max":
                return functools.reduce(functools.partial(self._apply, "Larger"), parts)
            return functools.reduce(functools.partial(self._combine, np.add), parts)
        channels, places = np.unique(parts[0].channel, return_inverse=True)
        pool = Pool(len(channels), (self._channels.step_for(channels),), False, name)
        pooled = self._channels.add_step(pool)[places].reshape(parts[0].shape)
        pillar = _common([part.pillar for part in parts])
        return _Labels(pillar, np.full_like(pooled, _ALL), pooled)

    # New channels from old ones.

    def _multiply(self, x: _Labels, axis: int, matrix: np.ndarray) -> _Labels:
        """Multiply the vectors along an axis by a matrix."""
        first = self._labels(x).moved(lambda labels: np.moveaxis(labels, axis, 0))
        vectors = first.channel.reshape(len(first.channel), -1).T
        if matrix.ndim != 2 or (vectors != vectors[0]).any():
            raise UnknownGraphError("a matrix product that is not along the channels")
        channels = self._channels.add_sums(matrix.T @ self._channels.sums[vectors[0]])
        pillar, slot = (_common(list(labels))[..., None] for labels in (first.pillar, first.slot))
        product = _Labels(*np.broadcast_arrays(pillar, slot, channels))  # type: ignore[arg-type]
        return product.moved(lambda labels: np.moveaxis(labels, -1, axis))

    def _scale(self, x: _Operand, factors: np.ndarray) -> _Labels:
        return self._combine(lambda sums, constants: sums * constants[:, -1:], x, factors)

    def _combine(self, linear: Callable[..., np.ndarray], *operands: _Operand) -> _Labels:
        """Apply a function that is linear, and so needs no step."""
        table = self._channels

        def combined(channels: np.ndarray) -> np.ndarray:
            return table.add_sums(linear(*table.sums[channels]))

        return self._elementwise(combined, operands)

    def _apply(self, name: str, *operands: _Operand) -> _Labels:
        """Apply a function of encoder.cuh."""

        def applied(channels: np.ndarray) -> np.ndarray:
            sources = tuple(map(self._channels.step_for, channels))
            is_per_point = any(source.is_per_point for source in sources)
            return self._channels.add_step(Function(channels.shape[1], sources, is_per_point, name))

        return self._elementwise(applied, operands)

    def _elementwise(
        self, make: Callable[[np.ndarray], np.ndarray], operands: Sequence[_Operand]
    ) -> _Labels:
        """`make` takes a row of channels for each operand, and gives the row of their results."""
        labels = [self._labels(operand) for operand in operands]
        channels = np.broadcast_arrays(*(each.channel for each in labels))
        table_shape = [len(self._channels.sums)] * len(labels)
        pairs, places = np.unique(np.ravel_multi_index(channels, table_shape), return_inverse=True)
        if len(pairs) > _MOST_CHANNELS:
            raise UnknownGraphError("weights that differ from slot to slot")
        results = make(np.array(np.unravel_index(pairs, table_shape)))
        return _Labels(
            _common([each.pillar for each in labels]),
            _common([each.slot for each in labels]),
            results[places].reshape(channels[0].shape),
        )

    def _labels(self, operand: _Operand) -> _Labels:
        if isinstance(operand, _Labels):
            return operand
        is_for_batch = operand.ndim == 3 and len(operand) == self._fixed_batch
        if is_for_batch and (operand == operand[0]).all():  # as a folded zeros_like is
            operand = operand[: self._pillars]
        values, places = np.unique(operand, return_inverse=True)
        if len(values) > _MOST_CHANNELS or not np.isfinite(values).all():
            raise UnknownGraphError("a constant that is infinite or very long")
        everywhere = np.full(operand.shape, _ALL)
        channels = self._channels.add_constants(values)[places].reshape(operand.shape)
        return _Labels(everywhere, everywhere, channels)


def _common(labels: Sequence[np.ndarray]) -> np.ndarray:
    """Return the pillars, or the slots, of a result whose operands have these."""
    stacked = np.stack(np.broadcast_arrays(*labels))
    common = stacked.max(axis=0)
    if ((stacked != common) & (stacked != _ALL)).any():
        raise UnknownGraphError("a layer that mixes pillars or points")
    return common


def _is_plain(node: Node) -> bool:
    """Return whether a convolution has no padding, stride or groups."""
    attributes = node.attributes
    has_stride = any(stride != 1 for stride in attributes.get("strides", ()))
    return not (has_stride or any(attributes.get("pads", ())) or attributes.get("group", 1) != 1)
