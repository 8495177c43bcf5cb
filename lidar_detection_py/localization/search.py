"""Finding a scan with no good guess: align from many poses roughly, then from the best exactly."""

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.hypotheses import Area, hypotheses
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import NEAR, Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan

_ROUGH_POINTS = 400
_ROUGH_ITERATIONS = 24
_FINALISTS = 8
_RIVAL = 0.85  # a place that scores this share of the best one's score is as likely
_CLEAR = 1.3  # times min_score
_SAME_METRES = 0.3
_SAME_RADIANS = 0.05


def find_places(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    R_level_sensor: np.ndarray,
    area: Area | None,
) -> list[Fit]:
    """Return the distinct places where the scan fits about as well as anywhere, best first.

    `R_level_sensor` is the sensor's rough tilt. With no area, the whole map is searched.
    """
    min_score = matcher.config.min_score
    points = scan.cloud.on_host[:, :3].astype(np.float64)
    guesses = hypotheses(matcher, voxel_map, points, R_level_sensor, area)
    rough = matcher.align_batch(voxel_map, scan, guesses, NEAR, _ROUGH_ITERATIONS, _ROUGH_POINTS)
    if area:
        rough = [fit for fit in rough if area.holds(fit.T_map_scan[:3, 3], 1) or fit.degenerate]
    rough = _distinct([fit for fit in rough if fit.score >= 0.5 * min_score])
    rough_poses = [fit.T_map_scan for fit in rough if fit.score >= 0.7 * rough[0].score]

    starts = rough_poses[:_FINALISTS]
    if area:  # among many look-alikes, the nearest must not be left out
        starts += [area.T_map_sensor, *sorted(rough_poses[_FINALISTS:], key=area.remoteness)[:3]]
    prediction = area.T_map_sensor if area else None
    fits = [matcher.refine(voxel_map, scan, T, prediction=prediction) for T in starts]
    fits = _distinct([fit for fit in fits if not area or area.holds(fit.T_map_scan[:3, 3])])
    if not fits or not matcher.trusts(fits[0]):
        return []
    best, *others = fits
    # A poor fit that others come close to is chance, as when just one long wall matches.
    if best.score < _CLEAR * min_score and others and others[0].score >= 0.75 * best.score:
        return []
    return [fit for fit in fits if fit.score >= _RIVAL * best.score]


def _distinct(fits: list[Fit]) -> list[Fit]:
    """Return the best fit of each place, best first."""
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.score - 0.03 * fit.converged):
        gaps = (transforms.separation(fit.T_map_scan, other.T_map_scan) for other in kept)
        if all(metres > _SAME_METRES or radians > _SAME_RADIANS for metres, radians in gaps):
            kept.append(fit)
    return kept
