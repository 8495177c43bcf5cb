"""Noticing a map that leads the pose away from odometry in steps too small to dispute.

That happens where a part of the map is displaced, and comes into a narrow view bit by bit.
"""

import math

import numpy as np

from lidar_detection_py.core import transforms

_MEMORY = 2.0  # times the scene's reach: the travel over which a gap shrinks to a third
_MOST_METRES = 0.25  # that lidar odometry drifts by in that time
_MOST_RADIANS = 0.045


class CreepWatch:
    """Carries along the pose that the vehicle would have without the map's latest corrections."""

    def __init__(self) -> None:
        self._T_base_uncorrected = np.eye(4)

    def forget(self) -> None:
        self._T_base_uncorrected = np.eye(4)

    def note(
        self,
        T_previous_current: np.ndarray,
        T_map_odometry: np.ndarray,
        T_map_base: np.ndarray,
        reach: float,
    ) -> np.ndarray | None:
        """Take a step and its correction. Return the uncorrected pose if it is now far away.

        Args:
            T_previous_current: The step, by lidar odometry.
            T_map_odometry: Where that step led.
            T_map_base: The pose after the map's correction.
            reach: How far away the scan's points typically are.
        """
        T_map_previous = T_map_odometry @ transforms.inverse(T_previous_current)
        uncorrected = T_map_previous @ self._T_base_uncorrected @ T_previous_current
        metres, radians = transforms.separation(T_map_previous, T_map_odometry)
        share = -math.expm1(-(metres / reach + radians / 4) / _MEMORY)
        gap = transforms.difference(T_map_base, uncorrected)
        uncorrected = transforms.shifted(uncorrected, share * gap)
        self._T_base_uncorrected = transforms.chained(transforms.inverse(T_map_base), uncorrected)

        metres, radians = transforms.separation(uncorrected, T_map_base)
        return uncorrected if metres > _MOST_METRES or radians > _MOST_RADIANS else None
