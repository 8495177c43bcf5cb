"""What both pipelines share: their outlet, their settings' sources, and their health."""

import difflib
import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from lidar_detection_py.compute.device import DEVICES
from lidar_detection_py.core.settings import Settings, setting
from lidar_detection_py.messages import Fields

CLOUD, TENSORS, IMU = "~/input/pointcloud", "~/input/tensors", "~/input/imu"
TF, TF_STATIC = "/tf", "/tf_static"
CLOUD_TYPE, IMU_TYPE = "sensor_msgs/msg/PointCloud2", "sensor_msgs/msg/Imu"
TF_TYPE = "tf2_msgs/msg/TFMessage"
OK, WARN, ERROR = range(3)

_ROS_OWN = ("use_sim_time", "qos_overrides.", "start_type_description_service")
_log = logging.getLogger(__name__)


class Topic(NamedTuple):
    type: str
    latched: bool = False


class Outlet(Protocol):
    def wants(self, topic: str) -> bool: ...

    def send(self, topic: str, message: Fields | bytes) -> None: ...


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


class Health:
    """Present problems and the latest figures. Any thread may use it."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._problems: dict[str, tuple[int, str]] = {}
        self._unreported: dict[str, tuple[int, str]] = {}
        self._lock = threading.Lock()

    def note(self, subject: str, problem: Any, level: int = WARN) -> None:
        """Set the problem with a subject, or clear it with anything false."""
        with self._lock:
            if problem:
                self._problems[subject] = self._unreported[subject] = level, str(problem)
            else:
                self._problems.pop(subject, None)

    def count(self, name: str, more: int = 1) -> None:
        with self._lock:
            self.values[name] = self.values.get(name, 0) + more

    def report(self) -> dict[str, tuple[int, str]]:
        """Return the problems, worst first, with those that came and went since the last call."""
        with self._lock:
            problems, self._unreported = self._unreported | self._problems, {}
        return dict(sorted(problems.items(), key=lambda item: -item[1][0]))
