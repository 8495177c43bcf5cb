"""Where the lidar is on the vehicle, and what to do with one that is on none."""

import time

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree

VEHICLE_FRAMES = ("base_link", "base_footprint")  # perhaps after a robot's prefix


class Mounting:
    """Looks up T_base_sensor. A bare lidar, whose TF has no vehicle, is its own base.

    Args:
        patience: Seconds of scans for which TF may be on its way, before a lidar counts as bare.
            It never does if the user named a base frame, or a stack relies on that frame.

    Attributes:
        frame: The frame whose pose is found: `base_frame`, or the bare lidar's.
    """

    def __init__(
        self, config: LocalizerNodeConfig, frames: TransformTree, health: Health, patience: float
    ) -> None:
        self.frame = config.base_frame
        self._config = config
        self._frames = frames
        self._health = health
        self._patience = patience
        is_default = config.base_frame == LocalizerNodeConfig.base_frame
        self._may_be_bare = is_default and config.stands_in_for == "none"
        self._first_miss: float | None = None

    @property
    def is_bare(self) -> bool:
        return self.frame != self._config.base_frame

    def of(self, sensor_frame: str, stamp: float) -> np.ndarray:
        """Return T_base_sensor, or raise InputError with the cure."""
        base_frame = self._config.base_frame
        try:
            T_base_sensor = self._frames.lookup(base_frame, sensor_frame, stamp, may_hold=True)
        except MissingTransformError as error:
            if not self._counts_as_bare(sensor_frame):
                raise InputError(f"{error}; publish it, or set base_frame") from None
            self.frame = sensor_frame
            problem = f"TF has no {base_frame}, so poses are those of {sensor_frame}"
            self._health.note("mounting", f"{problem}, and no TF is sent; see base_frame")
            return np.eye(4)
        self.frame = base_frame
        self._may_be_bare = False
        self._health.clear("mounting")
        return T_base_sensor

    def _counts_as_bare(self, sensor_frame: str) -> bool:
        if not self._may_be_bare or not sensor_frame:
            return False
        if self.is_bare and sensor_frame != self.frame:  # two lidars need TF between them
            return False
        of_a_vehicle = {*VEHICLE_FRAMES, self._config.odom_frame}
        if any(frame.rpartition("/")[2] in of_a_vehicle for frame in self._frames.frames()):
            return False
        if self._first_miss is None:
            self._first_miss = time.monotonic()
        return time.monotonic() - self._first_miss >= self._patience
