"""What a fit must show to be believed.

No threshold on one score tells right from wrong: indoors, a wrong place may score 0.8 and a right
one at the map's edge 0.3. So the less else speaks for a pose, the more is asked of its fit.
"""

import enum
import math
from collections.abc import Callable

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.hypotheses import Area
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.search import Place

FEWEST_POINTS = 50

_FEWEST_INLIERS = 25
_GOOD_OVERLAP = 0.6
FIRM_OVERLAP = 0.7
WHOLE_OVERLAP = 0.75
_WHOLE_OVERLAP_IF_RIVALLED = 0.85
_FIRM = 1.3  # times min_score
_NARROW_SCORE = 0.7  # needed to start from a narrow view, which more places resemble
_NARROW_MISFIT = 0.115
_MOST_CONFLICT = 0.12
_MOST_CONFLICT_IF_RIVALLED = 0.1
_CLOSE_RIVAL = 0.8  # the runner-up's share of the score
_NO_CONFLICT = 0.085  # as at the right place on a real map
_PERFECT = 0.045
_CORNER_VIEW = 400  # non-ground inliers, as from the corner of a room
_RICH_VIEW = 550
_VAST_VIEW = 1000
_UNRIVALLED = 0.6  # the runner-up's share of the score
_LEAST_LEAD = 40  # non-ground inliers
_BASIN = 1.0, 0.15  # metres and radians
_SECTORS = 12


class Verdict(enum.Enum):
    CONTRADICTED = enum.auto()  # it fits the voxels, but not the map's points
    COMMON = enum.auto()  # the view is narrow and other places fit it in part, as with a corner
    LIKELY = enum.auto()
    CLEAR = enum.auto()  # this one scan settles it


def is_supported(fit: Fit, min_score: float) -> bool:
    """Enough for a pose that odometry agrees with. Points beyond the map do not count."""
    fits_where_mapped = fit.overlap_score >= _GOOD_OVERLAP and fit.inliers >= _FEWEST_INLIERS
    return fit.converged and (fit.score >= min_score or fits_where_mapped)


def is_firm(fit: Fit, min_score: float) -> bool:
    """Enough to follow without odometry's second opinion."""
    return fit.converged and fit.score >= _FIRM * min_score and fit.overlap_score >= FIRM_OVERLAP


def is_scant(fit: Fit, scan: MountedScan) -> bool:
    """Whether the view is so narrow and bare that a fault of the map could fill it unnoticed."""
    if fit.inliers >= _RICH_VIEW:
        return False
    return not _is_all_round(scan.prepared.cloud.on_host[:, :3], fit.T_map_scan)


def sees_all_round(scan: MountedScan) -> bool:
    return _is_all_round(scan.prepared.cloud.on_host[:, :3], scan.T_base_sensor)


def is_plausible(fit: Fit, min_score: float) -> bool:
    """Enough for a place that was searched for, once several viewpoints agree on it."""
    return fit.converged and fit.score >= min_score and fit.overlap_score >= 0.9 * _GOOD_OVERLAP


def is_clear(place: Place, points: np.ndarray, min_score: float) -> bool:
    """Enough for a place that was searched for, from this one scan alone, if nothing conflicts."""
    fit = place.fit
    if not is_plausible(fit, min_score):
        return False
    is_unrivalled = place.runner_up < _UNRIVALLED
    if _is_all_round(points, fit.T_map_scan):
        return is_firm(fit, min_score) or is_unrivalled
    is_rich = fit.inliers >= _RICH_VIEW
    is_best = place.misfit <= _NARROW_MISFIT and _leads(place)
    return fit.score >= _NARROW_SCORE and (is_unrivalled or is_rich or is_best)


def judge(
    place: Place,
    points: np.ndarray,
    min_score: float,
    conflict_of: Callable[[Fit], float],
) -> Verdict:
    """Return how far a place that was searched for can be believed.

    Args:
        place: The only one left.
        points: Those that were searched for.
        min_score: The setting.
        conflict_of: Compares them with the map's points, which is slow.
    """
    fit = place.fit
    is_narrow = not _is_all_round(points, fit.T_map_scan)
    clear = is_clear(place, points, min_score)
    if fit.inliers < _VAST_VIEW and (is_narrow or not clear):
        conflict = conflict_of(fit)
        if conflict > _allowed_conflict(place):
            return Verdict.CONTRADICTED
        clear |= conflict <= _NO_CONFLICT and fit.score >= _FIRM * min_score and _leads(place)
    if clear:
        return Verdict.CLEAR
    return Verdict.COMMON if is_narrow and place.runner_up >= _UNRIVALLED else Verdict.LIKELY


def refutes_rivals(places: list[Place], conflict_of: Callable[[Fit], float]) -> bool:
    """Whether the map's points bear out the first of several places, and none of the others."""
    first, *rivals = places
    if first.fit.inliers >= _VAST_VIEW or not _leads(first):
        return False
    least = conflict_of(first.fit)
    allowed = _allowed_conflict(first)
    if least > allowed:
        return False
    # Where one room fits perfectly, a little other furniture rules out the next.
    refuting = 2 * least + _PERFECT if least <= _PERFECT else max(allowed, 2 * least)
    return all(conflict_of(rival.fit) > refuting for rival in rivals)


def may_be_displaced(fit: Fit, area: Area, is_unique: bool) -> bool:
    """Whether a moved part of the map could have drawn a small view away from the expected pose.

    Farther away than this, the expected pose would have shown as a place of its own.
    """
    is_close = is_within(fit.T_map_scan, area.T_map_sensor, *_BASIN)
    least_overlap = WHOLE_OVERLAP if is_unique else _WHOLE_OVERLAP_IF_RIVALLED
    return is_close and fit.inliers < _VAST_VIEW and fit.overlap_score < least_overlap


def nearest(places: list[Place], area: Area) -> Place | None:
    """Return the only place, or one that is clearly the nearest to the area's centre."""
    first, *others = sorted(places, key=lambda place: area.remoteness(place.fit.T_map_scan))
    limit = 1.5 * area.remoteness(first.fit.T_map_scan)
    return None if others and area.remoteness(others[0].fit.T_map_scan) <= limit else first


def is_within(T_a: np.ndarray, T_b: np.ndarray, metres: float, radians: float) -> bool:
    distance, angle = transforms.separation(T_a, T_b)
    return distance <= metres and angle <= radians


def _allowed_conflict(place: Place) -> float:
    """The more surface fits, the less likely is chance, and so the more may have changed."""
    if place.runner_up >= _CLOSE_RIVAL:  # then chance explains most of that surface
        return _MOST_CONFLICT_IF_RIVALLED
    return _MOST_CONFLICT * max(1, place.fit.inliers / _CORNER_VIEW)


def _leads(place: Place) -> bool:
    """Whether a place explains a piece of furniture more than any other does."""
    return place.fit.inliers * (1 - place.runner_up) >= _LEAST_LEAD


def _is_all_round(points: np.ndarray, T_level_sensor: np.ndarray) -> bool:
    x, y = T_level_sensor[:2, :3] @ points.T
    sectors = np.arctan2(y, x) * _SECTORS // math.tau % _SECTORS
    counts = np.bincount(sectors.astype(int))
    return int(np.count_nonzero(counts > 0.01 * len(points))) > 0.6 * _SECTORS
