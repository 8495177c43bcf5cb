"""The localizer's topics: the pose in its three forms, the path, and points in the map frame."""

import collections
import math
from functools import partial

import numpy as np

from lidar_detection_py.localization import Estimate
from lidar_detection_py.localization.scans import PlacedScan
from lidar_detection_py.messages import Fields, cdr, clouds, geometry, paths
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import (
    ALIGNED_POINTS,
    MAP,
    ODOMETRY,
    PATH,
    POSE,
    POSE_STAMPED,
)

_SECOND = 10**9
_MOST_PATH_POSES = 1000
_PATH_STEP = 0.5  # metres
_LONGEST_TWIST_STEP = 3.0  # seconds between two poses that still give a velocity
_UNKNOWN_VARIANCE = 1e6


class PoseOutputs:
    """Builds only the messages that someone reads. Stamps are in nanoseconds."""

    def __init__(self, config: LocalizerNodeConfig, outlet: Outlet) -> None:
        self._config = config
        self._outlet = outlet
        self._last_stamp = -_SECOND
        self._last_covariance = np.eye(6)
        self._path: collections.deque[paths.PathPose] = collections.deque(maxlen=_MOST_PATH_POSES)
        self._path_end = np.full(3, np.inf)
        self._path_sent_at = -_SECOND

    def publish_pose(self, stamp: int, estimate: Estimate, base_frame: str) -> None:
        """Publish an estimate that is `ok`, as the pose of `base_frame`."""
        assert estimate.T_map_base is not None
        assert estimate.covariance is not None
        assert estimate.twist is not None
        if stamp < self._last_stamp - _SECOND:  # a bag has looped
            self._path.clear()
        covariance = self._floored(estimate.covariance)
        frame = self._config.map_frame
        serialized = cdr.pose_with_covariance(stamp, frame, estimate.T_map_base, covariance)
        self._outlet.send(POSE, serialized)
        header = geometry.header(stamp, frame)
        if self._outlet.wants(POSE_STAMPED):
            pose = geometry.pose(estimate.T_map_base)
            self._outlet.send(POSE_STAMPED, {"header": header, "pose": pose})
        if self._outlet.wants(ODOMETRY):
            pose = geometry.pose(estimate.T_map_base)
            twist = {
                "linear": geometry.vector(estimate.twist[:3]),
                "angular": geometry.vector(estimate.twist[3:]),
            }
            twist_covariance = self._twist_covariance(stamp, estimate.T_map_base, covariance)
            odometry = {
                "header": header,
                "child_frame_id": base_frame,
                "pose": {"pose": pose, "covariance": covariance.ravel()},
                "twist": {"twist": twist, "covariance": twist_covariance.ravel()},
            }
            self._outlet.send(ODOMETRY, odometry)
        self._last_stamp = stamp
        self._last_covariance = covariance

    def publish_path(self, stamp: int, T_map_base: np.ndarray) -> None:
        """Extend the path, and publish it once a second."""
        frame = self._config.map_frame
        position = T_map_base[:3, 3]
        if math.dist(position, self._path_end) > _PATH_STEP:
            self._path.append(paths.PathPose.of(stamp, frame, T_map_base))
            self._path_end = position
        if abs(stamp - self._path_sent_at) >= _SECOND and self._outlet.wants(PATH):
            self._outlet.send(PATH, paths.serialized_path(stamp, frame, self._path))
            self._path_sent_at = stamp

    def publish_scan(self, stamp: int, scan: PlacedScan) -> None:
        header = geometry.header(stamp, self._config.map_frame)
        self._outlet.send_later(ALIGNED_POINTS, partial(_aligned_cloud, header, scan))

    def publish_map(self, points: np.ndarray) -> None:
        self._outlet.send(MAP, _cloud(geometry.header(0, self._config.map_frame), points))

    def _floored(self, covariance: np.ndarray) -> np.ndarray:
        """Raise the diagonal to `min_variances`."""
        if not self._config.min_variances:
            return covariance
        shortfall = np.maximum(self._config.min_variances - covariance.diagonal(), 0)
        return covariance + np.diag(shortfall)

    def _twist_covariance(
        self, stamp: int, T_map_base: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """The twist is the difference of two poses, so this is R (C + C_last) R^T / dt^2."""
        dt = (stamp - self._last_stamp) / _SECOND
        if not 0 < dt <= _LONGEST_TWIST_STEP:
            return _UNKNOWN_VARIANCE * np.eye(6)
        R = np.zeros((6, 6))
        R[:3, :3] = R[3:, 3:] = T_map_base[:3, :3].T  # turns both halves into the base frame
        return R @ (covariance + self._last_covariance) @ R.T / dt**2


def _aligned_cloud(header: Fields, scan: PlacedScan) -> Fields:
    return _cloud(header, scan.points())


def _cloud(header: Fields, points: np.ndarray) -> Fields:
    return clouds.cloud_fields(header, clouds.xyz_columns(points.astype(np.float32)))
