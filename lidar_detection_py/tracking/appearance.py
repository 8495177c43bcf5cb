"""A track's size, height, class and front, kept steady while its detections flicker."""

import math

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.tracking import motion
from lidar_detection_py.tracking.layout import (
    MODE_COUNT,
    UNCLASSIFIED,
    VX,
    VY,
    WHEELED,
    YAW,
    X,
    Y,
    inner,
)

_DOUBT_EXPONENT = 4.0  # the worst score has e to minus this power of the best one's weight
# The share of its weight that the past keeps at each detection.
_SIZE_MEMORY = 0.9
_Z_MEMORY = 0.4  # short, since the sensor pitches and the road climbs
_SCORE_MEMORY = 0.7
_MOST_LABEL_LEAD = 10.0  # summed scores; a class that was wrong gives way after that many
_FASTEST_REVERSING = 3.0  # m/s
_NEAR_END_SHARE = 0.7  # 1 would hold the near end still, and 0 the centre
_NOISE_PER_EXCESS_LENGTH = 0.4  # of a centre, for each metre by which the box's length is off


@inner
def align(track: Record, measurement: Record) -> None:
    """Rewrite the measurement as the same box with the yaw that is nearest to the track's."""
    turn = measurement.yaw - track.state[YAW]
    step = math.pi
    if measurement.kind == UNCLASSIFIED:
        step = math.pi / 2
        if abs(math.sin(turn)) > abs(math.cos(turn)):
            size = measurement.size
            size[0], size[1] = size[1], size[0]
            along = measurement.along_variance
            measurement.along_variance = measurement.across_variance
            measurement.across_variance = along
    else:
        track.front_lead += measurement.score * math.cos(turn)
    measurement.yaw -= step * math.floor(turn / step + 0.5)


@inner
def blend(track: Record, measurement: Record) -> None:
    """Add an aligned measurement to the track's running means, and count its vote for a class."""
    weight = math.exp(-_DOUBT_EXPONENT * measurement.doubt)
    if measurement.kind == UNCLASSIFIED:
        weight = math.exp(-_DOUBT_EXPONENT)
    track.z_weight = _Z_MEMORY * track.z_weight + weight
    track.z += (measurement.z - track.z) * weight / track.z_weight
    track.size_weight = _SIZE_MEMORY * track.size_weight + weight
    for axis in range(3):
        track.size[axis] += (measurement.size[axis] - track.size[axis]) * weight / track.size_weight
    memory = _SCORE_MEMORY if track.hits else 0.0
    track.score = memory * track.score + (1 - memory) * measurement.score

    # Boyer and Moore's majority vote, weighted by the scores.
    vote = 0.0 if measurement.kind == UNCLASSIFIED else measurement.score
    if track.hits and measurement.label == track.label:
        track.label_lead = min(track.label_lead + vote, _MOST_LABEL_LEAD)
    elif track.hits and vote <= track.label_lead:
        track.label_lead -= vote
    else:
        track.label = measurement.label
        track.kind = measurement.kind
        track.label_lead = vote - track.label_lead


@inner
def hold_near_end(track: Record, measurement: Record, old_length: float, old_width: float) -> None:
    """Keep a changing size from looking like motion. Call it after `blend`.

    A lidar sees the near end of a vehicle, and the detector guesses where the far end is. So the
    measured centre is moved to where it would be with the track's length, and the track's own
    centre follows a change of that length. A moving cluster is held by its near corner.
    """
    excess = measurement.size[0] - track.size[0]
    measurement.along_variance += (_NOISE_PER_EXCESS_LENGTH * excess) ** 2
    if track.kind == WHEELED:
        _hold_near_side(track, measurement, 0, old_length, _NEAR_END_SHARE)
    elif track.kind == UNCLASSIFIED:
        excess = measurement.size[1] - track.size[1]
        measurement.across_variance += (_NOISE_PER_EXCESS_LENGTH * excess) ** 2
        if track.is_moving:
            _hold_near_side(track, measurement, 0, old_length, 1.0)
            _hold_near_side(track, measurement, 1, old_width, 1.0)


@jit(inline="always")
def _hold_near_side(
    track: Record, measurement: Record, axis: int, old_size: float, share: float
) -> None:
    """Do that along the length, which is axis 0, or the width. `share` is as _NEAR_END_SHARE."""
    cos = math.cos(measurement.yaw + axis * math.pi / 2)
    sin = math.sin(measurement.yaw + axis * math.pi / 2)
    sensor_ahead = measurement.to_sensor[0] * cos + measurement.to_sensor[1] * sin
    # 1 if the front is in view, -1 if the back is, and 0 if the sensor is beside the vehicle.
    near_end = min(max(sensor_ahead / measurement.size[axis], -1.0), 1.0)
    shift_per_metre = near_end * share / 2

    excess = measurement.size[axis] - track.size[axis]
    measurement.x += cos * shift_per_metre * excess
    measurement.y += sin * shift_per_metre * excess
    shift = shift_per_metre * (old_size - track.size[axis])
    for mode in range(MODE_COUNT):
        track.mode_states[mode, X] += cos * shift
        track.mode_states[mode, Y] += sin * shift


@inner
def choose_front(track: Record, is_frame_fixed: bool) -> None:
    """Turn the heading round if it points backwards.

    The detections' vote counts only until the track is reported. From then on, the heading turns
    only for a vehicle that would otherwise be reversing faster than vehicles do.
    """
    is_backwards = not track.id and track.front_lead < 0
    if is_frame_fixed and track.kind == WHEELED:
        yaw = track.state[YAW]
        speed = track.state[VX] * math.cos(yaw) + track.state[VY] * math.sin(yaw)
        deviation = math.sqrt(track.covariance[VX, VX] + track.covariance[VY, VY])
        if abs(speed) > (_FASTEST_REVERSING + deviation if track.id else deviation + 1):
            is_backwards = speed < 0
    if is_backwards:
        track.front_lead = -track.front_lead
        motion.turn_round(track)
