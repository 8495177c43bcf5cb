"""Judging an alignment: how much of the scan it explains, and what it leaves unknown."""

import math
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.core.linalg import congruent, diagonalize, invert, symmetric, zeros

WELL_MEASURED = 0.05  # the highest that a fit's `least_ratio` tells apart

_FEWEST_INLIERS = 6
_FEWEST_FACING = 5  # inliers that must face a direction for it to be measured, in a small scan too
_BENEFIT_OF_DOUBT = 0.01  # of the points, taken as inliers in every direction
_EXCUSED = 0.75  # of a point that falls where the map has points, but too few for a voxel


@dataclass(slots=True)
class Fit:
    """The result of aligning one scan.

    Its 6 x 6 matrices are over x, y, z and rotations about the map's axes through the sensor.

    Attributes:
        T_map_scan: The scan's 4 x 4 pose in the map.
        converged: False if the iterations ran out.
        iterations: The number of steps taken, over all voxel sizes.
        score: The fraction of the scan's non-ground points that lie on the map, from 0 to 1.
        overlap_score: The same fraction among the points that are near a mapped surface.
        points: The number of points that were aligned.
        inliers: The number of non-ground points that lie on the map.
        reach: The inliers' root mean square distance from the sensor, in metres.
        least_ratio: The share of the surfaces that face the least constrained direction of
            motion, or a lower bound on it. It is near 0 in a bare corridor.
        covariance: The pose's, without the directions that the scene does not measure.
        weak: The matrix that projects a motion onto those directions.
        twist: The sensor's velocity in its own frame, with which the scan was deskewed.
    """

    T_map_scan: np.ndarray
    converged: bool
    iterations: int
    score: float
    overlap_score: float
    points: int
    inliers: int
    reach: float
    least_ratio: float
    covariance: np.ndarray
    weak: np.ndarray
    twist: np.ndarray

    @property
    def degenerate(self) -> bool:
        """Whether the scene leaves a direction open, as a corridor does."""
        return bool(np.count_nonzero(self.weak))


def fit_of(
    result: np.void, origin: np.ndarray, resolution: float, weak_ratio: float, twist: np.ndarray
) -> Fit:
    """Judge one of a back end's results, on a map with this origin and resolution."""
    return Fit(*_judge(result, origin, resolution, weak_ratio), twist)


@jit(short_loops=True)
def _judge(
    result: Record, origin: np.ndarray, resolution: float, weak_ratio: float
) -> tuple[np.ndarray, bool, int, float, float, int, int, float, float, np.ndarray, np.ndarray]:
    """Return the fields of a Fit, but for the twist."""
    T_map_scan = zeros(4, 4)
    T_map_scan[3, 3] = 1
    for a in range(3):
        for b in range(4):
            T_map_scan[a, b] = result.pose[a, b]
        T_map_scan[a, 3] += origin[a]

    statistics = result.statistics
    checksum = 0.0
    for k in range(21):
        checksum += result.hessian[k] + result.patch_scatter[k] + statistics.inlier_information[k]
    inliers = statistics.ground_inliers + statistics.structure_inliers
    if inliers >= _FEWEST_INLIERS and np.isfinite(checksum):
        score, overlap_score = _scores(statistics, result.points)
        covariance, weak, least_ratio = _covariance(result, resolution, weak_ratio)
        moments = statistics.inlier_moments
        reach = resolution * math.sqrt((moments[4] + moments[7] + moments[9]) / moments[0])
    else:
        score = overlap_score = least_ratio = 0.0
        covariance, weak = zeros(6, 6), zeros(6, 6)
        for a in range(6):
            weak[a, a] = 1
        reach = resolution
    return (
        T_map_scan,
        result.converged != 0 and score > 0,
        result.iterations,
        score,
        overlap_score,
        result.points,
        int(statistics.structure_inliers),
        reach,
        least_ratio,
        covariance,
        weak,
    )


@jit(short_loops=True)
def _scores(statistics: Record, points: int) -> tuple[float, float]:
    """Return the share of the non-ground points that are inliers, of all and of the mapped ones.

    Ground is left out because it matches at any position. A wall matches at any position along
    itself, so the share is also taken for each direction v, with each point weighted by (n·v)²,
    and the lowest counts.
    """
    slack = _BENEFIT_OF_DOUBT * points
    information = symmetric(statistics.inlier_information, 6)
    matched = symmetric(statistics.matched_normals, 3)
    inlying = zeros(3, 3)
    for a in range(3):
        for b in range(3):
            inlying[a, b] = information[a, b]
        inlying[a, a] += slack
        matched[a, a] += slack
    diagonalize(inlying, matched)

    worst_direction = min(inlying[0, 0], min(inlying[1, 1], inlying[2, 2]))

    inliers = statistics.structure_inliers + slack
    mapped = points - statistics.ground_inliers + slack
    mapped -= statistics.in_sparse_cells + statistics.in_empty_cells
    unmapped = statistics.in_empty_cells + (1 - _EXCUSED) * statistics.in_sparse_cells
    score = min(worst_direction, inliers / (mapped + unmapped))
    return score, min(worst_direction, inliers / mapped)


@jit(short_loops=True)
def _covariance(
    result: Record, resolution: float, weak_ratio: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the pose's covariance, the projection onto the weak directions, and a least ratio.

    A motion v moves the inliers by vᵀ M v in all, with M = Σ Jᵀ J, and by vᵀ N v off their
    surfaces, with N = Σ Jᵀ n nᵀ J. It is weak if the ratio of the two is below `weak_ratio`. It
    has no unit, and does not depend on the scene's size or shape.

    In the other directions the covariance is the sandwich estimate

        H⁻¹ (Σ g gᵀ) H⁻¹

    where each g is the gradient summed over a patch of points, as neighbours share their errors.
    """
    motion = _motion_metric(result.statistics.inlier_moments)
    ratios = symmetric(result.statistics.inlier_information, 6)
    weak_ratio = max(weak_ratio, _FEWEST_FACING / result.statistics.inlier_moments[0])
    least_ratio = max(WELL_MEASURED, weak_ratio)
    if _exceeds(ratios, motion, least_ratio):
        # The usual case, and much the quicker: no direction is weak, so the map's axes will do.
        directions = zeros(6, 6)
        for k in range(6):
            directions[k, k] = 1
    else:
        directions = diagonalize(ratios, motion.copy())
        for k in range(6):
            least_ratio = min(least_ratio, ratios[k, k])
    is_degenerate = least_ratio < weak_ratio

    response = congruent(directions, symmetric(result.hessian, 6))
    weak = zeros(6, 6)
    for k in range(6):
        response[k, k] += 1e-12
        if is_degenerate and ratios[k, k] < weak_ratio:
            response[k, k] = 1e100  # held still, so its noise has no effect
            for a in range(6):
                for b in range(6):
                    for c in range(6):
                        weak[a, b] += directions[k, a] * directions[k, c] * motion[c, b]
    invert(response)
    scatter = congruent(directions, symmetric(result.patch_scatter, 6))

    # Back from those directions to the map's axes, and from cells to metres.
    to_map = zeros(6, 6)
    for a in range(6):
        unit = resolution if a < 3 else 1.0
        for b in range(6):
            to_map[a, b] = unit * directions[b, a]
            weak[a, b] *= unit / (resolution if b < 3 else 1.0)
    return congruent(to_map, congruent(response, scatter)), weak, least_ratio


@jit(short_loops=True)
def _exceeds(N: np.ndarray, M: np.ndarray, ratio: float) -> bool:
    """Return whether vᵀ N v is above ratio times vᵀ M v for every v."""
    excess = zeros(6, 6)
    for a in range(6):
        for b in range(6):
            excess[a, b] = N[a, b] - ratio * M[a, b]
    return invert(excess)


@jit(short_loops=True)
def _motion_metric(moments: np.ndarray) -> np.ndarray:
    """Return Σ Jᵀ J, with J = [I, -[arm]x], from the sums of (1, arm) (1, arm)ᵀ."""
    sums = symmetric(moments, 4)
    squared_arms = sums[1, 1] + sums[2, 2] + sums[3, 3]
    metric = zeros(6, 6)
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        metric[a, a] = sums[0, 0]
        metric[a, 3 + b] = metric[3 + b, a] = sums[0, 1 + c]
        metric[b, 3 + a] = metric[3 + a, b] = -sums[0, 1 + c]
        for k in range(3):
            metric[3 + a, 3 + k] = -sums[1 + a, 1 + k]
        # The excess keeps it positive definite when the inliers lie along a line.
        metric[3 + a, 3 + a] += 1.0001 * squared_arms + 1e-9
    return metric
