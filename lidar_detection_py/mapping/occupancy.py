"""The 2D occupancy grid that Nav2's map server reads, in the frame of the point-cloud map."""

import math
from pathlib import Path

import numpy as np
import yaml
from scipy import ndimage

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.compute.jit import jit

# As map_saver writes them.
OCCUPIED = 0
UNKNOWN = 205
FREE = 254

_RESOLUTION = 0.05  # metres
_MOST_CELLS = 2 * 10**8
_REACH = 30.0  # metres from the path
_OBSTACLES = (0.2, 1.8)  # metres above the ground: over its roughness, and under a door's lintel
_GROUND_CELL = 0.5  # metres
_STEEPEST = 0.15  # the slope of ground
_WIDEST_OBSTACLE = 20  # cells of ground, to each side
_LOWEST_SENSOR = 0.1  # metres above the ground


class OccupancyGrid:
    """Cells with something at a robot's height are occupied, and those that rays crossed are free.

    Args:
        points: The (N, 3) static points of a level map.
        path: The sensor's (N, 3) positions.
    """

    def __init__(self, points: np.ndarray, path: np.ndarray) -> None:
        extent = np.concatenate([points[:, :2], path[:, :2]])
        low = np.maximum(extent.min(axis=0), path[:, :2].min(axis=0) - _REACH)
        high = np.minimum(extent.max(axis=0), path[:, :2].max(axis=0) + _REACH)
        self.origin = np.floor(low) - 1
        self._size = np.ceil(high) + 1 - self.origin
        self.resolution = _RESOLUTION
        while self._size.prod() / self.resolution**2 > _MOST_CELLS:
            self.resolution *= 2
        self.cells = np.full(self._shape(self.resolution), UNKNOWN, np.uint8)  # by x, then y
        self._ground = self._ground_under(points[self._holds(points)], path)

    def add(self, points: np.ndarray, is_static: np.ndarray, sensor: np.ndarray) -> None:
        """Take a scan's (N, 3) points in the map frame, which of them stay, and their origin."""
        is_near = self._holds(points) & (np.linalg.norm(points - sensor, axis=1) < _REACH)
        points = points[is_near]
        heights = points[:, 2] - self._ground[self._index(points, _GROUND_CELL)]
        ends = (points[heights < _OBSTACLES[1], :2] - self.origin) / self.resolution
        if len(ends):
            start = (sensor[:2] - self.origin) / self.resolution
            _mark_free(self.cells, start, ends[one_per_cell(ends, 1)[0]])
        is_obstacle = is_static[is_near] & (heights > _OBSTACLES[0]) & (heights < _OBSTACLES[1])
        self.cells[self._index(points[is_obstacle], self.resolution)] = OCCUPIED

    def write(self, image: Path, description: Path) -> None:
        """Write the PGM and its YAML, which must stay in one folder."""
        width, height = self.cells.shape
        image.write_bytes(f"P5\n{width} {height}\n255\n".encode() + self.cells.T[::-1].tobytes())
        entries = {
            "image": image.name,
            "mode": "trinary",
            "resolution": self.resolution,
            "origin": [*self.origin.tolist(), 0.0],
            "negate": 0,
            "occupied_thresh": 0.65,
            "free_thresh": 0.196,  # just under UNKNOWN's
        }
        text = yaml.safe_dump(entries, default_flow_style=None, sort_keys=False)
        description.write_text(text, "utf-8")

    def _ground_under(self, points: np.ndarray, path: np.ndarray) -> np.ndarray:
        """Return the height of the highest gentle surface that lies under the map and the path."""
        ground = np.full(self._shape(_GROUND_CELL), np.inf, np.float32)
        np.minimum.at(ground, self._index(points, _GROUND_CELL), points[:, 2])
        # A glossy floor mirrors the room to below itself, in patches.
        ground = np.maximum(ground, ndimage.percentile_filter(ground, 35, size=7))
        np.minimum.at(ground, self._index(path, _GROUND_CELL), path[:, 2] - _LOWEST_SENSOR)
        rise = _STEEPEST * _GROUND_CELL * np.hypot(*np.mgrid[-1:2, -1:2])
        for _ in range(_WIDEST_OBSTACLE):
            ground = ndimage.grey_erosion(ground, structure=-rise)
        return ground

    def _shape(self, size: float) -> tuple[int, ...]:
        return tuple(np.ceil(self._size / size - 1e-6).astype(int))

    def _holds(self, points: np.ndarray) -> np.ndarray:
        offsets = points[:, :2] - self.origin
        return ((offsets > 0) & (offsets < self._size - 1e-3)).all(axis=1)

    def _index(self, points: np.ndarray, size: float) -> tuple[np.ndarray, ...]:
        return tuple(((points[:, :2] - self.origin) / size).astype(int).T)


@jit()
def _mark_free(cells: np.ndarray, start: np.ndarray, ends: np.ndarray) -> None:
    """Mark the unknown cells along each ray."""
    for i in range(len(ends)):
        dx = ends[i, 0] - start[0]
        dy = ends[i, 1] - start[1]
        steps = max(math.ceil(max(abs(dx), abs(dy))), 1)
        for step in range(steps + 1):
            x = int(start[0] + dx * step / steps)
            y = int(start[1] + dy * step / steps)
            if cells[x, y] == UNKNOWN:
                cells[x, y] = FREE
