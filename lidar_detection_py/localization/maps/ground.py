"""The places in a map where a vehicle could stand."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.clouds.sieve import one_per_cell

_STEEPEST = 0.45  # radians
_SIDEWAYS = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)])


def ground_poses(
    means: np.ndarray, normals: np.ndarray, origin: np.ndarray, resolution: float
) -> np.ndarray:
    """Return T_map_ground for each level voxel, tilted as it and its neighbours are."""
    is_level = np.abs(normals[:, 2]) > math.cos(_STEEPEST)
    if not is_level.any():
        return np.zeros((0, 4, 4))
    means = means[is_level]
    normals = normals[is_level] * np.sign(normals[is_level, 2:])
    patches = one_per_cell(means * (1, 1, 4), 4 * resolution)[1]
    sums = np.column_stack([np.bincount(patches, column) for column in normals.T])
    patch_tilts = tilts(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    # The ground is spread sideways, since traffic in the map hides it just where vehicles drive.
    positions = (means + 2 * resolution * _SIDEWAYS[:, None]).reshape(-1, 3)
    distinct = one_per_cell(np.floor((positions - origin) / resolution), 1)[0]
    poses = np.tile(np.eye(4), (len(distinct), 1, 1))
    poses[:, :3, :3] = patch_tilts[patches[distinct % len(means)]]
    poses[:, :3, 3] = positions[distinct]
    return poses


def tilts(normals: np.ndarray) -> np.ndarray:
    """Return the shortest rotation from straight up to each of (N, 3) unit vectors."""
    x, y, z = normals.T
    return Rotation.from_quat(np.column_stack([-y, x, np.zeros_like(z), 1 + z])).as_matrix()
