"""Weights in the forms that the GPU reads."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.networks.fused.layers import Convolution, Upconvolution, Weighted
from lidar_detection_py.detection.networks.fused.layout import (
    GROUP,
    LOW_SCALE,
    SPLIT_SCALE,
    TILE_INPUTS,
    TILE_OUTPUTS,
    Format,
)
from lidar_detection_py.detection.networks.fused.schedule import Convolve

FRAGMENT_AXES = (0, 4, 6, 2, 1, 5, 7, 3, 8)  # of those in `fragments`
_LEAST_WIDENED = 10**7  # inputs
_NARROW = 16  # outputs
_WIDE = 128
_LONGEST_STRIDE = 8  # that cuDNN's fast engines take
_SPLIT_ERROR = 2.0**-22  # of the largest weight
_TOP_EXPONENT = 14  # split weights are scaled up to 2 ** 14, near the top of float16's range


class Stored(NamedTuple):
    """A stored output is the convolution of the stored inputs, times `factors`, plus `bias`."""

    weights: np.ndarray  # (outputs, rows, columns, stored inputs)
    bias: np.ndarray
    factors: np.ndarray | None = None  # for each output


def stored_weights(task: Convolve, number_format: Format) -> Stored:
    """Return a convolution's weights, with zeros for its buffers' spare channels."""
    layer = task.layer
    spare_outputs = (0, task.target.channels - layer.channels)
    spare_inputs = (0, task.source.channels - layer.weights.shape[3])
    weights = np.pad(layer.weights, (spare_outputs, (0, 0), (0, 0), spare_inputs))
    bias = np.pad(layer.bias, spare_outputs)
    if number_format == Format.FLOAT:
        return Stored(weights, bias)
    if number_format == Format.HALF:
        return Stored(weights.astype(np.float16), bias.astype(np.float16))

    high, low, factors = _split(weights)
    parts = [high / LOW_SCALE, high]
    if number_format == Format.SPLIT:
        parts.insert(1, low)
    return Stored(np.concatenate(parts, axis=3).astype(np.float16), bias * SPLIT_SCALE, factors)


def has_low_part(layer: Weighted) -> bool:
    """Return whether a layer's weights have more digits than float16 holds."""
    _, low, _ = _split(layer.weights)
    return not np.abs(low).max() <= _SPLIT_ERROR * 2**_TOP_EXPONENT


def _split(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the high and the low part, and the factor of their sum for each output."""
    _, exponents = np.frexp(np.abs(weights).max(axis=(1, 2, 3)))
    factors = np.ldexp(np.float32(1), exponents.clip(-100) - _TOP_EXPONENT)
    scaled = weights / factors[:, None, None, None]
    high = scaled.astype(np.float16)
    return high, scaled - high, factors


def widened(task: Convolve, is_quick_to_multiply: bool) -> Convolve:
    """Return a task with the same result, which may take neighbouring cells as more channels.

    A large convolution with few outputs spends its time on loading inputs, and neighbours share
    most of theirs. This takes more products, which only the largest GPUs have to spare.
    """
    layer = task.layer
    target = task.target
    stride = layer.strides[1]
    is_worth_it = task.source.size >= _LEAST_WIDENED and layer.weights.shape[2] > stride
    if not is_worth_it or not (is_quick_to_multiply or target.channels <= _NARROW):
        return task
    cells = 1
    while cells * target.channels < _WIDE and 2 * cells * stride <= _LONGEST_STRIDE:
        cells *= 2
    cells = math.gcd(cells, target.columns)
    spare = (0, target.channels - layer.channels)
    shifted = [
        np.pad(layer.weights, (spare, (0, 0), (i * stride, (cells - 1 - i) * stride), (0, 0)))
        for i in range(cells)
    ]
    shape = {"columns": target.columns // cells, "channels": cells * target.channels}
    wide = replace(
        layer,
        weights=np.concatenate(shifted),
        bias=np.tile(np.pad(layer.bias, spare), cells),
        strides=(layer.strides[0], cells * stride),
        **shape,  # type: ignore[arg-type]
    )
    return Convolve(task.source, replace(target, **shape), wide)


def used_inputs(layer: Convolution, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's weights for a run of whole groups of inputs, and where that starts.

    The branches that were joined into one layer have zeros for each other's inputs.
    """
    weights = np.pad(layer.weights, ((0, 0), (0, 0), (0, 0), (0, inputs - layer.weights.shape[3])))
    is_used = weights.reshape(layer.channels, -1, inputs // GROUP, GROUP).any(axis=(1, 3))
    is_used[~is_used.any(axis=1), 0] = True
    starts = GROUP * is_used.argmax(axis=1)
    ends = inputs - GROUP * is_used[:, ::-1].argmax(axis=1)
    length = (ends - starts).max()
    starts = np.minimum(starts, inputs - length)
    runs = [own[..., start : start + length] for own, start in zip(weights, starts, strict=True)]
    return np.stack(runs), starts.astype(np.int32)


def square_by_square(layer: Upconvolution) -> np.ndarray:
    """Return a matrix that gives a cell the channels of each cell of its square in turn."""
    return layer.weights.transpose(1, 2, 0, 3).reshape(-1, layer.weights.shape[3])


def fragments(matrix: np.ndarray, inputs: int) -> np.ndarray:
    """Return (outputs, inputs) as float16, in the order in which a warp's lanes load them."""
    matrix = np.pad(matrix, ((0, -len(matrix) % TILE_OUTPUTS), (0, inputs - matrix.shape[1])))
    outputs = (-1, 8, TILE_OUTPUTS // 16, 2)  # tile, lane / 4, block of rows, its half
    within = (inputs // TILE_INPUTS, 4, 2, 2, 2)  # step, lane % 4, part, pair, place in the pair
    split = matrix.reshape(*outputs, *within)
    return np.ascontiguousarray(split.transpose(FRAGMENT_AXES), np.float16)
