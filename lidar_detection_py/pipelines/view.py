"""A TF tree for RViz alone, in which every frame hangs from the map.

RViz draws only what TF joins to its fixed frame. A bare lidar, a robot with no odometry and a
localizer that is still searching are not joined to the map. Joining them on /tf could give a frame
a second parent, so RViz is given a tree of its own.
"""

import collections
import contextlib
import math

import numpy as np

from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.pipelines.topics import VIEW_TARGET
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree

_LONGEST_POSE_WAIT = 10**9  # nanoseconds after a pose for which scans wait for the next
_MOST_FRAMES = 200
_MOST_WAITING = 32  # messages of one topic


class ViewTree:
    """Turns poses and scans into TFMessages. Stamps are in nanoseconds.

    Args:
        map_frame: RViz's fixed frame.
        frames: The system's own TF.
    """

    def __init__(self, map_frame: str, frames: TransformTree) -> None:
        self._map_frame = map_frame
        self._frames = frames
        self._pose_stamp = -math.inf
        self._sent_stamp = -math.inf
        self._vehicle = ""  # the frame of the last pose
        self._T_map_vehicle = np.eye(4)

    def at_pose(self, stamp: int, vehicle: str, T_map_vehicle: np.ndarray) -> Fields | None:
        """Return the tree at the localizer's pose of the frame `vehicle`."""
        self._pose_stamp = stamp
        self._vehicle = vehicle
        self._T_map_vehicle = T_map_vehicle
        return self._tree(stamp, vehicle, T_map_vehicle)

    def at_scan(self, stamp: int, sensor: str) -> Fields | None:
        """Return the tree for a scan or its objects, or None if their pose is on its way.

        With no pose, the sensor is where the system's TF has it, or else where it was last.
        """
        if abs(stamp - self._pose_stamp) <= _LONGEST_POSE_WAIT or not sensor:
            return None
        T_map_sensor = self._latest(self._map_frame, sensor, stamp)
        if T_map_sensor is not None:
            return self._tree(stamp, sensor, T_map_sensor)
        is_on_vehicle = self._latest(self._vehicle, sensor, stamp) is not None
        return self._tree(stamp, self._vehicle if is_on_vehicle else sensor, self._T_map_vehicle)

    def reaches(self, stamp: int) -> bool:
        """Return whether the trees that were returned so far can place what has this stamp."""
        return 0 <= self._sent_stamp - stamp <= _LONGEST_POSE_WAIT

    def _tree(self, stamp: int, anchor: str, T_map_anchor: np.ndarray) -> Fields | None:
        if self.reaches(stamp):  # tf2 complains of repeated stamps
            return None
        self._sent_stamp = stamp
        poses = {VIEW_TARGET: T_map_anchor, anchor: T_map_anchor}
        for frame in sorted(self._frames.frames())[:_MOST_FRAMES]:
            T_anchor_frame = self._latest(anchor, frame, stamp)
            if T_anchor_frame is not None:
                poses[frame] = T_map_anchor @ T_anchor_frame
        poses.pop(self._map_frame, None)
        links = [geometry.transform(stamp, self._map_frame, *pose) for pose in poses.items()]
        return {"transforms": links}

    def _latest(self, target: str, source: str, stamp: int) -> np.ndarray | None:
        """Return T_target_source at the stamp, or at the latest time that TF reaches."""
        seconds = min(stamp / 1e9, self._frames.newest_stamp(target, source))
        with contextlib.suppress(MissingTransformError):
            return self._frames.lookup(target, source, seconds, may_hold=True)
        return None


class Backlog:
    """One topic's messages that wait for the tree. rviz2 discards what comes before its TF."""

    def __init__(self, tree: ViewTree) -> None:
        self._tree = tree
        self._waiting: collections.deque[tuple[int, bytes]] = collections.deque(
            maxlen=_MOST_WAITING
        )

    def add(self, stamp: int, message: bytes) -> None:
        self._waiting.append((stamp, message))

    def release(self) -> bytes | None:
        """Return the last message that can be drawn now, and forget it and those before it."""
        for index in reversed(range(len(self._waiting))):
            stamp, message = self._waiting[index]
            if self._tree.reaches(stamp):
                for _ in range(index + 1):
                    self._waiting.popleft()
                return message
        return None
