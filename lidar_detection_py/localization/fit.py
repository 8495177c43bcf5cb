"""Judging an alignment: how much of the scan it explains, and what it leaves unknown."""

import math
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.localization.cpu_tally import products, unpack, with_moment
from lidar_detection_py.localization.layout import (
    ARM,
    DISTANCE,
    FACING,
    GROUND,
    HESSIAN,
    HOLDING,
    LAG,
    LEVER,
    MATCH_NORMAL,
    MATCH_THICKNESS,
    MATCHES,
    REACH,
    SCATTER,
    STRUCTURE,
    UNMAPPED,
)

_BENEFIT_OF_DOUBT = 0.01  # of the points, taken as fitting in every direction
_EXCUSED = 0.75  # of a point that falls where the map has points, but too few for a voxel
_WEAK = 0.004  # a direction that a smaller share of the points faces is not measured


@dataclass(frozen=True)
class Fit:
    T_map_scan: np.ndarray
    converged: bool  # false when the iteration cap was hit
    iterations: int
    score: float  # 0 to 1: the share of the scan's structure that lies on the map
    points: int  # that took part
    # Both are in x, y, z and turns about the map's axes through the sensor.
    covariance: np.ndarray  # leaves out the weak directions
    weak: np.ndarray  # projects a motion onto those that the scene does not measure
    twist: np.ndarray  # the sensor's velocity in its own frame, with which the scan was deskewed

    @property
    def degenerate(self) -> bool:
        """Whether the scene leaves a direction open, as a corridor does."""
        return bool(np.count_nonzero(self.weak))


@jit()
def _base_covariance(
    measured: np.ndarray,
    weak: np.ndarray,
    T_map_scan: np.ndarray,
    T_map_base: np.ndarray,
    epsilon: float,
    doubt: float,
    slip: np.ndarray,
) -> np.ndarray:
    unmeasured = weak * (doubt * np.array([1, 1, 1, 0.1, 0.1, 0.1]))
    unfinished = epsilon / 2 / np.array([1, 1, 1, LEVER, LEVER, LEVER])
    to_base, turn = np.eye(6), np.zeros((6, 6))
    x, y, z = T_map_scan[:3, 3] - T_map_base[:3, 3]
    to_base[:3, 3:] = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    turn[:3, :3] = turn[3:, 3:] = T_map_base[:3, :3]
    at_sensor = measured + unmeasured @ unmeasured.T + np.diag(unfinished**2)
    slipped = turn * slip
    return to_base @ at_sensor @ to_base.T + slipped @ slipped.T


def base_covariance(
    fit: Fit, T_map_base: np.ndarray, epsilon: float, doubt: float, slip: np.ndarray
) -> np.ndarray:
    """Return the covariance of the base's pose, in the map frame.

    To the fit's own it adds the step that alignment did not take, below `epsilon`; `doubt` metres
    along the weak directions; and `slip`, the error of going from mid-sweep to the stamp.
    """
    return _base_covariance(
        fit.covariance, fit.weak, fit.T_map_scan, T_map_base, epsilon, doubt, slip
    )


@jit()
def assess(result: np.ndarray, resolution: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Return a fit's score, covariance and weak directions."""
    hessian, on, near = (
        unpack(result[HESSIAN:], 6),
        unpack(result[HOLDING:], 6),
        unpack(result[FACING:], 3),
    )
    ground, structure, reach = result[GROUND], result[STRUCTURE], result[REACH]
    if ground + structure < 6 or not (reach > 0 and np.isfinite(result).all()):
        return 0.0, np.zeros((6, 6)), np.eye(6)

    # Ground fits anywhere, and walls fit anywhere along themselves. So the score is the share of
    # the rest that fits, or that of the surfaces facing the worst direction if it is lower.
    doubt = _BENEFIT_OF_DOUBT * result[MATCHES]
    worst = _lowest_ratio(on[:3, :3] + doubt * np.eye(3), near + doubt * np.eye(3))
    rest = result[MATCHES] - ground - _EXCUSED * result[UNMAPPED]
    score = min(worst, (structure + doubt) / (rest + doubt))

    lever = math.sqrt(reach / (ground + structure))
    scale = np.array([1, 1, 1, 1 / lever, 1 / lever, 1 / lever])  # turns as the motion they cause
    shares = on * np.outer(scale, scale) / np.trace(on[:3, :3])
    weak = np.zeros((6, 6))
    if _invert(shares - _WEAK * np.eye(6))[1]:  # the usual case, and much the quicker
        response = _invert(hessian + 1e-9 * np.eye(6))[0]
    else:
        values, directions = np.linalg.eigh(shares)
        count = (values < _WEAK).sum()
        strong = directions[:, count:] * scale.reshape(6, 1)
        response = (
            strong @ _invert(strong.T @ hessian @ strong + 1e-9 * np.eye(6 - count))[0] @ strong.T
        )
        scale[:3] *= resolution
        weak = directions * (values < _WEAK) @ directions.T * np.outer(scale, 1 / scale)

    # Neighbouring points share their errors, so the noise is measured between patches of them.
    response[:3] *= resolution
    return score, response @ unpack(result[SCATTER:], 6) @ response.T, weak


@jit()
def _invert(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return a small symmetric matrix's inverse, and whether the matrix is positive definite."""
    m, is_positive = matrix.copy(), True
    for k in range(len(m)):
        is_positive &= m[k, k] > 0
        pivot, m[k, k] = 1 / max(m[k, k], 1e-12), 1
        for b in range(len(m)):
            m[k, b] *= pivot
        for a in range(len(m)):
            if a != k:
                factor, m[a, k] = m[a, k], 0
                for b in range(len(m)):
                    m[a, b] -= factor * m[k, b]
    return m, is_positive


@jit()
def _lowest_ratio(part: np.ndarray, whole: np.ndarray) -> float:
    """Return the least of (v' part v) / (v' whole v) over all directions v."""
    whiten = np.linalg.cholesky(_invert(whole)[0])
    return np.linalg.eigvalsh(whiten.T @ part @ whiten)[0]


@jit()
def twist_error(matches: np.ndarray, T_map_scan: np.ndarray, resolution: float) -> np.ndarray:
    """Return what to add to the twist, judged by how the residuals change along the sweep."""
    rows = np.zeros((13, len(matches) + 16), np.float32)  # the residuals come last
    for i in range(len(matches)):
        arm = matches[i, ARM], matches[i, ARM + 1], matches[i, ARM + 2]
        normal = (
            matches[i, MATCH_NORMAL],
            matches[i, MATCH_NORMAL + 1],
            matches[i, MATCH_NORMAL + 2],
        )
        distance, thickness = (
            matches[i, DISTANCE] * resolution,
            matches[i, MATCH_THICKNESS] * resolution,
        )
        row, weight = with_moment(arm, normal), 1 / math.sqrt(0.03**2 + thickness**2 + distance**2)
        for a in range(6):
            rows[a, i] = weight * row[a] * (resolution if a >= 3 else 1)
            rows[6 + a, i] = rows[a, i] * matches[i, LAG]
        rows[12, i] = weight * distance
    triangle = np.empty(13 * 7)
    products(rows, triangle)
    sums = unpack(triangle, 13)
    # The identity holds back what the scan cannot tell: to about 1 m, 1 rad, 1 m/s and 1 rad/s.
    inverse, is_sound = _invert(sums[:12, :12] + np.eye(12))
    step = -(inverse @ sums[12, :12]) if is_sound else np.zeros(12)
    return (step[6:].reshape(2, 3) @ T_map_scan[:3, :3].copy()).ravel()
