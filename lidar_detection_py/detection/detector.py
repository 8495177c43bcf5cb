"""The whole chain from points to objects."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from lidar_detection_py.compute.device import callers_stream, choose_device
from lidar_detection_py.detection.autoware import read_autoware_settings
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.onnx import OnnxNetwork
from lidar_detection_py.detection.pillars import Pillarizer, Pillars


class Detector:
    """Runs any network that turns pillars into a CenterPoint head. For one thread at a time."""

    def __init__(
        self,
        network: Callable[[Pillars], Tensors],
        config: DetectorConfig | None = None,
        device: str = "auto",
    ) -> None:
        self.network, self.config = network, config or DetectorConfig()
        self.decoder = BoxDecoder(self.config, device)
        self.device = self.decoder.device
        self._pillarize = Pillarizer(self.config, self.device)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], device: str = "auto", **settings: Any
    ) -> "Detector":
        """Load "starter", a folder or `hf://owner/name`. `settings` win over its own."""
        folder, device = find_model(model), choose_device(device)
        config = DetectorConfig().updated(read_autoware_settings(folder, pillars=True) | settings)
        return cls(OnnxNetwork(folder, config, device), config, device)

    def detect(
        self,
        points: Any,
        stamp: float | None = None,
        T_world_sensor: ArrayLike | None = None,
        T_target_sensor: ArrayLike | None = None,
        intensity: Any = None,
    ) -> Detections:
        """Return the objects in the target frame, which is the sensor's unless given.

        With a stamp and a pose in any fixed frame, earlier clouds join this one. A fourth column of
        the points serves as their intensity.
        """
        with callers_stream(points):
            pillars = self._pillarize(points, stamp, T_world_sensor, T_target_sensor, intensity)
            found = self.decoder.decode(self.network(pillars))
        return dataclasses.replace(found, pillars=pillars.count, dropped_pillars=pillars.dropped)
