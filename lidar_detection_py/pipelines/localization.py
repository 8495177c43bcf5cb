"""Clouds and hints in; poses, TF and their health out."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization import Estimate, Localizer
from lidar_detection_py.localization.autoware import autoware_scores
from lidar_detection_py.localization.localizer import ROUGH_POSE
from lidar_detection_py.messages import Fields, clouds, geometry
from lidar_detection_py.pipelines.health import ERROR, WARN, Health
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.pose_outputs import PoseOutputs
from lidar_detection_py.pipelines.saved_pose import load_pose, save_pose
from lidar_detection_py.pipelines.topics import ALIGNED_POINTS, MAP
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree

_SHOWN_MAP_POINTS = 500_000
_FRESH = 2.0  # seconds for which a GNSS pose, or another broadcaster's transform, counts
_MISSES_BEFORE_GNSS = 10


class LocalizationPipeline:
    """`on_imu`, `on_gnss`, `on_prediction`, `on_tf` and `save` may run beside the rest."""

    def __init__(
        self,
        config: LocalizerNodeConfig,
        frames: TransformTree,
        outlet: Outlet,
        wait_for_tiles: bool = False,
    ) -> None:
        if not config.map:
            raise InputError("map must name a point-cloud map")
        self.config, self.health, self._frames, self._outlet = config, Health(), frames, outlet
        self.localizer = Localizer(
            Path(config.map).expanduser(), config, config.device, wait_for_tiles
        )
        self.device, self.is_active = self.localizer.device, config.start_active
        self._outputs = PoseOutputs(config, frames, outlet, self.health)
        self._predictions = TransformTree(frames.patience)
        self._gnss: Any = None
        self._last_cloud: Any = None
        self._shown_grid: object = None
        self._estimate = Estimate(False)
        self._unsaved: np.ndarray | None = None
        self._misses, self._rival_stamp, self._is_from_gnss = 0, -math.inf, False
        self._pose_file = Path(config.pose_file).expanduser() if config.pose_file else None
        self._start()

    def warm_up(self) -> None:
        self.localizer.warm_up()
        grid = self.localizer.grid
        if grid:
            autoware_scores(grid, np.ones((1, 3)))

    def on_cloud(self, message: Any) -> Estimate | None:
        self._last_cloud = message
        if not self.is_active:
            self.health.values["state"] = "inactive"
            return None
        stamp, seconds = (
            geometry.nanoseconds_of(message.header),
            geometry.seconds_of(message.header),
        )
        T_odom_base, guess = self._odometry(seconds), None
        with contextlib.suppress(MissingTransformError):
            guess = self._predictions.lookup(self.config.map_frame, self.config.base_frame, seconds)
        if guess is None:
            self._seed_from_gnss(seconds)
        self._estimate = estimate = self._update(message, T_odom_base, guess)
        if estimate.fit:
            self._outputs.publish(stamp, estimate, T_odom_base)
            self._unsaved = estimate.T_map_base
            if self._outlet.wants(ALIGNED_POINTS):
                self._outputs.publish_points(ALIGNED_POINTS, stamp, self.aligned_points())
        if self._outlet.wants(MAP):
            self._show_map()
        self._describe(estimate, seconds)
        return estimate

    def on_initial_pose(self, message: Any) -> None:
        T, radius = self._in_map_frame(message)
        self.localizer.set_pose(T, max(radius, ROUGH_POSE))
        self._is_from_gnss = False

    def relocalize(self) -> None:
        self.localizer.relocalize()

    def trigger(self, is_active: bool) -> None:
        self.is_active, self._predictions = is_active, TransformTree(self._frames.patience)
        if not is_active:
            self.health.note("pose", None)

    def align(self, request: Any) -> Fields:
        """Answer Autoware's ndt_align_srv: search for the latest scan around a rough pose."""
        if self._last_cloud is None:
            raise InputError("no cloud has arrived to align")
        self.on_initial_pose(request)
        estimate = self._update(self._last_cloud, None, None)
        if estimate.T_map_base is None:
            raise InputError(estimate.reason)
        header = geometry.header(geometry.nanoseconds_of(request.header), self.config.map_frame)
        pose = {
            "pose": geometry.pose(estimate.T_map_base),
            "covariance": np.array(request.pose.covariance),
        }
        return {
            "success": True,
            "reliable": True,
            "pose_with_covariance": {"header": header, "pose": pose},
        }

    def on_prediction(self, message: Any) -> None:
        config, pose = self.config, message.pose.pose
        if geometry.frame_of(message.header.frame_id) != config.map_frame:
            raise InputError(
                f"the prediction is in {message.header.frame_id!r}, not {config.map_frame!r}"
            )
        sample = geometry.numbers_of(pose.position) + geometry.numbers_of(pose.orientation, "xyzw")
        self._predictions.add(
            config.map_frame, config.base_frame, geometry.seconds_of(message.header), sample, False
        )

    def on_gnss(self, message: Any) -> None:
        self._in_map_frame(message)
        self._gnss = message

    def on_imu(self, message: Any) -> None:
        stamp, frame = (
            geometry.seconds_of(message.header),
            geometry.frame_of(message.header.frame_id),
        )
        T = self._frames.lookup(self.config.base_frame, frame, stamp, may_hold=True, may_wait=False)
        self.localizer.gyro.add(stamp, T[:3, :3] @ geometry.numbers_of(message.angular_velocity))

    def on_tf(self, message: Any) -> None:
        self._frames.add_message(message, is_static=False)
        self._notice_rival(message)

    def on_tf_static(self, message: Any) -> None:
        self._frames.add_message(message, is_static=True)
        self._notice_rival(message)

    def _notice_rival(self, message: Any) -> None:
        """Notice another broadcaster of the transform that this one sends."""
        ours = self.config.map_frame, self._outputs.child
        for entry in message.transforms:
            link = geometry.frame_of(entry.header.frame_id), geometry.frame_of(entry.child_frame_id)
            if (
                link == ours
                and geometry.nanoseconds_of(entry.header)
                not in self._outputs.broadcast_stamps.copy()
            ):
                self._rival_stamp = geometry.seconds_of(entry.header)

    def aligned_points(self) -> np.ndarray:
        """Return the last accepted scan, thinned and deskewed, in the map frame."""
        assert self._estimate.fit
        return self.localizer.matcher.placed(self._estimate.fit)

    def tick(self) -> None:
        """Do what is only needed about once a second."""
        if self._outlet.wants(MAP):
            self._show_map()
        grid = self.localizer.grid
        if self._estimate.fit and grid and self.is_active:
            points = self.aligned_points()
            probability, likelihood = autoware_scores(grid, points[:: len(points) // 500 + 1])
            self.health.values["transform_probability"] = probability
            self.health.values["nearest_voxel_transformation_likelihood"] = likelihood

    def save(self) -> None:
        T, self._unsaved = self._unsaved, None
        if self._pose_file and T is not None:
            try:
                save_pose(self._pose_file, T)
                self.health.note("pose_file", None)
            except OSError as error:
                self.health.note("pose_file", f"cannot save the pose: {error}")

    def _start(self) -> None:
        T = self.config.start()
        if T is not None:
            self.localizer.set_pose(T)
        if self._pose_file and self._pose_file.exists() and self._pose_file.stat().st_size:
            saved = load_pose(self._pose_file)  # a file of another kind must not be overwritten
            if T is None:
                self.localizer.set_pose(saved, tentative=True)
        self._show_map()

    def _update(
        self, message: Any, T_odom_base: np.ndarray | None, guess: np.ndarray | None
    ) -> Estimate:
        cloud, stamp = clouds.cloud_from_message(message), geometry.seconds_of(message.header)
        sensor = geometry.frame_of(message.header.frame_id)
        try:
            T_base_sensor = self._frames.lookup(
                self.config.base_frame, sensor, stamp, may_hold=True
            )
        except MissingTransformError as error:
            raise InputError(f"{error}; publish it, or set base_frame") from None
        times = clouds.point_times(cloud, stamp) if self.config.deskew else None
        self.health.values |= {"points": len(cloud), "deskewed": times is not None}
        self._estimate = Estimate(False)  # the matcher's scan is about to change
        return self.localizer.update(
            clouds.xyz_of(cloud), stamp, T_base_sensor, T_odom_base, times, guess
        )

    def _odometry(self, stamp: float) -> np.ndarray | None:
        odom, base = self.config.odom_frame, self.config.base_frame
        T, problem = None, f"TF has no {odom!r} above {base!r}"
        if odom in self._frames.lineage(base):
            try:
                T = self._frames.lookup(odom, base, stamp)
            except MissingTransformError as error:
                problem = str(error)
        is_needed = T is None and self.config.tf_mode == "map_odom"
        advice = "no TF is sent; if there is no odometry, set tf_mode to map_base"
        self.health.note("odometry", is_needed and f"{problem}, so {advice}")
        return T

    def _seed_from_gnss(self, stamp: float) -> None:
        gnss, localizer = self._gnss, self.localizer
        if gnss is None or abs(stamp - geometry.seconds_of(gnss.header)) > _FRESH:
            return
        is_unplaced = not localizer.has_tracked and (
            self._is_from_gnss or not localizer.has_given_pose
        )
        if is_unplaced or self._misses >= _MISSES_BEFORE_GNSS:
            T, radius = self._in_map_frame(gnss)
            moved = self.config.max_speed * abs(stamp - geometry.seconds_of(gnss.header))
            localizer.set_pose(T, max(radius, ROUGH_POSE) + moved, unrivalled=True)
            self._is_from_gnss = True

    def _in_map_frame(self, message: Any) -> tuple[np.ndarray, float]:
        """Return a PoseWithCovarianceStamped as T_map_base, and three standard deviations."""
        frame = geometry.frame_of(message.header.frame_id) or self.config.map_frame
        T_map_frame = self._frames.lookup(
            self.config.map_frame,
            frame,
            geometry.seconds_of(message.header),
            may_hold=True,
            may_wait=False,
        )
        variances = np.array(message.pose.covariance)[[0, 7]]
        if not (np.isfinite(variances) & (variances >= 0)).all():
            raise InputError("the pose's covariance holds NaN, infinity or a negative variance")
        T = transforms.checked(
            T_map_frame @ geometry.pose_from_message(message.pose.pose), "the pose"
        )
        return T, 3 * math.sqrt(variances.max())

    def _show_map(self) -> None:
        grid = self.localizer.grid
        if grid and grid is not self._shown_grid:
            self._shown_grid, (means, _) = grid, grid.surface
            self._outputs.publish_points(MAP, 0, means[:: len(means) // _SHOWN_MAP_POINTS + 1])

    def _describe(self, estimate: Estimate, stamp: float) -> None:
        health, fit, is_lost = self.health, estimate.fit, self.localizer.has_tracked
        self._misses = 0 if fit else self._misses + 1
        state = "tracking" if fit else "lost" if is_lost else "searching"
        health.values |= {"state": state, "consecutive_rejections": self._misses}
        if fit:
            health.values |= {"score": fit.score, "iterations": fit.iterations}
        health.note("pose", not fit and f"{state}: {estimate.reason}", ERROR if is_lost else WARN)
        health.note("weak", fit and fit.degenerate and "the scene leaves a direction unmeasured")
        health.note("tiles", self.localizer.tiles and self.localizer.tiles.problem, ERROR)
        link = f"{self.config.map_frame} to {self._outputs.child}"
        has_rival = abs(stamp - self._rival_stamp) < 2 * _FRESH
        health.note("rival", has_rival and f"a second broadcaster sends {link}", ERROR)
