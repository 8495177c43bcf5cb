"""The detector node's settings, and the files that they may come from."""

from collections.abc import Mapping
from dataclasses import dataclass

from lidar_detection_py.core.settings import setting
from lidar_detection_py.detection import (
    DetectorConfig,
    ObstacleConfig,
    read_autoware_settings,
)
from lidar_detection_py.detection.models import find_model, read_model_settings
from lidar_detection_py.pipelines.node_config import NodeConfig


@dataclass(frozen=True, kw_only=True)
class DetectorNodeConfig(ObstacleConfig, DetectorConfig, NodeConfig):
    model: str = setting(
        "",
        "The model that detects objects in clouds: a folder, hf://owner/name to download, or "
        "starter.",
        when="Set it to get classes. Without it, the node finds obstacles or decodes tensors.",
    )
    obstacles: bool = setting(
        False,
        "Whether to find obstacles by removing the ground and clustering. With a model, it adds "
        "what the network missed. Their class is UNKNOWN.",
        when="Launch files and replay turn it on if they have neither a model nor tensors.",
    )
    autoware_params: str | tuple[str, ...] = setting(
        "",
        "Parameter files of Autoware's lidar_centerpoint. They override the model's own settings.",
        when="You replace Autoware's detector and want to keep its tuning.",
    )
    target_frame: str = setting(
        "",
        "Clouds are moved into this frame before detection, and objects are published in it. If "
        "empty, it is the cloud's frame.",
        when="The lidar is tilted, or at another height than in the training data.",
    )
    base_frame: str = setting(
        "base_link",
        "The frame in which body_box is given. For obstacles and level_ground, it also tells "
        "which way is up.",
        when="Your robot's frame has another name.",
    )
    way_up: str = setting(
        "auto",
        "Whether a lidar with no mounting on TF is upright or upside_down, for obstacles and "
        "level_ground. With auto, its scans decide.",
        when="The lidar hangs upside down, or the node warns that it may.",
        choices=("auto", "upright", "upside_down"),
    )
    track_objects: bool = setting(
        True,
        "Whether to track the objects and publish their ids and velocities.",
        when="Turn it off if another node does the tracking.",
    )
    tracking_frame: str = setting(
        "",
        "The fixed frame in which objects are tracked. If empty, it is odom if TF has that, and "
        "otherwise world_frame.",
        when="Your planner needs the tracks in a particular frame.",
    )
    static_margin: float = setting(
        0.0,
        "For static_points, boxes are enlarged by this many metres sideways and upwards.",
        when="Raise it if the edges of objects remain in static_points.",
        at_least=0,
        live=True,
    )

    @property
    def detects_in_clouds(self) -> bool:
        """Whether each cloud gives objects. Otherwise only tensors do."""
        return bool(self.model) or self.obstacles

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
