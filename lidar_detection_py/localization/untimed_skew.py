"""Telling whether scans that carry no point times are skewed, or were deskewed by the driver."""

import math

import numpy as np

from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization.ndt.fit import Fit

_SWEEP = 0.1  # seconds, as most lidars take
_SKEWED = 0.035  # seconds of apparent sweep. Outliers and alignment hide up to half of a real one.
_CORRELATED = 30  # neighbouring points that share their error
_TOLERANCE = 0.15  # metres: a larger residual loses its weight
_MOST_MATCHES = 600
_FEWEST_MATCHES = 50
_PERIOD = 20  # scans between two looks, once the answer is known


class UntimedSkew:
    """Assumes skew, until scans taken in motion show that they are straight.

    If a point with the phase φ in the sweep was taken φ s seconds after the middle, its residual is
    nᵀ J (Δpose - φ s twist). That is solved for s under each likely order of scanning.
    """

    def __init__(self) -> None:
        # The sums of weight and of weight times s, for each order.
        self._weights = np.zeros(3)
        self._sums = np.zeros(3)
        self._scans_since = 0
        self.half_sweep = _SWEEP / 2  # by which a pose may be early or late; 0 for straight scans

    def wants_a_look(self, speed: float) -> bool:
        """Take the speed at which the sensor's motion moves the points."""
        self._scans_since += 1
        is_known = self._weights.min() * _SKEWED**2 > 9
        return speed * _SWEEP > 0.03 and (self._scans_since >= _PERIOD or not is_known)

    def look(self, matches: np.ndarray, fit: Fit, twist: np.ndarray, resolution: float) -> None:
        """Take the matches of a fit in the scan's order, and the sensor's twist."""
        self._scans_since = 0
        matches = at_most(matches, _MOST_MATCHES)
        if len(matches) < _FEWEST_MATCHES:
            return
        R = fit.T_map_scan[:3, :3]
        arms = matches["arm"] * np.float64(resolution)
        residuals = matches["residual"] * resolution
        weights = 1 / np.sqrt(
            _TOLERANCE**2 + residuals**2 + (matches["thickness"] * resolution) ** 2
        )
        jacobian = np.hstack([matches["normal"], np.cross(arms, matches["normal"])])
        jacobian *= weights[:, None]
        speeds = jacobian @ (twist.reshape(2, 3) @ R.T).ravel()
        by_sweep = -speeds[:, None] * _phases(arms @ R)

        # Take out what a change of the pose explains.
        normal_matrix = jacobian.T @ jacobian + np.eye(6)
        by_sweep -= jacobian @ np.linalg.solve(normal_matrix, jacobian.T @ by_sweep)
        noise = np.mean((weights * residuals) ** 2) * _CORRELATED + 1e-9
        self._weights = 0.97 * self._weights + (by_sweep**2).sum(axis=0) / noise
        self._sums = 0.97 * self._sums + (weights * residuals) @ by_sweep / noise

        # The longest sweep that the evidence still allows.
        longest = (np.abs(self._sums) + np.sqrt(self._weights) + 1e-9) / (self._weights + 1e-12)
        self.half_sweep = _SWEEP / 2 if longest.max() > _SKEWED else 0.0


def _phases(points: np.ndarray) -> np.ndarray:
    """Return each point's phase by its place in the cloud, and by azimuth from behind or ahead."""
    azimuths = np.arctan2(points[:, 1], points[:, 0])
    phases = np.column_stack([np.arange(len(points)), azimuths, azimuths % math.tau])
    return (phases - phases.mean(axis=0)) / (np.ptp(phases, axis=0) + 1e-9)
