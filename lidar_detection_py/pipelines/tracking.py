"""The detector's last stage: choosing a frame, tracking the objects in it, and publishing."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages import tracks as track_messages
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.static_points import FrameObjects
from lidar_detection_py.pipelines.topics import (
    AUTOWARE_TRACKS,
    TRACK_MARKERS,
    TRACK_VELOCITIES,
    TRACKS,
    Message,
)
from lidar_detection_py.pipelines.transform_tree import (
    MissingTransformError,
    TransformTree,
    sample_of,
)
from lidar_detection_py.tracking import ObjectTracker, Tracks, trails

# Tracking never waits for TF, since that would hold up the next frame's objects.
_LONGEST_EXTRAPOLATION = 0.5  # seconds past the newest transform
_VELOCITY_SPAN = 0.1  # seconds of TF that give the velocity for it


class Tracked(NamedTuple):
    """One frame's tracks, with the name of the frame that they are in."""

    frame: str
    tracks: Tracks
    trails: trails.Trails
    T_objects_tracks: np.ndarray
    is_fixed: bool  # otherwise the frame moves with the sensor

    def beside_objects(self) -> Tracks:
        """Return the tracks in the frame of the objects that they came from."""
        return self.tracks.transformed(self.T_objects_tracks)


class Tracking:
    """Tracks each frame's objects: in a fixed frame if there is one, and otherwise in their own.

    Attributes:
        latest: The last frame's tracks.
    """

    def __init__(
        self,
        config: DetectorNodeConfig,
        class_names: Sequence[str],
        frames: TransformTree,
        outlet: Outlet,
        health: Health,
    ) -> None:
        self._config = config
        self._frames = frames
        self._outlet = outlet
        self._health = health
        self._tracker = ObjectTracker(class_names)
        self._run_id = uuid.uuid4()  # so that no UUID comes twice, from a restart or another node
        self._fixed_frame = config.tracking_frame  # that is asked for, or was last in use
        # The localizer's poses stay out of TF, where the vehicle may have another parent.
        self._poses = TransformTree()
        self._localized_link: tuple[str, str] | None = None  # the map's frame and the vehicle's
        self.latest: Tracked | None = None

    def warm_up(self) -> None:
        """Compile the tracker's loops."""
        T = np.eye(4)
        ObjectTracker(["CAR"]).update(np.ones((1, 7)), [1], [0], 0, T)
        _extrapolated(T, transforms.inverse(T), 1)

    def on_localized(self, odometry: Message) -> None:
        """Take the localizer's Odometry, for use while TF has no fixed frame. Any thread may."""
        world = geometry.frame_of(odometry.header.frame_id)
        vehicle = geometry.frame_of(odometry.child_frame_id)
        sample = sample_of(odometry.pose.pose.position, odometry.pose.pose.orientation)
        stamp = geometry.seconds_of(odometry.header)
        self._poses.add(world, vehicle, stamp, sample, is_static=False)
        self._localized_link = (world, vehicle)

    def update(self, found: FrameObjects) -> None:
        """Track one frame's objects, and publish the tracks."""
        stamp, frame, detections = found
        tracking_frame, T_world_frame = self._choose_frame(frame, stamp / 1e9)
        # Without has_twist, the head's velocities are those of an untrained layer.
        velocities = detections.velocities if self._config.has_twist else None
        tracks = self._tracker.update(
            detections.boxes,
            detections.scores,
            detections.labels,
            stamp / 1e9,
            T_world_frame,
            velocities,
            detections.variances,
        )

        earlier = self.latest.trails if self.latest and self.latest.frame == tracking_frame else {}
        T_frame_world = np.eye(4) if T_world_frame is None else transforms.inverse(T_world_frame)
        paths = trails.extended(earlier, tracks)
        is_fixed = T_world_frame is not None
        self.latest = Tracked(tracking_frame, tracks, paths, T_frame_world, is_fixed)
        self._publish(stamp, self.latest)
        self._health.values |= {"tracks": len(tracks), "tracking_frame": tracking_frame}

    def _choose_frame(self, frame: str, stamp: float) -> tuple[str, np.ndarray | None]:
        """Return the frame to track in, and the pose in it of the objects' frame if it is fixed."""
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
        for candidate, pose_of in sources:
            try:
                T_world_frame = pose_of(frame, stamp)
            except MissingTransformError:
                continue
            self._fixed_frame = candidate
            self._health.clear("tracks")
            return candidate, T_world_frame
        problem = f"TF has no {self._fixed_frame} at the objects' stamp: tracks move with {frame}"
        self._health.note("tracks", problem, when=self._fixed_frame)
        return frame, None

    def _localized_pose(self, world: str, vehicle: str, frame: str, stamp: float) -> np.ndarray:
        """Return T_world_frame from the localizer's poses of the vehicle."""
        T_world_vehicle = _pose_in(self._poses, world, vehicle, stamp, may_hold=False)
        return T_world_vehicle @ _pose_in(self._frames, vehicle, frame, stamp)

    def _publish(self, stamp: int, tracked: Tracked) -> None:
        outlet = self._outlet
        frame, tracks = tracked.frame, tracked.tracks
        header = geometry.header(stamp, frame)
        if outlet.wants(TRACKS):
            outlet.send_later(
                TRACKS, partial(track_messages.serialized_tracks, stamp, frame, tracks)
            )
        if outlet.wants(TRACK_VELOCITIES):
            outlet.send_later(
                TRACK_VELOCITIES, partial(track_messages.velocity_cloud, header, tracks)
            )
        # Autoware takes every velocity as one over the ground.
        if tracked.is_fixed and outlet.wants(AUTOWARE_TRACKS):
            outlet.send(
                AUTOWARE_TRACKS, track_messages.autoware_tracks(header, tracks, self._run_id)
            )
        if outlet.wants(TRACK_MARKERS):
            draw = partial(
                track_messages.markers, stamp, frame, tracks, tracked.trails, tracked.is_fixed
            )
            outlet.send_later(TRACK_MARKERS, draw)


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
    steps = (stamp - newest) / _VELOCITY_SPAN
    return _extrapolated(pose_at(newest - _VELOCITY_SPAN), pose_at(newest), steps)


def _extrapolated(T_earlier: np.ndarray, T_later: np.ndarray, steps: float) -> np.ndarray:
    """Return the pose after so many more steps like the one between these two."""
    step = transforms.log(transforms.inverse(T_earlier) @ T_later)
    return T_later @ transforms.exp(steps * step)
