"""The covariance of the vehicle's pose, from that of a fit."""

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.linalg import congruent, zeros
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.layout import LEVER


def base_covariance(
    fit: Fit, T_map_base: np.ndarray, epsilon: float, weak_error: float, twist_error: np.ndarray
) -> np.ndarray:
    """Return the covariance of the base's pose, in the map frame:

        A (C + W D Wᵀ + E) Aᵀ + R diag(twist_error²) Rᵀ

    C is the fit's covariance. W projects onto its weak directions, where D has the standard
    deviation `weak_error`. E is the step below `epsilon` that alignment did not take. A moves all
    that from the sensor to the base. `twist_error` is that of going from mid-sweep to the stamp, in
    the base frame, and R rotates it into the map's.
    """
    return _base_covariance(
        fit.covariance, fit.weak, fit.T_map_scan, T_map_base, epsilon, weak_error, twist_error
    )


@jit()
def _base_covariance(
    measured: np.ndarray,
    weak: np.ndarray,
    T_map_scan: np.ndarray,
    T_map_base: np.ndarray,
    epsilon: float,
    weak_error: float,
    twist_error: np.ndarray,
) -> np.ndarray:
    unmeasured = zeros(6, 6)
    for a in range(6):
        deviation = weak_error if a < 3 else weak_error / LEVER
        unmeasured[a, a] = deviation * deviation
    at_sensor = congruent(weak, unmeasured)
    to_base = zeros(6, 6)
    for a in range(6):
        unfinished = epsilon / 2 if a < 3 else epsilon / 2 / LEVER
        at_sensor[a, a] += unfinished * unfinished
        to_base[a, a] = 1
        for b in range(6):
            at_sensor[a, b] += measured[a, b]
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        to_base[b, 3 + a] = T_map_scan[c, 3] - T_map_base[c, 3]
        to_base[a, 3 + b] = T_map_base[c, 3] - T_map_scan[c, 3]
    covariance = congruent(to_base, at_sensor)
    for k in range(6):
        first = k // 3 * 3
        variance = twist_error[k] * twist_error[k]
        for a in range(3):
            for b in range(3):
                along = T_map_base[a, k % 3] * T_map_base[b, k % 3]
                covariance[first + a, first + b] += variance * along
    return covariance
