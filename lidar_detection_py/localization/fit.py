"""Judging an alignment: how much of the scan it explains, and what it leaves unknown."""

import math
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.jit import jit, scramble
from lidar_detection_py.localization.layout import (
    ARM,
    DISTANCE,
    FORCE,
    LAG,
    LEVER,
    MATCH_NORMAL,
    MATCH_THICKNESS,
    SPARSE,
    STEEP,
)

_ON_SURFACE = 0.1  # metres, beside the surface's own thickness
_THICKEST = 0.1  # metres: a point inside a thicker voxel, such as a bush, proves little
_BENEFIT_OF_DOUBT = 0.01  # of the points, taken as fitting in every direction
_EXCUSED = 0.75  # of a point that falls where the map has points, but too few for a voxel
_WEAK = 0.004  # a direction that a smaller share of the points faces is not measured
_PATCH, _PATCHES = 2.0, 256  # cells a side, and buckets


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
        return bool(self.weak.any())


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
def assess(
    matches: np.ndarray, hessian: np.ndarray, resolution: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return a fit's score, covariance and weak directions."""
    near, on, patches = np.zeros((3, 3)), np.zeros((6, 6)), np.zeros((_PATCHES, 6))
    ground = structure = excused = reach = 0.0
    for m in matches:
        excused += _EXCUSED * (m[MATCH_THICKNESS] == SPARSE)
        thickness = m[MATCH_THICKNESS] * resolution
        if thickness < 0:
            continue
        x, y, z = m[ARM], m[ARM + 1], m[ARM + 2]
        nx, ny, nz = m[MATCH_NORMAL], m[MATCH_NORMAL + 1], m[MATCH_NORMAL + 2]
        fx, fy, fz = m[FORCE], m[FORCE + 1], m[FORCE + 2]
        key = math.floor(x / _PATCH) + 1024 * (
            math.floor(y / _PATCH) + 1024 * math.floor(z / _PATCH)
        )
        patch = scramble(key) % _PATCHES
        wrench = fx, fy, fz, y * fz - z * fy, z * fx - x * fz, x * fy - y * fx
        for a in range(6):
            patches[patch, a] += wrench[a]

        row = nx, ny, nz, y * nz - z * ny, z * nx - x * nz, x * ny - y * nx
        weight = 1 / (1 + (thickness / _THICKEST) ** 2)
        for a in range(3):
            for b in range(3):
                near[a, b] += weight * row[a] * row[b]
        if abs(m[DISTANCE]) * resolution > _ON_SURFACE + min(thickness, _THICKEST):
            continue
        ground += abs(nz) > STEEP
        structure += abs(nz) <= STEEP
        reach += x * x + y * y + z * z
        for a in range(6):
            for b in range(6):
                on[a, b] += weight * row[a] * row[b]
    if ground + structure < 6 or not (reach > 0 and np.isfinite(hessian).all()):
        return 0.0, np.zeros((6, 6)), np.eye(6)

    # Ground fits anywhere, and walls fit anywhere along themselves. So the score is the share of
    # the rest that fits, or that of the surfaces facing the worst direction if it is lower.
    doubt = _BENEFIT_OF_DOUBT * len(matches)
    whiten = np.linalg.inv(np.linalg.cholesky(near + doubt * np.eye(3)))
    worst = np.linalg.eigvalsh(whiten @ (on[:3, :3] + doubt * np.eye(3)) @ whiten.T)[0]
    score = min(worst, (structure + doubt) / (len(matches) - ground - excused + doubt))

    lever = math.sqrt(reach / (ground + structure))
    scale = np.array([1, 1, 1, 1 / lever, 1 / lever, 1 / lever])  # turns as the motion they cause
    shares, directions = np.linalg.eigh(on * np.outer(scale, scale) / np.trace(on[:3, :3]))
    count = (shares < _WEAK).sum()
    weak, strong = directions[:, :count].copy(), directions[:, count:] * scale.reshape(6, 1)

    # Neighbouring points share their errors, so the noise is measured between patches of them.
    stiffness = strong.T @ hessian @ strong
    response = strong @ np.linalg.inv(stiffness + 1e-9 * np.eye(6 - count)) @ strong.T
    response[:3] *= resolution
    covariance = response @ (patches.T @ patches) @ response.T
    scale[:3] *= resolution
    return score, covariance, weak @ weak.T * np.outer(scale, 1 / scale)


@jit()
def twist_error(matches: np.ndarray, T_map_scan: np.ndarray, resolution: float) -> np.ndarray:
    """Return what to add to the twist, judged by how the residuals change along the sweep."""
    rows, residuals = np.zeros((len(matches), 12)), np.zeros(len(matches))
    for i, m in enumerate(matches):
        if m[MATCH_THICKNESS] < 0:
            continue
        x, y, z = m[ARM] * resolution, m[ARM + 1] * resolution, m[ARM + 2] * resolution
        distance, thickness = m[DISTANCE] * resolution, m[MATCH_THICKNESS] * resolution
        weight = 1 / math.sqrt(0.03**2 + thickness**2 + distance**2)
        nx, ny, nz = (
            weight * m[MATCH_NORMAL],
            weight * m[MATCH_NORMAL + 1],
            weight * m[MATCH_NORMAL + 2],
        )
        for a, term in enumerate((nx, ny, nz, y * nz - z * ny, z * nx - x * nz, x * ny - y * nx)):
            rows[i, a], rows[i, 6 + a] = term, term * m[LAG]
        residuals[i] = weight * distance
    # The identity holds back what the scan cannot tell: to about 1 m, 1 rad, 1 m/s and 1 rad/s.
    step = np.linalg.solve(rows.T @ rows + np.eye(12), -(rows.T @ residuals))
    return (step[6:].reshape(2, 3) @ T_map_scan[:3, :3].copy()).ravel()
