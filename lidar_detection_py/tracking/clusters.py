"""Whether a cluster really moves.

The visible part of a wall or a hedge slides as the viewpoint changes, and the filters take that
for motion. But such a part also grows, shrinks, jumps and drops out, while a person or a car keeps
its shape. So a cluster gets its velocity only if its *travel* is large compared with that
*unrest*.
"""

import math

import numpy as np

from lidar_detection_py.compute.structs import Record
from lidar_detection_py.tracking.layout import UNCLASSIFIED, VX, VY, X, Y, inner

_MEMORY = 0.7  # seconds, of the running means
_FEWEST_HITS = 5
_LEAST_TRAVEL = 0.05  # metres

# The travel that is needed for each metre of unrest:
_PER_SIDE_CHANGE = 0.6
_PER_HEIGHT_CHANGE = 1.3
_PER_CENTRE_ERROR = 1.4
_PER_UNSEEN_TRAVEL = 3.5

# What is tall and moves along its length is mostly a wall. It needs so many times more travel for
# each metre of height above this.
_TALL = 3.0
_PER_TALLNESS = 8.0

_SHARE_TO_KEEP_MOVING = 0.4  # of the travel that is needed to start
_SLOW = 0.3  # m/s


@inner
def judge_motion(track: Record, measurement: Record) -> None:
    """Update `is_moving`. Call it after the filters' correction, and before the hit is counted."""
    length = max(measurement.size[0], measurement.size[1])
    width = min(measurement.size[0], measurement.size[1])
    shape = (length, width, measurement.size[2])
    speed = math.hypot(track.state[VX], track.state[VY])
    track.mean_weight = track.mean_weight * math.exp(-abs(track.unseen) / _MEMORY) + 1
    share = 1 / track.mean_weight

    if track.hits:
        side_change = abs(length - track.mean_shape[0]) + abs(width - track.mean_shape[1])
        error = math.hypot(measurement.x - track.state[X], measurement.y - track.state[Y])
        missed_time = abs(track.unseen) * track.misses / (track.misses + 1)
        unrest = (
            _PER_SIDE_CHANGE * side_change
            + _PER_HEIGHT_CHANGE * abs(shape[2] - track.mean_shape[2])
            + _PER_CENTRE_ERROR * error
            + _PER_UNSEEN_TRAVEL * speed * missed_time
        )
        track.unrest += (unrest - track.unrest) * share
    for axis in range(3):
        track.mean_shape[axis] += (shape[axis] - track.mean_shape[axis]) * share
    for axis in range(2):
        track.mean_centre[axis] += (track.state[X + axis] - track.mean_centre[axis]) * share

    needed = _LEAST_TRAVEL + track.unrest
    tallness = max(track.mean_shape[2] - _TALL, 0.0)
    needed *= 1 + _PER_TALLNESS * tallness * min(_extent_ahead(track, measurement) / length, 1.0)
    if track.is_moving:
        needed *= _SHARE_TO_KEEP_MOVING
    # The travel is the way from the mean centre to the present one, along the velocity.
    dx = track.state[X] - track.mean_centre[0]
    dy = track.state[Y] - track.mean_centre[1]
    has_travelled = dx * track.state[VX] + dy * track.state[VY] > needed * speed
    track.is_moving = has_travelled and track.hits + 1 >= _FEWEST_HITS and not track.is_doubted


@inner
def _extent_ahead(track: Record, measurement: Record) -> float:
    """Return the box's size in the direction of the track's velocity."""
    angle = math.atan2(track.state[VY], track.state[VX]) - measurement.yaw
    return abs(math.cos(angle)) * measurement.size[0] + abs(math.sin(angle)) * measurement.size[1]


@inner
def only_seems_to_move(track: Record) -> bool:
    """Return whether the track is a cluster whose filters' velocity is not borne out."""
    return track.kind == UNCLASSIFIED and not track.is_moving


@inner
def is_slow(track: Record) -> bool:
    return track.state[VX] ** 2 + track.state[VY] ** 2 < _SLOW**2


@inner
def do_most_stand(tracks: np.ndarray) -> bool:
    """Return whether most reported tracks are slow, which shows that the sensor stands too."""
    lead = 0
    for i in range(len(tracks)):
        if tracks[i].is_reported:
            lead += 1 if is_slow(tracks[i]) else -1
    return lead > 0
