"""Each track's motion: an interacting multiple model (IMM) of three Kalman filters.

One filter assumes that the object stands, one that it cruises at constant velocity, and one that
it brakes or turns. Their mixture is quiet for a parked car and still follows one that pulls out.
In a fixed frame, the third also estimates a vehicle's acceleration.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.tracking.layout import (
    ACCELERATION,
    CRUISING,
    MANOEUVRING,
    MODE_COUNT,
    STANDING,
    STATE_SIZE,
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
from lidar_detection_py.tracking.modes import MotionModel
from lidar_detection_py.tracking.process_noise import add_noise, add_turning, rotated

# Standard deviations of a new track's velocity.
_ROAD_SPEED = 22.0  # along a vehicle's heading
_SLOW_SPEED = 6.0  # across it, and for anything else
_NARROWEST_CAR = 1.2  # metres
_NEW_YAW_RATE = 0.3
_UNKNOWN_VARIANCE = 1e3

_STOPPING_SHARE = 0.2  # of the manoeuvres, which otherwise end in cruising
_SIDE_SLIP = 0.15  # m/s by which a vehicle's centre moves sideways
_HEAD_VELOCITY_GATE = 12.0  # squared standard deviations
_STRAY_CENTRE = 6.0  # likewise
_HITS_FOR_PREDICTION = 3
_LEAST_PROBABILITY = 1e-9  # so that a mode can come back
_SURELY_MOVING = 1.5  # m/s, by the head's velocity


@inner
def start(track: Record, measurement: Record, model: MotionModel) -> None:
    """Set a zeroed track's filters to the prior that its first measurement will correct."""
    has_velocity = not math.isnan(measurement.velocity[0])
    standing = model.standing_share
    if math.hypot(measurement.velocity[0], measurement.velocity[1]) > _SURELY_MOVING:
        standing = _LEAST_PROBABILITY
    # A cluster as large as a car's rear may be one, and its box does not show its heading.
    is_large = max(measurement.size[0], measurement.size[1]) > _NARROWEST_CAR
    may_be_car = measurement.kind == UNCLASSIFIED and is_large
    along = _ROAD_SPEED if measurement.kind == WHEELED or may_be_car else _SLOW_SPEED
    across = _ROAD_SPEED if may_be_car else _SLOW_SPEED
    xx, xy, yy = rotated(along * along, across * across, measurement.yaw)
    for mode in range(MODE_COUNT):
        track.mode_probabilities[mode] = standing if mode == STANDING else (1 - standing) / 2
        x = track.mode_states[mode]
        P = track.mode_covariances[mode]
        x[X] = measurement.x
        x[Y] = measurement.y
        x[YAW] = measurement.yaw
        if has_velocity:
            x[VX] = measurement.velocity[0]
            x[VY] = measurement.velocity[1]
        P[X, X] = P[Y, Y] = P[YAW, YAW] = _UNKNOWN_VARIANCE
        P[VX, VX] = xx
        P[VX, VY] = P[VY, VX] = xy
        P[VY, VY] = yy
        P[YAW_RATE, YAW_RATE] = _NEW_YAW_RATE * _NEW_YAW_RATE
    track.state[YAW] = measurement.yaw


@jit(fastmath=FAST)
def predict(tracks: np.ndarray, dt: float, model: MotionModel, transitions: np.ndarray) -> None:
    """Move all tracks on by dt seconds, which may be negative. See `mode_transitions`."""
    states = np.empty((MODE_COUNT, STATE_SIZE))
    covariances = np.empty((MODE_COUNT, STATE_SIZE, STATE_SIZE))
    for i in range(len(tracks)):
        track = tracks[i]
        _interact(track, transitions, states, covariances)
        follows_heading = model.is_fixed and track.kind == WHEELED
        for mode in range(MODE_COUNT):
            x = track.mode_states[mode]
            P = track.mode_covariances[mode]
            if mode == STANDING:
                _set_to_zero(x, P, VX)
                _set_to_zero(x, P, VY)
            if mode == STANDING or (mode == CRUISING and model.is_fixed):
                _set_to_zero(x, P, YAW_RATE)
            if mode != STANDING:
                _advance(x, P, dt, follows_heading)
            if mode == MANOEUVRING and follows_heading:
                _accelerate(x, P, dt, model.jerk)
            else:
                _set_to_zero(x, P, ACCELERATION)
            frame_yaw_rate = model.frame_yaw_rate if mode == MANOEUVRING else 0.0
            add_noise(x, P, dt, model.modes[mode], track.kind, frame_yaw_rate)
            if mode == MANOEUVRING and track.kind == UNCLASSIFIED and track.is_moving:
                add_turning(x, P, dt)
        _merge(track)
        track.unseen += dt


def mode_transitions(model: MotionModel, dt: float) -> np.ndarray:
    """Return the probability of going from each mode (row) to each mode (column) in dt seconds."""
    starts, settles, swerves = (-math.expm1(-abs(dt) / mode.duration) for mode in model.modes)
    stops = settles * _STOPPING_SHARE
    return np.array(
        [[1 - starts, starts, 0], [stops, 1 - settles, settles - stops], [0, swerves, 1 - swerves]]
    )


@inner
def correct(track: Record, measurement: Record, model: MotionModel, gain: np.ndarray) -> None:
    """Fuse a measurement, whose yaw is within a quarter turn of the track's. `gain` is scratch."""
    cos = math.cos(measurement.yaw)
    sin = math.sin(measurement.yaw)
    if track.hits >= _HITS_FOR_PREDICTION:
        _discount_stray_centre(track, measurement, cos, sin)
    # A detector's yaw is sometimes far off, so an outlier counts as if it were 2 sigma out.
    turn = measurement.yaw - track.state[YAW]
    yaw_variance = max(measurement.yaw_variance, turn * turn / 4 - track.covariance[YAW, YAW])
    uses_velocity = track.hits > 0 and _is_velocity_plausible(track, measurement)

    total = 0.0
    for mode in range(MODE_COUNT):
        x = track.mode_states[mode]
        P = track.mode_covariances[mode]
        along = measurement.x * cos + measurement.y * sin
        across = measurement.y * cos - measurement.x * sin
        likelihood = _observe(x, P, X, cos, sin, 0.0, along, measurement.along_variance, gain)
        likelihood *= _observe(x, P, X, -sin, cos, 0.0, across, measurement.across_variance, gain)
        likelihood *= _observe(x, P, X, 0.0, 0.0, 1.0, measurement.yaw, yaw_variance, gain)
        if uses_velocity:
            variance = measurement.velocity_variance
            likelihood *= _observe(x, P, VX, 1.0, 0.0, 0.0, measurement.velocity[0], variance, gain)
            likelihood *= _observe(x, P, VX, 0.0, 1.0, 0.0, measurement.velocity[1], variance, gain)
        if model.is_fixed and track.kind == WHEELED and mode != STANDING:
            _forbid_side_slip(x, P, gain)
        track.mode_probabilities[mode] *= likelihood + 1e-200  # not all may vanish
        total += track.mode_probabilities[mode]
    for mode in range(MODE_COUNT):
        probability = track.mode_probabilities[mode] / total
        track.mode_probabilities[mode] = max(probability, _LEAST_PROBABILITY)
    _merge(track)


@inner
def turn_round(track: Record) -> None:
    """Swap the track's front and back. Its motion stays the same."""
    for mode in range(MODE_COUNT):
        x = track.mode_states[mode]
        P = track.mode_covariances[mode]
        x[YAW] += math.pi
        x[ACCELERATION] *= -1
        for a in range(STATE_SIZE):
            P[a, ACCELERATION] *= -1
            P[ACCELERATION, a] *= -1
    _merge(track)


@inner
def _discount_stray_centre(track: Record, measurement: Record, cos: float, sin: float) -> None:
    """Raise the variances of a centre that is far from the prediction, until it is plausible."""
    dx = measurement.x - track.state[X]
    dy = measurement.y - track.state[Y]
    along = dx * cos + dy * sin
    across = dy * cos - dx * sin
    predicted_variance = (track.covariance[X, X] + track.covariance[Y, Y]) / 2
    needed_along = along * along / _STRAY_CENTRE - predicted_variance
    needed_across = across * across / _STRAY_CENTRE - predicted_variance
    measurement.along_variance = max(measurement.along_variance, needed_along)
    measurement.across_variance = max(measurement.across_variance, needed_across)


@inner
def _is_velocity_plausible(track: Record, measurement: Record) -> bool:
    """Return whether the head's velocity fits how the boxes move. False for NaN too.

    A head reports motion over the ground, which is not the motion in a moving sensor's frame.
    """
    squared_error = 0.0
    for axis in range(2):
        velocity = track.mode_states[MANOEUVRING, VX + axis]
        variance = track.mode_covariances[MANOEUVRING, VX + axis, VX + axis]
        if track.hits == 1:  # the filter has yet to see a displacement
            position = measurement.x if axis == 0 else measurement.y
            error = position - track.mode_states[MANOEUVRING, X + axis]
            noise = measurement.along_variance + measurement.across_variance
            squared_error += error * error / noise
        error = measurement.velocity[axis] - velocity
        squared_error += error * error / (variance + measurement.velocity_variance)
    return squared_error < _HEAD_VELOCITY_GATE


@inner
def _forbid_side_slip(x: np.ndarray, P: np.ndarray, gain: np.ndarray) -> None:
    """Observe that the velocity across the heading, vy cos(yaw) - vx sin(yaw), is zero."""
    cos = math.cos(x[YAW])
    sin = math.sin(x[YAW])
    speed = x[VX] * cos + x[VY] * sin
    # The second term is the error of linearizing, which is large while the speed is unknown.
    variance = _SIDE_SLIP * _SIDE_SLIP + P[YAW, YAW] * (P[VX, VX] + P[VY, VY])
    _observe(x, P, VX, -sin, cos, -speed, -speed * x[YAW], variance, gain)


@inner
def _observe(
    x: np.ndarray,
    P: np.ndarray,
    first: int,
    h_first: float,
    h_next: float,
    h_yaw: float,
    value: float,
    variance: float,
    gain: np.ndarray,
) -> float:
    """Do a scalar Kalman update, and return the value's likelihood up to a constant factor.

    The observed value is h_first x[first] + h_next x[first + 1] + h_yaw x[YAW].
    """
    for a in range(STATE_SIZE):
        gain[a] = h_first * P[first, a] + h_next * P[first + 1, a] + h_yaw * P[YAW, a]
    innovation = value - (h_first * x[first] + h_next * x[first + 1] + h_yaw * x[YAW])
    precision = 1 / (
        variance + h_first * gain[first] + h_next * gain[first + 1] + h_yaw * gain[YAW]
    )
    for a in range(STATE_SIZE):
        step = gain[a] * precision
        x[a] += step * innovation
        for b in range(STATE_SIZE):
            P[a, b] -= step * gain[b]
    return math.sqrt(precision) * math.exp(-innovation * innovation * precision / 2)


@inner
def _interact(
    track: Record, transitions: np.ndarray, states: np.ndarray, covariances: np.ndarray
) -> None:
    """Restart each mode's filter from the modes that may have led to it. The rest is scratch."""
    for mode in range(MODE_COUNT):
        for a in range(STATE_SIZE):
            states[mode, a] = track.mode_states[mode, a]
            for b in range(STATE_SIZE):
                covariances[mode, a, b] = track.mode_covariances[mode, a, b]
    standing = track.mode_probabilities[STANDING]
    manoeuvring = track.mode_probabilities[MANOEUVRING]
    cruising = track.mode_probabilities[CRUISING]
    for mode in range(MODE_COUNT):
        w0 = standing * transitions[STANDING, mode]
        w1 = manoeuvring * transitions[MANOEUVRING, mode]
        w2 = cruising * transitions[CRUISING, mode]
        track.mode_probabilities[mode] = w0 + w1 + w2
        _mix(states, covariances, w0, w1, w2, track.mode_states[mode], track.mode_covariances[mode])


@inner
def _merge(track: Record) -> None:
    """Set the track's state and covariance to the mixture of its modes."""
    w = track.mode_probabilities
    _mix(track.mode_states, track.mode_covariances, w[0], w[1], w[2], track.state, track.covariance)


@inner
def _mix(
    xs: np.ndarray, Ps: np.ndarray, w0: float, w1: float, w2: float, x: np.ndarray, P: np.ndarray
) -> None:
    """Write the mean and covariance of three weighted Gaussians into x and P."""
    total = w0 + w1 + w2
    w0, w1, w2 = w0 / total, w1 / total, w2 / total
    for a in range(STATE_SIZE):
        x[a] = w0 * xs[0, a] + w1 * xs[1, a] + w2 * xs[2, a]
        for b in range(a + 1):
            P[a, b] = P[b, a] = (
                w0 * (Ps[0, a, b] + (xs[0, a] - x[a]) * (xs[0, b] - x[b]))
                + w1 * (Ps[1, a, b] + (xs[1, a] - x[a]) * (xs[1, b] - x[b]))
                + w2 * (Ps[2, a, b] + (xs[2, a] - x[a]) * (xs[2, b] - x[b]))
            )


@jit(inline="always")
def _set_to_zero(x: np.ndarray, P: np.ndarray, index: int) -> None:
    x[index] = 0
    for a in range(STATE_SIZE):
        P[index, a] = P[a, index] = 0


@inner
def _advance(x: np.ndarray, P: np.ndarray, dt: float, follows_heading: bool) -> None:
    """Move at constant speed and yaw rate. If `follows_heading`, the velocity turns too."""
    turning = dt if follows_heading else 0.0
    cos = math.cos(x[YAW_RATE] * turning)
    sin = math.sin(x[YAW_RATE] * turning)
    vx = cos * x[VX] - sin * x[VY]
    vy = sin * x[VX] + cos * x[VY]
    x[X] += (x[VX] + vx) / 2 * dt
    x[Y] += (x[VY] + vy) / 2 * dt
    x[VX] = vx
    x[VY] = vy
    x[YAW] += x[YAW_RATE] * dt

    # P = F P Fᵀ. The Jacobian F is sparse, so it is applied to each row and then to each column.
    for step in range(2):
        M = P.T if step else P[:, :]
        for a in range(STATE_SIZE):
            new_vx = cos * M[a, VX] - sin * M[a, VY] - vy * turning * M[a, YAW_RATE]
            new_vy = sin * M[a, VX] + cos * M[a, VY] + vx * turning * M[a, YAW_RATE]
            M[a, X] += (M[a, VX] + new_vx) / 2 * dt
            M[a, Y] += (M[a, VY] + new_vy) / 2 * dt
            M[a, VX] = new_vx
            M[a, VY] = new_vy
            M[a, YAW] += M[a, YAW_RATE] * dt


@inner
def _accelerate(x: np.ndarray, P: np.ndarray, dt: float, jerk: float) -> None:
    """Add what a vehicle's acceleration does in dt seconds to a state that has been advanced."""
    cos = math.cos(x[YAW])
    sin = math.sin(x[YAW])
    speed = x[VX] * cos + x[VY] * sin
    if dt > 0 and speed * (speed + x[ACCELERATION] * dt) < 0:
        # Brakes stop a vehicle, and do not then drive it backwards.
        x[ACCELERATION] = -speed / dt
        _integrate_acceleration(x, cos, sin, dt)
        x[ACCELERATION] = 0
    else:
        _integrate_acceleration(x, cos, sin, dt)
    P[ACCELERATION, ACCELERATION] += jerk * jerk * abs(dt)
    for a in range(STATE_SIZE):
        _integrate_acceleration(P[a], cos, sin, dt)
    for a in range(STATE_SIZE):
        _integrate_acceleration(P[:, a], cos, sin, dt)


@jit(inline="always")
def _integrate_acceleration(x: np.ndarray, cos: float, sin: float, dt: float) -> None:
    """The step is linear, so `x` may also be a row or a column of the covariance."""
    change = x[ACCELERATION] * dt
    x[X] += cos * change * dt / 2
    x[Y] += sin * change * dt / 2
    x[VX] += cos * change
    x[VY] += sin * change
