"""Pillars in Numba. Mirrors pillars.cu."""

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars.layout import SHUFFLE, SLOTS, Sweep


class Backend:
    def __init__(self, config: DetectorConfig) -> None:
        self._config, self._used = config, 0
        self._features = np.zeros((config.max_pillars, SLOTS, config.point_features), np.float32)

    def pack(self, points: Array, intensity: Array | None) -> np.ndarray:
        packed = np.zeros((len(points), 4), np.float32)
        with np.errstate(over="ignore"):
            packed[:, :3], packed[:, 3] = (
                to_host(points)[:, :3],
                0 if intensity is None else to_host(intensity),
            )
        return packed

    def gather(self, sweeps: list[Sweep]) -> tuple[np.ndarray, np.ndarray, int]:
        config = self._config
        rows = np.concatenate([_move(*sweep) for sweep in sweeps])
        bounds, size = np.array(config.point_cloud_range, "f4"), np.array(config.voxel_size, "f4")
        self._features[: self._used] = 0
        index_of_cell, self._used = _gather(rows, bounds, size, config.pillar_grid, self._features)
        return self._features, index_of_cell, self._used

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
            for a in range(3):
                rows[i, a] = T[a, 0] * x + T[a, 1] * y + T[a, 2] * z + T[a, 3]
            rows[i, 3], rows[i, 4] = intensity, lag
    return rows


@jit()
def _gather(
    rows: np.ndarray, bounds: np.ndarray, size: np.ndarray, grid: tuple[int, int], out: np.ndarray
) -> tuple[np.ndarray, int]:
    height, width = grid
    index_of_cell, cells = np.full(grid, -1, np.int32), np.full((len(rows), 2), -1, np.int32)
    for i, row in enumerate(rows):
        if (
            bounds[0] <= row[0] < bounds[3]
            and bounds[1] <= row[1] < bounds[4]
            and bounds[2] <= row[2] < bounds[5]
        ):
            x = cells[i, 0] = min(int((row[0] - bounds[0]) / size[0]), width - 1)
            y = cells[i, 1] = min(int((row[1] - bounds[1]) / size[1]), height - 1)
            index_of_cell[y, x] = 0
    occupied = 0
    for x in range(width - 1, -1, -1):
        for y in range(height):
            if index_of_cell[y, x] == 0:
                index_of_cell[y, x] = occupied if occupied < len(out) else -1
                occupied += 1

    # Each pillar's lowest keys, kept in order by insertion, with the point's index below them.
    counts = np.zeros(min(occupied, len(out)), np.int64)
    chosen = np.empty((len(counts), SLOTS + 1), np.int64)
    for i in range(len(rows)):
        pillar = index_of_cell[cells[i, 1], cells[i, 0]] if cells[i, 0] >= 0 else -1
        if pillar < 0:
            continue
        entry, at = (i * SHUFFLE) % 2**32 << 25 | i, counts[pillar]
        while at and chosen[pillar, at - 1] > entry:
            chosen[pillar, at] = chosen[pillar, at - 1]
            at -= 1
        chosen[pillar, at], counts[pillar] = entry, min(counts[pillar] + 1, SLOTS)

    first_offset = 4 + (out.shape[2] == 11)
    for pillar, count in enumerate(counts):
        for a in range(3):
            mean = 0.0
            for slot in range(count):
                mean += rows[chosen[pillar, slot] % 2**25, a] / count
            for slot in range(count):
                i = chosen[pillar, slot] % 2**25
                value, feature = rows[i, a], out[pillar, slot]
                feature[a], feature[3], feature[first_offset - 1] = value, rows[i, 3], rows[i, 4]
                feature[first_offset + a] = value - mean
                if first_offset + 3 + a < len(feature):
                    cell = cells[i, a] if a < 2 else 0
                    feature[first_offset + 3 + a] = value - (bounds[a] + (cell + 0.5) * size[a])
    return index_of_cell, occupied
