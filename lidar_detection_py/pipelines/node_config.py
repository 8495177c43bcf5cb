"""The settings that both nodes have, and how a node picks its own from ROS's parameters."""

import difflib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from lidar_detection_py.compute.device import DEVICES
from lidar_detection_py.core.settings import Settings, setting

NodeConfigT = TypeVar("NodeConfigT", bound="NodeConfig")

_ROS_OWN = ("use_sim_time", "qos_overrides.", "start_type_description_service")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class NodeConfig(Settings):
    device: str = setting("auto", "Where the kernels run.", choices=DEVICES)
    gpu: int = setting(0, "Which of the visible GPUs to use.", at_least=0)
    input_timeout: float = setting(
        2.0, "Input that is absent or late for this many seconds draws a warning.", above=0
    )

    @classmethod
    def of(cls: type[NodeConfigT], parameters: Mapping[str, object]) -> NodeConfigT:
        """Return the settings for a node's ROS parameters, with those of the files they name."""
        return cls().updated(cls._own(parameters))

    @classmethod
    def _own(cls, parameters: Mapping[str, object]) -> dict[str, object]:
        """Leave out what is meant for ROS or for other nodes, but keep what looks misspelt."""
        known = cls.about()
        own = {}
        foreign = []
        for name, value in parameters.items():
            if name.startswith(_ROS_OWN):
                continue
            if difflib.get_close_matches(name, known, cutoff=0.7):
                own[name] = value
            else:
                foreign.append(name)
        if foreign:
            _log.warning("These parameters are not this node's: %s", ", ".join(foreign))
        return own
