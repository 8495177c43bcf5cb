"""Pillars in Numba."""

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.detection.config import FEATURES_WITH_INTENSITY, DetectorConfig
from lidar_detection_py.detection.pillars import layout
from lidar_detection_py.detection.pillars.layout import SHUFFLE, SLOTS, Sweep

# The columns of a point after its x, y and z.
_INTENSITY, _LAG = 3, 4
_INDEX_BITS = 25  # hold any index below cloud_capacity


class Backend(layout.Backend):
    def __init__(self, config: DetectorConfig) -> None:
        self._low = np.array(config.point_cloud_range[:3], np.float32)
        self._high = np.array(config.point_cloud_range[3:], np.float32)
        self._size = np.array(config.voxel_size, np.float32)
        self._grid = config.pillar_grid
        self._features = np.zeros((config.max_pillars, SLOTS, config.point_features), np.float32)
        self._used = 0

    def pack(self, points: Array, intensity: Array | None) -> np.ndarray:
        packed = np.zeros((len(points), 4), np.float32)
        with np.errstate(over="ignore"):  # what float32 cannot hold is dropped as infinite
            packed[:, :3] = to_host(points)[:, :3]
            if intensity is not None:
                packed[:, _INTENSITY] = to_host(intensity)
        return packed

    def gather(self, sweeps: list[Sweep]) -> tuple[np.ndarray, np.ndarray, int]:
        points = np.concatenate([_move(*sweep) for sweep in sweeps])
        cells = _find_cells(points, self._low, self._high, self._size, self._grid)
        index_of_cell, occupied = _number_pillars(cells, self._grid, len(self._features))
        self._features[: self._used] = 0
        self._used = min(occupied, len(self._features))
        members, counts = _sample_points(cells, index_of_cell, self._used)
        _write_features(points, cells, members, counts, self._low, self._size, self._features)
        return self._features, index_of_cell, occupied

    def scatter(self, encoded: Array, index_of_cell: np.ndarray) -> np.ndarray:
        canvas = np.zeros((1, encoded.shape[1], *index_of_cell.shape), np.float32)
        rows, columns = np.nonzero(index_of_cell >= 0)
        canvas[0, :, rows, columns] = to_host(encoded)[index_of_cell[rows, columns]]
        return canvas


@jit()
def _move(points: np.ndarray, T: np.ndarray, lag: float) -> np.ndarray:
    """Return rows of x, y, z, intensity, lag in the target frame; NaN for what is no return."""
    rows = np.full((len(points), 5), np.nan, np.float32)
    for i in range(len(points)):
        x, y, z, intensity = points[i]
        if abs(x) + abs(y) + abs(z) > 0 and np.isfinite(intensity):
            for axis in range(3):
                rows[i, axis] = T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z + T[axis, 3]
            rows[i, _INTENSITY] = intensity
            rows[i, _LAG] = lag
    return rows


@jit()
def _find_cells(
    points: np.ndarray, low: np.ndarray, high: np.ndarray, size: np.ndarray, grid: tuple[int, int]
) -> np.ndarray:
    """Return each point's column and row in the grid, or -1 outside the range."""
    rows, columns = grid
    cells = np.full((len(points), 2), -1, np.int32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if low[0] <= x < high[0] and low[1] <= y < high[1] and low[2] <= z < high[2]:
            cells[i, 0] = min(int((x - low[0]) / size[0]), columns - 1)
            cells[i, 1] = min(int((y - low[1]) / size[1]), rows - 1)
    return cells


@jit()
def _number_pillars(cells: np.ndarray, grid: tuple[int, int], most: int) -> tuple[np.ndarray, int]:
    """Number the occupied cells from the largest x down. Return the numbers, and their count."""
    index_of_cell = np.full(grid, -1, np.int32)
    for i in range(len(cells)):
        if cells[i, 0] >= 0:
            index_of_cell[cells[i, 1], cells[i, 0]] = 0
    rows, columns = grid
    occupied = 0
    for column in range(columns - 1, -1, -1):
        for row in range(rows):
            if index_of_cell[row, column] == 0:
                index_of_cell[row, column] = occupied if occupied < most else -1
                occupied += 1
    return index_of_cell, occupied


@jit()
def _sample_points(
    cells: np.ndarray, index_of_cell: np.ndarray, pillars: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each pillar's points with the lowest keys, and how many it has."""
    counts = np.zeros(pillars, np.int64)
    # An insertion sort of keys that have the index in their low bits. The last slot is a spare.
    members = np.empty((pillars, SLOTS + 1), np.int64)
    for i in range(len(cells)):
        pillar = index_of_cell[cells[i, 1], cells[i, 0]] if cells[i, 0] >= 0 else -1
        if pillar < 0:
            continue
        key = i * SHUFFLE % 2**32
        entry = (key << _INDEX_BITS) | i
        slot = counts[pillar]
        while slot > 0 and members[pillar, slot - 1] > entry:
            members[pillar, slot] = members[pillar, slot - 1]
            slot -= 1
        members[pillar, slot] = entry
        counts[pillar] = min(counts[pillar] + 1, SLOTS)
    for pillar in range(pillars):
        for slot in range(counts[pillar]):
            members[pillar, slot] &= (1 << _INDEX_BITS) - 1
    return members, counts


@jit()
def _write_features(
    points: np.ndarray,
    cells: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
    low: np.ndarray,
    size: np.ndarray,
    out: np.ndarray,
) -> None:
    feature_count = out.shape[2]
    has_intensity = feature_count == FEATURES_WITH_INTENSITY
    lag_at = 4 if has_intensity else 3
    from_mean_at = lag_at + 1
    from_centre_at = from_mean_at + 3
    for pillar, count in enumerate(counts):
        for slot in range(count):
            i = members[pillar, slot]
            out[pillar, slot, lag_at] = points[i, _LAG]
            if has_intensity:
                out[pillar, slot, 3] = points[i, _INTENSITY]
        for axis in range(3):
            mean = 0.0
            for slot in range(count):
                mean += points[members[pillar, slot], axis] / count
            cell = cells[members[pillar, 0], axis] if axis < 2 else 0
            centre = low[axis] + (cell + 0.5) * size[axis]
            for slot in range(count):
                value = points[members[pillar, slot], axis]
                out[pillar, slot, axis] = value
                out[pillar, slot, from_mean_at + axis] = value - mean
                if from_centre_at + axis < feature_count:
                    out[pillar, slot, from_centre_at + axis] = value - centre
