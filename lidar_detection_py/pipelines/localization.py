"""The localizer's pipeline: clouds and hints in; poses, TF and their health out."""

import math
from pathlib import Path

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.localization import Estimate, Localizer
from lidar_detection_py.localization.autoware import autoware_scores
from lidar_detection_py.localization.maps.tiles import TiledMap
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.messages import Fields, clouds, geometry
from lidar_detection_py.messages.protocols import (
    Imu,
    PointCloud2,
    PoseWithCovarianceStamped,
    TFMessage,
)
from lidar_detection_py.pipelines.localization_health import LocalizationHealth
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.mounting import Mounting
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.pose_outputs import PoseOutputs
from lidar_detection_py.pipelines.saved_pose import PoseFile
from lidar_detection_py.pipelines.seeding import Seeder
from lidar_detection_py.pipelines.tf_broadcaster import TfBroadcaster
from lidar_detection_py.pipelines.topics import (
    ALIGNED_POINTS,
    EXE_TIME,
    ITERATIONS,
    LIKELIHOOD,
    MAP,
    PROBABILITY,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree

_MOST_SHOWN_MAP_POINTS = 500_000
_MOST_SCORED_POINTS = 500
_REWIND = 1.0  # seconds
_MAP_REPEATS = 2  # ticks, of which the first may come before RViz has seen the rewind


class LocalizationPipeline(Pipeline):
    """Runs a Localizer on messages. `trigger`, `repeat_map` and `save` may run during a frame.

    Args:
        config: The settings, which must name a map.
        frames: The TF tree, with the sensor's mounting and any odometry.
        outlet: Where the results go.
        wait_for_tiles: Make results independent of how fast a tiled map loads, as replay needs.
        tf_patience: Seconds of scans with no vehicle in TF, after which the lidar is its own base.
            None: TF is never late, and a missing mounting is always an error.
        source: The settings' map, if it is open already.
    """

    def __init__(
        self,
        config: LocalizerNodeConfig,
        frames: TransformTree,
        outlet: Outlet,
        wait_for_tiles: bool = False,
        tf_patience: float | None = None,
        source: VoxelMap | TiledMap | None = None,
    ) -> None:
        if not config.map:
            raise InputError("the parameter map is not set: it must name a point-cloud map")
        super().__init__(frames, outlet)
        self.config = config
        self.localizer = Localizer(
            source or Path(config.map).expanduser(), config, config.device, wait_for_tiles
        )
        self.device = self.localizer.device
        self.is_active = config.start_active
        self._may_wake = config.stands_in_for == "ndt_scan_matcher"
        self._mounting = Mounting(config, frames, self.health, tf_patience)
        self._pose_file = PoseFile(config.pose_file, self.health)
        self._seeder = Seeder(config, self.localizer, frames)
        self._seeder.seed_at_start(self._pose_file.load())
        self._outputs = PoseOutputs(config, outlet)
        self._broadcaster = TfBroadcaster(config, frames, outlet, self.health)
        self._status = LocalizationHealth(self.health)
        self._last_cloud: PointCloud2 | None = None
        self._estimate = Estimate(False)  # of the scan that the localizer holds
        self._shown_map: VoxelMap | None = None
        self._map_repeats = 0
        self._last_stamp = -math.inf
        self._has_result = False
        self._show_map()
        if not self.is_active:
            self._status.note_inactive()

    @property
    def has_result(self) -> bool:
        return self._has_result

    @property
    def is_starting(self) -> bool:
        return self._mounting.is_awaited

    def warm_up(self) -> None:
        self.localizer.warm_up()
        if self._voxel_map:
            autoware_scores(self._voxel_map, np.ones((1, 3)))

    def on_cloud(self, message: PointCloud2) -> Estimate | None:
        """Localize a PointCloud2 and publish the pose.

        Returns:
            None while inactive, and while the lidar's mounting may still be on its way.
        """
        self._last_cloud = message
        self._has_result = False
        stamp = geometry.seconds_of(message.header)
        if self._mounting.waits_for(geometry.frame_of(message.header.frame_id), stamp):
            return None
        if not self.is_active:
            self._status.note_inactive()
            return None
        if stamp < self._last_stamp - _REWIND:
            self.repeat_map()
        self._last_stamp = stamp
        T_odom_base = self._broadcaster.odometry_at(stamp)
        guess = self._seeder.prediction_at(stamp)
        if guess is None:
            self._seeder.seed_from_gnss(stamp, self._status.consecutive_rejections)
        estimate = self._update(message, T_odom_base, guess)
        is_withheld = self.config.map_fixes_only and not estimate.on_map
        if estimate.T_map_base is not None and not is_withheld:
            nanoseconds = geometry.nanoseconds_of(message.header)
            if not self._mounting.is_bare:  # first, so that whoever gets the pose has its TF
                self._broadcaster.send(nanoseconds, estimate.T_map_base)
            self._outputs.publish_pose(nanoseconds, estimate, self._mounting.frame)
            self._has_result = True
            self._outputs.publish_path(nanoseconds, estimate.T_map_base)
            self._pose_file.remember(estimate.T_map_base)
            if self._outlet.wants(ALIGNED_POINTS):
                self._outputs.publish_scan(nanoseconds, self.localizer.placed_scan())
        if self._outlet.wants(MAP):
            self._show_map()
        self._status.note_estimate(estimate, self.localizer.has_tracked, self._tile_problem)
        self._broadcaster.report_rival(stamp)
        return estimate

    def on_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        """Look for the next scan around a PoseWithCovarianceStamped."""
        self._seeder.seed_from_rough_pose(message)

    def on_prediction(self, message: PoseWithCovarianceStamped) -> None:
        """Take a filter's PoseWithCovarianceStamped, to align the scans around its stamp from."""
        self._seeder.add_prediction(message)
        # Autoware switches its filter and this node on together, and only once. A filter that
        # runs before any trigger has come means that this node was started again.
        if self._may_wake:
            self._may_wake = False
            self.is_active = True

    def on_gnss(self, message: PoseWithCovarianceStamped) -> None:
        """Take a PoseWithCovarianceStamped, to search around while the vehicle is not found."""
        self._seeder.add_gnss(message)

    def on_imu(self, message: Imu) -> None:
        """Take an Imu's angular velocity."""
        stamp = geometry.seconds_of(message.header)
        imu_frame = geometry.frame_of(message.header.frame_id)
        T_base_imu = self._frames.lookup(
            self.config.base_frame, imu_frame, stamp, may_hold=True, may_wait=False
        )
        angular_velocity = geometry.numbers_of(message.angular_velocity)
        self.localizer.gyro.add(stamp, T_base_imu[:3, :3] @ angular_velocity)

    def on_tf(self, message: TFMessage) -> None:
        super().on_tf(message)
        self._broadcaster.watch_for_rival(message)
        self._broadcaster.catch_up()

    def on_tf_static(self, message: TFMessage) -> None:
        super().on_tf_static(message)
        self._broadcaster.watch_for_static_rival(message)

    def publish_debug(self, stamp: int, milliseconds: float) -> None:
        if not self.is_active:
            return
        self._publish_number(EXE_TIME, stamp, milliseconds)
        if self._estimate.fit is None:
            return
        self._publish_number(ITERATIONS, stamp, int(self._estimate.fit.iterations))
        if self._outlet.wants(PROBABILITY) or self._outlet.wants(LIKELIHOOD):
            probability, likelihood = self._autoware_scores()
            self._publish_number(PROBABILITY, stamp, float(probability))
            self._publish_number(LIKELIHOOD, stamp, float(likelihood))

    def relocalize(self) -> None:
        """Look for the next scan on the whole map."""
        self.localizer.relocalize()

    def trigger(self, is_active: bool) -> None:
        """Switch localizing on or off."""
        self._may_wake = False
        self.is_active = is_active
        self._seeder.forget_predictions()
        if not is_active:
            self._status.note_inactive()

    def align(self, request: PoseWithCovarianceStamped) -> Fields:
        """Answer Autoware's ndt_align_srv: search for the latest scan around a rough pose.

        Args:
            request: The request's PoseWithCovarianceStamped.

        Returns:
            The response's fields. The pose has the request's stamp and covariance.

        Raises:
            InputError: There is no scan yet, or it fits nowhere near the pose.
        """
        if self._last_cloud is None:
            raise InputError("no cloud has arrived to align")
        self._seeder.seed_from_rough_pose(request)
        estimate = self._update(self._last_cloud, T_odom_base=None, guess=None)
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

    def repeat_map(self) -> None:
        """Send the map again at the next ticks. RViz clears it whenever time goes back."""
        self._map_repeats = _MAP_REPEATS

    def tick(self) -> None:
        """Do what is only needed about once a second, between two frames."""
        if self._map_repeats:
            self._map_repeats -= 1
            self._shown_map = None
        if self._outlet.wants(MAP):
            self._show_map()
        if self._estimate.on_map and self.is_active:
            self._status.note_autoware_scores(*self._autoware_scores())

    def save(self) -> None:
        """Write the last good pose to `pose_file`, if there is one."""
        self._pose_file.save()

    def aligned_points(self) -> np.ndarray:
        """Return the scan just accepted, thinned and deskewed, as (N, 3) in the map frame."""
        return self.localizer.aligned_points()

    def map_points(self) -> np.ndarray:
        """Return the loaded map as (N, 3) points to look at, with dense walls."""
        if not self._voxel_map:
            return np.zeros((0, 3))
        return self._voxel_map.shown_points()

    @property
    def _voxel_map(self) -> VoxelMap | None:
        """None while no tile is loaded."""
        return self.localizer.map

    @property
    def _tile_problem(self) -> str:
        return self.localizer.tiles.problem if self.localizer.tiles else ""

    def _update(
        self, message: PointCloud2, T_odom_base: np.ndarray | None, guess: np.ndarray | None
    ) -> Estimate:
        cloud = clouds.cloud_from_message(message)
        stamp = geometry.seconds_of(message.header)
        T_base_sensor = self._mounting.of(geometry.frame_of(message.header.frame_id), stamp)
        times = clouds.point_times(cloud, stamp) if self.config.deskew else None
        self.health.values |= {"points": len(cloud), "deskewed": times is not None}
        self._estimate = Estimate(False)  # an update that raises may still replace the scan
        self._estimate = self.localizer.update(
            clouds.xyz_of(cloud), stamp, T_base_sensor, T_odom_base, times, guess
        )
        return self._estimate

    def _autoware_scores(self) -> tuple[float, float]:
        """Return the last scan's transform probability and nearest voxel likelihood."""
        if not self._voxel_map:
            return 0.0, 0.0
        points = at_most(self.aligned_points(), _MOST_SCORED_POINTS)
        return autoware_scores(self._voxel_map, points)

    def _show_map(self) -> None:
        """Publish the map, if it is not the one that is latched already."""
        if self._voxel_map and self._voxel_map is not self._shown_map:
            self._shown_map = self._voxel_map
            points = at_most(self.map_points(), _MOST_SHOWN_MAP_POINTS)
            self._outputs.publish_map(points)
