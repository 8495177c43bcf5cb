"""From points to obstacles, with no model."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.clouds.sieve import body_transform
from lidar_detection_py.compute.device import (
    Array,
    ArrayInput,
    Device,
    PointsInput,
    as_floats,
    to_host,
)
from lidar_detection_py.core import transforms
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.detection.decode.decoder import Detections
from lidar_detection_py.detection.obstacles.bounds import boxes_of
from lidar_detection_py.detection.obstacles.config import ObstacleConfig
from lidar_detection_py.detection.obstacles.layout import LAYER, SCENE, Backend
from lidar_detection_py.detection.obstacles.plane import (
    GroundPlane,
    ceiling_height,
    fit_plane,
    plane_below,
)

_MOST_KNOWN = 100_000
_STAND_IN_MARGIN = 0.6
_LOWEST_ROOM = 2.15  # metres from the floor to the ceiling
_IDENTITY = np.eye(4)
_NO_BOXES = np.zeros((0, 7), np.float32)


@dataclass(slots=True)
class Obstacles(Detections):
    """The `Detections` of one frame's obstacles. Those with the most points score highest.

    Attributes:
        is_obstacle: For each point of the cloud, whether it lies on an obstacle.
        ground: The dominant plane, with its `normal` in the cloud's frame and the `height` of that
            frame above it. None if the scan shows no ground.
        points_in_reach: How many points were used. 0 tells a blind sensor from a clear road.
    """

    is_obstacle: np.ndarray = field(kw_only=True)
    ground: GroundPlane | None = field(kw_only=True)
    points_in_reach: int = field(kw_only=True)


class ObstacleDetector:
    """Removes the ground, clusters the other points and fits boxes. For one thread at a time.

    Args:
        config: What counts as an obstacle.
        device: "auto", "cuda" or "cpu".
    """

    class_names = (UNKNOWN,)

    def __init__(self, config: ObstacleConfig | None = None, device: str = "auto") -> None:
        self.config = config or ObstacleConfig()
        self._device = Device.choose(device)
        self.device = self._device.name
        self._backend: Backend = self._device.backend(__package__).Backend()
        self._scene = np.zeros(1, SCENE)
        self._scene["body"] = (0, 0, 0, 2)  # no point is inside
        self._scene["min_squared_range"] = self.config.obstacle_min_range**2
        self._scene["min_height"] = self.config.obstacle_min_height
        overhead_layer = math.ceil(self.config.obstacle_clearance / LAYER)
        self._scene["overhead_layer"] = overhead_layer
        self._scene["layer_shift"] = overhead_layer * LAYER - self.config.obstacle_clearance

    def detect(
        self,
        points: PointsInput,
        *,
        T_target_sensor: ArrayLike | None = None,
        T_base_sensor: ArrayLike | None = None,
        known_boxes: ArrayInput | None = None,
        ground: GroundPlane | None = None,
        T_upright_sensor: ArrayLike | None = None,
    ) -> Obstacles:
        """Find the obstacles in a cloud. Nothing is carried over from earlier clouds.

        Args:
            points: (N, 3) or wider, in the sensor's frame or the vehicle's.
            T_target_sensor: To the frame of the result. The default is no change.
            T_base_sensor: To the frame of `body_box`, whose z must be within 50 degrees of up.
                The default is the target frame.
            known_boxes: (M, 7) in the target frame, such as a network's. What stands in them gets
                no box, but still counts in `is_obstacle`.
            ground: This cloud's plane, if a `Detector` has already fitted it.
            T_upright_sensor: To a frame whose z is roughly up, if that of the base frame is not.

        Returns:
            Boxes that are upright in the target frame, hold their points and reach the ground.
        """
        T_target = transforms.checked_or(T_target_sensor, "T_target_sensor", _IDENTITY)
        T_base = transforms.checked_or(T_base_sensor, "T_base_sensor", T_target)
        T_upright = transforms.checked_or(T_upright_sensor, "T_upright_sensor", T_base)
        known = _NO_BOXES
        if known_boxes is not None:
            given = to_host(as_floats(known_boxes, "known_boxes", 7, _MOST_KNOWN))
            known = np.array(given[:, :7], np.float32, order="C")

        with self._device.working_on(points):
            rows = as_points(points)
            loaded = self._backend.load(rows)  # first, since the upload goes on during the fit
            is_mounting = T_base_sensor is not None
            may_be_upturned = not is_mounting and T_upright_sensor is None
            ground = ground or fit_plane(rows, T_upright, may_be_upturned)
            plane = ground or self._stand_in(rows, T_upright, is_mounting)
            self._set_scene(plane, T_target, T_base)
            found = self._backend.find(loaded, self._scene, known)

        boxes, scores = boxes_of(found.bounds)
        return Obstacles(
            boxes,
            scores,
            np.zeros(len(boxes), np.int32),
            self.class_names,
            is_obstacle=found.is_obstacle,
            ground=ground,
            points_in_reach=found.points_in_reach,
        )

    def _stand_in(self, rows: Array, T_base_sensor: np.ndarray, is_mounting: bool) -> GroundPlane:
        """Guess where unseen ground is. A real base frame lies on it, or just above."""
        if is_mounting:
            least_height = max(T_base_sensor[2, 3], 0.0)
        else:
            least_height = max(_LOWEST_ROOM - ceiling_height(rows, T_base_sensor), 0.0)
        # The lowest points may be a glimpse of the floor, so they stay under min_height.
        margin = _STAND_IN_MARGIN * self.config.obstacle_min_height
        return plane_below(rows, T_base_sensor, margin, least_height)

    def _set_scene(
        self, plane: GroundPlane, T_target_sensor: np.ndarray, T_base_sensor: np.ndarray
    ) -> None:
        T_level_sensor = plane.T_ground_sensor
        self._scene["T_level_sensor"] = T_level_sensor[:3]
        self._scene["T_target_level"] = T_target_sensor[:3] @ transforms.inverse(T_level_sensor)
        if self.config.body_box:
            self._scene["body"] = body_transform(self.config.body_box, T_base_sensor)
