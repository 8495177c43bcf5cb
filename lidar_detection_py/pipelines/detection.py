"""The detector's pipeline: tensors or clouds in; objects, tracks and static points out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.detection import BoxDecoder, Detections, Detector
from lidar_detection_py.detection.decode.heads import CHANNELS
from lidar_detection_py.detection.folders import ModelFiles
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.loading import Network, load_network
from lidar_detection_py.messages import clouds, geometry, markers, objects
from lidar_detection_py.messages.protocols import PointCloud2
from lidar_detection_py.messages.tensors import tensors_from_message
from lidar_detection_py.pipelines import skew
from lidar_detection_py.pipelines.blindness import refuse_if_covered
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.fixed_frame import FixedFrame
from lidar_detection_py.pipelines.ground import AssumedMountings, GroundWatch, Placement
from lidar_detection_py.pipelines.obstacles import ObstacleStage, with_unknown
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.static_points import FrameObjects, StaticPoints
from lidar_detection_py.pipelines.topics import AUTOWARE_OBJECTS, MARKERS, OBJECTS, PROCESSING_TIME
from lidar_detection_py.pipelines.tracking import Tracking
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree

_NO_OBJECTS = Detections(
    np.zeros((0, 7), np.float32), np.zeros(0, np.float32), np.zeros(0, int), ()
)


class DetectionPipeline(Pipeline):
    """Decodes a head's tensors, or finds a model's objects, obstacles or both in clouds.

    Args:
        config: The settings.
        frames: The TF tree, for `target_frame` and for joining past sweeps.
        outlet: Where the results go.
        load: Gives the network for a model's files, the settings and the device.
        has_real_frames: False if the clouds' frame is only a name that was given to them, so
            that its z need not be up even if it is the base frame.
    """

    def __init__(
        self,
        config: DetectorNodeConfig,
        frames: TransformTree,
        outlet: Outlet,
        load: Callable[[ModelFiles, DetectorNodeConfig, str], Network] = load_network,
        has_real_frames: bool = True,
    ) -> None:
        super().__init__(frames, outlet)
        self.config = config
        self._has_real_frames = has_real_frames
        self.device = choose_device(config.device)
        self._detector: Detector | None = None
        self._decoder: BoxDecoder | None = None
        if config.model:
            network = load(find_model(config.model), config, self.device)
            self.health.values["provider"] = network.provider
            self._detector = Detector(network, config, self.device)
            self._decoder = self._detector.decoder
        elif not config.obstacles:
            self._decoder = BoxDecoder(config, self.device)
        self._obstacles: ObstacleStage | None = None
        if config.obstacles:
            self._obstacles = ObstacleStage(config, self.device, outlet, self.health)
        self._ground = GroundWatch(config.base_frame, self.health)
        self._assumed = AssumedMountings(config.way_up, self.health)
        self._static_points = StaticPoints(config.static_margin, frames, outlet, self.health)
        self.fixed_frame = FixedFrame(config, frames)
        self.tracking: Tracking | None = None
        if config.track_objects:
            self.tracking = Tracking(
                config, self.class_names, self.fixed_frame, outlet, self.health
            )

    @property
    def class_names(self) -> tuple[str, ...]:
        names = self._decoder.class_names if self._decoder else ()
        return with_unknown(names) if self._obstacles else names

    @property
    def _fits_ground(self) -> bool:
        return self.config.obstacles or self.config.level_ground

    def warm_up(self) -> None:
        if self._decoder:
            self._warm_up_decoder(self._decoder)
        point = np.array([(*self.config.point_cloud_range[:3], 1)], np.float32)
        ops.points_in_boxes(point[:, :3], np.ones((1, 7), np.float32))
        if self._detector:
            self._detector.detect(point, T_base_sensor=np.eye(4))  # a mounting has it level too
        if self._obstacles:
            self._obstacles.warm_up()
        if self.config.detects_in_clouds:
            skew.deskewed(_NO_OBJECTS, np.zeros((0, 3)), np.zeros(6), np.eye(4))
        self.fixed_frame.warm_up()
        if self.tracking:
            self.tracking.warm_up()

    def _warm_up_decoder(self, decoder: BoxDecoder) -> None:
        config = self.config
        tasks = []
        for classes in config.task_sizes or (len(config.class_names),):
            channels = CHANNELS | {"iou": 1}
            task = {name: np.ones((n, *config.grid), np.float32) for name, n in channels.items()}
            task["heatmap"] = np.full((classes, *config.grid), -20, np.float32)
            task["heatmap"][:, 0, :2] = 20  # two boxes that overlap, so that NMS runs too
            tasks.append(task)
        decoder.decode(tasks)

    def reconfigure(self, config: DetectorNodeConfig) -> None:
        """Take settings in which only the live ones have changed, between two frames."""
        self.config = config
        if self._decoder:
            self._decoder.config = config
        self._static_points.margin = config.static_margin

    def on_tensors(self, message: PointCloud2) -> Detections:
        """Decode a head that is packed as a PointCloud2, and publish its objects."""
        if self._decoder is None:
            raise InputError(
                "tensors arrive, but this node finds obstacles in clouds; to decode them, launch "
                "with tensors:= and their topic, or set obstacles to false"
            )
        detections = self._decoder.decode(tensors_from_message(message, self.config.grid))
        stamp = geometry.nanoseconds_of(message.header)
        found = FrameObjects(stamp, geometry.frame_of(message.header.frame_id), detections)
        self._publish(found)
        self._static_points.add_objects(found)
        if self.tracking:
            self.tracking.update(found)
        return detections

    def on_cloud(self, message: PointCloud2) -> Detections | None:
        """Detect and publish. If only tensors give objects, return None: it gives static points."""
        if not self.config.detects_in_clouds:
            self._static_points.add_cloud(message)
            return None
        cloud = clouds.cloud_from_message(message)
        refuse_if_covered(clouds.xyz_of(cloud))
        stamp = geometry.seconds_of(message.header)
        sensor_frame = geometry.frame_of(message.header.frame_id)
        target_frame = self.config.target_frame or sensor_frame
        placement = self._placement(cloud, sensor_frame, target_frame, stamp)

        classified = _NO_OBJECTS
        ground = None
        if self._detector:
            classified = self._detect(self._detector, cloud, sensor_frame, stamp, placement)
            ground = self._detector.ground
        detections = classified
        if self._obstacles:
            max_objects = self.config.max_objects
            detections = self._obstacles.add_to(classified, message, placement, max_objects, ground)
            ground = self._obstacles.ground
        if self._fits_ground:
            self._ground.add(ground, placement)
        if self.config.deskew:
            T_target_sensor = placement.T_target_sensor
            detections = self._deskewed(detections, cloud, sensor_frame, stamp, T_target_sensor)

        found = FrameObjects(geometry.nanoseconds_of(message.header), target_frame, detections)
        self._publish(found)
        # The static points stay skewed, and keep the obstacles, which are mostly walls and trees.
        if self._detector:
            self._static_points.publish(message, found._replace(detections=classified))
        if self.tracking:
            self.tracking.update(found)
        return found.detections

    def publish_debug(self, stamp: int, milliseconds: float) -> None:
        self._publish_number(PROCESSING_TIME, stamp, milliseconds)

    def _detect(
        self,
        detector: Detector,
        cloud: np.ndarray,
        sensor_frame: str,
        stamp: float,
        placement: Placement,
    ) -> Detections:
        T_world_sensor = self._sweep_pose(sensor_frame, stamp)
        intensity = clouds.single_field(cloud, "intensity", "reflectivity")
        self._check_intensity(intensity)
        detections = detector.detect(
            clouds.xyz_of(cloud),
            stamp,
            T_world_sensor,
            placement.T_target_sensor,
            intensity,
            elongation=clouds.single_field(cloud, "elongation"),
            T_base_sensor=placement.T_base_sensor,
            T_upright_sensor=placement.T_upright_sensor,
        )
        if not detections.pillars:  # a blind sensor must not read as a clear road
            raise InputError("the cloud has no point inside point_cloud_range and past min_range")
        self.health.values |= {"points": len(cloud), "pillars": detections.pillars}
        dropped = detections.dropped_pillars
        self.health.note("pillars", f"max_pillars dropped {dropped}", when=dropped)
        return detections

    def _deskewed(
        self,
        detections: Detections,
        cloud: np.ndarray,
        sensor_frame: str,
        stamp: float,
        T_target_sensor: np.ndarray,
    ) -> Detections:
        """Correct the boxes, if the cloud has point times and the sensor's motion is known."""
        sample = skew.sample_with_times(cloud, stamp)
        twist = None if sample is None else self.fixed_frame.twist_of(sensor_frame, stamp)
        self.health.values["deskewed"] = twist is not None
        if sample is None or twist is None:
            return detections
        return skew.deskewed(detections, sample, twist, T_target_sensor)

    def _check_intensity(self, intensity: np.ndarray | None) -> None:
        """Warn if the lidar's intensity is on quite another scale than the model's."""
        config = self.config
        usual = config.trained_intensity
        if not usual or intensity is None or "intensity" not in config.feature_names:
            return
        sample = at_most(intensity, 1000)
        sample = sample[np.isfinite(sample)]
        top = float(np.percentile(sample, 90)) * config.intensity_scale if len(sample) else usual
        text = (
            f"the intensity reaches {top:.3g}, but the model was trained on 0 to {usual:g}; "
            "set intensity_scale"
        )
        self.health.note("intensity", text, when=not usual / 200 < top < 3 * usual)

    def _placement(
        self, cloud: np.ndarray, sensor_frame: str, target_frame: str, stamp: float
    ) -> Placement:
        T_target_sensor = self._frames.lookup(target_frame, sensor_frame, stamp, may_hold=True)
        T_base_sensor = self._mounting(sensor_frame, stamp)
        T_upright_sensor = None
        has_mounting = T_base_sensor is not None and self._has_real_frames
        if has_mounting:
            self._assumed.forget(sensor_frame)
        elif self._fits_ground and target_frame == sensor_frame:  # any other is taken as level
            T_upright_sensor = self._assumed.of(sensor_frame, clouds.xyz_of(cloud))
        return Placement(T_target_sensor, T_base_sensor, has_mounting, T_upright_sensor)

    def _mounting(self, sensor_frame: str, stamp: float) -> np.ndarray | None:
        """Return T_base_sensor, or None to take the objects' frame as the base."""
        has_body = bool(self.config.body_box)
        if not (has_body or self._fits_ground):
            return None
        try:
            # The ground is mostly found without a mounting, so a bare lidar must not wait for one.
            mounting = self._frames.lookup(
                self.config.base_frame, sensor_frame, stamp, may_hold=True, may_wait=has_body
            )
        except MissingTransformError as error:
            problem = f"body_box is taken in the objects' frame: {error}"
            self.health.note("body", problem, when=has_body)
            return None
        self.health.clear("body")
        return mounting

    def _sweep_pose(self, sensor_frame: str, stamp: float) -> np.ndarray | None:
        """Return T_world_sensor, or None if past sweeps are not joined."""
        if not self.config.past_sweeps:
            return None
        try:
            T_world_sensor = self._frames.lookup(self.config.world_frame, sensor_frame, stamp)
        except MissingTransformError as error:
            self.health.note("sweeps", f"past sweeps are left out: {error}; see world_frame")
            return None
        self.health.clear("sweeps")
        return T_world_sensor

    def _publish(self, found: FrameObjects) -> None:
        stamp, frame, detections = found
        header = geometry.header(stamp, frame)
        self._outlet.send_later(OBJECTS, partial(objects.serialized_detections, *found))
        if self._outlet.wants(AUTOWARE_OBJECTS):
            message = objects.autoware_objects(header, detections, self.config.has_twist)
            self._outlet.send(AUTOWARE_OBJECTS, message)
        if self._outlet.wants(MARKERS):
            self._outlet.send_later(MARKERS, partial(markers.of_detections, *found))

        invalid = detections.invalid_cells
        overflow = detections.overflow
        self.health.values["objects"] = len(detections)
        self.health.count("invalid_cells", invalid)
        self.health.note("cells", f"{invalid} cells were invalid", when=invalid)
        self.health.note("overflow", f"max_objects dropped {overflow} objects", when=overflow)
