"""Picking the points of a map that show its layout from above: walls, poles and furniture."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.localization.maps.cpu import free_slots, key_of, slot_of
from lidar_detection_py.localization.maps.layout import EMPTY

_CELL = 0.25  # metres
_LAYERS = 62  # bits of a column. Heights wrap round.
_WINDOW = 4  # layers above and below a point
_FEWEST_FILLED = 5  # of those, which is more than a beam or a duct under a ceiling fills


def is_upright(points: np.ndarray) -> np.ndarray:
    """Return which of (N, 3) finite points are part of something about a metre tall or more."""
    if not len(points):
        return np.zeros(0, bool)
    cells = np.subtract(points, points[0], dtype=np.float64, order="C") / _CELL
    return _is_upright(cells, free_slots(2 ** (len(points).bit_length() + 1)))


@jit(short_loops=True)
def _is_upright(cells: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Each slot is a column, and its index has a bit for each layer that holds a point."""
    columns = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        key = key_of(0, math.floor(cells[i, 0]), math.floor(cells[i, 1]), 0)
        columns[i] = slot_of(slots, key)
        slot = slots[columns[i]]
        if slot.key == EMPTY:
            slot.key = key
            slot.index = 0
        slot.index |= 1 << math.floor(cells[i, 2]) % _LAYERS

    upright = np.empty(len(cells), np.bool_)
    for i in range(len(cells)):
        filled = 0
        for step in range(-_WINDOW, _WINDOW + 1):
            filled += slots[columns[i]].index >> (math.floor(cells[i, 2]) + step) % _LAYERS & 1
        upright[i] = filled >= _FEWEST_FILLED
    return upright
