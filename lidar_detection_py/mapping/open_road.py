"""Keeping odometry moving on an open road.

There NDT can stand still: the lidar's rings on the ground move with the vehicle, and so does the
traffic around it. The skyline does not, so it gives the distance driven, and NDT the rest.
"""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.local_map import Keyframe
from lidar_detection_py.localization.motion import Step
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.odometry import BARELY_MEASURED, LidarOdometry
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.mapping.skyline import (
    FEWEST_POINTS,
    Shift,
    has_changed,
    shift_onto,
    skyline_of,
)

SLOW = 0.3  # metres between two scans

_ANCHORS = 3
_ANCHOR_GAP = 2.0  # metres
_AT_ANCHOR = 0.25  # metres
_NEAR_ANCHOR = 1.0  # metres
_LEAST_WAY = 0.6  # metres, under which the skyline's noise hides the direction of travel
_SAME_VIEW = 0.1  # radians
_FEWEST_KEYFRAMES = 6  # until then, their rings on the ground look like faint features
_EVERY = 4  # of the slow scans, one is checked
_REFUTED = 0.5  # of the skyline's matches
_TOLERANCE = 0.2  # metres by which NDT may differ from the skyline
_LEAD = 20  # scans for which the skyline leads, once it has corrected NDT
_STEADY = 4  # positions over which the velocity is taken
_LONGEST_STEP = 0.25  # seconds. After more, the heading is too unsure to match skylines.


class Outcome(NamedTuple):
    """Where a scan is, and how well that is known."""

    fit: Fit
    is_measured: bool  # in every direction
    velocity: np.ndarray | None = None  # in odometry's frame, if the last step does not show it


class _Anchor(NamedTuple):
    """A scan whose pose was measured."""

    keyframe: Keyframe
    stood: list[float]  # the times of later scans that seemed to be taken from the same place


class _Match(NamedTuple):
    """A scan's pose by its skyline."""

    T_local_sensor: np.ndarray
    shift: Shift
    anchor: _Anchor

    @property
    def is_at_anchor(self) -> bool:
        return _distance(self.anchor, self.T_local_sensor) < _AT_ANCHOR

    @property
    def confirms(self) -> bool:
        """Whether it is where NDT or the prediction put it, within the skyline's noise."""
        return bool(np.linalg.norm(self.shift.xy) <= _TOLERANCE)

    @property
    def refutes(self) -> bool:
        """Whether it is so much the better that even a well measured fit must give way."""
        return self.shift.unshifted_share < _REFUTED


class OpenRoad:
    """Checks odometry's fits against the skylines of earlier scans.

    Attributes:
        stood: The times of scans that were not measured then, but have proved to be at rest.
    """

    def __init__(self, odometry: LidarOdometry) -> None:
        self.stood: set[float] = set()
        self._odometry = odometry
        self._anchors: collections.deque[_Anchor] = collections.deque(maxlen=_ANCHORS)
        self._track: collections.deque[tuple[float, np.ndarray]] = collections.deque(maxlen=_STEADY)
        self._slow_scans = 0
        self._lead = 0
        self._has_seen_motion = False  # NDT has, by itself, and the skyline agreed
        self._is_carried = False  # NDT holds on to the traffic, while the scenery passes

    def note(self, scan: MountedScan, time: float) -> None:
        """Take the scan that odometry has moved on to, if its pose is measured."""
        T_local_sensor = scan.sensor_pose(self._odometry.T_local_base)
        self._track.append((time, T_local_sensor[:3, 3]))
        if not self._anchors or _distance(self._anchors[-1], T_local_sensor) > _ANCHOR_GAP:
            self._anchors.append(_Anchor(Keyframe(scan.prepared, T_local_sensor), []))

    def check(
        self, scan: MountedScan, fit: Fit | None, predicted: Step, time: float
    ) -> Outcome | None:
        """Return where a scan is, given NDT's fit if there is one, or None if it has no place."""
        guess = scan.sensor_pose(self._odometry.T_local_base @ predicted.T_previous_current)
        is_leading = self._lead > 0
        self._lead -= 1
        if predicted.seconds > _LONGEST_STEP and not (is_leading and predicted.is_fresh):
            return self._unchecked(fit)

        is_doubted = is_leading or fit is None or _is_weak(fit)
        T_rough = fit.T_map_scan if fit else guess
        match = None
        if is_doubted or self._is_due(scan, T_rough):
            rough = Keyframe(scan.prepared, T_rough)
            match = self._match(rough, guess)
            self._is_carried = match is None and self._is_elsewhere(rough)

        if match and match.is_at_anchor and is_doubted:
            # The rings on a tunnel's roof match as well, so this proves nothing until it moves.
            match.anchor.stood.append(time)
            if fit and match.confirms:  # NDT is the more precise
                return Outcome(fit, is_measured=False)
            return self._by_skyline(scan, match, fit, time)
        if match and not match.is_at_anchor and (is_doubted or match.refutes):
            self._learn_from_motion(match, is_leading)
            return self._by_skyline(scan, match, fit, time)
        if fit and is_leading:  # NDT was wrong a moment ago, so the last speed is the better guess
            held = self._align_across(scan, guess, fit)
            return Outcome(held, is_measured=False) if held else None
        return self._unchecked(fit)

    def _learn_from_motion(self, match: _Match, is_leading: bool) -> None:
        """A skyline that moves is real, so it vouches for the earlier rest, and judges NDT."""
        self.stood.update(match.anchor.stood)
        match.anchor.stood.clear()
        if not match.confirms:
            self._lead = _LEAD
        elif not is_leading and _distance(match.anchor, match.T_local_sensor) > _LEAST_WAY:
            self._has_seen_motion = True

    def _unchecked(self, fit: Fit | None) -> Outcome | None:
        if fit is None:
            return None
        has_rings = len(self._odometry.local_map.keyframes) < _FEWEST_KEYFRAMES
        is_open = _is_weak(fit) if has_rings and not self._has_seen_motion else fit.degenerate
        return Outcome(fit, is_measured=not (is_open or self._is_carried))

    def _by_skyline(
        self, scan: MountedScan, match: _Match, fit: Fit | None, time: float
    ) -> Outcome | None:
        held = self._align_across(scan, match.T_local_sensor, fit)
        if held is None:
            return None
        return Outcome(held, not match.is_at_anchor, self._velocity_to(held, time))

    def _is_due(self, scan: MountedScan, T_local_sensor: np.ndarray) -> bool:
        """Look now and then at a vehicle that seems slow, as it may be moving with the traffic."""
        T_last = scan.sensor_pose(self._odometry.T_local_base)
        if transforms.separation(T_local_sensor, T_last)[0] > SLOW:
            self._is_carried = False
            return False
        self._slow_scans += 1
        return self._slow_scans % _EVERY == 1

    def _match(self, rough: Keyframe, guess: np.ndarray) -> _Match | None:
        """Try the oldest anchor first, since fewer steps add up fewer errors."""
        skyline = skyline_of(rough.points)
        if len(skyline) < FEWEST_POINTS:
            return None
        for anchor in self._anchors:
            # The anchor's own speed may have been unknown. At the same speed, both are bent alike.
            earlier = anchor.keyframe.scan
            earlier = earlier.moving_at(np.r_[rough.scan.twist[:3], earlier.twist[3:]])
            points = Keyframe(earlier, anchor.keyframe.T_local_sensor).points
            if shift := shift_onto(skyline, skyline_of(points)):
                T_local_sensor = transforms.shifted(
                    rough.T_local_sensor, np.r_[shift.xy, 0, 0, 0, 0]
                )
                # The rings on a long facade pull back to the anchor, however far away that is.
                expected = _distance(anchor, guess)
                if expected > _NEAR_ANCHOR and _distance(anchor, T_local_sensor) < expected / 2:
                    return None
                return _Match(T_local_sensor, shift, anchor)
        return None

    def _is_elsewhere(self, rough: Keyframe) -> bool:
        """Return whether a scan that seems to be at the last anchor has another skyline."""
        anchor = self._anchors[-1].keyframe
        metres, radians = transforms.separation(anchor.T_local_sensor, rough.T_local_sensor)
        if metres > _ANCHOR_GAP or radians > _SAME_VIEW:
            return False
        return has_changed(anchor.points, rough.points)

    def _align_across(self, scan: MountedScan, T_start: np.ndarray, fit: Fit | None) -> Fit | None:
        """Align from a pose, and keep its distance from the oldest anchor."""
        way = _way(self._anchors[0], T_start)
        held = np.diag([1.0, 1, 0, 0, 0, 0])
        if np.linalg.norm(way) > _LEAST_WAY:
            held[:2, :2] = np.outer(way, way) / (way @ way)
        again = self._odometry.align_held(scan, T_start, held)
        if again is None and fit:  # the traffic may have been most of what fitted
            return dataclasses.replace(fit, T_map_scan=T_start, twist=scan.prepared.twist)
        return again

    def _velocity_to(self, fit: Fit, time: float) -> np.ndarray | None:
        """Average over a few scans, since a correction of the position is no motion."""
        start, position = self._track[0]
        return (fit.T_map_scan[:3, 3] - position) / (time - start) if time > start else None


def _is_weak(fit: Fit) -> bool:
    return fit.degenerate or fit.least_ratio < BARELY_MEASURED


def _way(anchor: _Anchor, T_local_sensor: np.ndarray) -> np.ndarray:
    """Return the x and y from an anchor to a pose."""
    return T_local_sensor[:2, 3] - anchor.keyframe.T_local_sensor[:2, 3]


def _distance(anchor: _Anchor, T_local_sensor: np.ndarray) -> float:
    return float(np.linalg.norm(_way(anchor, T_local_sensor)))
