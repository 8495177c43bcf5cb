"""The settings that both nodes have, and how a node picks its own from ROS's parameters."""

import difflib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lidar_detection_py.compute.device import DEVICES
from lidar_detection_py.core.settings import Settings, setting

_ROS_OWN = ("use_sim_time", "qos_overrides.", "start_type_description_service")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class NodeConfig(Settings):
    device: str = setting("auto", "Where the kernels run.", choices=DEVICES)
    gpu: int = setting(0, "Which of the visible GPUs to use.", at_least=0)
    input_timeout: float = setting(
        2.0, "Input that is absent or late for this many seconds draws a warning.", above=0
    )


def own_parameters(config: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what is meant for ROS or for other nodes, but keep what looks misspelt."""
    known = config.about()
    ours = {name: value for name, value in given.items() if not name.startswith(_ROS_OWN)}
    foreign = [name for name in ours if not difflib.get_close_matches(name, known, cutoff=0.7)]
    if foreign:
        _log.warning("These parameters are not this node's: %s", ", ".join(foreign))
    return {name: value for name, value in ours.items() if name not in foreign}
