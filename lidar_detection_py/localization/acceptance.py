"""Deciding which place, if any, a scan is believed to be from."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.hypotheses import Area
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.motion import Prediction
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.search import find_places

_SMALL_METRES, _SMALL_RADIANS = 1.0, 0.2  # a correction that needs no second look
_SCORE_DROP = 0.8
_LOOK_AROUND = 20.0  # metres that must hold no look-alike, once the track is broken
_AGREEING_SCANS = 3
_NO_FIT = "the scan fits nowhere"
FEWEST_POINTS = 50
TOO_FEW_POINTS = f"fewer than {FEWEST_POINTS} points of the scan are left after cropping"


class Verdict(NamedTuple):
    fit: Fit | None
    reason: str = ""  # why there is none
    jumped: bool = False  # the pose does not follow from the last one


class Acceptance:
    """Judges each scan in the light of the scans before it."""

    def __init__(self, matcher: Matcher, max_speed: float, search_radius: float) -> None:
        self._matcher, self._max_speed, self._search_radius = matcher, max_speed, search_radius
        self._usual_score, self._is_broken = 0.0, False
        self._far_fits: list[tuple[float, Fit]] = []

    def anywhere(
        self, voxel_map: VoxelMap, scan: PreparedScan, R_level_sensor: np.ndarray
    ) -> Verdict:
        places = find_places(self._matcher, voxel_map, scan, R_level_sensor, None)
        if len(places) > 1 or (places and places[0].degenerate):
            return Verdict(None, "the scan fits several places; waiting for a clearer one")
        return self._note(
            Verdict(places[0], jumped=True) if places else Verdict(None, f"{_NO_FIT} on the map")
        )

    def near_given_pose(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        T_map_sensor: np.ndarray,
        radius: float,
        unrivalled: bool,
    ) -> Verdict:
        """Take the likely place nearest to a pose whose heading and height may be anything."""
        area = Area(T_map_sensor, min(radius, self._search_radius), math.inf)
        places = find_places(self._matcher, voxel_map, scan, T_map_sensor[:3, :3], area)
        if not places:
            return Verdict(None, f"{_NO_FIT} within {area.radius:.0f} m of the given pose")
        fit = _choose(places, area, may_take_nearest=not unrivalled)
        if fit is None:
            return Verdict(None, f"the scan fits {len(places)} places near the given pose")
        return self._note(Verdict(fit, jumped=True))

    def follow(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        T_map_sensor: np.ndarray,
        prediction: Prediction,
        stamp: float,
    ) -> Verdict:
        matcher = self._matcher
        if prediction.is_fresh:
            fit = matcher.refine(voxel_map, scan, T_map_sensor)
            metres, radians = transforms.separation(fit.T_map_scan, T_map_sensor)
            is_small = metres <= _SMALL_METRES and radians <= _SMALL_RADIANS
            is_usual = fit.score >= _SCORE_DROP * self._usual_score and fit.points >= FEWEST_POINTS
            if matcher.trusts(fit) and is_small and is_usual:
                return self._note(Verdict(fit))
        if len(scan.cloud.on_host) < FEWEST_POINTS:
            return Verdict(None, TOO_FEW_POINTS)
        return self._note(self._widen(voxel_map, scan, T_map_sensor, prediction, stamp))

    def _widen(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        T_map_sensor: np.ndarray,
        prediction: Prediction,
        stamp: float,
    ) -> Verdict:
        is_unbroken = prediction.is_fresh and not self._is_broken
        radius = prediction.reach if is_unbroken else max(prediction.spread, _LOOK_AROUND)
        radius = min(radius, self._search_radius)
        area = Area(T_map_sensor, radius, climb=1 + 0.25 * radius)
        places = find_places(self._matcher, voxel_map, scan, T_map_sensor[:3, :3], area)
        far_fits, self._far_fits = self._far_fits, []
        if not places:
            return Verdict(None, f"{_NO_FIT} within {radius:.0f} m of the prediction")
        fit = _choose(places, area, may_take_nearest=is_unbroken)
        if fit is None:
            return Verdict(None, f"the scan fits {len(places)} places near the prediction")
        if _distance(fit.T_map_scan, T_map_sensor) <= prediction.reach:
            return Verdict(fit)

        self._far_fits = [
            (then, other)
            for then, other in far_fits
            if stamp - then > 0
            and _distance(fit.T_map_scan, other.T_map_scan) <= self._max_speed * (stamp - then)
        ] + [(stamp, fit)]
        if len(self._far_fits) < _AGREEING_SCANS:
            return Verdict(None, "the scan fits far from the prediction; waiting for more to agree")
        return Verdict(fit, jumped=True)

    def _note(self, verdict: Verdict) -> Verdict:
        self._is_broken = verdict.fit is None
        if verdict.fit:
            weight = 1 if verdict.jumped or not self._usual_score else 0.3
            self._usual_score += weight * (verdict.fit.score - self._usual_score)
            self._far_fits = []
        return verdict


def _choose(places: list[Fit], area: Area, may_take_nearest: bool) -> Fit | None:
    """Return the only place, or one that is clearly the nearest."""
    fit, *others = sorted(places, key=lambda fit: area.remoteness(fit.T_map_scan))
    if others and not (
        may_take_nearest
        and area.remoteness(others[0].T_map_scan) > 1.5 * area.remoteness(fit.T_map_scan)
    ):
        return None
    return fit


def _distance(T_a: np.ndarray, T_b: np.ndarray) -> float:
    return math.dist(T_a[:3, 3], T_b[:3, 3])
