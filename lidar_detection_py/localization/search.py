"""Finding a scan with no good guess: align from many poses roughly, then from the best exactly."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.hypotheses import Area, Where, hypotheses
from lidar_detection_py.localization.maps.layout import STEEP
from lidar_detection_py.localization.maps.rays import piercing_share
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import NEAR, Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan

_ROUGH_POINTS = 400
_ROUGH_ITERATIONS = 24
_FINALISTS = 8
_SETTLED_OVERLAP = 0.7
_REVISITED = 3  # of the best places, that are tried again, turned, if none reaches that overlap
_SAME_METRES = 0.3
_SAME_RADIANS = 0.05

UNCONTESTED = 0.5  # the runner-up's share of the best score, below which misfits are not needed
_OUTSCORED = 0.6  # a place with less than this share of the best score is no rival
_OUTFITTED = 1.6  # nor is one with this many times the least misfit
_MISFIT_NOISE = 0.02
_RANGE_NOISE = 0.02  # metres
_UNMAPPED_WEIGHT = 0.2  # of a point beyond the map, against 1 for a point that contradicts it


class Place(NamedTuple):
    fit: Fit
    misfit: float  # see `misfit_of`; 0 if the place is uncontested
    runner_up: float  # the best score of any other place, as a share of this one's


def find_places(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    where: Where,
    is_possible: Callable[[Fit], bool] = lambda fit: True,
    rays: np.ndarray | None = None,
) -> list[Place]:
    """Return the distinct places where the scan fits about as well as anywhere, best first.

    Args:
        matcher: Aligns.
        voxel_map: Is searched.
        scan: Is searched for.
        where: An area, or the whole map.
        is_possible: Rules out fits for other reasons.
        rays: The points that were seen from the sensor's place, if not all of the scan's were.
    """
    all_fits = _best_fits(matcher, voxel_map, scan, where)

    def runner_up(fit: Fit) -> float:
        """A fit that is ruled out still shows how common the view is."""
        return max((other.score for other in all_fits if other is not fit), default=0) / fit.score

    fits = [fit for fit in all_fits if is_possible(fit)]
    if not fits:
        return []
    if all(fit.score < UNCONTESTED * fits[0].score for fit in fits[1:]):
        return [Place(fits[0], 0.0, runner_up(fits[0]))]
    places = [
        Place(fit, misfit_of(matcher, voxel_map, scan, fit, rays), runner_up(fit))
        for fit in fits
        if fit.score >= _OUTSCORED * fits[0].score
    ]
    places.sort(key=lambda place: place.misfit)
    limit = _OUTFITTED * places[0].misfit + _MISFIT_NOISE
    return [place for place in places if place.misfit <= limit]


def misfit_of(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    fit: Fit,
    rays: np.ndarray | None = None,
) -> float:
    """Return how much speaks against a fit. It tells similar places apart better than the score.

    It is the share of the non-ground points that are off their surface by more than its own
    roughness, plus the share of the rays that pass through a surface. Points beyond the map count
    for little.
    """
    matches = matcher.matches(voxel_map, scan, fit)
    matches = matches[np.abs(matches["normal"][:, 2]) <= STEEP]
    is_mapped = matches["thickness"] >= 0
    tolerances = _RANGE_NOISE / voxel_map.resolution + 1.5 * matches["thickness"]
    outliers = np.count_nonzero(is_mapped & (np.abs(matches["residual"]) > tolerances))
    unmapped = _UNMAPPED_WEIGHT * np.count_nonzero(~is_mapped)
    off_surface = (outliers + unmapped) / max(np.count_nonzero(is_mapped) + unmapped, 1)
    rays = scan.moving_at(fit.twist).deskewed() if rays is None else rays
    return float(off_surface) + piercing_share(voxel_map, rays, fit.T_map_scan)


def _best_fits(
    matcher: Matcher, voxel_map: VoxelMap, scan: PreparedScan, where: Where
) -> list[Fit]:
    area = where if isinstance(where, Area) else None
    least_score = 0.5 * matcher.config.min_score
    points = scan.cloud.on_host[:, :3].astype(np.float64)
    guesses = hypotheses(matcher, voxel_map, points, where)

    def roughly(starts: np.ndarray) -> list[Fit]:
        fits = matcher.align_batch(voxel_map, scan, starts, NEAR, _ROUGH_ITERATIONS, _ROUGH_POINTS)
        if area:
            fits = [fit for fit in fits if area.holds(fit.T_map_scan[:3, 3], 1) or fit.degenerate]
        return [fit for fit in fits if fit.score >= least_score]

    rough = distinct(roughly(guesses))
    if rough and rough[0].overlap_score < _SETTLED_OVERLAP:
        # Where a room is only partly mapped, its corners fit best when turned onto other corners.
        rough = distinct(rough + roughly(_quarter_turns(rough[:_REVISITED], voxel_map.resolution)))
    rough_poses = [fit.T_map_scan for fit in rough if fit.score >= UNCONTESTED * rough[0].score]

    starts = rough_poses[:_FINALISTS]
    if area:  # among many look-alikes, the nearest must not be left out
        starts += [area.T_map_sensor, *sorted(rough_poses[_FINALISTS:], key=area.remoteness)[:3]]
    prediction = area.T_map_sensor if area else None
    fits = [matcher.refine(voxel_map, scan, T, prediction=prediction) for T in starts]
    fits = [fit for fit in fits if not area or area.holds(fit.T_map_scan[:3, 3])]
    return distinct([fit for fit in fits if fit.score >= least_score and fit.score > 0])


def _quarter_turns(fits: list[Fit], step: float) -> np.ndarray:
    """Return each fit's pose turned by right angles, on the spot and one step to each side."""
    shifts = [(0, 0), (step, 0), (0, step), (-step, 0), (0, -step)]
    return np.array(
        [
            transforms.shifted(fit.T_map_scan, np.array([x, y, 0, 0, 0, turns * np.pi / 2]))
            for fit, (x, y), turns in itertools.product(fits, shifts, (1, 2, 3))
        ]
    )


def distinct(fits: list[Fit]) -> list[Fit]:
    """Return the best fit of each place, best first."""
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.score - 0.03 * fit.converged):
        gaps = (transforms.separation(fit.T_map_scan, other.T_map_scan) for other in kept)
        if all(metres > _SAME_METRES or radians > _SAME_RADIANS for metres, radians in gaps):
            kept.append(fit)
    return kept
