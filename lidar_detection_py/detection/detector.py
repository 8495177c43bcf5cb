"""The whole chain from points to objects."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.compute.device import ArrayInput, Device, PointsInput, choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.levelling import find_level_frame, in_target_frame
from lidar_detection_py.detection.models import find_model, read_model_settings
from lidar_detection_py.detection.networks.loading import load_network
from lidar_detection_py.detection.pillars import Pillarizer, Pillars

_HIGHEST_MAST = 1.0  # metres. A sensor that is higher above an object watches it from a pole.


class Detector:
    """Runs any network that turns pillars into a CenterPoint head. For one thread at a time.

    Args:
        network: Takes a frame's `Pillars`, and returns what `BoxDecoder.decode` takes.
        config: The model's settings. The default is that of Autoware's base model.
        device: "auto", "cuda" or "cpu".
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
                any frame whose z is roughly up. The default is no change.
            intensity: (N,), in place of the fourth column. Only some models use it.
            elongation: (N,), in place of a fifth column, for models trained on Waymo. Default: 0.
            T_base_sensor: To the frame of `body_box`. The default is the target frame.

        Returns:
            The objects in the target frame, best first.
        """
        T_level_target = None
        with self._device.working_on(points):
            if self.config.level_ground:
                T_target_sensor = _or_identity(T_target_sensor)
                T_level_target = find_level_frame(points, T_target_sensor)
                if T_base_sensor is None:
                    T_base_sensor = T_target_sensor
                if T_level_target is not None:
                    T_target_sensor = T_level_target @ T_target_sensor
            pillars = self._pillarize(
                points, stamp, T_world_sensor, T_target_sensor, intensity, elongation, T_base_sensor
            )
            found = self.decoder.decode(self._run_network(pillars))
        if self.config.min_range:
            sensor = np.zeros(3) if T_target_sensor is None else np.asarray(T_target_sensor)[:3, 3]
            is_own_vehicle = _carry(found.boxes, sensor)
            if is_own_vehicle.any():
                found = found.where(~is_own_vehicle)
        if T_level_target is not None:
            found = in_target_frame(found, T_level_target)
        return dataclasses.replace(found, pillars=pillars.count, dropped_pillars=pillars.dropped)

    def _run_network(self, pillars: Pillars) -> Tensors:
        # A fused network can skip the boxes that the decoder will not read.
        if above := getattr(self.network, "above", None):
            return above(pillars, self.decoder.lowest_logit)
        return self.network(pillars)


def _or_identity(T_target_sensor: ArrayLike | None) -> np.ndarray:
    if T_target_sensor is None:
        return np.eye(4)
    return transforms.checked(T_target_sensor, "T_target_sensor")


def _carry(boxes: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Return, for each box, whether the sensor lies in it or stands on its roof."""
    dx, dy, dz = (sensor - boxes[:, :3]).T
    length, width, height, yaw = boxes[:, 3:].T
    cosine, sine = np.cos(yaw), np.sin(yaw)
    is_within_length = np.abs(dx * cosine + dy * sine) <= length / 2
    is_within_width = np.abs(dy * cosine - dx * sine) <= width / 2
    return is_within_length & is_within_width & (np.abs(dz) <= height / 2 + _HIGHEST_MAST)
