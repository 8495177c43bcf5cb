"""Which points of a scan are kept: those in range, one in each voxel, and only so many."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lidar_detection_py.compute.device import Array, as_floats

MAX_POINTS = 2**24

# The entries of Sieve.numbers. Mirrors sieve.cu.
MOST, PER_METRE, NEAREST, FARTHEST, CENTRE, BODY, NUMBERS = 0, 1, 2, 3, 4, 7, 19
KEY_BITS = 13  # of each axis, in a voxel's key


@dataclass(frozen=True)
class Sieve:
    """Non-finite points and (0, 0, 0) non-returns never pass. The rest keep their order."""

    most: int
    voxel: float = 0  # 0: no thinning
    min_range: float = 0
    max_range: float = 1e4
    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))  # subtracted first
    body: np.ndarray | None = None  # 3 x 4: drops the points that it maps into the cube of +-1

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        body = np.tile([0, 0, 0, 2], 3) if self.body is None else self.body.ravel()
        per_metre = 1 / self.voxel if self.voxel else 0
        ranges = self.min_range**2, self.max_range**2
        return np.array([self.most, per_metre, *ranges, *self.centre, *body], np.float64)


def as_points(points: Any) -> Array:
    """Return a scan as rows of floats that start with x, y, z, where they lie."""
    return as_floats(points, "points", 3, MAX_POINTS)


def one_per_cell(positions: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row in each cell, and each row's place among those."""
    cells = ((positions - positions.min(axis=0)) / size).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1))
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
