"""A map's points sorted into tiles, so that a view looks only at those near it."""

import numpy as np

from lidar_detection_py.core import transforms

_REACH = 80.0  # metres
_TILE = 10.0  # metres


class TiledPoints:
    """Takes (N, 3) points in the map frame.

    Attributes:
        points: As float32 offsets from the first, tile after tile.
        order: The row that each of those came from.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._origin = points[0]
        offsets = (points - self._origin).astype(np.float32)
        x, y = (np.floor(offsets[:, axis] / _TILE).astype(np.int64) for axis in (0, 1))
        tiles = (x - x.min()) * (np.ptp(y) + 1) + y - y.min()
        tiles = tiles.astype(np.min_scalar_type(tiles.max()))  # short integers sort fastest
        self.order = np.argsort(tiles, kind="stable")
        self.points = offsets.take(self.order, axis=0)
        firsts = np.flatnonzero(np.diff(tiles[self.order])) + 1
        self._starts = np.concatenate([[0], firsts, [len(points)]])
        self._tile_places = self.points[self._starts[:-1], :2] + self._origin[:2]

    def around(self, T_map_sensor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop row of each tile near a sensor, and T_sensor_tiled."""
        distances = np.linalg.norm(self._tile_places - T_map_sensor[:2, 3], axis=1)
        (tiles,) = np.nonzero(distances < _REACH + _TILE)
        spans = np.column_stack([self._starts[tiles], self._starts[tiles + 1]])
        T_sensor_tiled = transforms.inverse(T_map_sensor)
        T_sensor_tiled[:3, 3] = transforms.apply(T_sensor_tiled, self._origin)
        return spans, T_sensor_tiled
