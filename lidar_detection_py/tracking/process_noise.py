"""How a filter's uncertainty grows between two frames."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.tracking.layout import (
    UNCLASSIFIED,
    VX,
    VY,
    WHEELED,
    YAW,
    YAW_RATE,
    X,
    Y,
    inner,
)
from lidar_detection_py.tracking.modes import Mode

_FREE_ACCELERATION = 0.7  # of a pedestrian, relative to a vehicle's
_FREE_YAW_DRIFT = 5.0  # likewise
_CLUSTER_TURN = 0.25  # radians by which a moving cluster's course changes in a second
_CLUSTER_DRIFT = 0.1  # the most of a mode's position noise. With more, a slow car seems to stand.


@inner
def add_noise(
    x: np.ndarray, P: np.ndarray, dt: float, mode: Mode, kind: int, frame_yaw_rate: float
) -> None:
    """Add a mode's noise to the covariance P of the state x, for an object of this kind."""
    if kind == WHEELED:
        xx, xy, yy = rotated(mode.along * mode.along, mode.across * mode.across, x[YAW])
        yaw_drift = mode.yaw
    else:
        xx = yy = mode.along * mode.along * _FREE_ACCELERATION * _FREE_ACCELERATION
        xy = 0.0
        yaw_drift = mode.yaw * _FREE_YAW_DRIFT
    drift = min(mode.position, _CLUSTER_DRIFT) if kind == UNCLASSIFIED else mode.position
    # When the frame turns, an object swings sideways in proportion to its distance.
    swing = frame_yaw_rate * frame_yaw_rate
    xx += swing * x[Y] * x[Y]
    xy -= swing * x[X] * x[Y]
    yy += swing * x[X] * x[X]
    for a in range(2):
        _add_acceleration(P, X + a, VX + a, X + a, VX + a, yy if a else xx, dt)
        _add_acceleration(P, X + a, VX + a, Y - a, VY - a, xy, dt)
        P[X + a, X + a] += drift * drift * abs(dt)
    _add_acceleration(P, YAW, YAW_RATE, YAW, YAW_RATE, mode.yaw_rate * mode.yaw_rate, dt)
    P[YAW, YAW] += yaw_drift * yaw_drift * abs(dt)


@inner
def add_turning(x: np.ndarray, P: np.ndarray, dt: float) -> None:
    """Let a cluster follow a bend. It may be a vehicle, but its box gives no turn rate."""
    sideways = (-x[VY] * _CLUSTER_TURN, x[VX] * _CLUSTER_TURN)
    for a in range(2):
        for b in range(2):
            _add_acceleration(P, X + a, VX + a, X + b, VX + b, sideways[a] * sideways[b], dt)


@jit(inline="always")
def _add_acceleration(
    P: np.ndarray, row: int, row_rate: int, column: int, column_rate: int, density: float, dt: float
) -> None:
    """Add the covariance that white acceleration causes between two values and their rates."""
    added = density * abs(dt)
    P[row, column] += added * dt * dt / 3
    P[row, column_rate] += added * dt / 2
    P[row_rate, column] += added * dt / 2
    P[row_rate, column_rate] += added


@inner
def rotated(along: float, across: float, yaw: float) -> tuple[float, float, float]:
    """Return xx, xy and yy of the covariance with these variances along and across a heading."""
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    excess = along - across
    return across + excess * cos * cos, excess * cos * sin, across + excess * sin * sin
