"""The two scores that Autoware's users know, for diagnostics. No decision here rests on them."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.localization.maps.cpu import key_of, slot_of
from lidar_detection_py.localization.maps.layout import COARSE_SHAPING
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

_LEVEL = 1  # 2 m by default, as in Autoware
_OUTLIER_RATIO = 0.55
_FEWEST_POINTS = 6
_AROUND = np.indices((3, 3, 3)).reshape(3, -1).T - 1
_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])  # places in an upper triangle


def autoware_scores(voxel_map: VoxelMap, points: np.ndarray) -> tuple[float, float]:
    """Return the transform probability and the NVTL of points in the map frame.

    A point and a voxel score  peak exp(-d2 m / 2),  with m their squared Mahalanobis distance.
    The first is the sum of all such scores for each point, and the second the mean of each point's
    best, over the points that have one.
    """
    size = voxel_map.resolution * 2**_LEVEL
    c1 = 10 * (1 - _OUTLIER_RATIO)
    c2 = _OUTLIER_RATIO / size**3
    peak = math.log(c1 + c2) - math.log(c2)
    d2 = -2 * math.log((math.log(c1 * math.exp(-0.5) + c2) - math.log(c2)) / peak)

    host = voxel_map.on_host
    owners, residuals, indices = _pairs(host, (points - voxel_map.origin) / size)
    if not len(owners):
        return 0.0, 0.0
    # Take our widening out of each voxel, and put Autoware's in.
    indices, voxel_of_pair = np.unique(indices, return_inverse=True)
    voxels = host.voxels[indices]
    counts = voxels["count"][:, None].astype(np.float64)
    values, axes = np.linalg.eigh(voxels["information"][:, _SYMMETRIC].astype(np.float64))
    variances = 1 / values - COARSE_SHAPING["floor"] - COARSE_SHAPING["widening"] / counts
    variances += 1 / (size**2 * (counts - 1))
    variances = np.maximum(variances, 0.01 * variances.max(axis=1, keepdims=True))

    along_axes = np.einsum("pa,pab->pb", residuals, axes[voxel_of_pair])
    scores = peak * np.exp(-d2 / 2 * (along_axes**2 / variances[voxel_of_pair]).sum(axis=1))
    best = np.maximum.reduceat(scores, np.unique(owners, return_index=True)[1])
    return float(scores.sum() / len(points)), float(best.mean())


def _pairs(host: VoxelMap, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair each point with the voxels whose mean is within a cell's edge of it.

    Return each pair's point, residual and voxel.
    """
    cells = (np.floor(points).astype(np.int64)[:, None] + _AROUND).reshape(-1, 3)
    indices = np.empty(len(cells), np.int64)
    _look_up(host.slots, cells, indices)
    (found,) = np.nonzero(indices >= 0)
    owners = found // len(_AROUND)
    voxels = host.voxels[indices[found]]
    residuals = points[owners] - cells[found] - voxels["mean"]
    counts = (voxels["count"] >= _FEWEST_POINTS) & ((residuals**2).sum(axis=1) < 1)
    return owners[counts], residuals[counts], indices[found[counts]]


@jit(short_loops=True)
def _look_up(slots: np.ndarray, cells: np.ndarray, indices: np.ndarray) -> None:
    for i in range(len(cells)):
        key = key_of(_LEVEL, cells[i, 0], cells[i, 1], cells[i, 2])
        indices[i] = slots[slot_of(slots, key)].index
