"""Which points of a scan are kept: those in range, one in each voxel, and only so many."""

import functools
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from lidar_detection_py.clouds.layout import SIEVE
from lidar_detection_py.compute.device import Array, as_floats, backend_of, to_host
from lidar_detection_py.core.errors import InputError

_MOST_FIELDS = 16  # of a point. An array with more columns, and no more rows, is transposed.
MAX_POINTS = 2**24


@dataclass(frozen=True, eq=False)
class Sieve:
    """Non-finite points and (0, 0, 0) non-returns never pass. The rest keep their order."""

    most: int
    voxel: float = 0  # 0: no thinning
    min_range: float = 0
    max_range: float = 1e4
    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))  # subtracted first
    body: np.ndarray | None = None  # 3 x 4: drops the points that it maps into the cube of +-1

    @functools.cached_property
    def packed(self) -> np.void:
        """The same as a struct for the kernels."""
        packed = np.zeros(1, SIEVE)[0]
        packed["most"] = self.most
        packed["voxels_per_metre"] = 1 / self.voxel if self.voxel else 0
        packed["min_squared_range"] = self.min_range**2
        packed["max_squared_range"] = self.max_range**2
        packed["centre"] = self.centre
        packed["body"] = (0, 0, 0, 2) if self.body is None else self.body
        return packed


@dataclass(frozen=True, eq=False)
class SiftedCloud:
    """The points that passed a sieve, on the device that sifted them."""

    rows: Array  # float32 x, y, z, time; only the first `count` are in use
    count: Array  # one int32. It stays on the device, so that nothing has to wait for it.

    @functools.cached_property
    def on_host(self) -> np.ndarray:
        """The rows in use."""
        return to_host(self.rows[: to_host(self.count)[0]])


class Sifter(Protocol):
    """The contract of cpu.py and cuda.py. For one thread at a time."""

    def sift(self, points: Array, times: np.ndarray | None, sieve: Sieve) -> SiftedCloud:
        """Crop and thin (N, 3) points. `times` are float32; a point with a NaN time is dropped."""


def sifter_for(device: str) -> Sifter:
    return backend_of(__package__, device).Sifter()


def body_transform(body_box: tuple[float, ...], T_base_sensor: np.ndarray) -> np.ndarray:
    """Return the 3 x 4 matrix that maps the sensor's points in a box into the cube of +-1."""
    low, high = np.reshape(body_box, (2, 3))
    body = T_base_sensor[:3].copy()
    body[:, 3] -= (low + high) / 2
    return body / ((high - low)[:, None] / 2)


def as_points(points: Any) -> Array:
    """Return a scan as rows of floats that start with x, y, z, where they lie."""
    rows = as_floats(points, "points", 3, MAX_POINTS)
    count, columns = rows.shape
    if 3 <= count <= _MOST_FIELDS < columns:
        raise InputError(
            f"points must have shape (N, 3), with a row for each point, not {rows.shape}; "
            "transpose the array"
        )
    return rows


def one_per_cell(positions: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row in each cell, and each row's place among those."""
    cells = ((positions - positions.min(axis=0)) / size).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1))
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
