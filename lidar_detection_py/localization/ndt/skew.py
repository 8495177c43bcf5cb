"""Measuring the sensor's velocity from how a scan is bent."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.linalg import cross, invert, symmetric
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.ndt.cpu_statistics import products

_MOST_MATCHES = 1500
_RANGE_NOISE = 0.03  # metres


def twist_error(matches: np.ndarray, T_map_scan: np.ndarray, resolution: float) -> np.ndarray:
    """Return what to add to the twist that the scan was deskewed with.

    A point that was taken at time t has the residual nᵀ J (Δpose + t Δtwist). This solves for both
    unknowns by weighted least squares.
    """
    sample = at_most(matches, _MOST_MATCHES).copy()
    rows = np.zeros((13, len(sample) + 16), np.float32)  # padded, or the rows share cache lines
    _write_equations(sample, resolution, rows)
    triangle = np.empty(13 * 7, np.float32)
    products(rows, triangle)
    sums = symmetric(triangle, 13)
    # The identity holds back what the scan cannot tell: to about 1 m, 1 rad, 1 m/s and 1 rad/s.
    normal_matrix = sums[:12, :12] + np.eye(12)
    if not invert(normal_matrix):
        return np.zeros(6)
    in_map_axes = -normal_matrix[6:] @ sums[12, :12]
    return (in_map_axes.reshape(2, 3) @ T_map_scan[:3, :3]).ravel()


@jit(short_loops=True)
def _write_equations(matches: np.ndarray, resolution: float, rows: np.ndarray) -> None:
    """Write a column for each match: its Jacobian by pose and by twist, then its residual."""
    for i in range(len(matches)):
        match = matches[i]
        residual = match.residual * resolution
        thickness = match.thickness * resolution
        variance = _RANGE_NOISE * _RANGE_NOISE + thickness * thickness + residual * residual
        weight = 1 / math.sqrt(variance)
        normal = match.normal[0], match.normal[1], match.normal[2]
        by_rotation = cross((match.arm[0], match.arm[1], match.arm[2]), normal)
        for a in range(3):
            rows[a, i] = weight * normal[a]
            rows[3 + a, i] = weight * by_rotation[a] * resolution
        for a in range(6):
            rows[6 + a, i] = rows[a, i] * match.time
        rows[12, i] = weight * residual
