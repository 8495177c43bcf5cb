"""The detector node's settings, and the files that they may come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lidar_detection_py.core.settings import setting
from lidar_detection_py.detection import (
    DetectorConfig,
    read_autoware_settings,
)
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.pipelines.node_config import NodeConfig, own_parameters


@dataclass(frozen=True, kw_only=True)
class DetectorNodeConfig(DetectorConfig, NodeConfig):
    model: str = setting(
        "", "To detect from clouds: a model folder, a Hugging Face repository, or starter."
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
    def of(cls, parameters: Mapping[str, Any]) -> "DetectorNodeConfig":
        """Take the model's settings, then those of Autoware's files, then the parameters."""
        given = own_parameters(cls, parameters)
        named = cls().updated({k: given[k] for k in ("model", "autoware_params") if k in given})
        more = named.autoware_params
        files = [
            named.model and find_model(named.model),
            *([more] if isinstance(more, str) else more),
        ]
        from_files = read_autoware_settings(*filter(None, files), pillars=True)
        return cls().updated(from_files | given)
