"""The two scores that Autoware's users know, for diagnostics. No decision here rests on them."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.localization.cpu_map import key_of, slot_of
from lidar_detection_py.localization.layout import COUNT, INFORMATION, MEAN, SHAPING
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

_LEVEL = 1  # 2 m by default, as in Autoware
_OUTLIER_RATIO, _FEWEST_POINTS = 0.55, 6


def autoware_scores(grid: VoxelMap, points: np.ndarray) -> tuple[float, float]:
    """Return the transform probability and the NVTL of points in the map frame."""
    size, host = grid.resolution * 2**_LEVEL, grid.on_host
    c1, c2 = 10 * (1 - _OUTLIER_RATIO), _OUTLIER_RATIO / size**3
    peak = math.log(c1 + c2) - math.log(c2)
    d2 = -2 * math.log((math.log(c1 * math.exp(-0.5) + c2) - math.log(c2)) / peak)
    owners, errors, voxels = _pairs(host.slots, host.voxels, (points - grid.origin) / size)
    if not len(owners):
        return 0.0, 0.0
    # Take our widening out of each voxel, and put Autoware's in.
    voxels, pair_voxel = np.unique(voxels, return_inverse=True)
    rows = host.voxels[voxels].astype(np.float64)
    counts, (_, floor, widening, _) = rows[:, COUNT, None], SHAPING[1]
    values, axes = np.linalg.eigh(
        rows[:, INFORMATION + np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])]
    )
    variances = 1 / values - floor - widening / counts + 1 / (size**2 * (counts - 1))
    variances = np.maximum(variances, 0.01 * variances.max(axis=1, keepdims=True))
    along = np.einsum("pa,pab->pb", errors, axes[pair_voxel])
    scores = peak * np.exp(-d2 / 2 * (along**2 / variances[pair_voxel]).sum(axis=1))
    highest = np.maximum.reduceat(scores, np.unique(owners, return_index=True)[1])
    return float(scores.sum() / len(points)), float(highest.mean())


@jit()
def _pairs(slots: np.ndarray, voxels: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pair each point with the voxels whose mean is within a cell's edge of it."""
    owners, found = np.empty((2, 27 * len(points)), np.int64)
    errors, count = np.empty((27 * len(points), 3)), 0
    for i, point in enumerate(points):
        for x, y, z in np.ndindex(3, 3, 3):
            cell = (
                math.floor(point[0]) + x - 1,
                math.floor(point[1]) + y - 1,
                math.floor(point[2]) + z - 1,
            )
            index = slots[slot_of(slots, key_of(_LEVEL, cell[0], cell[1], cell[2])), 1]
            if index >= 0 and voxels[index, COUNT] >= _FEWEST_POINTS:
                squared = 0.0
                for a in range(3):
                    errors[count, a] = point[a] - cell[a] - voxels[index, MEAN + a]
                    squared += errors[count, a] ** 2
                owners[count], found[count] = i, index
                count += squared < 1
    return owners[:count], errors[:count], found[:count]
