"""Warnings about a lidar's mounting, from the ground that its scans show."""

import collections
import math

import numpy as np

from lidar_detection_py.detection.obstacles.plane import GroundPlane
from lidar_detection_py.pipelines.health import Health

_MOST_TILT = 30  # degrees between the ground and the boxes' frame
_RECENT_SCANS = 20
_FEWEST_MISSES = 2  # one scan without ground may be a partial one


class GroundWatch:
    """Reports the sensor's height, ground that is seldom found, and boxes in a tilted frame."""

    def __init__(self, base_frame: str, health: Health) -> None:
        self._base_frame = base_frame
        self._health = health
        self._is_missed: collections.deque[bool] = collections.deque(maxlen=_RECENT_SCANS)

    def add(
        self, ground: GroundPlane | None, T_target_sensor: np.ndarray, has_mounting: bool
    ) -> None:
        """Take a scan's ground, and whether TF connects its frame to the base frame."""
        height = round(ground.height, 2) if ground else "no ground in sight"
        self._health.values["sensor_height"] = height
        self._is_missed.append(ground is None)
        self._check_misses(has_mounting)
        if ground:
            self._check_tilt(ground, T_target_sensor, has_mounting)

    def _check_misses(self, has_mounting: bool) -> None:
        misses = sum(self._is_missed)
        if has_mounting:
            advice = "if the lidar should see it, check its mounting on TF"
        else:
            advice = (
                "objects may be wrong. If the lidar is upside down, steeply tilted or sees no "
                f"floor, publish its mounting on TF, from {self._base_frame}"
            )
        is_seldom_found = misses >= _FEWEST_MISSES and misses > len(self._is_missed) / 2
        problem = f"no ground is found in most scans; {advice}"
        self._health.note("ground", problem, when=is_seldom_found)

    def _check_tilt(
        self, ground: GroundPlane, T_target_sensor: np.ndarray, has_mounting: bool
    ) -> None:
        if has_mounting:
            advice = f"set target_frame to a level frame, such as {self._base_frame}"
        else:
            advice = (
                f"publish the lidar's mounting on TF, from {self._base_frame}, "
                "and set target_frame to that frame"
            )
        # Boxes fit as well in a frame that is upside down.
        cosine = abs(T_target_sensor[2, :3] @ ground.normal)
        problem = f"the boxes' frame is far from level, so they fit badly; {advice}"
        self._health.note("tilt", problem, when=cosine < math.cos(math.radians(_MOST_TILT)))
