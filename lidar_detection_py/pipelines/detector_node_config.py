"""The detector node's settings, and the files that they may come from."""

from collections.abc import Mapping
from dataclasses import dataclass

from lidar_detection_py.core.settings import setting
from lidar_detection_py.detection import (
    DetectorConfig,
    read_autoware_settings,
)
from lidar_detection_py.detection.models import find_model, read_model_settings
from lidar_detection_py.pipelines.node_config import NodeConfig


@dataclass(frozen=True, kw_only=True)
class DetectorNodeConfig(DetectorConfig, NodeConfig):
    model: str = setting(
        "", "To detect from clouds: a model folder, hf://owner/name to download, or starter."
    )
    autoware_params: str | tuple[str, ...] = setting(
        "", "Parameter files of Autoware's lidar_centerpoint. They win over the model's own."
    )
    target_frame: str = setting("", "The frame that the model was trained in. Empty: the cloud's.")
    base_frame: str = setting("base_link", "The frame of body_box.")
    track_objects: bool = setting(True, "Give the objects ids and velocities, and publish tracks.")
    tracking_frame: str = setting(
        "", "The fixed frame to track in. Empty: odom if TF has it, or else world_frame."
    )
    static_margin: float = setting(
        0.0,
        "Boxes grow by this many metres sideways and up, for static_points.",
        at_least=0,
        live=True,
    )

    @classmethod
    def of(cls, parameters: Mapping[str, object]) -> "DetectorNodeConfig":
        """Take the model's settings, then those of Autoware's files, then the parameters."""
        given = cls._own(parameters)
        sources = {name: given[name] for name in given.keys() & {"model", "autoware_params"}}
        return cls().updated(cls().updated(sources)._from_files() | given)

    def _from_files(self) -> dict[str, object]:
        listed = self.autoware_params
        files = [file for file in ([listed] if isinstance(listed, str) else listed) if file]
        if self.model:
            return read_model_settings(find_model(self.model), *files)
        return read_autoware_settings(*files, pillars=True)
