"""Judging an alignment: how much of the scan it explains, and what it leaves unknown."""

from dataclasses import dataclass

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.core.linalg import congruent, diagonalize, invert, symmetric, zeros

_FEWEST_INLIERS = 6
_BENEFIT_OF_DOUBT = 0.01  # of the points, taken as inliers in every direction
_EXCUSED = 0.75  # of a point that falls where the map has points, but too few for a voxel
_WEAK = 0.004  # see _covariance


@dataclass(frozen=True)
class Fit:
    """The outcome of aligning one scan.

    Its 6 x 6 matrices are over x, y, z and rotations about the map's axes through the sensor.
    """

    T_map_scan: np.ndarray
    converged: bool  # false when the iteration cap was hit
    iterations: int
    score: float  # 0 to 1: the share of the scan's non-ground points that lie on the map
    points: int  # that took part
    covariance: np.ndarray  # leaves out the weak directions
    weak: np.ndarray  # projects a motion onto the directions that the scene does not measure
    twist: np.ndarray  # the sensor's velocity in its own frame, with which the scan was deskewed

    @property
    def degenerate(self) -> bool:
        """Whether the scene leaves a direction open, as a corridor does."""
        return bool(np.count_nonzero(self.weak))


def fit_of(result: np.void, origin: np.ndarray, resolution: float, twist: np.ndarray) -> Fit:
    """Judge one of a back end's results, on a map with this origin and resolution."""
    T, covariance, weak, score, iterations, points, converged = _judge(result, origin, resolution)
    return Fit(T, converged, iterations, score, points, covariance, weak, twist)


@jit()
def _judge(
    result: Record, origin: np.ndarray, resolution: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, int, int, bool]:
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
    if inliers < _FEWEST_INLIERS or not np.isfinite(checksum):
        all_weak = zeros(6, 6)
        for a in range(6):
            all_weak[a, a] = 1
        return T_map_scan, zeros(6, 6), all_weak, 0.0, result.iterations, result.points, False

    score = _score(statistics, result.points)
    covariance, weak = _covariance(result, resolution)
    converged = result.converged != 0
    return T_map_scan, covariance, weak, score, result.iterations, result.points, converged


@jit()
def _score(statistics: Record, points: int) -> float:
    """Return the share of the non-ground points that are inliers, or that of the worst direction.

    Ground is left out because it matches at any position. A wall matches at any position along
    itself, so the share is also taken for each direction v, with each point weighted by (n·v)².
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

    others = points - statistics.ground_inliers - _EXCUSED * statistics.in_sparse_cells
    score = (statistics.structure_inliers + slack) / (others + slack)
    for a in range(3):
        score = min(score, inlying[a, a])
    return score


@jit()
def _covariance(result: Record, resolution: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the pose's covariance, and the projection onto the directions that it leaves out.

    A motion v moves the inliers by vᵀ M v in all, with M = Σ Jᵀ J, and by vᵀ N v off their
    surfaces, with N = Σ Jᵀ n nᵀ J. It is weak if the ratio of the two is below _WEAK. That ratio
    has no unit, and does not depend on the scene's size or shape.

    In the other directions the covariance is the sandwich estimate

        H⁻¹ (Σ g gᵀ) H⁻¹

    where each g is the gradient summed over a patch of points, as neighbours share their errors.
    """
    motion = _motion_metric(result.statistics.inlier_moments)
    ratios = symmetric(result.statistics.inlier_information, 6)
    directions = diagonalize(ratios, motion.copy())

    response = congruent(directions, symmetric(result.hessian, 6))
    weak = zeros(6, 6)
    for k in range(6):
        response[k, k] += 1e-12
        if ratios[k, k] < _WEAK:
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
    return congruent(to_map, congruent(response, scatter)), weak


@jit()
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
