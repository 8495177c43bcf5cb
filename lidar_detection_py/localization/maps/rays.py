"""Testing a pose by what the scan's rays pass through.

A point beyond the map says nothing about a pose. A ray that goes through a mapped wall says that
the pose is wrong, or that the wall has gone.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.core.linalg import Vector
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.maps.cpu import key_of, slot_of
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

_MOST_RAYS = 1000
_THICKEST_WALL = 0.07  # cells: a thicker voxel is clutter or foliage, which rays do pass through
_CLEARANCE = 0.3  # cells by which a ray must start before a wall and end behind it
_INSIDE = 1.5  # the squared Mahalanobis distance within which a voxel is taken as solid
_STRIDE = 0.4  # cells


def piercing_share(voxel_map: VoxelMap, points: np.ndarray, T_map_sensor: np.ndarray) -> float:
    """Return the share of the rays to (N, 3) sensor-frame points that cross a mapped surface."""
    host = voxel_map.on_host
    rays = at_most(points, _MOST_RAYS) @ T_map_sensor[:3, :3].T / host.resolution
    sensor = (T_map_sensor[:3, 3] - host.origin) / host.resolution
    return _count_piercing(host.slots, host.voxels, sensor, rays) / max(len(rays), 1)


@jit(short_loops=True)
def _count_piercing(
    slots: np.ndarray, voxels: np.ndarray, sensor: np.ndarray, rays: np.ndarray
) -> int:
    count = 0
    for i in range(len(rays)):
        ray = rays[i, 0], rays[i, 1], rays[i, 2]
        steps = int(math.sqrt(ray[0] * ray[0] + ray[1] * ray[1] + ray[2] * ray[2]) / _STRIDE)
        for step in range(1, steps):
            x = math.floor(sensor[0] + ray[0] * step / steps)
            y = math.floor(sensor[1] + ray[1] * step / steps)
            z = math.floor(sensor[2] + ray[2] * step / steps)
            index = slots[slot_of(slots, key_of(0, x, y, z))].index
            start = sensor[0] - x, sensor[1] - y, sensor[2] - z
            if index >= 0 and _pierces(voxels[index], start, ray):
                count += 1
                break
    return count


@jit(short_loops=True)
def _pierces(voxel: Record, start: Vector, ray: Vector) -> bool:
    """Take a ray that starts relative to the voxel's cell."""
    before = along = 0.0  # the start's height above the voxel's plane, and the ray's climb
    for a in range(3):
        before += voxel.normal[a] * (start[a] - voxel.mean[a])
        along += voxel.normal[a] * ray[a]
    after = before + along
    is_crossed = before * after < 0 and min(abs(before), abs(after)) > _CLEARANCE
    if voxel.thickness > _THICKEST_WALL or not is_crossed:
        return False
    share = -before / along
    x = start[0] + share * ray[0] - voxel.mean[0]
    y = start[1] + share * ray[1] - voxel.mean[1]
    z = start[2] + share * ray[2] - voxel.mean[2]
    P = voxel.information
    distance = P[0] * x * x + P[3] * y * y + P[5] * z * z
    distance += 2 * (P[1] * x * y + P[2] * x * z + P[4] * y * z)
    return distance + voxel.deducted * (x * x + y * y + z * z) < _INSIDE
