"""Broadcasting the pose on TF, without giving any frame a second parent."""

import collections
import math
import threading

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import cdr, geometry
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.health import ERROR, Health
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import TF
from lidar_detection_py.pipelines.transform_tree import (
    SAME_TIME,
    MissingTransformError,
    TransformTree,
)

_SECOND = 10**9
_LONGEST_SCAN_PERIOD = 2 * _SECOND
_RIVAL_REMEMBERED = 4.0  # seconds
_LATEST_ODOMETRY = 1.5  # seconds by which it may trail the scans without a warning
_MOST_WAITING = 100  # poses


class TfBroadcaster:
    """Sends map to odom, map to base or nothing, as `tf_mode` says.

    A pose waits here for the odometry at its stamp, so one thread may `send` while another calls
    `catch_up`.
    """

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
        self._scan_period = 0
        self._waiting: collections.deque[tuple[int, np.ndarray]] = collections.deque(
            maxlen=_MOST_WAITING
        )
        self._lock = threading.Lock()
        self._valid_until = -_SECOND  # the latest stamp sent for map to odom
        self._sent_stamps: collections.deque[int] = collections.deque(maxlen=500)
        self._served_stamp = -math.inf  # of the last pose that found its odometry, in seconds
        self._rival_stamp = -math.inf

    def send(self, stamp: int, T_map_base: np.ndarray) -> None:
        """Broadcast the pose of the scan at `stamp`, in nanoseconds, now or when odometry comes."""
        with self._lock:
            elapsed = 0 if self._last_stamp is None else stamp - self._last_stamp
            self._last_stamp = stamp
            self._scan_period = min(max(elapsed, 0), _LONGEST_SCAN_PERIOD)
            if elapsed < -_SECOND:  # a bag has looped
                self._valid_until = -_SECOND
                self._waiting.clear()
            if self._child is None or self._has_other_parent(self._child, stamp):
                return
            if self._config.tf_mode == "map_base":
                self._publish([stamp], self._child, self._as_sent(T_map_base))
                return
            self._waiting.append((stamp, T_map_base))
        self.catch_up()
        self._report_odometry(stamp / _SECOND)

    def catch_up(self) -> None:
        """Send map to odom for the newest waiting pose that the odometry has reached."""
        if not self._waiting:
            return
        with self._lock:
            reach = self._odometry_reach() + SAME_TIME
            reached = []
            while self._waiting and self._waiting[0][0] / _SECOND <= reach:
                reached.append(self._waiting.popleft())
            if not reached:
                return
            stamp, T_map_base = reached[-1]
            T_odom_base = self.odometry_at(stamp / _SECOND)
            if T_odom_base is None:
                return
            T_map_odom = self._as_sent(T_map_base) @ transforms.inverse(self._as_sent(T_odom_base))
            self._publish(self._date_ahead(stamp), self._config.odom_frame, T_map_odom)
            self._served_stamp = stamp / _SECOND

    def odometry_at(self, stamp: float) -> np.ndarray | None:
        """Return T_odom_base at a stamp in seconds, or None if TF lacks it. It never waits."""
        if not self._has_odometry():
            return None
        config = self._config
        try:
            return self._frames.lookup(config.odom_frame, config.base_frame, stamp, may_wait=False)
        except MissingTransformError:
            return None

    def watch_for_static_rival(self, message: TFMessage) -> None:
        """Look through a message of /tf_static for this broadcaster's link, which never expires."""
        link = (self._config.map_frame, self._child)
        if any(geometry.link_of(entry) == link for entry in message.transforms):
            problem = (
                f"a second broadcaster sends {link[0]} to {link[1]} on /tf_static; "
                "stop it, and start this node again"
            )
            self._health.note("static_rival", problem, ERROR)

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

    def _has_odometry(self) -> bool:
        # A path through the map frame would feed this node's own pose back to it.
        return self._config.odom_frame in self._frames.lineage(self._config.base_frame)

    def _odometry_reach(self) -> float:
        if not self._has_odometry():
            return -math.inf
        return self._frames.newest_stamp(self._config.odom_frame, self._config.base_frame)

    def _report_odometry(self, stamp: float) -> None:
        odom = self._config.odom_frame
        base = self._config.base_frame
        if self._has_odometry():
            cause = f"TF has no {odom} to {base} at the input's stamp"
        else:
            cause = f"TF has no {odom!r} above {base!r}"
        problem = f"{cause}, so no TF is sent; if there is no odometry, set tf_mode to map_base"
        is_on_its_way = 0 <= stamp - self._odometry_reach() <= _LATEST_ODOMETRY
        is_served = abs(stamp - self._served_stamp) <= _LATEST_ODOMETRY
        self._health.note("odometry", problem, when=not (is_on_its_way or is_served))

    def _as_sent(self, T: np.ndarray) -> np.ndarray:
        """With `planar_tf`, keep only x, y and the heading."""
        if not self._config.planar_tf:
            return T
        return transforms.from_xyz_rpy(T[0, 3], T[1, 3], yaw=math.atan2(T[1, 0], T[0, 0]))

    def _date_ahead(self, stamp: int) -> list[int]:
        """Return the stamps for map to odom. As AMCL's, it stays valid until past the next scan."""
        newest_scan = max(stamp, self._last_stamp or 0)  # later, if the odometry trails
        until = newest_scan + self._scan_period + round(self._config.transform_tolerance * _SECOND)
        if stamp > self._valid_until:
            # After a break, lookups before `until` need an earlier transform to interpolate from.
            stamps = sorted({stamp, until})
        else:
            stamps = [max(until, self._valid_until + 1)]  # tf2 ignores a repeated stamp
        self._valid_until = stamps[-1]
        return stamps

    def _publish(self, stamps: list[int], child: str, T_map_child: np.ndarray) -> None:
        self._sent_stamps.extend(stamps)
        self._outlet.send(TF, cdr.tf_message(stamps, self._config.map_frame, child, T_map_child))
