"""Broadcasting the pose on TF, without giving any frame a second parent."""

import collections
import math

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.health import ERROR, Health
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import TF
from lidar_detection_py.pipelines.transform_tree import TransformTree

_SECOND = 10**9
_LONGEST_SCAN_PERIOD = 2 * _SECOND
_RIVAL_REMEMBERED = 4.0  # seconds


class TfBroadcaster:
    """Sends map to odom, map to base or nothing, as `tf_mode` says."""

    def __init__(
        self, config: LocalizerNodeConfig, frames: TransformTree, outlet: Outlet, health: Health
    ) -> None:
        self._config = config
        self._frames = frames
        self._outlet = outlet
        self._health = health
        children = {"map_odom": config.odom_frame, "map_base": config.base_frame, "none": None}
        self._child = children[config.tf_mode]
        self._last_stamp: int | None = None  # of a pose
        self._valid_until = -_SECOND  # the latest stamp sent for map to odom
        self._sent_stamps: collections.deque[int] = collections.deque(maxlen=500)
        self._rival_stamp = -math.inf

    def send(self, stamp: int, T_map_base: np.ndarray, T_odom_base: np.ndarray | None) -> None:
        """Broadcast the pose of the scan at `stamp`, in nanoseconds."""
        elapsed = 0 if self._last_stamp is None else stamp - self._last_stamp
        self._last_stamp = stamp
        if elapsed < -_SECOND:  # a bag has looped
            self._valid_until = -_SECOND
        if self._child is None or self._has_other_parent(self._child, stamp):
            return
        if self._config.tf_mode == "map_base":
            self._publish([stamp], self._child, T_map_base)
        elif T_odom_base is not None:
            T_map_odom = T_map_base @ transforms.inverse(T_odom_base)
            self._publish(self._date_ahead(stamp, elapsed), self._child, T_map_odom)

    def watch_for_rival(self, message: TFMessage) -> None:
        """Look through a TFMessage for this broadcaster's link with a stamp that it never sent."""
        for entry in message.transforms:
            parent = geometry.frame_of(entry.header.frame_id)
            child = geometry.frame_of(entry.child_frame_id)
            if parent != self._config.map_frame or child != self._child:
                continue
            # A copy, since a frame on the other thread may be adding to them.
            if geometry.nanoseconds_of(entry.header) not in self._sent_stamps.copy():
                self._rival_stamp = geometry.seconds_of(entry.header)

    def report_rival(self, stamp: float) -> None:
        """Note whether another broadcaster was heard around `stamp`, in seconds."""
        problem = f"a second broadcaster sends {self._config.map_frame} to {self._child}"
        has_rival = abs(stamp - self._rival_stamp) < _RIVAL_REMEMBERED
        self._health.note("rival", problem, ERROR, when=has_rival)

    def _has_other_parent(self, child: str, stamp: int) -> bool:
        others = set(self._frames.parents_of(child, stamp / _SECOND)) - {self._config.map_frame}
        if others:
            problem = f"no TF is sent: {child} has the parent {min(others)}; see tf_mode"
            self._health.note("parent", problem, ERROR)
        else:
            self._health.clear("parent")
        return bool(others)

    def _date_ahead(self, stamp: int, elapsed: int) -> list[int]:
        """Return the stamps for map to odom. As AMCL's, it stays valid until past the next scan."""
        scan_period = min(max(elapsed, 0), _LONGEST_SCAN_PERIOD)
        until = stamp + scan_period + round(self._config.transform_tolerance * _SECOND)
        if stamp > self._valid_until:
            # After a break, lookups before `until` need an earlier transform to interpolate from.
            stamps = sorted({stamp, until})
        else:
            stamps = [max(until, self._valid_until + 1)]  # tf2 ignores a repeated stamp
        self._valid_until = stamps[-1]
        return stamps

    def _publish(self, stamps: list[int], child: str, T_map_child: np.ndarray) -> None:
        self._sent_stamps.extend(stamps)
        map_frame = self._config.map_frame
        entries = [geometry.transform(stamp, map_frame, child, T_map_child) for stamp in stamps]
        self._outlet.send(TF, {"transforms": entries})
