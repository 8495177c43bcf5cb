"""The layers of a backbone, neck and head. Each stands for the image that it gives.

Layers never change. A batch norm, a ReLU or a slice after a convolution makes a new convolution.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Layer:
    rows: int
    columns: int
    channels: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """As ONNX has it."""
        return 1, self.channels, self.rows, self.columns


class Canvas(Layer):
    """The pillars' vectors in their cells."""


@dataclass(frozen=True, eq=False)
class Weighted(Layer):
    """A layer whose channels are weighted sums of its source's."""

    source: Layer
    weights: np.ndarray  # (channels, kernel rows, kernel columns, the source's channels)
    bias: np.ndarray
    has_relu: bool


@dataclass(frozen=True, eq=False)
class Convolution(Weighted):
    strides: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom, right

    @property
    def form(self) -> tuple[object, ...]:
        """What convolutions must share to be run as one."""
        return (
            self.rows,
            self.columns,
            self.weights.shape[1:3],
            self.strides,
            self.pads,
            self.has_relu,
        )


class Upconvolution(Weighted):
    """A transposed convolution whose stride is its kernel's size: a cell becomes a square."""

    @property
    def factor(self) -> int:
        return self.weights.shape[1]


class Enlarged(NamedTuple):
    """A layer, with each cell repeated along both axes."""

    source: Layer
    factor: int


@dataclass(frozen=True, eq=False)
class Sum(Layer):
    terms: tuple[Enlarged, ...]  # one or two
    has_relu: bool = False


@dataclass(frozen=True, eq=False)
class Join(Layer):
    """The channels of its parts, one after another."""

    parts: tuple[Layer, ...]


@dataclass(frozen=True, eq=False)
class Padded(Layer):
    """Zeros around a layer. Only a convolution can read it."""

    source: Layer
    pads: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Logarithm(Layer):
    """Only as an output, of a head that was trained on plain sizes."""

    source: Layer


def layers_before(ends: Iterable[Layer]) -> set[Layer]:
    """Return these layers and all that they read."""
    found = set()
    waiting = list(ends)
    while waiting:
        layer = waiting.pop()
        if layer in found:
            continue
        found.add(layer)
        if isinstance(layer, Sum):
            waiting += [term.source for term in layer.terms]
        elif isinstance(layer, Join):
            waiting += layer.parts
        elif isinstance(layer, Weighted | Padded | Logarithm):
            waiting.append(layer.source)
    return found


def as_convolution(layer: Layer) -> Convolution:
    """Return a convolution with no ReLU that gives the same image."""
    if isinstance(layer, Convolution) and not layer.has_relu:
        return layer
    identity = np.eye(layer.channels, dtype=np.float32)[:, None, None]
    bias = np.zeros(layer.channels, np.float32)
    return Convolution(layer.rows, layer.columns, layer.channels, layer, identity, bias, False)


def scaled(layer: Layer, factor: np.ndarray | float, offset: np.ndarray | float) -> Layer:
    """Return a layer with each channel times a factor, plus an offset."""
    linear = (
        layer if isinstance(layer, Upconvolution) and not layer.has_relu else as_convolution(layer)
    )
    weights = linear.weights * np.reshape(factor, (-1, 1, 1, 1))
    bias = linear.bias * factor + offset
    return replace(linear, weights=weights.astype(np.float32), bias=bias.astype(np.float32))


def rectified(layer: Layer) -> Layer:
    """Return a layer with a ReLU after it."""
    if isinstance(layer, Weighted | Sum):
        return replace(layer, has_relu=True)
    return Sum(layer.rows, layer.columns, layer.channels, (Enlarged(layer, 1),), has_relu=True)


def sliced(layer: Layer, channels: np.ndarray) -> Layer:
    """Return a layer with only these channels."""
    if np.array_equal(channels, np.arange(layer.channels)):
        return layer
    if isinstance(layer, Join):
        first = 0
        for part in layer.parts:
            if first <= channels.min() and channels.max() < first + part.channels:
                return sliced(part, channels - first)
            first += part.channels
    whole = layer if isinstance(layer, Weighted) else as_convolution(layer)
    return replace(
        whole, channels=len(channels), weights=whole.weights[channels], bias=whole.bias[channels]
    )
