"""Aligning the scan of a hand-held sensor, which may have been swung far since the last one.

Coarse voxels would pull a narrow view to where it overlaps the map most, so many guesses on fine
voxels take their place: first of the turn, and then of the position.
"""

import itertools

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import NEAR, Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.search import distinct, misfit_of

_TURNS = np.radians(np.arange(-90, 91, 15))  # about the vertical
_NODS = np.radians([0, -20, 20])  # about the sensor's y axis
_SHIFTS = np.array([(x, y, 0) for x, y in itertools.product((0, -0.5, 0.5), repeat=2)])  # metres
_TURN_POINTS = 400
_SHIFT_POINTS = 1000
_ITERATIONS = 24
_SAME_TURN = 0.1  # radians
_FINALISTS = 3
_COST_PER_METRE = 0.05  # from the prediction: what a farther place must fit better by
_MOST_MISFIT = 0.6


def swung_fits(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    T_last: np.ndarray,
    guess: np.ndarray,
    reach: float,
) -> list[Fit]:
    """Return the fits that a swing can explain, likeliest first.

    Args:
        matcher: Aligns.
        voxel_map: A level map of the last scans.
        scan: Is aligned.
        T_last: The sensor's last pose.
        guess: Its predicted pose.
        reach: The metres from the guess within which it must be.
    """

    def metres_off(fit: Fit) -> float:
        return transforms.separation(fit.T_map_scan, guess)[0]

    def best_from(guesses: list[np.ndarray], points: int) -> list[np.ndarray]:
        fits = matcher.align_batch(voxel_map, scan, np.array(guesses), NEAR, _ITERATIONS, points)
        fits = [fit for fit in distinct(fits) if metres_off(fit) <= reach]
        fits.sort(key=lambda fit: _COST_PER_METRE * metres_off(fit) - fit.overlap_score - fit.score)
        return [fit.T_map_scan for fit in fits]

    unturned = _placed(T_last, guess[:3, 3])
    turned = [
        transforms.shifted(unturned @ transforms.from_xyz_rpy(pitch=nod), np.r_[np.zeros(5), turn])
        for nod, turn in itertools.product(_NODS, _TURNS)
    ]
    starts = _different_turns(best_from([guess, *turned], _TURN_POINTS))
    if not starts:
        return []
    starts += [_placed(T, guess[:3, 3] + shift) for T in starts for shift in _SHIFTS]

    costs = []
    for T in best_from(starts, _SHIFT_POINTS)[:_FINALISTS]:
        fit = matcher.refine(voxel_map, scan, T, prediction=guess)
        misfit = misfit_of(matcher, voxel_map, scan, fit)
        if misfit <= _MOST_MISFIT:
            costs.append((misfit + _COST_PER_METRE * metres_off(fit), fit))
    return [fit for _, fit in sorted(costs, key=lambda item: item[0])]


def _placed(T: np.ndarray, position: np.ndarray) -> np.ndarray:
    placed = T.copy()
    placed[:3, 3] = position
    return placed


def _different_turns(poses: list[np.ndarray]) -> list[np.ndarray]:
    """Return the first few poses whose attitudes differ."""
    kept: list[np.ndarray] = []
    for T in poses:
        if all(transforms.separation(T, other)[1] > _SAME_TURN for other in kept):
            kept.append(T)
    return kept[:_FINALISTS]
