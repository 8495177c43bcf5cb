"""The detector's stage for obstacles: alone, or for what a network has missed."""

import dataclasses
import math

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detections, ObstacleDetector
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.detection.obstacles.layout import REACH
from lidar_detection_py.detection.obstacles.plane import GroundPlane
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.messages.protocols import PointCloud2
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.ground import Placement
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import OBSTACLE_POINTS

# Beside a network's own variances: of a box's seven numbers, then of its unknown velocity.
_VARIANCES = (0.1,) * 7 + (100.0,) * 2


def with_unknown(class_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return a model's classes and, unless it has it, that of obstacles."""
    return class_names if UNKNOWN in class_names else (*class_names, UNKNOWN)


class ObstacleStage:
    """Finds each cloud's obstacles, and publishes their points.

    Attributes:
        ground: The last cloud's ground plane, or None if it showed none.
    """

    def __init__(
        self, config: DetectorNodeConfig, device: str, outlet: Outlet, health: Health
    ) -> None:
        self.ground: GroundPlane | None = None
        self._detector = ObstacleDetector(config, device)
        self._outlet = outlet
        self._health = health

    def warm_up(self) -> None:
        self._detector.detect(np.ones((1, 3), np.float32))

    def add_to(
        self,
        objects: Detections,
        message: PointCloud2,
        placement: Placement,
        max_objects: int,
        ground: GroundPlane | None = None,
    ) -> Detections:
        """Return the objects, followed by the cloud's obstacles that lie in none of them.

        Args:
            ground: The cloud's plane, if the model has fitted it.

        Raises:
            InputError: The cloud has no usable point, which must not read as a clear road.
        """
        points = clouds.xyz_of(clouds.cloud_from_message(message))
        frame = geometry.frame_of(message.header.frame_id)
        obstacles = self._detector.detect(
            points,
            T_target_sensor=placement.T_target_sensor,
            T_base_sensor=placement.T_base_sensor,
            T_upright_sensor=placement.T_upright_sensor,
            known_boxes=objects.boxes,
            ground=ground,
        )
        if not obstacles.points_in_reach:
            raise InputError(f"the cloud has no point between obstacle_min_range and {REACH:g} m")
        if self._outlet.wants(OBSTACLE_POINTS):
            header = geometry.header(geometry.nanoseconds_of(message.header), frame)
            self._outlet.send(
                OBSTACLE_POINTS, clouds.some_points(message, header, obstacles.is_obstacle)
            )

        self._health.values["points"] = len(points)
        self.ground = obstacles.ground
        return _joined(objects, obstacles, max_objects)


def _joined(objects: Detections, obstacles: Detections, max_objects: int) -> Detections:
    class_names = with_unknown(objects.class_names)
    count = min(len(obstacles), max(max_objects - len(objects), 0))

    def extended(rows: np.ndarray | None, row: tuple[float, ...]) -> np.ndarray | None:
        return None if rows is None else np.vstack([rows, np.tile(row, (count, 1))])

    return dataclasses.replace(
        objects,
        boxes=np.vstack([objects.boxes, obstacles.boxes[:count]]),
        scores=np.concatenate([objects.scores, obstacles.scores[:count]]),
        labels=np.concatenate([objects.labels, np.full(count, class_names.index(UNKNOWN))]),
        class_names=class_names,
        velocities=extended(objects.velocities, (math.nan, math.nan)),
        variances=extended(objects.variances, _VARIANCES),
        overflow=objects.overflow + len(obstacles) - count,
    )
