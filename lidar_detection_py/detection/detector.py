"""The whole chain from points to objects."""

import math
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.compute.device import ArrayInput, Device, PointsInput, choose_device
from lidar_detection_py.compute.jit import for_any_rows, jit
from lidar_detection_py.core import transforms
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.crosswise import CrosswiseCheck
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.levelling import level_frame, move_to_target_frame
from lidar_detection_py.detection.models import find_model, read_model_settings
from lidar_detection_py.detection.networks.contract import Network, run_and_decode
from lidar_detection_py.detection.networks.loading import load_network
from lidar_detection_py.detection.obstacles.plane import GroundPlane, fit_plane
from lidar_detection_py.detection.pillars import Pillarizer, Pillars

_HIGHEST_MAST = 1.0  # metres. A sensor that is higher above an object watches it from a pole.
_IDENTITY = np.eye(4)


class Detector:
    """Runs any network that turns pillars into a CenterPoint head. For one thread at a time.

    Args:
        network: Takes a frame's `Pillars`, and returns what `BoxDecoder.decode` takes.
        config: The model's settings. The default is that of Autoware's base model.
        device: "auto", "cuda" or "cpu".

    Attributes:
        ground: With `level_ground`, the last cloud's ground plane, or None if it showed none.
    """

    def __init__(
        self,
        network: Callable[[Pillars], Tensors],
        config: DetectorConfig | None = None,
        device: str = "auto",
    ) -> None:
        self.network = network
        self.config = config or DetectorConfig()
        self._device = Device.choose(device)
        self.device = self._device.name
        self.decoder = BoxDecoder(self.config, self.device)
        self.ground: GroundPlane | None = None
        self._pillarize = Pillarizer(self.config, self.device)
        self._check_cars = CrosswiseCheck()

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], device: str = "auto", **settings: object
    ) -> "Detector":
        """Return a detector that runs a model's ONNX networks.

        Args:
            model: "starter", a folder, or `hf://owner/name[@revision][/variant]` to download.
            device: "auto", "cuda" or "cpu".
            settings: Fields of `DetectorConfig`, which win over the model's own.
        """
        files = find_model(model)
        device = choose_device(device)
        config = DetectorConfig().updated(read_model_settings(files) | settings)
        return cls(load_network(files, config, device), config, device)

    def detect(
        self,
        points: PointsInput,
        stamp: float | None = None,
        T_world_sensor: ArrayLike | None = None,
        T_target_sensor: ArrayLike | None = None,
        intensity: ArrayInput | None = None,
        elongation: ArrayInput | None = None,
        T_base_sensor: ArrayLike | None = None,
        T_upright_sensor: ArrayLike | None = None,
    ) -> Detections:
        """Find the objects in a cloud.

        Args:
            points: (N, 3) in the sensor's frame, or with the intensity as a fourth column.
            stamp: In seconds. Earlier clouds join this one if all came with a stamp and a pose.
            T_world_sensor: The sensor's 4 x 4 pose in any fixed frame.
            T_target_sensor: To the frame that the model was trained in, or with `level_ground` to
                any frame. The default is no change.
            intensity: (N,), in place of the fourth column. Only some models use it.
            elongation: (N,), in place of a fifth column, for models trained on Waymo. Default: 0.
            T_base_sensor: To the frame of `body_box`. With `level_ground`, its z must be within 50
                degrees of up. The default is the target frame.
            T_upright_sensor: To a frame whose z is roughly up, if that of the base frame is not.

        Returns:
            The objects in the target frame, best first.

        Raises:
            InputError: An argument is wrong, or the model's cars show that it needs a `convention`.
        """
        T_target = transforms.checked_or(T_target_sensor, "T_target_sensor", _IDENTITY)
        T_base = transforms.checked_or(T_base_sensor, "T_base_sensor", T_target)
        T_upright = transforms.checked_or(T_upright_sensor, "T_upright_sensor", T_base)
        is_mounting = T_base_sensor is not None
        may_be_upturned = not is_mounting and T_upright_sensor is None

        T_level_target = None
        with self._device.working_on(points):
            rows = as_points(points)
            # First, since the upload goes on while the ground is fitted.
            cloud = self._pillarize.pack(rows, intensity, elongation, T_base)
            if self.config.level_ground:
                self.ground = fit_plane(rows, T_upright, may_be_upturned)
                ground = self.ground
                if ground is None and is_mounting:  # a real base frame lies near the ground
                    ground = GroundPlane(T_upright[2, :3], T_upright[2, 3])
                T_level_target = level_frame(ground, T_target) if ground else None
            T_model_sensor = T_target if T_level_target is None else T_level_target @ T_target
            pillars = self._pillarize.gather(cloud, stamp, T_world_sensor, T_model_sensor)
            found = self._find_objects(pillars)
            found.pillars = pillars.count
            found.dropped_pillars = pillars.dropped
        if self.decoder.config.convention == "autoware":  # the default, which may be no choice
            self._check_cars(found)
        if self.config.min_range:
            found = _without_own_vehicle(found, T_model_sensor)
        if T_level_target is not None:
            move_to_target_frame(found, T_level_target)
        return found

    def _find_objects(self, pillars: Pillars) -> Detections:
        if isinstance(self.network, Network):
            return self.network.detect(pillars, self.decoder)
        return run_and_decode(self.network, pillars, self.decoder)


def _without_own_vehicle(found: Detections, T_model_sensor: np.ndarray) -> Detections:
    carries_sensor = np.empty(len(found), np.bool_)
    if _find_carriers(found.boxes, T_model_sensor, carries_sensor):
        return found.where(~carries_sensor)
    return found


@for_any_rows
@jit(short_loops=True)
def _find_carriers(boxes: np.ndarray, T_model_sensor: np.ndarray, carries: np.ndarray) -> bool:
    """Mark each box that the sensor lies in or stands on. Return whether there is any."""
    sensor = T_model_sensor[:3, 3]
    for i in range(len(boxes)):
        x, y, z, length, width, height, yaw = boxes[i]
        dx = sensor[0] - x
        dy = sensor[1] - y
        is_within_length = abs(dx * math.cos(yaw) + dy * math.sin(yaw)) <= length / 2
        is_within_width = abs(dy * math.cos(yaw) - dx * math.sin(yaw)) <= width / 2
        is_within_height = abs(sensor[2] - z) <= height / 2 + _HIGHEST_MAST
        carries[i] = is_within_length and is_within_width and is_within_height
    return bool(carries.any())
