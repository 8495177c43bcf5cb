"""Finding the vehicle when its pose is unknown or rough, over as many scans as that takes."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import acceptance
from lidar_detection_py.localization.acceptance import Verdict
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.conflict import conflict_of
from lidar_detection_py.localization.hypotheses import Anywhere, Area, Where
from lidar_detection_py.localization.levelling import unusual_stances
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.motion import Step
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.search import Place, find_places
from lidar_detection_py.localization.witnesses import Witnesses

LOOK_AROUND = 20.0  # metres that must hold no look-alike, once the track is in doubt

_NEW_VIEW = 0.1  # radians by which the view must change, as a turn or as parallax
_PATIENCE = 10  # scans after which an unchanged view is searched for again
_HINT_METRES = 0.5  # a fit this near a given pose bears it out
_HINT_RADIANS = 0.12
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Hint:
    """Where to look."""

    T_map_base: np.ndarray
    radius: float
    climb: float = math.inf  # how far above or below
    may_take_nearest: bool = True  # of several places that fit
    reach: float = math.inf  # a place farther away than this needs several scans
    is_tentative: bool = False  # it is dropped if the first scan does not fit

    @classmethod
    def around(cls, T_map_base: np.ndarray, radius: float, reach: float = math.inf) -> "Hint":
        """Return the hint for a pose that is in doubt: a place must be the only one nearby."""
        radius = max(radius, LOOK_AROUND)
        return cls(T_map_base, radius, 1 + radius / 4, may_take_nearest=False, reach=reach)

    def area(self, scan: MountedScan, search_radius: float) -> Area:
        radius = min(1 + self.radius, search_radius)
        return Area(scan.sensor_pose(self.T_map_base), radius, self.climb)


class Outcome(NamedTuple):
    fit: Fit | None
    reason: str = ""  # why there is none
    is_ambiguous: bool = False  # several places fit well
    is_unique: bool = False  # no other place does
    is_partial: bool = False  # much of the surroundings contradicts the place
    candidate: Fit | None = None  # the one place that fits, even if that is not enough


class Relocator:
    """Searches, and remembers what earlier searches found and from where."""

    def __init__(self, matcher: Matcher, config: LocalizerConfig) -> None:
        self._matcher = matcher
        self._config = config
        self.forget()

    def forget(self) -> None:
        self._witnesses = Witnesses()
        self._T_searched_base: np.ndarray | None = None  # None: the motion since then is unknown
        self._scans_since = 0
        self._reach = 1.0
        self._is_urgent = False
        self._reason = ""
        self._goes_alone = False  # the next search is without the earlier scans
        self._stands_as_mounted = False  # it has been seen to, over a floor

    def move(self, step: Step, is_measured: bool) -> None:
        """Follow the vehicle to the next scan."""
        self._scans_since += 1
        self._witnesses.move(step)
        if self._T_searched_base is not None and is_measured:
            self._T_searched_base = self._T_searched_base @ step.T_previous_current
        else:
            self._T_searched_base = None

    def find(
        self,
        voxel_map: VoxelMap,
        scan: MountedScan,
        hint: Hint | None,
        surroundings: Callable[[], PreparedScan | None] = lambda: None,
        is_possible: Callable[[Fit], bool] = lambda fit: True,
        needs_viewpoints: bool = False,
    ) -> Outcome:
        """Search around a hint or the whole map, unless the view is the one last searched for.

        Args:
            voxel_map: Is searched.
            scan: The newest.
            hint: Where to look, or None for everywhere.
            surroundings: Gives the last scans joined in this one's frame, which fit fewer places.
            is_possible: Rules out fits for other reasons.
            needs_viewpoints: Believe no single scan, however clear.
        """
        is_new_view = self._is_new_view()
        if not (is_new_view or self._is_urgent or self._scans_since >= _PATIENCE):
            return Outcome(None, self._reason)
        is_first = not self._reason
        joined = None if is_first or self._goes_alone else surroundings()
        sought = joined or scan.prepared
        points = sought.cloud.on_host[:, :3]
        self._T_searched_base = _IDENTITY
        self._scans_since = 0
        self._reach = float(np.median(np.linalg.norm(points, axis=1)))
        self._is_urgent = False

        area = hint.area(scan, self._config.search_radius) if hint else None
        rays = scan.prepared.deskewed() if joined else None

        def search(where: Where) -> list[Place]:
            return find_places(self._matcher, voxel_map, sought, where, is_possible, rays)

        if area and area.climb < math.inf:  # around a tracked pose, whose tilt is known
            places = search(area)
        else:
            where = area or Anywhere(scan.T_base_sensor[:3, :3])
            places = self._search_held_any_way(search, where, scan)

        conflicts: dict[int, float] = {}  # a place that refutes its rivals is asked about twice

        def conflict(fit: Fit) -> float:
            if id(fit) not in conflicts:
                own_rays = scan.prepared.moving_at(fit.twist).deskewed() if rays is None else rays
                conflicts[id(fit)] = conflict_of(self._matcher, voxel_map, sought, fit, own_rays)
            return conflicts[id(fit)]

        outcome, place = self._choose(places, hint, area)
        if outcome.is_ambiguous and acceptance.refutes_rivals(places, conflict):
            places = places[:1]
            outcome, place = self._choose(places, hint, area)
        if place:
            fit = place.fit
            if joined:
                fit = self._matcher.refine(voxel_map, scan.prepared, fit.T_map_scan)
            min_score = self._config.min_score
            verdict = acceptance.judge(place, points, min_score, conflict)
            if needs_viewpoints and verdict is Verdict.CLEAR:
                verdict = Verdict.LIKELY
            # Among many searches, a clear one may be chance.
            may_settle = not joined and not self._goes_alone
            outcome = self._weigh(scan, fit, hint, verdict, is_new_view, may_settle)
            was_at_once = verdict is Verdict.CLEAR and may_settle
            is_partial = not was_at_once and place.fit.overlap_score < acceptance.WHOLE_OVERLAP
            if area:
                is_partial |= acceptance.may_be_displaced(place.fit, area, len(places) == 1)
            outcome = outcome._replace(
                is_unique=len(places) == 1, is_partial=is_partial, candidate=fit
            )
        else:
            self._witnesses.drop_candidate()
            # Where the vehicle has just entered the map, the earlier scans lie outside it.
            fits_nowhere = joined is not None and not outcome.is_ambiguous
            self._goes_alone = fits_nowhere and acceptance.sees_all_round(scan)
        self._reason = outcome.reason
        return outcome

    def _is_new_view(self) -> bool:
        if self._T_searched_base is None:
            return True
        metres, radians = transforms.separation(self._T_searched_base, _IDENTITY)
        return metres / self._reach + radians >= _NEW_VIEW

    def _search_held_any_way(
        self, search: Callable[[Where], list[Place]], where: Where, scan: MountedScan
    ) -> list[Place]:
        """Search as the lidar is mounted. Only if that is unclear, ask how it is held."""
        places = search(where)
        is_firm = len(places) == 1 and acceptance.is_firm(places[0].fit, self._config.min_score)
        if is_firm or self._stands_as_mounted:
            return places
        stances = unusual_stances(scan.prepared.deskewed(), scan.T_base_sensor)
        self._stands_as_mounted = not stances
        if not stances:
            return places
        return search(dataclasses.replace(where, stances=stances))

    def _choose(
        self, places: list[Place], hint: Hint | None, area: Area | None
    ) -> tuple[Outcome, Place | None]:
        """Return the one place worth weighing, or why there is none."""
        min_score = self._config.min_score
        where = f"within {area.radius:.0f} m of where it is expected" if area else "on the map"
        nowhere = Outcome(None, f"the scan fits nowhere {where}")
        if not places:
            return nowhere, None
        place: Place | None = places[0] if len(places) == 1 else None
        if hint and area and hint.may_take_nearest:
            place = acceptance.nearest(places, area)
            if place and _bears_out(place.fit, area, min_score):
                return nowhere, place
        if not any(acceptance.is_plausible(other.fit, min_score) for other in places):
            return nowhere, None
        if place is None or (place.fit.degenerate and not (hint and hint.may_take_nearest)):
            reason = f"the scan fits several places {where}; waiting for a clearer one"
            return Outcome(None, reason, is_ambiguous=True), None
        return nowhere, place if acceptance.is_plausible(place.fit, min_score) else None

    def _weigh(
        self,
        scan: MountedScan,
        fit: Fit,
        hint: Hint | None,
        verdict: Verdict,
        is_new_view: bool,
        may_settle: bool,
    ) -> Outcome:
        """Believe a place at once, or count it as one of several witnesses."""
        T_map_base = scan.base_pose(fit)
        is_near = not hint or acceptance.is_within(T_map_base, hint.T_map_base, hint.reach, math.pi)
        is_given = (
            hint is not None
            and hint.may_take_nearest
            and _bears_out(fit, hint.area(scan, math.inf), self._config.min_score)
        )
        is_clear = verdict is Verdict.CLEAR
        is_settled = is_clear and may_settle and not self._witnesses.objections_to(T_map_base)
        if is_near and (is_settled or is_given):
            return Outcome(fit)
        if verdict is Verdict.CONTRADICTED:
            self._witnesses.object_to(T_map_base)
            return Outcome(
                None, "the scan fits one place, but differs from the map there in detail"
            )

        is_agreed = self._witnesses.suffice_with(T_map_base, verdict, is_new_view)
        if is_agreed and fit.converged and not fit.degenerate:
            return Outcome(fit)
        self._is_urgent = is_clear
        awaited = "more scans" if is_clear else "other viewpoints"
        return Outcome(None, f"the scan fits one place; waiting for {awaited} to agree")


def carried(hint: Hint, step: Step) -> Hint:
    """Return a hint after the vehicle's next step, whose direction is as unsure as its heading."""
    growth = step.spread + math.hypot(*step.T_previous_current[:3, 3].tolist())
    return dataclasses.replace(
        hint,
        T_map_base=hint.T_map_base @ step.T_previous_current,
        radius=hint.radius + growth,
        climb=hint.climb + growth / 4,
    )


def _bears_out(fit: Fit, area: Area, min_score: float) -> bool:
    """Return whether a fit is right where the vehicle was said to be, and good enough for that."""
    is_there = acceptance.is_within(fit.T_map_scan, area.T_map_sensor, _HINT_METRES, _HINT_RADIANS)
    return is_there and acceptance.is_supported(fit, min_score)
