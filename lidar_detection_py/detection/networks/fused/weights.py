"""Weights in the forms that the GPU reads."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.networks.fused.layers import Upconvolution
from lidar_detection_py.detection.networks.fused.layout import (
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

    _, exponents = np.frexp(np.abs(weights).max(axis=(1, 2, 3)))
    factors = np.ldexp(np.float32(1), exponents.clip(-100) - _TOP_EXPONENT)
    weights = weights / factors[:, None, None, None]
    high = weights.astype(np.float16)
    parts = np.concatenate([high / LOW_SCALE, weights - high, high], axis=3)
    return Stored(parts.astype(np.float16), bias * SPLIT_SCALE, factors)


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


def fragments(layer: Upconvolution, inputs: int) -> np.ndarray:
    """Return float16 weights in the order in which the lanes of `upconvolve` load them."""
    matrix = layer.weights.transpose(1, 2, 0, 3).reshape(-1, layer.weights.shape[3])
    matrix = np.pad(matrix, ((0, 0), (0, inputs - matrix.shape[1])))
    outputs = (-1, 8, TILE_OUTPUTS // 16, 2)  # tile, lane / 4, block of rows, its half
    within = (inputs // TILE_INPUTS, 4, 2, 2, 2)  # step, lane % 4, part, pair, place in the pair
    split = matrix.reshape(*outputs, *within)
    return np.ascontiguousarray(split.transpose(FRAGMENT_AXES), np.float16)
