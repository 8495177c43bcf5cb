"""Matching each aligned point with one voxel, and summing the matches up for fit.py to judge."""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit, scramble
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.core.linalg import cross
from lidar_detection_py.localization.maps.layout import EMPTY, SPARSE, STEEP
from lidar_detection_py.localization.ndt.cpu_cost import LANES
from lidar_detection_py.localization.ndt.layout import INLIER_DISTANCE, PATCHES, THICKEST

_FAR = 2.0**18  # cells: makes every arm positive


@jit(short_loops=True)
def match_up(batches: np.ndarray, voxels: np.ndarray, matches: np.ndarray) -> None:
    """Match each point with the voxel that has the largest weight for it."""
    for point in range(len(matches)):
        batch = batches[point // LANES]
        i = point % LANES
        best = EMPTY
        heaviest = np.float32(-1)
        for corner in range(8):
            if batch.index[corner, i] >= 0 and batch.weight[corner, i] > heaviest:
                best = corner
                heaviest = batch.weight[corner, i]

        match = matches[point]
        match.time = batch.time[i]
        match.residual = 0
        own_corner = 0
        for a in range(3):
            match.arm[a] = batch.arm[a, i]
            match.gradient[a] = batch.gradient[a, i]
            match.normal[a] = 0
            own_corner |= (batch.fraction[a, i] >= 0.5) << a
        if best == EMPTY:
            match.thickness = batch.index[own_corner, i]
            continue
        voxel = voxels[batch.index[best, i]]
        match.thickness = voxel.thickness
        for a in range(3):
            match.normal[a] = voxel.normal[a]
            match.residual += voxel.normal[a] * (batch.fraction[a, i] - batch.mean[best, a, i])


def sum_up(matches: np.ndarray, resolution: float, result: np.void) -> None:
    """Fill a result's statistics and patch scatter."""
    rows = np.zeros((13, len(matches) + 16), np.float32)  # padded, or the rows share cache lines
    patches = np.zeros((6, PATCHES), np.float32)
    statistics = result["statistics"]
    _describe(matches, resolution, statistics, rows, patches)
    products(rows[:6], statistics["inlier_information"])
    products(rows[6:9], statistics["matched_normals"])
    products(rows[9:], statistics["inlier_moments"])
    products(patches, result["patch_scatter"])


@jit(fastmath=FAST)
def products(rows: np.ndarray, triangle: np.ndarray) -> None:
    """Write the upper triangle of rows @ rows.T, without waking a BLAS's threads."""
    k = 0
    for a in range(len(rows)):
        for b in range(a, len(rows)):
            total = np.float32(0)
            for i in range(rows.shape[1]):
                total += rows[a, i] * rows[b, i]
            triangle[k] = total
            k += 1


@jit(fastmath=FAST)
def _describe(
    matches: np.ndarray,
    resolution: float,
    statistics: Record,
    rows: np.ndarray,
    patches: np.ndarray,
) -> None:
    """Count the points by kind, and write the vectors whose products are the other sums."""
    for i in range(len(matches)):
        match = matches[i]
        arm = match.arm[0], match.arm[1], match.arm[2]
        normal = match.normal[0], match.normal[1], match.normal[2]
        gradient = match.gradient[0], match.gradient[1], match.gradient[2]

        key = 0
        for a in range(3):
            key = key << 20 | int(arm[a] + _FAR) >> 1
        patch = scramble(key) & (PATCHES - 1)
        by_rotation = cross(arm, gradient)
        for a in range(3):
            patches[a, patch] += gradient[a]
            patches[3 + a, patch] += by_rotation[a]

        thickness = match.thickness * resolution
        tolerance = INLIER_DISTANCE + min(thickness, THICKEST)
        is_inlier = thickness >= 0 and abs(match.residual) * resolution <= tolerance
        is_level = abs(normal[2]) > STEEP
        statistics.ground_inliers += is_inlier and is_level
        statistics.structure_inliers += is_inlier and not is_level
        statistics.in_sparse_cells += match.thickness == SPARSE
        statistics.in_empty_cells += match.thickness == EMPTY

        weight = 1 / math.sqrt(1 + thickness * thickness / (THICKEST * THICKEST))
        inlier_weight = is_inlier * weight
        by_rotation = cross(arm, normal)
        rows[9, i] = inlier_weight
        for a in range(3):
            rows[a, i] = inlier_weight * normal[a]
            rows[3 + a, i] = inlier_weight * by_rotation[a]
            rows[6 + a, i] = weight * normal[a]
            rows[10 + a, i] = inlier_weight * arm[a]
