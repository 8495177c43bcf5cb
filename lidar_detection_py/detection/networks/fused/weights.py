"""Weights in the forms that the GPU reads."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.networks.fused.layers import Upconvolution
from lidar_detection_py.detection.networks.fused.layout import (
    GROUP,
    LOW_SCALE,
    SPLIT_SCALE,
    TILE_INPUTS,
    TILE_OUTPUTS,
    Format,
)
from lidar_detection_py.detection.networks.fused.schedule import Convolve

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


def fragments(layer: Upconvolution, inputs: int) -> np.ndarray:
    """Return float16 weights in the order in which the lanes of `upconvolve` load them."""
    matrix = layer.weights.transpose(1, 2, 0, 3).reshape(-1, layer.weights.shape[3])
    matrix = np.pad(matrix, ((0, 0), (0, inputs - matrix.shape[1])))
    # The tensor cores give each of four lanes a pair of outputs from each block of eight. So the
    # blocks take turns, pair by pair, and four of them fill a lane's group.
    outputs = (-1, TILE_OUTPUTS // 32, 4, 4, 2)  # tile, half, lane, block, place in the pair
    split = matrix.reshape(*outputs, inputs // TILE_INPUTS, 4, GROUP)  # step, lane, input
    return np.ascontiguousarray(split.transpose(0, 5, 1, 3, 2, 4, 6, 7), np.float16)
