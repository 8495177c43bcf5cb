"""Telling what moved: the map points that rays of other scans passed through.

Each scan becomes a range image. A map point is seen through only if the rays on all sides of it
end well behind it, which spares edges, poles, foliage and ground at a grazing angle.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.core import transforms

_COLUMNS = 720
_ROWS = _COLUMNS // 2
_PIXELS_PER_RADIAN = _COLUMNS / math.tau
_WIDEST_GAP = 8  # rows between a pixel and the next beam
_FOOTPRINT = 0.12  # metres to each side that a return is taken to fill
_WIDEST_FOOTPRINT = 10  # columns
_MARGIN = 0.2  # metres by which a ray must pass a point
_MARGIN_PER_METRE = 0.01
_REACH = 80.0  # metres
_NEAR = 5.0  # metres: a view's weight falls with its distance, from about here on
_TILE = 10.0  # metres
_LEAST_PASSED = 0.5  # of the weight of the views that saw the point

Votes = tuple[np.ndarray, np.ndarray]


class Cleaner:
    """Weighs, for each map point, the views that saw it against those that saw through it."""

    def __init__(self, points: np.ndarray) -> None:
        # The points are sorted into tiles, so that a view looks only at those near it.
        self._origin = points[0]
        offsets = (points - self._origin).astype(np.float32)
        x, y = (np.floor(offsets[:, axis] / _TILE).astype(np.int64) for axis in (0, 1))
        tiles = (x - x.min()) * (np.ptp(y) + 1) + y - y.min()
        tiles = tiles.astype(np.min_scalar_type(tiles.max()))  # short integers sort fastest
        self._order = np.argsort(tiles, kind="stable")
        self._points = offsets.take(self._order, axis=0)
        firsts = np.flatnonzero(np.diff(tiles[self._order])) + 1
        self._starts = np.concatenate([[0], firsts, [len(points)]])
        self._tile_places = self._points[self._starts[:-1], :2] + self._origin[:2]
        self._weights = np.zeros((len(points), 2), np.float32)  # seen, and seen through

    def look(self, points: np.ndarray, T_map_sensor: np.ndarray) -> Votes:
        """Return the votes of a scan's deskewed (N, 3) points. Any thread may call this."""
        distances = np.linalg.norm(self._tile_places - T_map_sensor[:2, 3], axis=1)
        (tiles,) = np.nonzero(distances < _REACH + _TILE)
        spans = np.column_stack([self._starts[tiles], self._starts[tiles + 1]])
        T_sensor_map = transforms.inverse(T_map_sensor)
        T_sensor_map[:3, 3] = transforms.apply(T_sensor_map, self._origin)
        return _vote(self._points, spans, T_sensor_map, _free_ranges(_range_image(points)))

    def count(self, votes: Votes) -> None:
        _count(*votes, self._weights)

    def is_static(self) -> np.ndarray:
        """Return which of the points stay."""
        seen, passed = self._weights.T
        is_static = np.empty(len(seen), bool)
        is_static[self._order] = passed <= _LEAST_PASSED * seen
        return is_static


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
    row = int((_angle(z, math.sqrt(x * x + y * y)) + math.pi / 2) * _PIXELS_PER_RADIAN)
    column = int((_angle(y, x) + math.pi) * _PIXELS_PER_RADIAN)
    return min(row, _ROWS - 1), min(column, _COLUMNS - 1)


@jit(fastmath=FAST)
def _range_image(points: np.ndarray) -> np.ndarray:
    """Return the nearest return in or beside each pixel, or infinity."""
    image = np.full((_ROWS, _COLUMNS), np.inf, np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        distance = math.sqrt(x * x + y * y + z * z)
        row, column = _pixel(x, y, z)
        width = int(min(1 + _FOOTPRINT * _PIXELS_PER_RADIAN / distance, _WIDEST_FOOTPRINT))
        for beside in range(column - width, column + width + 1):
            wrapped = beside - _COLUMNS if beside >= _COLUMNS else beside
            image[row, wrapped] = min(image[row, wrapped], np.float32(distance))
    return image


@jit()
def _free_ranges(image: np.ndarray) -> np.ndarray:
    """Return how far each pixel is surely empty: to the nearest of its return and the next above
    and below it. It is 0 where the pixel is not between two rays.
    """
    free = image.copy()
    for direction in (1, -1):
        last_range = np.full(_COLUMNS, np.inf, np.float32)
        last_row = np.full(_COLUMNS, -_ROWS, np.int32)
        for step in range(_ROWS):
            row = step if direction == 1 else _ROWS - 1 - step
            for column in range(_COLUMNS):
                own = image[row, column]
                if step - last_row[column] <= _WIDEST_GAP:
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
            margin = _MARGIN + _MARGIN_PER_METRE * distance
            weight = 1 / (_NEAR * _NEAR + distance * distance)
            rows[count] = i
            weights[count] = -weight if beyond > margin else weight
            count += beyond > -margin
    return rows[:count], weights[:count]


@jit()
def _count(rows: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    for k in range(len(rows)):
        totals[rows[k], int(weights[k] < 0)] += abs(weights[k])
