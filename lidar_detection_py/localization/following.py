"""Following a vehicle whose pose is known: by the map where odometry agrees, else by odometry."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import acceptance
from lidar_detection_py.localization.belief import Belief
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.covariance import Fix, deviation_of, fix_of, misfit_covariance
from lidar_detection_py.localization.creep import CreepWatch
from lidar_detection_py.localization.maps.rays import piercing_share
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.motion import Step
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import FINE, NEAR, WIDE, Matcher
from lidar_detection_py.localization.odometry import LidarOdometry
from lidar_detection_py.localization.relocation import LOOK_AROUND, Hint, Outcome, Relocator
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.swings import SWING

_SMALL_METRES = 1.0  # a correction of the prediction that needs no second look
_SMALL_RADIANS = 0.2
_SMOOTH = 0.1  # metres by which a correction may move the points, beyond twice the usual
_FIRM_SCORE_DROP = 0.88  # of the usual score
_SCORE_DROP = 0.8
_LOCKED = 0.35  # metres of standard deviation, within which no look-alike can hide
_DRIFTED = 0.15  # metres of standard deviation, beyond which large corrections are expected
_ALL_MAPPED = 0.9  # a score
_VAGUE = 0.09  # metres: a fix with a larger standard deviation could slip unnoticed
_PIERCING_NOISE = 0.02
_SCANT = 0.2  # a score
_POOR_FIT_GAIN = 0.05
_ROUGH_SPREAD = 2.5  # metres: a step that is less sure than this may mislead lidar odometry
_MEASURED_SPREAD = 1.3  # metres: a step as sure as this has come from the wheels
_CONTRADICTED = 0.5  # the overlap score below which the map speaks against a pose
_SWUNG = 0.75  # metres from the prediction within which a swung scan is believed
_AGREED = 0.6, 0.15  # metres and radians
NEARBY = 3.0, 0.35  # metres and radians: a map that is off by less may be wrong itself


class Progress(NamedTuple):
    """What one scan showed."""

    belief: Belief  # to go on from
    published: Belief
    T_previous_current: np.ndarray | None  # None if the pose does not follow from the last one
    fit: Fit  # on the map or on odometry's, for its twist and reach
    on_map: bool

    def with_rival(self, T_map_rival: np.ndarray) -> "Progress":
        belief = self.belief.with_rival(T_map_rival)
        return self._replace(belief=belief, published=self.published.with_rival(T_map_rival))


class Follower:
    """Carries a belief from scan to scan. A new one is made whenever the vehicle is found anew."""

    def __init__(
        self, matcher: Matcher, odometry: LidarOdometry, config: LocalizerConfig, first: Fit
    ) -> None:
        self._matcher = matcher
        self._odometry = odometry
        self._config = config
        self._relocator = Relocator(matcher, config)
        self._creep = CreepWatch()
        self._usual_score = first.score
        self._usual_shift = 0.0  # by which the map corrects the prediction
        self._usual_swing = 0.0
        self._is_firm = acceptance.is_firm(first, config.min_score)
        self._is_coasting = False
        self._is_disputed = False  # the map has lately put the vehicle elsewhere than odometry
        self.is_unique = False  # the last scan was searched for, and had no look-alike
        self.reason = ""  # why the last scan showed nothing

    def follow(
        self,
        voxel_map: VoxelMap | None,
        scan: MountedScan,
        belief: Belief,
        predicted: Step,
        guess: np.ndarray | None,
        timing: np.ndarray,
    ) -> Progress | None:
        """Return the progress, or None if neither the map nor odometry can place the scan.

        `guess` is a filter's T_map_base, and `timing` the covariance that unknown skew adds.
        """
        expected = belief.T_map_base @ predicted.T_previous_current if guess is None else guess
        # A search makes a gap on a slow computer, which must not call for the next search.
        may_trust = predicted.is_fresh or guess is not None or self.is_unique
        self.is_unique = False
        direct = None
        if voxel_map and may_trust and (self._is_firm or guess is not None):
            direct = self._align_directly(voxel_map, scan, expected, predicted, guess is not None)
            is_locked = direct and self._is_locked(direct, scan, belief)
            if (
                direct
                and is_locked
                and self._is_beyond_doubt(direct)
                and not acceptance.is_scant(direct, scan)
                and self._is_smooth(direct, scan, expected)
            ):
                return self._take(scan, direct, belief, predicted)

        if len(scan.prepared.cloud.on_host) < acceptance.FEWEST_POINTS:
            return None
        odometry_fit = self._odometry.align(scan, predicted) if predicted.is_fresh else None
        if predicted.is_fresh and predicted.seconds > SWING and not odometry_fit:
            odometry_fit = self._odometry.align_swung(scan, predicted._replace(spread=_SWUNG))
        # The map that could not place the last scan may be faulty here, so odometry tries harder.
        is_sought = predicted.is_fresh and self._is_coasting and not odometry_fit
        if is_sought:
            odometry_fit = self._odometry.search(scan, predicted)
        if odometry_fit and predicted.spread <= _ROUGH_SPREAD:
            return self._with_odometry(voxel_map, scan, belief, predicted, odometry_fit, timing)

        # Lidar odometry has failed or may be misled, so the map has the first word.
        searched = Outcome(None)
        if voxel_map:
            if may_trust and not direct:
                direct = self._align_directly(voxel_map, scan, expected, predicted, False)
            if (
                direct
                and odometry_fit
                and self._agree(direct, odometry_fit, scan, belief, predicted)
            ):
                return self._with_odometry(voxel_map, scan, belief, predicted, odometry_fit, timing)
            if direct and self._is_usual(direct, odometry_fit, scan, belief, predicted):
                return self._take_with_doubt(scan, direct, belief, predicted, odometry_fit)
            searched = self._search_within_reach(voxel_map, scan, expected, predicted)
            if searched.fit:
                return self._take_with_doubt(scan, searched.fit, belief, predicted, odometry_fit)
        if predicted.is_fresh and not is_sought and (odometry_fit or not searched.is_ambiguous):
            odometry_fit = self._odometry.search(scan, predicted) or odometry_fit
        if not odometry_fit:
            self._is_firm = False
            return None
        progress = self._with_odometry(voxel_map, scan, belief, predicted, odometry_fit, timing)
        if searched.candidate and not progress.on_map:  # odometry's word is no better
            return progress.with_rival(scan.base_pose(searched.candidate))
        return progress

    def _align_directly(
        self,
        voxel_map: VoxelMap,
        scan: MountedScan,
        expected: np.ndarray,
        predicted: Step,
        is_guess: bool,
    ) -> Fit | None:
        """Align with the map from the prediction. Return the fit if that changed little."""
        start = scan.sensor_pose(expected)
        if predicted.is_fresh or is_guess:
            fit = self._matcher.refine(voxel_map, scan.prepared, start, FINE)
            is_small = acceptance.is_within(fit.T_map_scan, start, _SMALL_METRES, _SMALL_RADIANS)
            return fit if is_small else None
        fit = self._matcher.refine(voxel_map, scan.prepared, start, WIDE)
        return fit if acceptance.is_firm(fit, self._config.min_score) else None

    def _is_beyond_doubt(self, fit: Fit) -> bool:
        return (
            acceptance.is_firm(fit, self._config.min_score)
            and fit.score >= _FIRM_SCORE_DROP * self._usual_score
            and fit.points >= acceptance.FEWEST_POINTS
            and deviation_of(fit) <= _VAGUE
            # With this score nothing is in view but the map, so odometry would measure no more.
            and (not fit.degenerate or fit.score >= _ALL_MAPPED)
        )

    def _is_locked(self, fit: Fit, scan: MountedScan, belief: Belief) -> bool:
        """Return whether the belief is too sure for a look-alike, along what the fit measures."""
        if belief.deviation <= _LOCKED:
            return True
        return belief.deviation_across(fix_of(fit, scan, self._config.epsilon)) <= _LOCKED

    def _is_smooth(self, fit: Fit, scan: MountedScan, expected: np.ndarray) -> bool:
        """Return whether the prediction was about as good as usual. A jump may be the map's."""
        metres, radians = transforms.separation(fit.T_map_scan, scan.sensor_pose(expected))
        swing = radians * fit.reach  # in metres, at the points
        # A hand-held lidar's turns are hard to predict, which must not excuse a jump in position.
        is_steady = metres <= _SMOOTH + 2 * self._usual_shift
        is_smooth = metres + swing <= _SMOOTH + 2 * (self._usual_shift + self._usual_swing)
        self._usual_shift += 0.2 * (metres - self._usual_shift)
        self._usual_swing += 0.2 * (swing - self._usual_swing)
        return is_steady and is_smooth

    def _agree(
        self, fit: Fit, odometry_fit: Fit, scan: MountedScan, belief: Belief, predicted: Step
    ) -> bool:
        """Return whether the map and lidar odometry differ by less than any look-alike would."""
        if odometry_fit.degenerate or not acceptance.is_supported(fit, self._config.min_score):
            return False
        step = self._odometry.step_of(scan, odometry_fit, predicted)
        by_odometry = belief.T_map_base @ step.T_previous_current
        return acceptance.is_within(scan.base_pose(fit), by_odometry, *_AGREED)

    def _is_usual(
        self, fit: Fit, odometry_fit: Fit | None, scan: MountedScan, belief: Belief, predicted: Step
    ) -> bool:
        """Return whether a fit is as good as those before it, or bears lidar odometry out."""
        if not self._matcher.trusts(fit) or fit.points < acceptance.FEWEST_POINTS:
            return False
        if odometry_fit:
            step = self._odometry.step_of(scan, odometry_fit, predicted)
            if not belief.moved(step).admits(fix_of(fit, scan, self._config.epsilon)):
                return self._is_beyond_doubt(fit)
        return fit.score >= _SCORE_DROP * self._usual_score and belief.deviation < 3 * _LOCKED

    def _search_within_reach(
        self, voxel_map: VoxelMap, scan: MountedScan, expected: np.ndarray, predicted: Step
    ) -> Outcome:
        """Look for a place that this one scan proves."""
        radius = predicted.reach if predicted.is_fresh else max(predicted.spread, LOOK_AROUND)
        hint = Hint(expected, radius - 1, 1 + radius / 4, predicted.is_fresh, predicted.reach)
        self._relocator.forget()
        outcome = self._relocator.find(voxel_map, scan, hint)
        self._relocator.forget()
        self.reason = outcome.reason
        self.is_unique = outcome.fit is not None and outcome.is_unique
        return outcome

    def _take(self, scan: MountedScan, fit: Fit, belief: Belief, predicted: Step) -> Progress:
        """Believe the map alone, also about how the vehicle has moved."""
        fix = fix_of(fit, scan, self._config.epsilon)
        if fit.degenerate:
            moved = belief.moved(predicted)._replace(T_map_base=fix.T_map_base)
            new = moved.corrected(fix)
        else:
            new = Belief(fix.T_map_base, fix.covariance)
        T_previous_current = transforms.inverse(belief.T_map_base) @ new.T_map_base
        if belief.T_map_rival is not None:
            new = new._replace(T_map_rival=belief.rival_after(T_previous_current))
            new = new.without_close_rival()
        self._note_fix(fit)
        # After coasting, a part of the change is the drift that is now taken out.
        is_motion = belief.deviation < _LOCKED or fit.degenerate
        return Progress(
            new, widened(new, fit), T_previous_current if is_motion else None, fit, True
        )

    def _take_with_doubt(
        self, scan: MountedScan, fit: Fit, belief: Belief, predicted: Step, odometry_fit: Fit | None
    ) -> Progress:
        """Believe the map, but keep in mind where lidar or wheel odometry has led, if nearby."""
        progress = self._take(scan, fit, belief, predicted)
        step = self._odometry.step_of(scan, odometry_fit, predicted) if odometry_fit else predicted
        by_odometry = belief.T_map_base @ step.T_previous_current
        is_nearby = acceptance.is_within(by_odometry, progress.belief.T_map_base, *NEARBY)
        if not odometry_fit and predicted.spread > _MEASURED_SPREAD:
            # Nothing else shows the motion, and the part of the map that fits may have been moved.
            is_partial = fit.overlap_score < acceptance.WHOLE_OVERLAP
            return progress.with_rival(by_odometry) if is_nearby and is_partial else progress
        if belief.deviation > _DRIFTED or not is_nearby:
            self._creep.forget()
            return progress
        return self._with_creep(progress, step, by_odometry)

    def _with_creep(self, progress: Progress, step: Step, T_map_odometry: np.ndarray) -> Progress:
        """Note the map's correction of a step. If such corrections add up, odometry is a rival."""
        rival = self._creep.note(
            step.T_previous_current, T_map_odometry, progress.belief.T_map_base, progress.fit.reach
        )
        return progress if rival is None else progress.with_rival(rival)

    def _with_odometry(
        self,
        voxel_map: VoxelMap | None,
        scan: MountedScan,
        belief: Belief,
        predicted: Step,
        odometry_fit: Fit,
        timing: np.ndarray,
    ) -> Progress:
        """Move the belief by lidar odometry, and correct it by the map if the two agree."""
        step = self._odometry.step_of(scan, odometry_fit, predicted)
        self._odometry.note_overlap(odometry_fit)
        self._relocator.move(step, is_measured=True)
        belief = belief.moved(step)
        scan = scan.moving_at(odometry_fit.twist)
        fix = self._fix_near(voxel_map, scan, belief, timing) if voxel_map else None
        if fix is None or _adds_nothing(fix, belief):
            self._is_firm = False
            self._is_coasting = True
            return Progress(belief, belief, step.T_previous_current, odometry_fit, False)

        corrected, published = self._corrected(belief, fix)
        published = widened(published, fix.fit)
        progress = Progress(corrected, published, step.T_previous_current, fix.fit, True)
        self._note_fix(fix.fit)
        if belief.deviation > _DRIFTED or odometry_fit.degenerate:
            self._creep.forget()
            return progress
        return self._with_creep(progress, step, belief.T_map_base)

    def _corrected(self, belief: Belief, fix: Fix) -> tuple[Belief, Belief]:
        """Return the belief to go on from, and the one to publish."""
        # A part of a map that is turned a little is metres off at its far end, so only the
        # heading tells a look-alike from a faulty map.
        if transforms.separation(fix.T_map_base, belief.T_map_base)[1] > NEARBY[1]:
            belief = belief._replace(T_map_rival=None)
        elif fix.fit.overlap_score < acceptance.FIRM_OVERLAP or deviation_of(fix.fit) > _VAGUE:
            belief = belief.with_rival()
            if belief.deviation_across(fix) <= _LOCKED and belief.admits(fix):
                # Poor fits could lead the belief away in small steps, so it follows them slowly.
                return belief.corrected(fix, _POOR_FIT_GAIN), belief.corrected(fix)
        elif self._is_disputed or not belief.admits(fix):
            belief = belief.with_rival()
        self._is_disputed = False
        belief = belief.corrected(fix)
        return belief, belief

    def _fix_near(
        self, voxel_map: VoxelMap, scan: MountedScan, belief: Belief, timing: np.ndarray
    ) -> Fix | None:
        """Return a fix that odometry agrees with, or one that overrules it with more evidence."""
        config = self._config
        start = scan.sensor_pose(belief.T_map_base)
        levels = FINE if belief.deviation < _LOCKED else NEAR
        fit = self._matcher.refine(voxel_map, scan.prepared, start, levels)
        fix = fix_of(fit, scan, config.epsilon)
        is_supported = acceptance.is_supported(fit, config.min_score)
        is_admitted = is_supported and belief.admits(fix, timing)
        if is_admitted and belief.deviation_across(fix) <= _LOCKED:
            return fix

        # The map is searched only where enough of the scan has anything to be compared with.
        is_mapped = fit.score >= 0.5 * fit.overlap_score > 0
        is_uncertain = belief.deviation > _LOCKED
        is_disputed = not is_admitted and acceptance.is_plausible(fit, config.min_score)
        self._is_disputed |= is_disputed and not is_uncertain
        if is_uncertain and (is_mapped or is_admitted) and not is_disputed:
            # A degenerate fit cannot be told from the same further along, so the nearest will do.
            may_take_nearest = is_admitted and fit.degenerate
            found = self._search_within_drift(voxel_map, scan, belief, timing, may_take_nearest)
        elif is_disputed or (is_mapped and fit.overlap_score < _CONTRADICTED):
            found = self._search_against_odometry(voxel_map, scan, belief)
        else:
            return None
        return fix_of(found, scan, config.epsilon) if found else None

    def _search_within_drift(
        self,
        voxel_map: VoxelMap,
        scan: MountedScan,
        belief: Belief,
        timing: np.ndarray,
        may_take_nearest: bool,
    ) -> Fit | None:
        """Lock on again, if just one of the places that the belief admits fits."""

        def is_admitted(fit: Fit) -> bool:
            return belief.admits(fix_of(fit, scan, self._config.epsilon), timing)

        deviation = belief.deviation
        hint = Hint(belief.T_map_base, 4 * deviation, 1 + 2 * deviation, may_take_nearest)
        return self._relocator.find(voxel_map, scan, hint, is_possible=is_admitted).fit

    def _search_against_odometry(
        self, voxel_map: VoxelMap, scan: MountedScan, belief: Belief
    ) -> Fit | None:
        """Overrule odometry, by a firm fit from several viewpoints that pierces no more walls."""
        rays = scan.prepared.deskewed()

        def is_better(fit: Fit) -> bool:
            if not acceptance.is_firm(fit, self._config.min_score):
                return False
            ours = piercing_share(voxel_map, rays, scan.sensor_pose(belief.T_map_base))
            return piercing_share(voxel_map, rays, fit.T_map_scan) <= ours + _PIERCING_NOISE

        hint = Hint.around(belief.T_map_base, 4 * belief.deviation)
        outcome = self._relocator.find(
            voxel_map, scan, hint, is_possible=is_better, needs_viewpoints=True
        )
        return outcome.fit

    def _note_fix(self, fit: Fit) -> None:
        self._usual_score += 0.3 * (fit.score - self._usual_score)
        self._is_firm = acceptance.is_firm(fit, self._config.min_score)
        self._is_coasting = False
        self._relocator.forget()


def _adds_nothing(fix: Fix, belief: Belief) -> bool:
    """Return whether so little is mapped here that odometry knows the pose better."""
    return fix.fit.score < _SCANT and fix.deviation > belief.deviation_across(fix)


def widened(belief: Belief, fit: Fit) -> Belief:
    """Return the belief as it is published, with the doubt that a poor fit adds."""
    more = misfit_covariance(fit)
    return (
        belief if isinstance(more, float) else belief._replace(covariance=belief.covariance + more)
    )
