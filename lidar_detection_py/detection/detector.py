"""The whole chain from points to objects."""

import math
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.compute.device import ArrayInput, Device, PointsInput, choose_device
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core import transforms
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.levelling import in_target_frame, level_frame
from lidar_detection_py.detection.models import find_model, read_model_settings
from lidar_detection_py.detection.networks.fused import FUSED
from lidar_detection_py.detection.networks.loading import load_network
from lidar_detection_py.detection.obstacles.plane import GroundPlane, fit_plane
from lidar_detection_py.detection.pillars import Pillarizer, Pillars

_HIGHEST_MAST = 1.0  # metres. A sensor that is higher above an object watches it from a pole.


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

        Returns:
            The objects in the target frame, best first.
        """
        T_level_target = None
        with self._device.working_on(points):
            if self.config.level_ground:
                T_target_sensor = _or_identity(T_target_sensor)
                T_level_target = self._find_level_frame(points, T_target_sensor, T_base_sensor)
                if T_base_sensor is None:
                    T_base_sensor = T_target_sensor
                if T_level_target is not None:
                    T_target_sensor = T_level_target @ T_target_sensor
            cloud = points, stamp, T_world_sensor, T_target_sensor, intensity, elongation
            pillars = self._pillarize(*cloud, T_base_sensor, wait=False)
            found = self._find_objects(pillars)
            found.pillars = pillars.count
            found.dropped_pillars = pillars.dropped
        if self.config.min_range:
            sensor = np.zeros(3)
            if T_target_sensor is not None:
                sensor[:] = np.asarray(T_target_sensor)[:3, 3]
            is_own_vehicle = _carry(np.ascontiguousarray(found.boxes), sensor)
            if is_own_vehicle.any():
                found = found.where(~is_own_vehicle)
        if T_level_target is not None:
            found = in_target_frame(found, T_level_target)
        return found

    def _find_level_frame(
        self, points: PointsInput, T_target_sensor: np.ndarray, T_base_sensor: ArrayLike | None
    ) -> np.ndarray | None:
        """Return T_level_target, or None if neither the cloud nor a mounting shows the ground."""
        if T_base_sensor is None:
            self.ground = fit_plane(as_points(points), T_target_sensor, may_be_upturned=True)
            return level_frame(self.ground, T_target_sensor) if self.ground else None
        T_base = transforms.checked(T_base_sensor, "T_base_sensor")
        self.ground = fit_plane(as_points(points), T_base)
        base_plane = GroundPlane(T_base[2, :3], T_base[2, 3])  # a base frame lies near the ground
        return level_frame(self.ground or base_plane, T_target_sensor)

    def _find_objects(self, pillars: Pillars) -> Detections:
        # A fused network queues behind the pillars, and skips the boxes that score too low.
        if getattr(self.network, "provider", None) == FUSED:
            return self.network.detect(pillars, self.decoder)  # type: ignore[attr-defined]
        pillars.wait()  # the network may have a stream of its own
        return self.decoder.decode(self.network(pillars))


def _or_identity(T_target_sensor: ArrayLike | None) -> np.ndarray:
    if T_target_sensor is None:
        return np.eye(4)
    return transforms.checked(T_target_sensor, "T_target_sensor")


@jit(short_loops=True)
def _carry(boxes: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Return, for each box, whether the sensor lies in it or stands on its roof."""
    carries = np.empty(len(boxes), np.bool_)
    for i in range(len(boxes)):
        x, y, z, length, width, height, yaw = boxes[i]
        dx = sensor[0] - x
        dy = sensor[1] - y
        is_within_length = abs(dx * math.cos(yaw) + dy * math.sin(yaw)) <= length / 2
        is_within_width = abs(dy * math.cos(yaw) - dx * math.sin(yaw)) <= width / 2
        is_within_height = abs(sensor[2] - z) <= height / 2 + _HIGHEST_MAST
        carries[i] = is_within_length and is_within_width and is_within_height
    return carries
