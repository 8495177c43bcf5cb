"""Telling what moved: the map points that rays of other scans passed through.

Each scan becomes a range image. A map point is seen through only if the rays on all sides of it
end well behind it, which spares edges, poles, foliage and ground at a grazing angle.
"""

import numpy as np

from lidar_detection_py.compute.device import backend_of
from lidar_detection_py.mapping import fusion
from lidar_detection_py.mapping.sweeps import PlacedScans
from lidar_detection_py.mapping.tiled_points import TiledPoints

_LEAST_PASSED = 0.5  # of the weight of the views that saw the point


def are_static(points: np.ndarray, views: PlacedScans, device: str) -> np.ndarray:
    """Return which of a map's (N, 3) points stay."""
    tiled = TiledPoints(points)
    seen, passed = backend_of(fusion.__name__, device).view_weights(views, tiled).T
    is_static = np.empty(len(points), bool)
    is_static[tiled.order] = passed <= _LEAST_PASSED * seen
    return is_static
