"""Pillars in Numba."""

import math
from collections.abc import Callable

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars import layout
from lidar_detection_py.detection.pillars.layout import FEATURE_KINDS, Feature, Packed, Sweep

# The columns of a point after its x, y and z.
_INTENSITY, _LAG, _ELONGATION = 3, 4, 5
_INDEX_BITS = 25  # hold any index below cloud_capacity


class Backend(layout.Backend):
    def __init__(self, config: DetectorConfig) -> None:
        self._low = np.array(config.point_cloud_range[:3], np.float32)
        self._high = np.array(config.point_cloud_range[3:], np.float32)
        self._size = np.array(config.voxel_size, np.float32)
        self._first_centre = layout.first_centre(config)
        self._grid = config.pillar_grid
        self._order = layout.feature_order(config)
        self._key_factor = layout.KEY_FACTORS[config.pillar_sampling]
        self._features = np.zeros(config.pillars_shape, np.float32)
        self._used = 0

    def pack(
        self, points: Array, intensity: Array | None, elongation: Array | None, intake: np.ndarray
    ) -> Packed:
        rules = intake[0]
        packed = np.zeros((len(points), 4), np.float32)
        with np.errstate(over="ignore"):  # what float32 cannot hold is dropped as infinite
            packed[:, :3] = to_host(points)[:, :3]
            if intensity is not None:
                scaled = to_host(intensity).astype(np.float32) * rules["intensity_scale"]
                packed[:, _INTENSITY] = np.tanh(scaled) if rules["tanh_intensity"] else scaled
            if elongation is not None:
                elongation = to_host(elongation).astype(np.float32)
                elongation = np.tanh(elongation) if rules["tanh_elongation"] else elongation
                packed[~np.isfinite(elongation)] = 0
        _drop_own_body(packed, rules)
        return Packed(packed, elongation)

    def gather(self, sweeps: list[Sweep]) -> tuple[np.ndarray, np.ndarray, Callable[[], int]]:
        points = _join(sweeps)
        cells = _find_cells(points, self._low, self._high, self._size, self._grid)
        max_pillars, slots, _ = self._features.shape
        index_of_cell, occupied = _number_pillars(cells, self._grid, max_pillars)
        self._features[: self._used] = 0
        self._used = min(occupied, max_pillars)
        members, counts = _sample_points(cells, index_of_cell, self._used, slots, self._key_factor)
        _write_features(
            points,
            cells,
            members,
            counts,
            self._first_centre,
            self._size,
            self._order,
            self._features,
        )
        return self._features, index_of_cell, lambda: occupied

    def scatter(self, encoded: Array, index_of_cell: np.ndarray) -> np.ndarray:
        canvas = np.empty((1, encoded.shape[1], *index_of_cell.shape), np.float32)
        rows = np.require(to_host(encoded), np.float32, ["C", "W"])
        _fill_canvas(rows, index_of_cell, canvas[0])
        return canvas


@jit(short_loops=True)
def _fill_canvas(encoded: np.ndarray, index_of_cell: np.ndarray, canvas: np.ndarray) -> None:
    """Go row by row, so that the cells which are cleared are still in the cache."""
    channels, rows, columns = canvas.shape
    for row in range(rows):
        canvas[:, row] = 0
        for column in range(columns):
            pillar = index_of_cell[row, column]
            if pillar >= 0:
                for channel in range(channels):
                    canvas[channel, row, column] = encoded[pillar, channel]


def _join(sweeps: list[Sweep]) -> np.ndarray:
    """Return all sweeps' rows of x, y, z in the target frame, intensity, lag and elongation."""
    rows = np.empty((sum(len(sweep.cloud.points) for sweep in sweeps), 6), np.float32)
    start = 0
    for (points, elongation), T_target_sensor, lag in sweeps:
        own = rows[start : start + len(points)]
        _move(points, T_target_sensor, lag, own)
        if elongation is not None:
            own[:, _ELONGATION] = elongation
        start += len(points)
    return rows


@jit()
def _drop_own_body(points: np.ndarray, intake: Record) -> None:
    T = intake.body
    for i in range(len(points)):
        x, y, z = np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(points[i, 2])
        is_in_body = True
        for axis in range(3):
            is_in_body &= abs(T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z + T[axis, 3]) <= 1
        if is_in_body or x * x + y * y + z * z < intake.min_squared_range:
            points[i, 0] = points[i, 1] = points[i, 2] = 0


@jit()
def _move(points: np.ndarray, T: np.ndarray, lag: float, rows: np.ndarray) -> None:
    """Fill `rows`, with x, y, z = NaN for what is dropped."""
    for i in range(len(points)):
        x, y, z, intensity = points[i, 0], points[i, 1], points[i, 2], points[i, _INTENSITY]
        is_kept = abs(x) + abs(y) + abs(z) > 0 and np.isfinite(intensity)
        for axis in range(3):
            moved = T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z + T[axis, 3]
            rows[i, axis] = moved if is_kept else np.nan
        rows[i, _INTENSITY] = intensity
        rows[i, _LAG] = lag
        rows[i, _ELONGATION] = 0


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
    cells: np.ndarray, index_of_cell: np.ndarray, pillars: int, slots: int, key_factor: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each pillar's points with the lowest keys, and how many it has."""
    counts = np.zeros(pillars, np.int64)
    # An insertion sort of keys that have the index in their low bits. The last slot is a spare.
    members = np.empty((pillars, slots + 1), np.int64)
    for i in range(len(cells)):
        pillar = index_of_cell[cells[i, 1], cells[i, 0]] if cells[i, 0] >= 0 else -1
        if pillar < 0:
            continue
        key = i * key_factor % 2**32
        entry = (key << _INDEX_BITS) | i
        slot = counts[pillar]
        while slot > 0 and members[pillar, slot - 1] > entry:
            members[pillar, slot] = members[pillar, slot - 1]
            slot -= 1
        members[pillar, slot] = entry
        counts[pillar] = min(counts[pillar] + 1, slots)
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
    first_centre: np.ndarray,
    size: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    mean = np.empty(3, np.float32)
    centre = np.empty(3, np.float32)
    values = np.empty(FEATURE_KINDS, np.float32)
    for pillar, count in enumerate(counts):
        for axis in range(3):
            total = 0.0
            for slot in range(count):
                total += points[members[pillar, slot], axis]
            mean[axis] = total / count
            cell = cells[members[pillar, 0], axis] if axis < 2 else 0
            centre[axis] = np.float32(cell) * size[axis] + first_centre[axis]
        for slot in range(count):
            i = members[pillar, slot]
            squared_distance = 0.0
            for axis in range(3):
                position = points[i, axis]
                values[Feature.X + axis] = position
                values[Feature.X_FROM_MEAN + axis] = position - mean[axis]
                values[Feature.X_FROM_CENTRE + axis] = position - centre[axis]
                squared_distance += position * position
            values[Feature.INTENSITY.value] = points[i, _INTENSITY]
            values[Feature.TIME_LAG.value] = points[i, _LAG]
            values[Feature.ELONGATION.value] = points[i, _ELONGATION]
            values[Feature.DISTANCE.value] = math.sqrt(squared_distance)
            for column in range(len(order)):
                out[pillar, slot, column] = values[order[column]]
