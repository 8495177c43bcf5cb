"""One unbroken stretch of odometry, with its loops."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.local_map import KEYFRAMES, Keyframe
from lidar_detection_py.localization.motion import (
    SHORT_GAP,
    Gyro,
    Instant,
    MotionModel,
    Step,
    twist_of_part,
)
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.odometry import LidarOdometry
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.swings import SWING, metres_off
from lidar_detection_py.mapping.loops import LoopCloser
from lidar_detection_py.mapping.open_road import SLOW, OpenRoad, Outcome
from lidar_detection_py.mapping.sweeps import Placement

_KEYFRAME_GAP = 0.15
_WIDE_RESOLUTION = 1.0  # metres
_TOP_SPEED = 45.0  # m/s
_HARDEST_BRAKING = 15.0  # m/s²
_FIRST_STEPS = 3
_DRIFT = 0.01  # of the distance: the most that odometry is taken to be off
_TURN_DRIFT = 0.05  # metres for each radian
_OPEN_DRIFT = 0.1  # of the distance, along a direction that the scene leaves open
_STEADY = 0.15  # seconds in which a hand's turn does not change by much
_EXPECTED = 1.0  # metres from the prediction
_DEVIATIONS = 3.0  # of the prediction, beyond which a fit is a jump
_JUMP_SCORE = 0.6
_THIN_SCORE = 0.3
_THIN_OVERLAP = 0.72
_STOOD_METRES = 0.1  # after a pause, a good fit this near shows that the vehicle has stood
_STOOD_SCORE = 0.7
_LONGEST_BLIND = 0.75  # seconds
_LEAST_SHARED_VIEW = math.radians(40)
_SECTOR = math.radians(2)
_SPEED_STEP = 0.5  # metres between two guesses of the first step
_SURPRISE = 0.85  # of the usual overlap score: below it, a better fit is looked for
_IDENTITY = np.eye(4)


class Followed(NamedTuple):
    """A scan whose pose odometry has found."""

    number: int
    nanoseconds: int
    now: Instant
    T_base_sensor: np.ndarray
    T_local_base: np.ndarray  # in the middle of the sweep
    twist: np.ndarray  # the sensor's, as alignment found it
    is_open: bool  # nothing measured its motion in some direction
    is_leap: bool  # so little joins it to the scans before it that its pose may be a look-alike
    node: int  # the latest in the pose graph


class Stretch:
    """Follows scans from the first that it is given. The base is the first lidar's frame.

    Attributes:
        followed: The scans that have a pose.
        surroundings: Points from the first keyframes, in odometry's frame.
    """

    def __init__(self, device: str, gyro: Gyro, R_level_base: np.ndarray) -> None:
        config = NdtConfig()
        self.followed: list[Followed] = []
        self.odometry = LidarOdometry(config, device, _KEYFRAME_GAP)
        self.odometry.restart(R_level_base)
        self._road = OpenRoad(self.odometry)
        self._loops = LoopCloser(config, device)
        self.graph = self._loops.graph
        self._motion = MotionModel(gyro, _TOP_SPEED)
        self._first_keyframes: list[Keyframe] = []
        self._last_scan: MountedScan | None = None
        self._has_missed = False  # the last scan got no pose
        self._reach = 1.0
        self._drift = 0.0
        self._usual_overlap = 0.7

    @property
    def surroundings(self) -> np.ndarray:
        return np.concatenate([keyframe.points for keyframe in self._first_keyframes])

    def set_resolution(self, resolution: float) -> None:
        """Choose the voxels' edge, in metres. It is the larger, the wider the scene is."""
        self.odometry.set_scene(resolution, is_wide=resolution >= _WIDE_RESOLUTION)

    def follow(self, number: int, nanoseconds: int, scan: MountedScan, now: Instant) -> bool:
        """Find a scan's pose. Return False if it has none."""
        predicted = self._motion.predict(now)
        if now.duration:
            scan = scan.moving_at(twist_of_part(predicted.twist, scan.T_base_sensor))
        outcome = None
        if self.followed:
            outcome = self._locate(scan, now, predicted)
            if outcome is None:
                self._has_missed = True
                return False
            scan = scan.moving_at(outcome.fit.twist)
        is_leap = outcome is not None and self._is_leap(scan, outcome.fit, predicted)
        self._has_missed = False
        self._advance(scan, now, predicted, outcome)

        is_open = outcome is not None and not outcome.is_measured
        if not is_open:
            self._road.note(scan, now.mid_sweep)
        pose = scan.T_base_sensor, self.odometry.T_local_base, scan.prepared.twist
        node = len(self.graph.map_poses) - 1
        self.followed.append(Followed(number, nanoseconds, now, *pose, is_open, is_leap, node))
        return True

    def finish(self) -> dict[int, Placement]:
        """Close the loops, and return the placements in odometry's first frame."""
        assert self._last_scan
        local_map = self.odometry.local_map
        T_local_sensor = self._last_scan.sensor_pose(self.odometry.T_local_base)
        last = Keyframe(self._last_scan.prepared, T_local_sensor)
        self._loops.add(local_map, last, self._reach, self._drift)
        self.graph.optimise()

        placements = {}
        for index, scan in enumerate(self.followed):
            if scan.now.mid_sweep in self._road.stood:
                self.followed[index] = scan._replace(is_open=False)
            T_map_sensor = self._corrected(scan.T_local_base @ scan.T_base_sensor, scan.node)
            placements[scan.number] = Placement(
                scan.nanoseconds, T_map_sensor, scan.now.middle, self._twist_of(index)
            )
        return placements

    def _locate(self, scan: MountedScan, now: Instant, predicted: Step) -> Outcome | None:
        """Align the scan. Unless wheels measure the distance, check that by the skyline."""
        has_wheels = now.T_odom_base is not None
        fit = self._align(scan, predicted, has_wheels)
        if fit and len(self.followed) == 1:
            if fit.degenerate and not has_wheels:
                fit = self._align_at_any_speed(scan, fit, predicted)
            if now.duration:
                fit = self._align_deskewed(scan, fit, predicted)
                scan = scan.moving_at(fit.twist)
        if has_wheels:
            return Outcome(fit, is_measured=True) if fit else None
        return self._road.check(scan, fit, predicted, now.mid_sweep)

    def _align(self, scan: MountedScan, predicted: Step, has_wheels: bool) -> Fit | None:
        """Try ever wider ways to find the scan, until one fits as well as scans usually do."""
        odometry = self.odometry
        guess = scan.sensor_pose(odometry.T_local_base @ predicted.T_previous_current)
        align_roughly = functools.partial(odometry.align, is_rough=True)
        attempts: list[Callable[[MountedScan, Step], Fit | None]]
        if predicted.seconds > SWING:
            attempts = [odometry.align_swung, align_roughly, odometry.search]
        elif predicted.seconds > _STEADY or self._motion.twist is None:
            attempts = [align_roughly, odometry.align_swung, odometry.search]
        else:
            attempts = [odometry.align, align_roughly, odometry.align_swung, odometry.search]

        T_last = scan.sensor_pose(odometry.T_local_base)
        possible = max(_EXPECTED, _DEVIATIONS * float(np.abs(predicted.bias[:3]).max()))
        # The first steps' speed may be wrong, and wheel odometry may jump when it is reset.
        may_veto_stop = len(self.followed) > _FIRST_STEPS and not has_wheels
        doubtful = []
        for attempt in attempts:
            fit = attempt(scan, predicted)
            if fit is None or (predicted.seconds > SWING and _is_thin(fit)):
                continue
            if may_veto_stop and _is_dead_stop(fit, T_last, predicted):
                continue
            metres = metres_off(fit, T_last, guess)
            # One corner of a room fits the next, so a jump must be the only explanation.
            is_proven = attempt == odometry.search and fit.score >= _JUMP_SCORE
            if fit.overlap_score >= _SURPRISE * self._usual_overlap:
                if metres <= possible or is_proven:
                    return fit
            elif metres <= _EXPECTED:  # a poorer fit is believed only where it was expected
                doubtful.append(fit)
        return max(doubtful, key=lambda fit: fit.overlap_score, default=None)

    def _is_leap(self, scan: MountedScan, fit: Fit, predicted: Step) -> bool:
        """Return whether a scan follows a gap, or is turned almost out of the last one's view."""
        if predicted.seconds <= SWING:
            return False
        T_last = scan.sensor_pose(self.odometry.T_local_base)
        metres, turn = transforms.separation(fit.T_map_scan, T_last)
        if not predicted.is_fresh:  # one stretch of a corridor fits the next
            return metres > _STOOD_METRES or fit.score < _STOOD_SCORE
        if self._has_missed and predicted.seconds > _LONGEST_BLIND:
            return True
        return fit.score < _JUMP_SCORE and _view_of(scan, T_last) - turn < _LEAST_SHARED_VIEW

    def _align_at_any_speed(self, scan: MountedScan, fit: Fit, predicted: Step) -> Fit:
        """Try each speed along an open direction. A motorway's few poles do not pull from afar."""
        direction = np.linalg.svd(fit.weak[:3, :3])[0][:, 0] @ self.odometry.T_local_base[:3, :3]
        T_previous_current = self.odometry.step_of(scan, fit, predicted).T_previous_current
        fits = []
        for metres in np.arange(-predicted.reach, predicted.reach, _SPEED_STEP):
            T = transforms.shifted(T_previous_current, np.r_[metres * direction, 0, 0, 0])
            fits.append(self.odometry.align(scan, predicted._replace(T_previous_current=T)))
        measured = [other for other in fits if other and not other.degenerate]
        # One that explains less of the scan is the next of a row of pillars or arches.
        return max([fit, *measured], key=lambda other: other.inliers)

    def _align_deskewed(self, scan: MountedScan, fit: Fit, predicted: Step) -> Fit:
        """Align the second scan again, now that the speed during the first is known."""
        first = self._last_scan
        assert first
        if not 0.01 < predicted.seconds < SHORT_GAP:
            return fit
        best = fit, first
        for _ in range(2):
            step = self.odometry.step_of(scan, fit, predicted)
            twist = transforms.log(step.T_previous_current) / predicted.seconds
            first = first.moving_at(twist_of_part(twist, first.T_base_sensor))
            self._start_from(first)
            moving = scan.moving_at(twist_of_part(twist, scan.T_base_sensor))
            again = self.odometry.align(moving, step)
            if again is None:
                break
            fit = again
            # Over a longer time the speed may have changed, so then the fit must improve.
            if predicted.seconds < _STEADY or fit.overlap_score > best[0].overlap_score:
                best = fit, first
        self._start_from(best[1])
        return best[0]

    def _start_from(self, first: MountedScan) -> None:
        self.odometry.restart(self.odometry.T_local_base[:3, :3])
        self.odometry.advance(first, _IDENTITY, None)
        self._first_keyframes = list(self.odometry.local_map.keyframes)

    def _advance(
        self, scan: MountedScan, now: Instant, predicted: Step, outcome: Outcome | None
    ) -> None:
        """Move odometry on to this scan, and look for a loop if it is a keyframe."""
        keyframes = self.odometry.local_map.keyframes
        latest = keyframes[-1] if keyframes else None
        self._last_scan = scan
        if outcome is None:
            self._motion.advance(now, predicted, None)
            self.odometry.advance(scan, _IDENTITY, None)
        else:
            fit = outcome.fit
            T_previous_current = self.odometry.step_of(scan, fit, predicted).T_previous_current
            T_steady = T_previous_current.copy()
            if outcome.velocity is not None:
                velocity = outcome.velocity @ self.odometry.T_local_base[:3, :3]
                T_steady[:3, 3] = velocity * predicted.seconds
            self._motion.advance(now, predicted, T_steady)
            self.odometry.advance(scan, T_previous_current, fit)
            self.odometry.note_overlap(fit)
            self._usual_overlap += 0.3 * (fit.overlap_score - self._usual_overlap)
            self._reach = fit.reach
            if fit.degenerate:
                self._drift += _OPEN_DRIFT * math.hypot(*T_previous_current[:3, 3].tolist())
        if keyframes[-1] is latest:
            return
        if latest:
            metres, radians = transforms.separation(
                keyframes[-1].T_local_sensor, latest.T_local_sensor
            )
            self._drift += _DRIFT * metres + _TURN_DRIFT * radians
        if len(self._first_keyframes) < KEYFRAMES:
            self._first_keyframes.append(keyframes[-1])
        self._loops.add(self.odometry.local_map, keyframes[-1], self._reach, self._drift)

    def _corrected(self, T_local_sensor: np.ndarray, node: int) -> np.ndarray:
        """Blend the corrections of the nodes before and after a scan."""
        if not self.graph.loops:
            return T_local_sensor
        nodes = node, node + 1
        before, after = (self.graph.correction(n) @ T_local_sensor for n in nodes)
        since, until = (
            sum(transforms.separation(T_local_sensor, self.graph.odometry_poses[n])) for n in nodes
        )
        share = since / (since + until + 1e-9)
        return transforms.shifted(before, share * transforms.difference(after, before))

    def _twist_of(self, index: int) -> np.ndarray:
        """Return the sensor's twist in a sweep: from the scans around it, if they are close."""
        scan = self.followed[index]
        before = self.followed[max(index - 1, 0)]
        after = self.followed[min(index + 1, len(self.followed) - 1)]
        seconds = after.now.mid_sweep - before.now.mid_sweep
        if not scan.now.duration or not 0.01 < seconds < 2 * _STEADY:
            return scan.twist
        motion = transforms.inverse(before.T_local_base) @ after.T_local_base
        return twist_of_part(transforms.log(motion) / seconds, scan.T_base_sensor)


def _is_dead_stop(fit: Fit, T_last: np.ndarray, predicted: Step) -> bool:
    """Return whether a fit stops faster than brakes can, as on traffic that keeps pace."""
    speed = math.hypot(*predicted.twist[:3].tolist())
    braking = min(predicted.seconds, speed / _HARDEST_BRAKING)
    shortest = speed * braking - _HARDEST_BRAKING * braking**2 / 2
    if not predicted.is_fresh or shortest < 2 * SLOW:
        return False
    return transforms.separation(fit.T_map_scan, T_last)[0] < SLOW


def _is_thin(fit: Fit) -> bool:
    """Return whether a scan has little in common with the last ones, and even that fits poorly."""
    return fit.score < _THIN_SCORE and fit.overlap_score < _THIN_OVERLAP


def _view_of(scan: MountedScan, T_level_sensor: np.ndarray) -> float:
    """Return the radians of the horizon in which a scan has points."""
    x, y, _ = T_level_sensor[:3, :3] @ scan.prepared.cloud.on_host[:, :3].T
    return _SECTOR * len(np.unique(np.arctan2(y, x) // _SECTOR))
