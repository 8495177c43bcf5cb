"""The launches that a head's layers take, in order, and where their images lie in memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.networks.fused.branches import Branch, is_heatmap
from lidar_detection_py.detection.networks.fused.layers import (
    Canvas,
    Convolution,
    Join,
    Layer,
    Sum,
    Upconvolution,
    Weighted,
)
from lidar_detection_py.detection.networks.fused.layout import (
    GROUP,
    NARROW_INPUTS,
    NARROW_OUTPUTS,
    TILE_OUTPUTS,
    UPCONVOLVED_INPUTS,
    Format,
)
from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError

PATCHES = 1024  # at a time
_FINE_GRID = 2**17  # cells. An object covers more of these,
_FINE_PATCHES = 1536  # so this many go at a time.
CELLS_PER_PATCH = 32  # of a whole image, that take as long as one patch
_ALIGNMENT = 1024  # bytes
_MOST_NUMBERS = 2**31 // 3  # of an image, so that the kernels and cuDNN can count them


@dataclass(frozen=True, eq=False)
class Buffer:
    """Room for an image, or for many patches."""

    rows: int
    columns: int
    channels: int  # whole groups
    patches: int = 1

    @classmethod
    def of(cls, layer: Layer, patches: int = 1) -> "Buffer":
        return cls(layer.rows, layer.columns, _whole_groups(layer.channels), patches)

    @property
    def size(self) -> int:
        return self.patches * self.rows * self.columns * self.channels


class Term(NamedTuple):
    """As layout.TERM."""

    buffer: Buffer
    factor: int = 1
    is_shuffled: bool = False


@dataclass(frozen=True)
class Convolve:
    source: Buffer
    target: Buffer
    layer: Convolution


@dataclass(frozen=True)
class Upconvolve:
    source: Buffer
    target: Buffer
    layer: Upconvolution
    first_channel: int
    is_aside: bool = False  # it may run beside the tasks after it, until the next Rejoin


@dataclass(frozen=True)
class Rejoin:
    """Waits for the tasks that run aside."""

    sources: tuple[Buffer, ...]  # theirs


@dataclass(frozen=True)
class Blend:
    terms: tuple[Term, ...]
    target: Buffer
    first_channel: int
    channels: int
    has_relu: bool = False


@dataclass(frozen=True)
class Export:
    """Writes a branch's outputs, and adds its bias, which float16 would round too coarsely."""

    source: Buffer
    branch: Branch


class ExportNarrow(Export):
    """The same from the source of the branch's last layer, which it takes too."""


class ExportHot(Export):
    """The same for the hot cells alone, from patches of the source of the branch's last layer."""


@dataclass(frozen=True)
class CutPatches:
    source: Buffer
    target: Buffer


Task = Convolve | Upconvolve | Rejoin | Blend | Export | CutPatches


class Schedule:
    """What a frame takes.

    Attributes:
        canvas: Where the encoder writes.
        on_grid: The tasks on whole images. They give the heatmaps, at least.
        patches: How many hot cells get their boxes at a time.
        on_patches: The tasks that give those boxes, if any are left to do so.
        instead_of_patches: The tasks that give those boxes for every cell, for when many are hot.
        offsets: Of each buffer, in bytes. Buffers share memory when one is no longer needed.
        size: Of that memory.
    """

    def __init__(self, canvas: Canvas, branches: Sequence[Branch], number_format: Format) -> None:
        self.format = number_format
        self.canvas = Buffer.of(canvas)
        cells = branches[0].layer.rows * branches[0].layer.columns
        self.patches = _FINE_PATCHES if cells >= _FINE_GRID else PATCHES
        self.on_grid: list[Task] = []
        self.on_patches: list[Task] = []
        self.instead_of_patches: list[Task] = []
        self._buffers: dict[Layer, Buffer] = {canvas: self.canvas}
        for branch in branches:
            last = replace(branch.layer, bias=np.zeros_like(branch.layer.bias))
            if _suits_patches(branch):
                self._add_patches(last, branch)
            elif number_format == Format.HALF and _is_narrow(last):
                self.on_grid.append(ExportNarrow(self._buffer_of(last.source), branch))
            else:
                self.on_grid.append(Export(self._buffer_of(last), branch))
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        self._place_buffers()

    def _buffer_of(self, layer: Layer) -> Buffer:
        """Return where a layer's image is, after adding any tasks that it still needs."""
        if layer not in self._buffers:
            buffer = Buffer.of(layer)
            if isinstance(layer, Convolution):
                self.on_grid.append(Convolve(self._buffer_of(layer.source), buffer, layer))
            else:
                self._write(layer, buffer, 0)
            self._buffers[layer] = buffer
        return self._buffers[layer]

    def _write(self, layer: Layer, target: Buffer, first_channel: int) -> None:
        """Add the tasks that put a layer's image into some of a buffer's channels."""
        if first_channel % GROUP:
            raise UnknownGraphError(f"a Concat of channels that are no multiple of {GROUP}")
        channels = _whole_groups(layer.channels)
        if isinstance(layer, Join):
            self._join(layer, target, first_channel)
        elif isinstance(layer, Sum):
            terms = tuple(Term(self._buffer_of(source), factor) for source, factor in layer.terms)
            self.on_grid.append(Blend(terms, target, first_channel, channels, layer.has_relu))
        elif upconvolution := _as_upconvolution(layer):
            self._upconvolve(upconvolution, target, first_channel)
        elif isinstance(layer, Convolution | Canvas):
            terms = (Term(self._buffer_of(layer)),)
            self.on_grid.append(Blend(terms, target, first_channel, channels))
        else:
            raise UnknownGraphError("a Pad or Log in an unusual place")

    def _join(self, layer: Join, target: Buffer, first_channel: int) -> None:
        """A neck's early levels wait for memory, so they run beside the rest of the backbone."""
        sources = []
        for number, part in enumerate(layer.parts, 1):
            self._write(part, target, first_channel)
            first_channel += part.channels
            last = self.on_grid[-1]
            if isinstance(last, Upconvolve) and number < len(layer.parts):
                self.on_grid[-1] = replace(last, is_aside=True)
                sources.append(last.source)
        if sources:
            self.on_grid.append(Rejoin(tuple(sources)))

    def _upconvolve(self, layer: Upconvolution, target: Buffer, first_channel: int) -> None:
        source = self._buffer_of(layer.source)
        fills_tiles = source.channels in UPCONVOLVED_INPUTS and layer.channels % TILE_OUTPUTS == 0
        if self.format == Format.HALF and fills_tiles:
            self.on_grid.append(Upconvolve(source, target, layer, first_channel))
            return
        # A 1 x 1 convolution gives each cell the channels of its whole square.
        channels = _whole_groups(layer.channels)
        spare = channels - layer.channels
        weights = np.pad(layer.weights.transpose(1, 2, 0, 3), ((0, 0), (0, 0), (0, spare), (0, 0)))
        bias = np.tile(np.pad(layer.bias, (0, spare)), layer.factor**2)
        weights = weights.reshape(len(bias), 1, 1, -1)
        squares = Convolution(
            source.rows, source.columns, len(bias), layer.source, weights, bias, layer.has_relu
        )
        term = Term(self._buffer_of(squares), layer.factor, is_shuffled=True)
        self.on_grid.append(Blend((term,), target, first_channel, channels))

    def _add_patches(self, last: Convolution, branch: Branch) -> None:
        """Add a branch twice: for every cell, and for patches, which it shrinks to one cell."""
        hidden = last.source
        assert isinstance(hidden, Convolution)
        shared = self._buffer_of(hidden.source)
        between = Buffer.of(hidden)
        result = Buffer.of(last)
        self.instead_of_patches += [
            Convolve(shared, between, hidden),
            Convolve(between, result, last),
            Export(result, branch),
        ]

        inner = last.weights.shape[1]
        outer = inner + hidden.weights.shape[1] - 1
        patches = Buffer(outer, outer, shared.channels, self.patches)
        hidden = replace(hidden, rows=inner, columns=inner, pads=(0, 0, 0, 0))
        between = Buffer.of(hidden, self.patches)
        self.on_patches += [
            CutPatches(shared, patches),
            Convolve(patches, between, hidden),
            ExportHot(between, branch),
        ]

    def _place_buffers(self) -> None:
        """Give each buffer, largest first, the lowest offset that is free for all its life."""
        lives: dict[Buffer, range] = {}
        # The boxes' tasks may run many times and in either order, so each list counts as one.
        stages = [*([task] for task in self.on_grid), self.on_patches, self.instead_of_patches]
        for time, tasks in enumerate(stages):
            for buffer in itertools.chain.from_iterable(map(_buffers_in, tasks)):
                lives[buffer] = range(lives[buffer].start if buffer in lives else time, time + 1)
        lives[self.canvas] = range(len(stages))  # its zeros stay from frame to frame

        taken: list[tuple[int, int, range]] = []
        for buffer in sorted(lives, key=lambda buffer: -buffer.size):
            if buffer.size > _MOST_NUMBERS:
                raise UnknownGraphError(f"an image of more than {_MOST_NUMBERS:,} numbers")
            life = lives[buffer]
            size = buffer.size * self.format.parts * self.format.dtype.itemsize
            size += -size % _ALIGNMENT
            offset = 0
            for start, stop, other in sorted(taken, key=lambda entry: entry[0]):
                is_same_time = life.start < other.stop and other.start < life.stop
                if is_same_time and start < offset + size:
                    offset = max(offset, stop)
            taken.append((offset, offset + size, life))
            self.offsets[buffer] = offset
            self.size = max(self.size, offset + size)


def _buffers_in(task: Task) -> Iterator[Buffer]:
    if isinstance(task, Blend):
        yield from (term.buffer for term in task.terms)
    if isinstance(task, Rejoin):
        yield from task.sources
    yield from (value for value in vars(task).values() if isinstance(value, Buffer))


def _whole_groups(channels: int) -> int:
    return channels + -channels % GROUP


def _as_upconvolution(layer: Layer) -> Upconvolution | None:
    """Return the layer if it is one, or a 1 x 1 convolution as one of factor 1."""
    if isinstance(layer, Convolution) and _keeps_grid(layer) and layer.weights.shape[1] == 1:
        return Upconvolution(**{name: vars(layer)[name] for name in Weighted.__dataclass_fields__})
    return layer if isinstance(layer, Upconvolution) else None


def _keeps_grid(layer: Layer) -> bool:
    """Return whether a layer is a convolution that takes a square around each cell."""
    if not isinstance(layer, Convolution):
        return False
    _, rows, columns, _ = layer.weights.shape
    is_centred = rows == columns and rows % 2 == 1 and set(layer.pads) == {rows // 2}
    return is_centred and layer.strides == (1, 1)


def _is_narrow(layer: Convolution) -> bool:
    outputs, side, _, inputs = layer.weights.shape
    return _keeps_grid(layer) and (side, inputs) == (3, NARROW_INPUTS) and outputs <= NARROW_OUTPUTS


def _suits_patches(branch: Branch) -> bool:
    last = branch.layer
    if (
        any(map(is_heatmap, branch.channels))
        or last.rows * last.columns < CELLS_PER_PATCH * PATCHES
    ):
        return False
    return _keeps_grid(last) and _keeps_grid(last.source)
