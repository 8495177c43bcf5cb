"""The detector's last stage: tracking the objects, and publishing the tracks."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages import tracks as track_messages
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.fixed_frame import FixedFrame
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.static_points import FrameObjects
from lidar_detection_py.pipelines.topics import (
    AUTOWARE_TRACKS,
    TRACK_MARKERS,
    TRACK_VELOCITIES,
    TRACKS,
)
from lidar_detection_py.tracking import ObjectTracker, Tracks, trails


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
        fixed_frame: FixedFrame,
        outlet: Outlet,
        health: Health,
    ) -> None:
        self._config = config
        self._fixed_frame = fixed_frame
        self._outlet = outlet
        self._health = health
        self._tracker = ObjectTracker(class_names)
        self._run_id = uuid.uuid4()  # so that no UUID comes twice, from a restart or another node
        self._fixed_name = config.tracking_frame  # that is asked for, or was last in use
        self.latest: Tracked | None = None

    def warm_up(self) -> None:
        """Compile the tracker's loops."""
        ObjectTracker(["CAR"]).update(np.ones((1, 7)), [1], [0], 0, np.eye(4))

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
        located = self._fixed_frame.pose_of(frame, stamp)
        if located is not None:
            self._fixed_name = located[0]
            self._health.clear("tracks")
            return located
        problem = f"TF has no {self._fixed_name} at the objects' stamp: tracks move with {frame}"
        self._health.note("tracks", problem, when=self._fixed_name)
        return frame, None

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
