"""A fit as a measurement of the vehicle's pose, with all that can be wrong with it."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.linalg import congruent, zeros
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.scans import MountedScan

# Metres by which a map's surfaces are off together, which no scan can show by its residuals.
_MAP_ERROR = 0.015
_SOUND_SCORE = 0.5  # below it, fewer surfaces are there to average that out
# Residuals are correlated over more than the patches that the fit's covariance is measured between.
_CORRELATION = 12.0
# Where much of a scan lies near the map but not on it, the part that fits may be what has moved.
_SOUND_OVERLAP = 0.72
_METRES_PER_MISFIT = 0.7
# A close view of a few voxels can slide on them and still fit well.
_CLOSE = 5.0  # metres
_ENOUGH_INLIERS = 200
_VOXEL_SLIP = 0.4  # metres
_NO_WEAK = np.zeros((6, 6))


class Fix(NamedTuple):
    """Its matrices are over x, y, z and rotations about the map's axes through the base."""

    fit: Fit
    T_map_base: np.ndarray  # in mid-sweep
    covariance: np.ndarray  # leaves out the weak directions
    weak: np.ndarray  # projects a motion onto those

    @property
    def deviation(self) -> float:
        """The position's standard deviation, over all axes together."""
        return position_deviation(self.covariance)


def fix_of(fit: Fit, scan: MountedScan, epsilon: float) -> Fix:
    """Return the base's pose, with the covariance

        A (k C + s² diag(I, I / reach²)) Aᵀ

    C is the fit's own, and k allows for correlation. s holds the map's error, and the step below
    `epsilon` that alignment did not take. A moves it all from the sensor to the base.
    """
    T_map_base = scan.base_pose(fit)
    map_error = _MAP_ERROR * max(1, _SOUND_SCORE / max(fit.score, 0.01))
    variance = map_error**2 + epsilon**2 / 4
    if fit.reach < _CLOSE and fit.inliers < _ENOUGH_INLIERS:
        variance += (_VOXEL_SLIP * (1 - fit.inliers / _ENOUGH_INLIERS)) ** 2
    to_base, covariance = _at_base(fit.covariance, variance, fit.reach, fit.T_map_scan, T_map_base)
    weak = _NO_WEAK
    if fit.degenerate:
        to_sensor = 2 * np.eye(6) - to_base
        weak = to_base @ fit.weak @ to_sensor
    return Fix(fit, T_map_base, covariance, weak)


@jit(short_loops=True)
def position_deviation(covariance: np.ndarray) -> float:
    return math.sqrt(covariance[0, 0] + covariance[1, 1] + covariance[2, 2])


def deviation_of(fit: Fit) -> float:
    """Return the standard deviation of the sensor's position that the residuals alone imply."""
    return math.sqrt(_CORRELATION) * position_deviation(fit.covariance)


def misfit_covariance(fit: Fit) -> np.ndarray | float:
    """Return what to add for the part of the scan that contradicts the map."""
    deviation = _METRES_PER_MISFIT * (_SOUND_OVERLAP - fit.overlap_score)
    if deviation <= 0:
        return 0.0
    return np.diag(np.repeat([deviation, deviation / min(fit.reach, 5.0)], 3) ** 2)


@jit(short_loops=True)
def _at_base(
    measured: np.ndarray,
    variance: float,
    reach: float,
    T_map_sensor: np.ndarray,
    T_map_base: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    at_sensor = zeros(6, 6)
    for a in range(6):
        for b in range(6):
            at_sensor[a, b] = _CORRELATION * measured[a, b]
    to_base = zeros(6, 6)
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        at_sensor[a, a] += variance
        at_sensor[3 + a, 3 + a] += variance / (reach * reach)
        to_base[a, a] = to_base[3 + a, 3 + a] = 1
        to_base[b, 3 + a] = T_map_sensor[c, 3] - T_map_base[c, 3]
        to_base[a, 3 + b] = T_map_base[c, 3] - T_map_sensor[c, 3]
    return to_base, congruent(to_base, at_sensor)
