"""What the ground in a lidar's scans says about its mounting."""

import collections
import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.detection.obstacles.plane import T_ROLLED_OVER, GroundPlane
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.stance import Stance

_MOST_TILT = 30  # degrees between the ground and the boxes' frame
_RECENT_SCANS = 20
_FEWEST_MISSES = 2  # one scan without ground may be a partial one
_MOST_LIDARS = 16  # that share a topic
_IDENTITY = np.eye(4)
# A camera's optical frame has z forward and y down (REP 103).
_T_BODY_OPTICAL = transforms.from_xyz_rpy(roll=-math.pi / 2, yaw=-math.pi / 2)


class Placement(NamedTuple):
    """What is known of a cloud's frame."""

    T_target_sensor: np.ndarray
    T_base_sensor: np.ndarray | None = None
    has_mounting: bool = False  # whether that is TF's, and so tells which way is up
    T_upright_sensor: np.ndarray | None = None  # if it is not, and the way up is known otherwise


class AssumedMountings:
    """Stands in for the mountings that TF lacks, as far as the ground fit needs them."""

    def __init__(self, way_up: str, health: Health) -> None:
        self._way_up = way_up
        self._health = health
        self._stances: dict[str, Stance] = {}  # by frame

    def of(self, frame: str, points: np.ndarray) -> np.ndarray | None:
        """Take a scan, and return the turn to a frame whose z is up, or None if its own may be."""
        if frame.endswith("optical_frame"):
            return _T_BODY_OPTICAL
        if frame not in self._stances and len(self._stances) == _MOST_LIDARS:
            return None
        stance = self._stances.setdefault(frame, Stance(self._way_up))
        stance.add(points)
        advice = "to be sure, set way_up (--way-up), or publish its mounting on TF"
        self._health.note(f"stance of {frame}", f"{stance.doubt}; {advice}", when=stance.doubt)
        if stance.is_upturned:
            return T_ROLLED_OVER
        return _IDENTITY if stance.is_stated else None

    def forget(self, frame: str) -> None:
        """Drop what was assumed of a lidar whose mounting has come."""
        if self._stances.pop(frame, None):
            self._health.clear(f"stance of {frame}")


class GroundWatch:
    """Reports the sensor's height, ground that is seldom found, and boxes in a tilted frame."""

    def __init__(self, base_frame: str, health: Health) -> None:
        self._base_frame = base_frame
        self._health = health
        self._is_missed: collections.deque[bool] = collections.deque(maxlen=_RECENT_SCANS)

    def add(self, ground: GroundPlane | None, placement: Placement) -> None:
        """Take a scan's ground, or None if it showed none."""
        has_mounting = placement.has_mounting
        height = round(ground.height, 2) if ground else "no ground in sight"
        self._health.values["sensor_height"] = height
        self._is_missed.append(ground is None)
        self._check_misses(has_mounting)
        if ground:
            self._check_tilt(ground, placement.T_target_sensor, has_mounting)

    def _check_misses(self, has_mounting: bool) -> None:
        misses = sum(self._is_missed)
        if has_mounting:
            advice = "if the lidar should see it, check its mounting on TF"
        else:
            advice = (
                "objects may be wrong. If the lidar is upside down, set way_up (--way-up). If it "
                "is steeply tilted or sees no floor, publish its mounting on TF, from "
                f"{self._base_frame}"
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
