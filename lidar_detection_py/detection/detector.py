"""The whole chain from points to objects."""

import dataclasses
import os
from collections.abc import Callable

from numpy.typing import ArrayLike

from lidar_detection_py.compute.device import ArrayInput, Device, PointsInput, choose_device
from lidar_detection_py.detection.autoware import read_autoware_settings
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.onnx import OnnxNetwork
from lidar_detection_py.detection.pillars import Pillarizer, Pillars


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
        """Return a detector that runs an ONNX model in Autoware's format.

        Args:
            model: "starter", a folder, or `hf://owner/name[@revision][/variant]` to download.
            device: "auto", "cuda" or "cpu".
            settings: Fields of `DetectorConfig`, which win over the model's own.
        """
        folder = find_model(model)
        device = choose_device(device)
        config = DetectorConfig().updated(read_autoware_settings(folder, pillars=True) | settings)
        return cls(OnnxNetwork(folder, config, device), config, device)

    def detect(
        self,
        points: PointsInput,
        stamp: float | None = None,
        T_world_sensor: ArrayLike | None = None,
        T_target_sensor: ArrayLike | None = None,
        intensity: ArrayInput | None = None,
    ) -> Detections:
        """Find the objects in a cloud.

        Args:
            points: (N, 3) in the sensor's frame, or with the intensity as a fourth column.
            stamp: In seconds. Earlier clouds join this one if all came with a stamp and a pose.
            T_world_sensor: The sensor's 4 x 4 pose in any fixed frame.
            T_target_sensor: To the frame that the model was trained in. The default is no change.
            intensity: (N,), in place of the fourth column. Only some models use it.

        Returns:
            The objects in the target frame, best first.
        """
        with self._device.working_on(points):
            pillars = self._pillarize(points, stamp, T_world_sensor, T_target_sensor, intensity)
            found = self.decoder.decode(self.network(pillars))
        return dataclasses.replace(found, pillars=pillars.count, dropped_pillars=pillars.dropped)
