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

SWING = 0.3  # seconds in which a hand can turn farther than alignment reaches

_TURNS = np.radians(np.arange(-90, 91, 15))  # about the vertical
_NODS = np.radians([0, -20, 20])  # about the sensor's y axis
_SHIFTS = np.array([(x, y, 0) for x, y in itertools.product((0, -0.5, 0.5), repeat=2)])  # metres
_SPINS = np.arange(-2.5, 2.6, 0.5)  # radians a second
_SPEED_CHANGE = 0.7  # m/s by which a sweep may differ from the step before it
_TURN_POINTS = 400
_SHIFT_POINTS = 1000
_ITERATIONS = 24
_SAME_TURN = 0.1  # radians
_FINALISTS = 3
_COST_PER_SQUARE_METRE = 0.2  # from the prediction: what a farther place must fit better by
_MOST_MISFIT = 0.6


def swung_fits(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    T_last: np.ndarray,
    guess: np.ndarray,
    reach: float,
    seconds: float,
) -> list[Fit]:
    """Return the fits that a swing can explain, likeliest first.

    Args:
        matcher: Aligns.
        voxel_map: A level map of the last scans.
        scan: Is aligned.
        T_last: The sensor's last pose.
        guess: Its predicted pose.
        reach: The metres from the guess within which it must be.
        seconds: Since the last pose.
    """

    def distance_cost(fit: Fit) -> float:
        return _COST_PER_SQUARE_METRE * metres_off(fit, T_last, guess) ** 2

    # The turn during the last step says little about that during this sweep.
    unspun = _spinning(scan, T_last, T_last[:3, :3] @ scan.twist[:3], 0.0)

    def best_from(guesses: list[np.ndarray], points: int) -> list[np.ndarray]:
        fits = matcher.align_batch(voxel_map, unspun, np.array(guesses), NEAR, _ITERATIONS, points)
        fits = [fit for fit in distinct(fits) if metres_off(fit, T_last, guess) <= reach]
        fits.sort(key=lambda fit: distance_cost(fit) - fit.overlap_score - fit.score)
        return [fit.T_map_scan for fit in fits]

    straight_on = _straight_on(T_last, guess)
    unturned = _placed(T_last, straight_on)
    turned = [
        transforms.shifted(unturned @ transforms.from_xyz_rpy(pitch=nod), np.r_[np.zeros(5), turn])
        for nod, turn in itertools.product(_NODS, _TURNS)
    ]
    starts = _different_turns(best_from([guess, *turned], _TURN_POINTS))
    if not starts:
        return []
    starts += [_placed(T, straight_on + shift) for T in starts for shift in _SHIFTS]

    costs = []
    for T in best_from(starts, _SHIFT_POINTS)[:_FINALISTS]:
        prediction = _placed(T, straight_on)
        if scan.duration:
            velocity = (T[:3, 3] - T_last[:3, 3]) / max(seconds, 0.01)
            fit = _fit_skewed(matcher, voxel_map, scan, T, prediction, velocity)
        else:
            fit = matcher.refine(voxel_map, scan, T, prediction=prediction)
        misfit = misfit_of(matcher, voxel_map, scan, fit)
        if misfit <= _MOST_MISFIT:
            costs.append((misfit + distance_cost(fit), fit))
    return [fit for _, fit in sorted(costs, key=lambda item: item[0])]


def metres_off(fit: Fit, T_last: np.ndarray, guess: np.ndarray) -> float:
    """Return how far a fit is from where a vehicle's arc, or a walker's straight line, leads."""
    ends = np.array([guess[:3, 3], _straight_on(T_last, guess)])
    return float(np.linalg.norm(ends - fit.T_map_scan[:3, 3], axis=1).min())


def _fit_skewed(
    matcher: Matcher,
    voxel_map: VoxelMap,
    scan: PreparedScan,
    guess: np.ndarray,
    prediction: np.ndarray,
    velocity: np.ndarray,
) -> Fit:
    """Try each rate of turn. From a narrow view, alignment would trade it for a wild speed."""
    versions = [_spinning(scan, guess, velocity, spin) for spin in _SPINS]
    by_gyro = np.concatenate([versions[0].twist[:3], scan.twist[3:]])  # if there is one
    versions.append(versions[0].moving_at(by_gyro))
    fits = [matcher.refine(voxel_map, each, guess, prediction=prediction) for each in versions]
    held = max(fits, key=lambda fit: fit.overlap_score + fit.score)
    free = matcher.refine(voxel_map, scan.moving_at(held.twist), held.T_map_scan)
    return free if np.linalg.norm(free.twist[:3] - held.twist[:3]) < _SPEED_CHANGE else held


def _straight_on(T_last: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the position after the last step once more. A hand turns without changing course."""
    T_last_guess = transforms.inverse(T_last) @ guess
    step_back = transforms.inverse(T_last_guess)[:3, 3]
    return transforms.apply(T_last, -step_back)


def _spinning(
    scan: PreparedScan, T_level_sensor: np.ndarray, velocity: np.ndarray, spin: float
) -> PreparedScan:
    """Return the scan as if taken at this velocity and turn about the vertical, and no other."""
    twist = np.array([velocity, (0, 0, spin)]) @ T_level_sensor[:3, :3]
    return PreparedScan(scan.cloud, twist.ravel(), scan.time, duration=0.0)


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
