"""Where the vehicle is taken to be, and how sure that is.

Covariances are over x, y, z and rotations about the map's axes through the base.
"""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.covariance import Fix, position_deviation
from lidar_detection_py.localization.motion import Step, columns_of

_SLACK = 0.05  # metres by which a fix and odometry may place the points apart, without any drift
_GATE = 25.0  # chi-squared, with six degrees of freedom
_RIVAL_MEMORY = 60.0  # metres of travel over which a rival's gap shrinks to a third
_NO_GAP = 0.01, 0.0005  # metres and radians
_IDENTITY = np.eye(6)


class Belief(NamedTuple):
    T_map_base: np.ndarray  # in the middle of the last sweep
    covariance: np.ndarray
    # Where odometry alone would put the vehicle, if the map has been followed in spite of doubt.
    T_map_rival: np.ndarray | None = None

    @property
    def deviation(self) -> float:
        """The position's standard deviation, over all axes together."""
        return position_deviation(self.covariance)

    def moved(self, step: Step) -> "Belief":
        """Return the belief after a step:  P ← F P Fᵀ + Q.

        F adds the swing of the position that a wrong orientation causes. A bias e adds to the
        standard deviation s along it, not to the variance, so it puts (1 + 2 s / |e|) e eᵀ into Q.
        """
        T_map_base = transforms.chained(self.T_map_base, step.T_previous_current)
        F = np.eye(6)
        F[:3, 3:] = -transforms.cross_matrix(T_map_base[:3, 3] - self.T_map_base[:3, 3])
        covariance = F @ self.covariance @ F.T

        to_map = np.zeros((6, 6))
        to_map[:3, :3] = to_map[3:, 3:] = T_map_base[:3, :3]
        biases = to_map @ columns_of(step.bias)
        squared_lengths = (biases * biases).sum(axis=0) + 1e-30
        deviations = np.sqrt(np.abs((biases * (self.covariance @ biases)).sum(axis=0)))
        growth = 1 + 2 * deviations / squared_lengths
        covariance += growth * biases @ biases.T + to_map * step.noise @ to_map.T
        return Belief(T_map_base, covariance, self.rival_after(step.T_previous_current))

    def rival_after(self, T_previous_current: np.ndarray) -> np.ndarray | None:
        """Return the rival after the same motion, and a little nearer, since odometry drifts."""
        if self.T_map_rival is None:
            return None
        rival = transforms.chained(self.T_map_rival, T_previous_current)
        believed = self.T_map_base @ T_previous_current
        share = -math.expm1(-math.hypot(*T_previous_current[:3, 3].tolist()) / _RIVAL_MEMORY)
        return transforms.shifted(rival, share * transforms.difference(believed, rival))

    def admits(self, fix: Fix, more: np.ndarray | float = 0) -> bool:
        """Return whether a fix is within this belief's uncertainty, and `more` of the same kind."""
        innovation = (_IDENTITY - fix.weak) @ transforms.difference(fix.T_map_base, self.T_map_base)
        slack = np.repeat([_SLACK, _SLACK / fix.fit.reach], 3)
        expected = self.covariance + fix.covariance + np.diag(slack**2) + more
        return bool(innovation @ np.linalg.solve(expected, innovation) <= _GATE)

    def deviation_across(self, fix: Fix) -> float:
        """Return the position's standard deviation along the directions that a fix measures."""
        measured = (_IDENTITY - fix.weak)[:3]
        return math.sqrt(abs(((measured @ self.covariance) * measured).sum()))

    def corrected(self, fix: Fix, gain: float = 1.0) -> "Belief":
        """Return the belief moved by this share of the way to a fix, along what that measures.

        Fixes on one map share their errors, so no number of them gives less than one's covariance.
        """
        taken = gain * (_IDENTITY - fix.weak)
        motion = taken @ transforms.difference(fix.T_map_base, self.T_map_base)
        kept = _IDENTITY - taken
        covariance = kept @ self.covariance @ kept.T + gain * (2 - gain) * fix.covariance
        return Belief(transforms.shifted(self.T_map_base, motion), covariance, self.T_map_rival)

    def with_rival(self, T_map_rival: np.ndarray | None = None) -> "Belief":
        """Return the belief with a pose kept in mind: by default its own, before a correction.

        An earlier rival stays if it is the farther from the belief.
        """
        rivals = [self.T_map_rival, self.T_map_base if T_map_rival is None else T_map_rival]
        farthest = max(
            (rival for rival in rivals if rival is not None),
            key=lambda rival: sum(transforms.separation(rival, self.T_map_base)),
        )
        return self._replace(T_map_rival=farthest)

    def without_close_rival(self) -> "Belief":
        """Return the belief without a rival that has come too near to matter."""
        if self.T_map_rival is None:
            return self
        metres, radians = transforms.separation(self.T_map_rival, self.T_map_base)
        is_close = metres < _NO_GAP[0] and radians < _NO_GAP[1]
        return self._replace(T_map_rival=None) if is_close else self

    def full_covariance(self) -> np.ndarray:
        """Return the covariance, widened to hold the rival's pose."""
        if self.T_map_rival is None:
            return self.covariance
        gap = transforms.difference(self.T_map_rival, self.T_map_base)
        return self.covariance + np.outer(gap, gap)
