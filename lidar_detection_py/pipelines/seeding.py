"""Telling the localizer where to look: a given or saved pose, GNSS, or a filter's prediction."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization import Localizer
from lidar_detection_py.localization.localizer import ROUGH_POSE
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import PoseWithCovarianceStamped
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.transform_tree import (
    MissingTransformError,
    TransformTree,
    sample_of,
)

_OLDEST_GNSS = 2.0  # seconds
_REJECTIONS_BEFORE_GNSS = 10


class _RoughPose(NamedTuple):
    T_map_base: np.ndarray
    radius: float  # metres within which the vehicle is


class Seeder:
    """Chooses among the hints. `add_gnss` and `add_prediction` may run during a frame."""

    def __init__(
        self, config: LocalizerNodeConfig, localizer: Localizer, frames: TransformTree
    ) -> None:
        self._config = config
        self._localizer = localizer
        self._frames = frames
        self._predictions = TransformTree(frames.patience)  # one link, for its interpolation
        self._gnss: PoseWithCovarianceStamped | None = None
        self._is_seeded_by_gnss = False

    def seed_at_start(self, T_saved: np.ndarray | None) -> None:
        """Try the saved pose first, and then `initial_pose` or the whole map."""
        T_initial = self._config.initial_transform()
        if T_initial is not None:
            self._localizer.set_pose(T_initial)
        if T_saved is not None:
            self._localizer.set_pose(T_saved, tentative=True)

    def seed_from_rough_pose(self, message: PoseWithCovarianceStamped) -> None:
        """Start again from a PoseWithCovarianceStamped in any frame that TF joins to the map."""
        pose = self._in_map_frame(message)
        self._localizer.set_pose(pose.T_map_base, pose.radius)
        self._is_seeded_by_gnss = False

    def add_gnss(self, message: PoseWithCovarianceStamped) -> None:
        self._in_map_frame(message)  # so that a bad one is refused now, and not with a scan
        self._gnss = message

    def seed_from_gnss(self, stamp: float, consecutive_rejections: int) -> None:
        """Start again from a recent GNSS pose, if nothing better is known or the track is lost."""
        gnss = self._gnss
        if gnss is None:
            return
        age = abs(stamp - geometry.seconds_of(gnss.header))
        if age > _OLDEST_GNSS:
            return
        has_users_pose = self._localizer.has_given_pose and not self._is_seeded_by_gnss
        is_placed = self._localizer.has_tracked or has_users_pose
        if is_placed and consecutive_rejections < _REJECTIONS_BEFORE_GNSS:
            return
        pose = self._in_map_frame(gnss)
        radius = pose.radius + self._config.max_speed * age
        self._localizer.set_pose(pose.T_map_base, radius, unrivalled=True)
        self._is_seeded_by_gnss = True

    def add_prediction(self, message: PoseWithCovarianceStamped) -> None:
        map_frame = self._config.map_frame
        if geometry.frame_of(message.header.frame_id) != map_frame:
            raise InputError(f"the prediction is in {message.header.frame_id!r}, not {map_frame!r}")
        stamp = geometry.seconds_of(message.header)
        sample = sample_of(message.pose.pose.position, message.pose.pose.orientation)
        self._predictions.add(map_frame, self._config.base_frame, stamp, sample, is_static=False)

    def prediction_at(self, stamp: float) -> np.ndarray | None:
        """Return the filter's T_map_base, or None if its poses do not surround the stamp."""
        try:
            return self._predictions.lookup(self._config.map_frame, self._config.base_frame, stamp)
        except MissingTransformError:
            return None

    def forget_predictions(self) -> None:
        self._predictions = TransformTree(self._frames.patience)

    def _in_map_frame(self, message: PoseWithCovarianceStamped) -> _RoughPose:
        """The radius is three standard deviations in x or y, and at least ROUGH_POSE."""
        map_frame = self._config.map_frame
        frame = geometry.frame_of(message.header.frame_id) or map_frame
        stamp = geometry.seconds_of(message.header)
        T_map_frame = self._frames.lookup(map_frame, frame, stamp, may_hold=True, may_wait=False)
        variances_xy = np.reshape(message.pose.covariance, (6, 6)).diagonal()[:2]
        if not (np.isfinite(variances_xy) & (variances_xy >= 0)).all():
            raise InputError("the pose's covariance holds NaN, infinity or a negative variance")
        T_frame_base = geometry.pose_from_message(message.pose.pose)
        T_map_base = transforms.checked(T_map_frame @ T_frame_base, "the pose")
        return _RoughPose(T_map_base, max(3 * math.sqrt(variances_xy.max()), ROUGH_POSE))
