"""The detector node's settings, and the files that they may come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lidar_detection_py.core.settings import setting
from lidar_detection_py.detection import (
    DetectorConfig,
    read_autoware_settings,
)
from lidar_detection_py.detection.models import find_model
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
    world_frame: str = setting("map", "The fixed frame through which past sweeps are joined.")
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
        files = cls().updated(sources)._settings_files()
        return cls().updated(read_autoware_settings(*files, pillars=True) | given)

    def _settings_files(self) -> list[str | Path]:
        files: list[str | Path] = []
        if self.model:
            files.append(find_model(self.model))
        if isinstance(self.autoware_params, str):
            files.append(self.autoware_params)
        else:
            files.extend(self.autoware_params)
        return [file for file in files if file]
