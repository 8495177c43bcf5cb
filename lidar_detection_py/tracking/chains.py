"""Telling a fast object from a chain of unrelated clusters.

Along a hedge, there is a cluster wherever a fast track looks for one, so a false speed keeps being
confirmed. A fast track is therefore *doubted* until it has *support*: several detections of a
steady size, where it was expected, in places where nothing stood before.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.tracking import clusters
from lidar_detection_py.tracking.layout import UNCLASSIFIED, VX, VY, YAW, X, Y, inner

_FAST_SPEED = 8.0  # m/s

# A detection that fits adds one to the support.
_NEEDED_SUPPORT = 3
_MOST_SUPPORT = 8
_MISFIT_LOSS = 1  # and one more for each miss before it

_SIDE_CHANGE = 0.8  # metres by which a side may change between detections,
_SIDE_CHANGE_SHARE = 0.25  # plus this share of it
_CENTRE_ERROR = 0.6  # metres from the prediction, plus half of the sides' change,
_ERROR_SHARE = 0.15  # and this share of the way since the last detection
_WIDEST_VEHICLE = 3.0  # what is longer than this moves along its length
_MOST_SLIP = 0.5  # the sine of the angle between the two
_MARGIN = 0.3  # metres around a box
_HITS_TO_STAND = 3


@jit(fastmath=FAST)
def count_support(tracks: np.ndarray, measurements: np.ndarray, matches: np.ndarray) -> None:
    """Weigh each predicted track's match, which is negative if it has none."""
    standing = _standing_among(tracks)
    for i in range(len(tracks)):
        if matches[i] < 0:
            continue
        track = tracks[i]
        measurement = measurements[matches[i]]
        fits = measurement.kind != UNCLASSIFIED or _is_steady(track, measurement)
        if fits and measurement.kind == UNCLASSIFIED and _is_fast(track):
            is_explained = _stood_there(tracks, standing, measurement)
            fits = not is_explained and not _moves_sideways(track, measurement)
        if fits:
            track.support = min(track.support + 1, _MOST_SUPPORT)
        else:
            track.support = max(track.support - _MISFIT_LOSS - track.misses, 0)


@inner
def judge_speed(track: Record, measurement: Record, do_walls_stand: bool) -> None:
    """Update `is_doubted`. Call it after the filters' correction."""
    track.last_sides[0] = max(measurement.size[0], measurement.size[1])
    track.last_sides[1] = min(measurement.size[0], measurement.size[1])
    was_trusted = track.is_moving and track.support > 0
    is_supported = was_trusted or track.support >= _NEEDED_SUPPORT
    track.is_doubted = do_walls_stand and _is_fast(track) and not is_supported


@inner
def may_match(track: Record, measurement: Record) -> bool:
    """Pair a cluster with a classified object only if they overlap, and no speed is in doubt."""
    if (track.kind == UNCLASSIFIED) == (measurement.kind == UNCLASSIFIED):
        return True
    gap = math.hypot(measurement.x - track.state[X], measurement.y - track.state[Y])
    longest = max(track.size[0], track.size[1], measurement.size[0], measurement.size[1])
    return not track.is_doubted and gap < longest / 2 + _CENTRE_ERROR


@inner
def _is_fast(track: Record) -> bool:
    return math.hypot(track.state[VX], track.state[VY]) > _FAST_SPEED


@inner
def _is_steady(track: Record, measurement: Record) -> bool:
    """Return whether the cluster is like the track's last detection, and where it was expected."""
    length = max(measurement.size[0], measurement.size[1])
    width = min(measurement.size[0], measurement.size[1])
    change = max(abs(length - track.last_sides[0]), abs(width - track.last_sides[1]))
    if change > _SIDE_CHANGE + _SIDE_CHANGE_SHARE * min(length, track.last_sides[0]):
        return False
    error = math.hypot(measurement.x - track.state[X], measurement.y - track.state[Y])
    way = math.hypot(track.state[VX], track.state[VY]) * abs(track.unseen)
    has_velocity = track.hits > 1
    return not has_velocity or error < _CENTRE_ERROR + change / 2 + _ERROR_SHARE * way


@inner
def _moves_sideways(track: Record, measurement: Record) -> bool:
    angle = math.atan2(track.state[VY], track.state[VX]) - measurement.yaw
    if measurement.size[1] > measurement.size[0]:
        angle += math.pi / 2
    is_long = max(measurement.size[0], measurement.size[1]) > _WIDEST_VEHICLE
    return is_long and abs(math.sin(angle)) > _MOST_SLIP


@inner
def _standing_among(tracks: np.ndarray) -> np.ndarray:
    """Return the indices of the tracks that stand, and whose boxes no vehicle can enter."""
    indices = np.empty(len(tracks), np.int64)
    count = 0
    for i in range(len(tracks)):
        track = tracks[i]
        # A wide box, around a bend or a tree, may cover a part of the road.
        is_narrow = min(track.size[0], track.size[1]) <= _WIDEST_VEHICLE
        if is_narrow and track.hits >= _HITS_TO_STAND and clusters.is_slow(track):
            indices[count] = i
            count += 1
    return indices[:count]


@inner
def _stood_there(tracks: np.ndarray, standing: np.ndarray, measurement: Record) -> bool:
    """Return whether the detection's centre is in the box of a standing track."""
    for i in standing:
        other = tracks[i]
        dx = measurement.x - other.state[X]
        dy = measurement.y - other.state[Y]
        cos = math.cos(other.state[YAW])
        sin = math.sin(other.state[YAW])
        past_end = abs(dx * cos + dy * sin) - other.size[0] / 2
        past_side = abs(dy * cos - dx * sin) - other.size[1] / 2
        if max(past_end, past_side) < _MARGIN:
            return True
    return False
