"""Checking a place against the map's own points.

Voxels of a metre make one corner of a room look much like the next. Their points do not: the
furniture differs.
"""

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.core import transforms
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.maps.layout import STEEP
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan

_NEAR = 0.25  # metres within which a map point explains a scan point
_NEAR_SPACINGS = 2.0  # the same on a sparse map, in distances between its points
_MAPPED = 0.3  # metres, in plan, from the nearest map point
_MOST_POINTS = 12_000  # of the map, that rays are compared with
_RAYS_AROUND = 4
_WIDEST_GAP = 0.12  # radians between a point and those rays
_MARGIN = 0.25  # metres by which a ray must pass a point
_FEWEST_IN_VIEW = 50  # map points, so that a few stray ones do not make a large share
_SEEN_THROUGH_WEIGHT = 1 / 3  # low, since real maps hold passers-by and doubled walls


def conflict_of(
    matcher: Matcher, voxel_map: VoxelMap, scan: PreparedScan, fit: Fit, rays: np.ndarray
) -> float:
    """Return how much the scan has that the map lacks, and the reverse. Ground does not count.

    Args:
        matcher: Tells which points are ground.
        voxel_map: Must have a sample of its points.
        scan: One scan, or several joined.
        fit: Its fit.
        rays: The points that were seen from the sensor's place.
    """
    T_sample_sensor = fit.T_map_scan.copy()
    T_sample_sensor[:3, 3] -= voxel_map.origin
    matches = matcher.matches(voxel_map, scan, fit)
    arms = matches["arm"][np.abs(matches["normal"][:, 2]) <= STEEP]
    unexplained = _unexplained_share(
        voxel_map, T_sample_sensor[:3, 3] + arms * voxel_map.resolution
    )
    seen_through = _seen_through_share(voxel_map, rays, T_sample_sensor)
    return unexplained + _SEEN_THROUGH_WEIGHT * seen_through


def _unexplained_share(voxel_map: VoxelMap, points: np.ndarray) -> float:
    """Of the points within the map's outline, return the share with no map point near them."""
    in_space, in_plan = voxel_map.sample_trees
    points = points[np.isfinite(in_plan.query(points[:, :2], distance_upper_bound=_MAPPED)[0])]
    if not len(points):
        return 0.0
    distances, nearest = in_space.query(points)
    spacing = np.median(in_space.query(in_space.data[nearest], k=[2])[0])
    return float(np.mean(distances > max(_NEAR, _NEAR_SPACINGS * spacing)))


def _seen_through_share(
    voxel_map: VoxelMap, rays: np.ndarray, T_sample_sensor: np.ndarray
) -> float:
    """Of the map's walls and furniture in view, return the share that the rays pass through."""
    ray_lengths = np.linalg.norm(rays, axis=1)
    points = transforms.apply(transforms.inverse(T_sample_sensor), voxel_map.upright_sample)
    ranges = np.sqrt(np.einsum("na,na->n", points, points))
    (rows,) = np.nonzero((ranges > 0) & (ranges < ray_lengths.max()))
    rows = at_most(rows, _MOST_POINTS)

    # A point is passed only if all the rays around it end behind it.
    directions = KDTree(rays / ray_lengths[:, None])
    angles, around = directions.query(
        points[rows] / ranges[rows, None], k=_RAYS_AROUND, distance_upper_bound=_WIDEST_GAP
    )
    is_in_view = np.isfinite(angles[:, -1])
    beyond = ray_lengths[around[is_in_view]].min(axis=1) - ranges[rows[is_in_view]]
    unhidden = beyond[beyond > -_MARGIN]
    return np.count_nonzero(unhidden > _MARGIN) / max(len(unhidden), _FEWEST_IN_VIEW)
