"""One unbroken run of scans: searching until the vehicle is found, then following it."""

import dataclasses
import math

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import acceptance
from lidar_detection_py.localization.belief import Belief
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.covariance import fix_of
from lidar_detection_py.localization.following import (
    NEARBY,
    Follower,
    Progress,
    widened,
)
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.motion import Gyro, Instant, MotionModel, Step
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.odometry import LidarOdometry
from lidar_detection_py.localization.relocation import Hint, Outcome, Relocator, carried
from lidar_detection_py.localization.scans import MountedScan, ScanPreparer

_TOO_FEW_POINTS = (
    f"fewer than {acceptance.FEWEST_POINTS} points of the scan are left after cropping"
)
_STALE = 2.0  # metres of travel after which a given pose no longer picks among look-alikes
_WIDENING = 4.0  # metres a second, of the search for a lost vehicle
_NEAR_GUESS = 2.0  # metres
_IDENTITY = np.eye(4)


class Trip:
    """Begins at the start, at `set_pose` or `relocalize`, and when time runs backwards.

    Args:
        hints: Where to look, in turn. With none, the whole map is searched.
        is_requested: The user asked for this start, so a filter's guess is not believed over it.
    """

    def __init__(
        self,
        matcher: Matcher,
        odometry: LidarOdometry,
        preparer: ScanPreparer,
        gyro: Gyro,
        config: LocalizerConfig,
        hints: list[Hint],
        is_requested: bool,
    ) -> None:
        self.motion = MotionModel(gyro, config.max_speed)
        self.hints = list(hints)
        self.belief: Belief | None = None
        self.has_begun = False
        self.has_tracked = False
        self.follows_guesses = False  # the last one was believed
        self.reason = ""  # why the last scan got no pose
        self._matcher = matcher
        self._odometry = odometry
        self._preparer = preparer
        self._config = config
        self._relocator = Relocator(matcher, config)
        self._follower: Follower | None = None
        self._believes_guesses = not is_requested
        self._given_radius = hints[0].radius if hints else 0.0
        self._has_missed_a_scan = False
        odometry.restart()

    def expected_pose(self, predicted: Step, guess: np.ndarray | None) -> np.ndarray | None:
        """Return roughly where the next scan will be looked for, or None for everywhere."""
        guess = self._believed(guess, predicted)
        if guess is not None:
            return guess
        if self.belief:
            return self.belief.T_map_base @ predicted.T_previous_current
        return self.hints[0].T_map_base if self.hints else None

    def locate(
        self,
        voxel_map: VoxelMap | None,
        scan: MountedScan,
        now: Instant,
        predicted: Step,
        guess: np.ndarray | None,
        timing: np.ndarray,
    ) -> Progress | None:
        """Return what the scan shows of the pose, or None and set `reason`."""
        guess = self._believed(guess, predicted)
        self.follows_guesses = guess is not None
        if self.belief and self._follower:
            progress = self._follower.follow(voxel_map, scan, self.belief, predicted, guess, timing)
            if progress:
                self._advance(scan, now, predicted, progress.T_previous_current, progress.fit)
                self.belief = progress.belief
                self._has_missed_a_scan = False
                return progress
            if _has_too_few_points(scan):
                self.reason = _TOO_FEW_POINTS
                return None
            self.reason = self._follower.reason
            # One scan may be spoilt, as by a passing truck. The next is tried from the last good.
            if predicted.is_fresh and not self._has_missed_a_scan:
                self._has_missed_a_scan = True
                return None
            self._lose(predicted)
        elif _has_too_few_points(scan):
            self.reason = _TOO_FEW_POINTS
            return None
        self.has_begun = True
        return self._search(voxel_map, scan, now, predicted, guess)

    def give_up(self, deviation: float) -> None:
        """Stop following, because the pose has become this uncertain."""
        assert self.belief
        self.hints = [Hint.around(self.belief.T_map_base, 4 * deviation)]
        self.belief = None

    def _believed(self, guess: np.ndarray | None, predicted: Step) -> np.ndarray | None:
        if guess is None:
            return None
        if self.belief:
            expected = self.belief.T_map_base @ predicted.T_previous_current
            limit = _NEAR_GUESS + 4 * self.belief.deviation
            if acceptance.is_within(guess, expected, limit, math.pi):
                self._believes_guesses = True
            elif predicted.is_fresh:
                return None
        return guess if self._believes_guesses else None

    def _lose(self, predicted: Step) -> None:
        """Turn the belief into a hint, since the motion from the last good scan is unknown."""
        assert self.belief
        radius = 4 * self.belief.deviation
        self.hints = [Hint.around(self.belief.T_map_base, radius, predicted.reach + radius)]
        self._odometry.restart(self.belief.T_map_base[:3, :3])
        self.belief = None

    def _search(
        self,
        voxel_map: VoxelMap | None,
        scan: MountedScan,
        now: Instant,
        predicted: Step,
        guess: np.ndarray | None,
    ) -> Progress | None:
        """Keep odometry going, and look for the scan together with those before it."""
        is_rough = self.motion.twist is None or not predicted.is_fresh
        odometry_fit = self._odometry.align(scan, predicted, is_rough)
        if odometry_fit:
            self._odometry.note_overlap(odometry_fit)
            step = self._odometry.step_of(scan, odometry_fit, predicted)
            scan = scan.moving_at(odometry_fit.twist)
            self._advance(scan, now, predicted, step.T_previous_current, odometry_fit)
        else:
            step = predicted._replace(spread=max(predicted.spread - 1, 0))
            self._advance(scan, now, predicted, None, None)
        self._relocator.move(step, is_measured=odometry_fit is not None)
        self._carry_hint(step)

        hint = self.hints[0] if self.hints else None
        if guess is not None:
            hint = dataclasses.replace(Hint.around(guess, 0), may_take_nearest=True)
        outcome = Outcome(None)
        if voxel_map:
            outcome = self._relocator.find(voxel_map, scan, hint, lambda: self._surroundings(scan))
        if outcome.fit is None:
            self.reason = outcome.reason
            if hint and hint.is_tentative:
                self.hints.pop(0)
                self._given_radius = self.hints[0].radius if self.hints else 0.0
                self._relocator.forget()
            return None
        return self._start_following(scan, outcome, hint)

    def _carry_hint(self, step: Step) -> None:
        if not self.hints:
            return
        hint = carried(self.hints[0], step)
        if self.has_tracked:  # it may have been carried off, which no odometry shows
            hint = dataclasses.replace(hint, radius=hint.radius + _WIDENING * abs(step.seconds))
        elif hint.radius > self._given_radius + _STALE:
            hint = dataclasses.replace(hint, may_take_nearest=False)
        self.hints[0] = hint

    def _surroundings(self, scan: MountedScan) -> PreparedScan | None:
        local_map = self._odometry.local_map
        if len(local_map.keyframes) < 2:
            return None
        T_sensor_local = transforms.inverse(scan.sensor_pose(self._odometry.T_local_base))
        earlier = transforms.apply(T_sensor_local, local_map.points()[::-1])
        return self._preparer.thinned(np.vstack([scan.prepared.deskewed(), earlier]))

    def _start_following(self, scan: MountedScan, outcome: Outcome, hint: Hint | None) -> Progress:
        fit = outcome.fit
        assert fit
        fix = fix_of(fit, scan, self._config.epsilon)
        # Along a direction that the scene leaves open, the hint is all that is known.
        deviation = max(min(hint.radius, self._config.search_radius) if hint else 0, 1.0)
        unmeasured = fix.weak * np.repeat([deviation, 0.1 * deviation], 3)
        self.belief = Belief(fix.T_map_base, fix.covariance + unmeasured @ unmeasured.T)
        # The part that fits may be what has been moved, and the hint right.
        if (
            hint
            and outcome.is_partial
            and acceptance.is_within(fix.T_map_base, hint.T_map_base, *NEARBY)
        ):
            self.belief = self.belief._replace(T_map_rival=hint.T_map_base)
        self._follower = Follower(self._matcher, self._odometry, self._config, fit)
        self._follower.is_unique = outcome.is_unique
        self._relocator.forget()
        self.hints = []
        self.has_tracked = True
        self._has_missed_a_scan = False
        if len(self._odometry.local_map.keyframes) == 1:  # now its tilt and twist are known
            self._odometry.restart(fix.T_map_base[:3, :3])
            self._odometry.advance(scan, _IDENTITY, fit)
        return Progress(self.belief, widened(self.belief, fit), None, fit, True)

    def _advance(
        self,
        scan: MountedScan,
        now: Instant,
        predicted: Step,
        T_previous_current: np.ndarray | None,
        fit: Fit | None,
    ) -> None:
        """Move both kinds of odometry on to this scan. Unknown motion starts them afresh."""
        self.motion.advance(now, predicted, T_previous_current)
        if T_previous_current is None:
            self._odometry.restart(self._odometry.T_local_base[:3, :3])
            T_previous_current = _IDENTITY
        self._odometry.advance(scan, T_previous_current, fit)


def _has_too_few_points(scan: MountedScan) -> bool:
    return len(scan.prepared.cloud.on_host) < acceptance.FEWEST_POINTS
