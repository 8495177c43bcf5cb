"""The settings that both nodes have, and how a node picks its own from ROS's parameters."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from lidar_detection_py.compute.device import DEVICES
from lidar_detection_py.core.settings import Settings, likely_meant, setting

NodeConfigT = TypeVar("NodeConfigT", bound="NodeConfig")

_ROS_OWN = ("use_sim_time", "qos_overrides.", "start_type_description_service")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class NodeConfig(Settings):
    device: str = setting(
        "auto",
        "Where to compute. auto takes the GPU if one is usable.",
        when="Use cuda to fail if there is no GPU, or cpu to leave the GPU to others.",
        choices=DEVICES,
    )
    gpu: int = setting(
        0,
        "The index of the GPU to use, among the visible ones.",
        when="The machine has several GPUs.",
        at_least=0,
    )
    input_timeout: float = setting(
        2.0,
        "The node reports an error after this many seconds without input or results. It warns "
        "after a quarter of that.",
        when="Raise it for a lidar slower than about 2 Hz. Lower it to notice faults sooner.",
        above=0,
    )
    deskew: bool = setting(
        True,
        "Whether to correct for the lidar's motion during a sweep, using the cloud's point times.",
        when="Turn it off if the clouds are deskewed already but still have point times.",
    )

    @classmethod
    def of(cls: type[NodeConfigT], parameters: Mapping[str, object]) -> NodeConfigT:
        """Return the settings for a node's ROS parameters, with those of the files they name."""
        return cls().updated(cls._own(parameters))

    @classmethod
    def _own(cls, parameters: Mapping[str, object]) -> dict[str, object]:
        """Leave out what is meant for ROS or for other nodes, and warn of what looks misspelt."""
        known = cls.about()
        foreign = []
        for name in sorted(parameters.keys() - known.keys()):
            if name.startswith(_ROS_OWN):
                continue
            if meant := likely_meant(name, known):
                _log.warning("The parameter %r is ignored; is %r meant?", name, meant)
            else:
                foreign.append(name)
        if foreign:
            _log.info("These parameters are not this node's: %s", ", ".join(foreign))
        return {name: value for name, value in parameters.items() if name in known}
