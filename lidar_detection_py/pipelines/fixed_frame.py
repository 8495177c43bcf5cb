"""Where the detector's frames are in the world: from TF, or from the localizer's poses."""

from functools import partial

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.topics import Message
from lidar_detection_py.pipelines.transform_tree import (
    MissingTransformError,
    Sample,
    TransformTree,
    sample_of,
)

_LONGEST_EXTRAPOLATION = 0.5  # seconds past the newest transform
_VELOCITY_SPAN = 0.1  # seconds of poses that give a velocity


class FixedFrame:
    """Chooses a frame that does not move. It never waits for TF, which would delay the objects.

    Attributes:
        is_missing: Whether the last lookup found none.
    """

    def __init__(self, config: DetectorNodeConfig, frames: TransformTree) -> None:
        self.is_missing = False
        self._config = config
        self._frames = frames
        # The localizer's poses stay out of TF, where the vehicle may have another parent.
        self._poses = TransformTree()
        self._localized_link: tuple[str, str] | None = None  # the map's frame and the vehicle's

    def warm_up(self) -> None:
        """Compile the functions on transforms."""
        T = np.eye(4)
        transforms.exp(_twist_between(T, T))

    def on_localized(self, odometry: Message) -> None:
        """Take the localizer's Odometry, for use while TF has no fixed frame. Any thread may."""
        world = geometry.frame_of(odometry.header.frame_id)
        vehicle = geometry.frame_of(odometry.child_frame_id)
        sample = sample_of(odometry.pose.pose.position, odometry.pose.pose.orientation)
        self.add_pose(world, vehicle, geometry.seconds_of(odometry.header), sample)

    def add_pose(self, world: str, vehicle: str, stamp: float, sample: Sample) -> None:
        """Take one T_world_vehicle from the localizer."""
        self._poses.add(world, vehicle, stamp, sample, is_static=False)
        self._localized_link = (world, vehicle)

    def pose_of(self, frame: str, stamp: float) -> tuple[str, np.ndarray] | None:
        """Return the name of the best fixed frame and T_fixed_frame, or None if there is none."""
        candidates = [self._config.tracking_frame]
        if not self._config.tracking_frame:
            # Odometry comes first, since it never jumps. It may be robot1/odom or odom_combined.
            odometry = [name for name in self._frames.lineage(frame) if "odom" in name.lower()]
            candidates = [*odometry, self._config.world_frame]
        sources = [(name, partial(_pose_in, self._frames, name)) for name in candidates]
        if link := self._localized_link:
            world, vehicle = link
            if self._config.tracking_frame in ("", world):
                sources.append((world, partial(self._localized_pose, world, vehicle)))
        for name, pose_of in sources:
            try:
                T_fixed_frame = pose_of(frame, stamp)
            except MissingTransformError:
                continue
            self.is_missing = False
            return name, T_fixed_frame
        self.is_missing = True
        return None

    def twist_of(self, frame: str, stamp: float) -> np.ndarray | None:
        """Return a frame's linear and angular velocity on its own axes, or None if unknown."""
        earlier = self.pose_of(frame, stamp - _VELOCITY_SPAN)
        later = self.pose_of(frame, stamp)
        if earlier is None or later is None or earlier[0] != later[0]:
            return None
        return _twist_between(earlier[1], later[1])

    def _localized_pose(self, world: str, vehicle: str, frame: str, stamp: float) -> np.ndarray:
        """Return T_world_frame from the localizer's poses of the vehicle."""
        T_world_vehicle = _pose_in(self._poses, world, vehicle, stamp, may_hold=False)
        return T_world_vehicle @ _pose_in(self._frames, vehicle, frame, stamp)


def _pose_in(
    frames: TransformTree, world: str, frame: str, stamp: float, may_hold: bool = True
) -> np.ndarray:
    """Return T_world_frame, extrapolated if the transforms are a little behind."""

    def pose_at(time: float) -> np.ndarray:
        return frames.lookup(world, frame, time, may_hold, may_wait=False)

    try:
        return pose_at(stamp)
    except MissingTransformError:
        newest = frames.newest_stamp(world, frame)
        if not 0 < stamp - newest <= _LONGEST_EXTRAPOLATION:
            raise
    T_newest = pose_at(newest)
    twist = _twist_between(pose_at(newest - _VELOCITY_SPAN), T_newest)
    return T_newest @ transforms.exp((stamp - newest) * twist)


def _twist_between(T_earlier: np.ndarray, T_later: np.ndarray) -> np.ndarray:
    return transforms.log(transforms.inverse(T_earlier) @ T_later) / _VELOCITY_SPAN
