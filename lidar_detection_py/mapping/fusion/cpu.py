"""Summing points and tracing rays in Numba, with several scans in work at a time."""

import math
from collections.abc import Iterator

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.mapping.fusion.layout import (
    COLUMNS,
    EVIDENCE,
    FOOTPRINT,
    MARGIN,
    MARGIN_PER_METRE,
    NEAR,
    PIXELS_PER_RADIAN,
    ROWS,
    WIDEST_FOOTPRINT,
    WIDEST_GAP,
)
from lidar_detection_py.mapping.sweeps import PlacedScans
from lidar_detection_py.mapping.tiled_points import TiledPoints
from lidar_detection_py.mapping.voxels import VoxelMeans

Votes = tuple[np.ndarray, np.ndarray]


def voxel_sums(scans: PlacedScans, voxels: VoxelMeans) -> Iterator[np.ndarray]:
    """Yield the scans' points summed by voxel, for `voxels.add`."""
    return scans.deskewed(voxels.sums_of)


def evidence_of(scans: PlacedScans, tiled: TiledPoints) -> np.ndarray:
    """Return the EVIDENCE for each of the map's points."""

    def look(points: np.ndarray, T_map_sensor: np.ndarray) -> Votes:
        spans, T_sensor_tiled = tiled.around(T_map_sensor)
        return _vote(tiled.points, spans, T_sensor_tiled, _free_ranges(_range_image(points)))

    evidence = np.zeros(len(tiled.points), EVIDENCE)
    for votes in scans.deskewed(look):
        _count(*votes, evidence)
    return evidence


@jit(fastmath=FAST, inline="always")
def _angle(y: float, x: float) -> float:
    """Return atan2 to a tenth of a pixel, several times faster."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-30)
    square = ratio * ratio
    angle = ratio * (0.995354 + square * (-0.288679 + 0.079331 * square))
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle


@jit(fastmath=FAST, inline="always")
def _pixel(x: float, y: float, z: float) -> tuple[int, int]:
    row = int((_angle(z, math.sqrt(x * x + y * y)) + math.pi / 2) * PIXELS_PER_RADIAN)
    column = int((_angle(y, x) + math.pi) * PIXELS_PER_RADIAN)
    return min(row, ROWS - 1), min(column, COLUMNS - 1)


@jit(fastmath=FAST)
def _range_image(points: np.ndarray) -> np.ndarray:
    """Return the nearest return in or beside each pixel, or infinity."""
    image = np.full((ROWS, COLUMNS), np.inf, np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        distance = math.sqrt(x * x + y * y + z * z)
        row, column = _pixel(x, y, z)
        width = int(min(1 + FOOTPRINT * PIXELS_PER_RADIAN / distance, WIDEST_FOOTPRINT))
        for beside in range(column - width, column + width + 1):
            wrapped = beside - COLUMNS if beside >= COLUMNS else beside
            image[row, wrapped] = min(image[row, wrapped], np.float32(distance))
    return image


@jit()
def _free_ranges(image: np.ndarray) -> np.ndarray:
    """Return how far each pixel is surely empty: to the nearest of its return and the next above
    and below it. It is 0 where the pixel is not between two rays.
    """
    free = image.copy()
    for direction in (1, -1):
        last_range = np.full(COLUMNS, np.inf, np.float32)
        last_row = np.full(COLUMNS, -ROWS, np.int32)
        for step in range(ROWS):
            row = step if direction == 1 else ROWS - 1 - step
            for column in range(COLUMNS):
                own = image[row, column]
                if step - last_row[column] <= WIDEST_GAP:
                    free[row, column] = min(free[row, column], last_range[column])
                elif own == np.inf:
                    free[row, column] = 0
                if own < np.inf:
                    last_range[column] = own
                    last_row[column] = step
    return free


@jit(fastmath=FAST)
def _vote(points: np.ndarray, spans: np.ndarray, T: np.ndarray, free: np.ndarray) -> Votes:
    """Return the rows of the points that were seen or seen through, and a weight for each.

    It is negative for those that were seen through.
    """
    most = 0
    for k in range(len(spans)):
        most += spans[k, 1] - spans[k, 0]
    rows = np.empty(most, np.int64)
    weights = np.empty(most, np.float32)
    count = 0
    for k in range(len(spans)):
        for i in range(spans[k, 0], spans[k, 1]):
            x = T[0, 0] * points[i, 0] + T[0, 1] * points[i, 1] + T[0, 2] * points[i, 2] + T[0, 3]
            y = T[1, 0] * points[i, 0] + T[1, 1] * points[i, 1] + T[1, 2] * points[i, 2] + T[1, 3]
            z = T[2, 0] * points[i, 0] + T[2, 1] * points[i, 1] + T[2, 2] * points[i, 2] + T[2, 3]
            distance = math.sqrt(x * x + y * y + z * z)
            row, column = _pixel(x, y, z)
            beyond = free[row, column] - distance
            margin = MARGIN + MARGIN_PER_METRE * distance
            weight = 1 / (NEAR * NEAR + distance * distance)
            rows[count] = i
            weights[count] = -weight if beyond > margin else weight
            count += beyond > -margin
    return rows[:count], weights[:count]


@jit()
def _count(rows: np.ndarray, weights: np.ndarray, evidence: np.ndarray) -> None:
    for k in range(len(rows)):
        own = evidence[rows[k]]
        verdict = -1 if weights[k] < 0 else 1
        own.seen += max(weights[k], 0)
        own.passed += max(-weights[k], 0)
        own.changes += own.last == -verdict
        own.last = verdict
