"""What a fit must show to be believed.

No threshold on one score tells right from wrong: indoors, a wrong place may score 0.8 and a right
one at the map's edge 0.3. So the less else speaks for a pose, the more is asked of its fit.
"""

import math

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.hypotheses import Area
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.search import Place

FEWEST_POINTS = 50

_FEWEST_INLIERS = 25
_GOOD_OVERLAP = 0.6
FIRM_OVERLAP = 0.7
_FIRM = 1.3  # times min_score
_NARROW_SCORE = 0.7  # needed to start from a narrow view, which more places resemble
_NARROW_MISFIT = 0.115
_MOST_NARROW_MISFIT = 0.2
_RICH_VIEW = 550  # non-ground inliers: more surface than the corner of a room has
_UNRIVALLED = 0.6  # the runner-up's share of the score
_SECTORS = 12


def is_supported(fit: Fit, min_score: float) -> bool:
    """Enough for a pose that odometry agrees with. Points beyond the map do not count."""
    fits_where_mapped = fit.overlap_score >= _GOOD_OVERLAP and fit.inliers >= _FEWEST_INLIERS
    return fit.converged and (fit.score >= min_score or fits_where_mapped)


def is_firm(fit: Fit, min_score: float) -> bool:
    """Enough to follow without odometry's second opinion."""
    return fit.converged and fit.score >= _FIRM * min_score and fit.overlap_score >= FIRM_OVERLAP


def is_plausible(fit: Fit, min_score: float) -> bool:
    """Enough for a place that was searched for, once several viewpoints agree on it."""
    return fit.converged and fit.score >= min_score and fit.overlap_score >= 0.9 * _GOOD_OVERLAP


def is_clear(
    place: Place, points: np.ndarray, R_level_sensor: np.ndarray, min_score: float
) -> bool:
    """Enough for a place that was searched for, from this one scan alone."""
    fit = place.fit
    if not is_plausible(fit, min_score):
        return False
    is_unrivalled = place.runner_up < _UNRIVALLED
    if _is_all_round(points @ R_level_sensor.T):
        return fit.score >= _FIRM * min_score or is_unrivalled
    is_rich = fit.inliers >= _RICH_VIEW
    is_best = place.misfit <= _NARROW_MISFIT and place.runner_up < 1
    return fit.score >= _NARROW_SCORE and (is_unrivalled or is_rich or is_best)


def is_common(place: Place, points: np.ndarray, R_level_sensor: np.ndarray) -> bool:
    """Whether the view is narrow and other places fit it in part, as with the corner of a room."""
    return place.runner_up >= _UNRIVALLED and not _is_all_round(points @ R_level_sensor.T)


def is_contradicted(place: Place, points: np.ndarray, R_level_sensor: np.ndarray) -> bool:
    """Whether too much of a narrow view speaks against a place for it to count as a witness."""
    if place.fit.inliers >= _RICH_VIEW and place.fit.score >= _GOOD_OVERLAP:
        return False
    return place.misfit > _MOST_NARROW_MISFIT and not _is_all_round(points @ R_level_sensor.T)


def nearest(places: list[Place], area: Area) -> Place | None:
    """Return the only place, or one that is clearly the nearest to the area's centre."""
    first, *others = sorted(places, key=lambda place: area.remoteness(place.fit.T_map_scan))
    limit = 1.5 * area.remoteness(first.fit.T_map_scan)
    return None if others and area.remoteness(others[0].fit.T_map_scan) <= limit else first


def is_within(T_a: np.ndarray, T_b: np.ndarray, metres: float, radians: float) -> bool:
    distance, angle = transforms.separation(T_a, T_b)
    return distance <= metres and angle <= radians


def _is_all_round(points: np.ndarray) -> bool:
    sectors = np.arctan2(points[:, 1], points[:, 0]) * _SECTORS // math.tau % _SECTORS
    counts = np.bincount(sectors.astype(int))
    return int(np.count_nonzero(counts > 0.01 * len(points))) > 0.6 * _SECTORS
