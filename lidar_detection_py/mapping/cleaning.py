"""Telling what moved: the map points that rays of other scans passed through.

Each scan becomes a range image. A map point is seen through only if the rays on all sides of it
end well behind it, which spares edges, poles, foliage and ground at a grazing angle.
"""

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.compute.device import backend_of
from lidar_detection_py.mapping import fusion
from lidar_detection_py.mapping.sweeps import PlacedScans
from lidar_detection_py.mapping.tiled_points import TiledPoints

_MOST_PASSED = 0.5  # of the weight of the views that saw the point
_MOST_PASSED_IF_THIN = 12.0
_FEWEST_CHANGES = 3  # what comes and then goes has two
_THICKNESS = 0.5  # metres. What moves is higher than this, and leaves points at both heights.
_BESIDE = 0.27  # metres within which such a point counts as straight above or below


def are_static(points: np.ndarray, views: PlacedScans, device: str) -> np.ndarray:
    """Return which of a map's (N, 3) points stay."""
    tiled = TiledPoints(points)
    in_tiles = backend_of(fusion.__name__, device).evidence_of(views, tiled)
    evidence = np.empty_like(in_tiles)
    evidence[tiled.order] = in_tiles
    is_static = evidence["passed"] <= _MOST_PASSED * evidence["seen"]
    (rest,) = np.nonzero(~is_static)
    is_static[rest] = _are_thin(points[rest], evidence[rest])
    return is_static


def _are_thin(points: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Of the points that were often seen through, return which are on thin, static things.

    A rail or a table top lies between two beams in most scans, and is hit again and again as the
    lidar moves. So is a busy lane, but traffic also leaves points above or below.
    """
    is_often_seen = evidence["passed"] <= _MOST_PASSED_IF_THIN * evidence["seen"]
    is_thin = is_often_seen & (evidence["changes"] >= _FEWEST_CHANGES)
    moved = KDTree(points[~is_thin], balanced_tree=False, compact_nodes=False)
    for height in (-_THICKNESS, _THICKNESS):
        distances, _ = moved.query(points[is_thin] + (0, 0, height), distance_upper_bound=_BESIDE)
        is_thin[is_thin] = np.isinf(distances)
    return is_thin
