"""Telling a covered lidar from a clear road."""

import math

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.sampling import at_most

_GLANCE = 37  # points
_SEVERAL = 4
_SAMPLES = 256
_FEWEST_RETURNS = 16  # in a sample that can be judged
_REACH = 1.0  # metres from the middle of the returns
_LEAST_SHARE_BEYOND = 0.01


def refuse_if_covered(points: np.ndarray) -> None:
    """Raise InputError if nearly all of the (N, 3) returns lie in one small spot.

    The spot is the sensor's cover. It is not looked for at the origin, since the cloud may be in
    the vehicle's frame. A sample clears most clouds; only all the points can condemn one.
    """
    if _is_clearly_spread(at_most(points, _GLANCE).tolist()):
        return
    sample = _returns(at_most(points, _SAMPLES))
    if len(sample) >= _FEWEST_RETURNS and not _is_one_spot(sample):
        return
    returns = _returns(points)
    if len(returns) >= _FEWEST_RETURNS and _is_one_spot(returns):
        raise InputError(f"the lidar is covered: its returns all lie within {_REACH:g} m")


def _is_clearly_spread(glance: list[list[float]]) -> bool:
    """Return whether several points lie outside any one spot. Lists are quicker for so few."""
    along = sorted(x for x, _, _ in glance if x and math.isfinite(x))
    return len(along) > 2 * _SEVERAL and along[-_SEVERAL] - along[_SEVERAL - 1] > 2 * _REACH


def _returns(points: np.ndarray) -> np.ndarray:
    return points[np.isfinite(points).all(axis=1) & points.any(axis=1)]


def _is_one_spot(returns: np.ndarray) -> bool:
    half = len(returns) // 2
    middle = np.partition(returns, half, axis=0)[half]
    is_beyond = ((returns > middle + _REACH) | (returns < middle - _REACH)).any(axis=1)
    return bool(is_beyond.mean() < _LEAST_SHARE_BEYOND)
