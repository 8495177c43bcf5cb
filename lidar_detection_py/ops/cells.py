"""Hashed square cells, in which the CPU finds a box's neighbours.

Cells must be as wide as the boxes in them. So that one huge box does not put all others into one
cell, boxes are sorted into levels by their size, and each level has cells of its own.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit, scramble
from lidar_detection_py.ops.layout import CELL_KEY_STRIDE, FARTHEST_CELL

_LEVEL_RATIO = 16  # of the largest to the smallest radius in a level
_MOST_LEVELS = 9


@jit()
def size_levels(radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's level, or -1 for a radius of 0, and the largest radius in each level."""
    # The middle level is centred on the geometric mean, so that ordinary scenes need no other.
    steps = np.empty(len(radii))
    total = 0.0
    count = 0
    for i in range(len(radii)):
        if radii[i] > 0:
            steps[i] = math.log(min(radii[i], 1e300)) / math.log(_LEVEL_RATIO)
            total += steps[i]
            count += 1
    lowest_step = total / count - _MOST_LEVELS / 2

    # Levels are numbered as they first occur, so that none is empty.
    numbers = np.full(_MOST_LEVELS, -1)
    levels = np.full(len(radii), -1)
    largest = np.zeros(_MOST_LEVELS)
    used = 0
    for i in range(len(radii)):
        if radii[i] > 0:
            step = min(max(int(steps[i] - lowest_step), 0), _MOST_LEVELS - 1)
            if numbers[step] < 0:
                numbers[step] = used
                used += 1
            level = numbers[step]
            levels[i] = level
            largest[level] = max(largest[level], radii[i])
    return levels, largest[:used]


@jit()
def cell_of(metres: float, per_metre: float) -> int:
    """Return the column for an x, or the row for a y."""
    cell = metres * per_metre
    if not cell > -FARTHEST_CELL:  # or NaN, which infinitely wide cells give
        return -FARTHEST_CELL
    return math.floor(min(cell, FARTHEST_CELL))


@jit()
def bucket_of(level: int, column: int, row: int, buckets: int) -> int:
    """Return a cell's place in a hash table."""
    key = (column * CELL_KEY_STRIDE + row) * _MOST_LEVELS + level
    return scramble(key) * buckets >> 32
