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
        patience: Seconds of scans for which TF may be on its way. After them a lidar counts as
            bare, unless the user named a base frame, or a stack relies on that frame. With None
            there is no wait, and no lidar is bare.

    Attributes:
        frame: The frame whose pose is found: `base_frame`, or the bare lidar's.
        is_awaited: Whether the last scan came while its mounting could still be on its way.
    """

    def __init__(
        self,
        config: LocalizerNodeConfig,
        frames: TransformTree,
        health: Health,
        patience: float | None,
    ) -> None:
        self.frame = config.base_frame
        self.is_awaited = False
        self._config = config
        self._frames = frames
        self._health = health
        self._patience = patience or 0.0
        is_default = config.base_frame == LocalizerNodeConfig.base_frame
        self._may_be_bare = patience is not None and is_default and config.stands_in_for == "none"
        self._first_scan: float | None = None

    @property
    def is_bare(self) -> bool:
        return self.frame != self._config.base_frame

    def waits_for(self, sensor_frame: str, stamp: float) -> bool:
        """Return whether to pass over a scan, since TF may not have been discovered yet."""
        if not self._patience:
            return False
        now = time.monotonic()
        if self._first_scan is None:
            self._first_scan = now
        is_early = now - self._first_scan < self._patience
        self.is_awaited = is_early and not self._is_mounted(sensor_frame, stamp)
        base_frame = self._config.base_frame
        problem = f"waiting up to {self._patience:g} s for TF from {base_frame} to {sensor_frame}"
        self._health.note("start", problem, when=self.is_awaited)
        if not self.is_awaited:
            self._patience = 0.0  # only the start is waited out
        return self.is_awaited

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
            root = self._frames.lineage(sensor_frame)[-1]  # any other frame has a parent already
            cure = f"for TF, set both base_frame:={root} and tf_mode:=map_base"
            self._health.note("mounting", f"{problem}, and no TF is sent; {cure}")
            return np.eye(4)
        self.frame = base_frame
        self._may_be_bare = False
        self._health.clear("mounting")
        return T_base_sensor

    def _is_mounted(self, sensor_frame: str, stamp: float) -> bool:
        try:
            self._frames.lookup(self._config.base_frame, sensor_frame, stamp, may_hold=True)
        except MissingTransformError:
            return False
        return True

    def _counts_as_bare(self, sensor_frame: str) -> bool:
        if not self._may_be_bare or not sensor_frame or self.is_awaited:
            return False
        if self.is_bare and sensor_frame != self.frame:  # two lidars need TF between them
            return False
        of_a_vehicle = {*VEHICLE_FRAMES, self._config.odom_frame}
        return all(frame.rpartition("/")[2] not in of_a_vehicle for frame in self._frames.frames())
