"""Everything that the localizer publishes about a pose."""

import collections
import math

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Estimate
from lidar_detection_py.messages import Fields, clouds, geometry
from lidar_detection_py.pipelines.health import ERROR, Health
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import (
    ODOMETRY,
    PATH,
    POSE,
    POSE_STAMPED,
    TF,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree

_PATH_POSES, _PATH_STEP = 1000, 0.5  # metres
_SECOND = 10**9


class PoseOutputs:
    def __init__(
        self, config: LocalizerNodeConfig, frames: TransformTree, outlet: Outlet, health: Health
    ) -> None:
        self._config, self._frames, self._outlet, self._health = config, frames, outlet, health
        self._path: collections.deque[Fields] = collections.deque(maxlen=_PATH_POSES)
        self._path_end, self._path_stamp = np.full(3, np.inf), -_SECOND
        self._stamp = self._valid_until = -_SECOND
        self._covariance = np.eye(6)
        self.child = {"map_odom": config.odom_frame, "map_base": config.base_frame}.get(
            config.tf_mode
        )
        self.broadcast_stamps: collections.deque[int] = collections.deque(maxlen=500)

    def publish(self, stamp: int, estimate: Estimate, T_odom_base: np.ndarray | None) -> None:
        T, covariance, twist = estimate.T_map_base, estimate.covariance, estimate.twist
        if T is None or covariance is None or twist is None:
            return
        config, outlet, elapsed = self._config, self._outlet, stamp - self._stamp
        if elapsed < -_SECOND:
            self._path.clear()
            self._valid_until = -_SECOND
        if config.min_variances:
            covariance = covariance + np.diag(
                np.maximum(config.min_variances - covariance.diagonal(), 0)
            )
        header, pose = geometry.header(stamp, config.map_frame), geometry.pose(T)
        uncertain = {"pose": pose, "covariance": covariance.ravel()}
        outlet.send(POSE, {"header": header, "pose": uncertain})
        self._broadcast(stamp, T, T_odom_base)
        if outlet.wants(POSE_STAMPED):
            outlet.send(POSE_STAMPED, {"header": header, "pose": pose})
        if outlet.wants(ODOMETRY):
            # The twist is the difference of two poses; without the earlier one it is unknown.
            to_base = np.kron(np.eye(2), T[:3, :3].T)
            spread = to_base @ (covariance + self._covariance) @ to_base.T
            spread = (
                spread / (elapsed / _SECOND) ** 2 if 0 < elapsed <= 3 * _SECOND else 1e6 * np.eye(6)
            )
            velocity = {"linear": geometry.vector(twist[:3]), "angular": geometry.vector(twist[3:])}
            moving = {"twist": velocity, "covariance": spread.ravel()}
            frames = {"header": header, "child_frame_id": config.base_frame}
            outlet.send(ODOMETRY, frames | {"pose": uncertain, "twist": moving})
        self._stamp, self._covariance = stamp, covariance

        if math.dist(T[:3, 3], self._path_end) > _PATH_STEP:
            self._path.append({"header": header, "pose": pose})
            self._path_end = T[:3, 3]
        if abs(stamp - self._path_stamp) >= _SECOND and outlet.wants(PATH):
            outlet.send(PATH, {"header": header, "poses": list(self._path)})
            self._path_stamp = stamp

    def publish_points(self, topic: str, stamp: int, points: np.ndarray) -> None:
        header = geometry.header(stamp, self._config.map_frame)
        self._outlet.send(
            topic, clouds.cloud_fields(header, clouds.xyz_columns(points.astype(np.float32)))
        )

    def _broadcast(
        self, stamp: int, T_map_base: np.ndarray, T_odom_base: np.ndarray | None
    ) -> None:
        config, child = self._config, self.child
        if child is None:
            return
        rivals = set(self._frames.parents_of(child, stamp / _SECOND)) - {config.map_frame}
        problem = rivals and f"no TF is sent: {child} has the parent {min(rivals)}; see tf_mode"
        self._health.note("parent", problem, ERROR)
        if rivals:
            return
        T, stamps = T_map_base, [stamp]
        if config.tf_mode == "map_odom":
            if T_odom_base is None:
                return
            period = min(max(stamp - self._stamp, 0), 2 * _SECOND) if self._stamp >= 0 else 0
            until = stamp + period + round(config.transform_tolerance * _SECOND)
            # After a break, lookups before `until` need an earlier transform to interpolate from.
            stamps = (
                sorted({stamp, until})
                if stamp > self._valid_until
                else [max(until, self._valid_until + 1)]
            )
            T, self._valid_until = T_map_base @ transforms.inverse(T_odom_base), stamps[-1]
        self.broadcast_stamps.extend(stamps)
        self._outlet.send(
            TF, {"transforms": [geometry.transform(t, config.map_frame, child, T) for t in stamps]}
        )
