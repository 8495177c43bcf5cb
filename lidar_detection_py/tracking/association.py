"""Which detection continues which track: the assignment with the highest likelihood."""

import math

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.tracking import chains
from lidar_detection_py.tracking.layout import UNCLASSIFIED, X, Y, inner

NONE = -1

# Costs are twice the negative log-likelihood, like a squared Mahalanobis distance.
_GATE = 11.0  # a pair that costs more is no match
_MOST_SPREAD_COST = 5.0  # of a track that was just seen, or none would last at a low frame rate
_CLASS_COST = 2.3
_SIZE_COST = 5.0  # for each factor of e in length or width
_MOST_SIZE_COST = 7.0
_REPORTED_BONUS = 3.5  # a reported track has first claim, before one that may be clutter
_CENTRE_VARIANCE = 0.03  # m² for each metre of the box's length
_MOST_CANDIDATES = 6  # for each track


def associate(tracks: np.ndarray, measurements: np.ndarray) -> np.ndarray:
    """Return the index of each track's measurement, or NONE."""
    xs = measurements["x"]
    order = np.argsort(xs, kind="stable")
    candidates = np.full((len(tracks), _MOST_CANDIDATES), NONE)
    gains = np.zeros(candidates.shape)
    _find_candidates(tracks, measurements, order, xs[order], candidates, gains)
    return best_assignment(candidates, gains, len(measurements))


def best_assignment(
    candidates: np.ndarray, gains: np.ndarray, measurement_count: int
) -> np.ndarray:
    """Return each track's measurement, or NONE, such that the summed gain is highest.

    Args:
        candidates: A row of measurements for each track: the best first, and NONE after the last.
        gains: What each of those matches gains. It is overwritten.
        measurement_count: How many there are.
    """
    matches = np.full(len(candidates), NONE)
    if _match_clear_pairs(candidates, gains, np.zeros((measurement_count, 2)), matches):
        _match_the_rest(candidates, gains, measurement_count, matches)
    return matches


@jit(fastmath=FAST)
def _find_candidates(
    tracks: np.ndarray,
    measurements: np.ndarray,
    order: np.ndarray,
    sorted_xs: np.ndarray,
    candidates: np.ndarray,
    gains: np.ndarray,
) -> None:
    """List each track's measurements within the gate, best first, with what each match gains."""
    for i in range(len(tracks)):
        track = tracks[i]
        variance = max(track.covariance[X, X], track.covariance[Y, Y])
        reach = math.sqrt(2 * _GATE * (variance + _CENTRE_VARIANCE * track.size[0]))
        k = _first_above(sorted_xs, track.state[X] - reach)
        while k < len(order) and sorted_xs[k] < track.state[X] + reach:
            j = order[k]
            k += 1
            if abs(measurements[j].y - track.state[Y]) > reach:
                continue
            gain = _GATE - _cost(track, measurements[j])
            if gain <= 0 or not chains.may_match(track, measurements[j]):
                continue
            if track.id:
                gain += _REPORTED_BONUS
            for place in range(_MOST_CANDIDATES):  # an insertion sort
                if gain > gains[i, place]:
                    gain, gains[i, place] = gains[i, place], gain
                    j, candidates[i, place] = candidates[i, place], j


@inner
def _first_above(ascending: np.ndarray, value: float) -> int:
    low = 0
    high = len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


@inner
def _cost(track: Record, measurement: Record) -> float:
    noise = _CENTRE_VARIANCE * min(track.size[0], measurement.size[0])
    xx = track.covariance[X, X] + noise
    xy = track.covariance[X, Y]
    yy = track.covariance[Y, Y] + noise
    dx = measurement.x - track.state[X]
    dy = measurement.y - track.state[Y]
    determinant = xx * yy - xy * xy
    spread = math.log(determinant)
    if not track.misses:
        spread = min(spread, _MOST_SPREAD_COST)
    cost = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant + spread

    # Long sides are compared with long sides, since a cluster's box may be turned by 90°.
    length, width = track.size[0], track.size[1]
    new_length, new_width = measurement.size[0], measurement.size[1]
    mismatch = abs(math.log(max(new_length, new_width) / max(length, width)))
    mismatch += abs(math.log(min(new_length, new_width) / min(length, width)))
    if track.kind == UNCLASSIFIED or measurement.kind == UNCLASSIFIED:
        mismatch /= 4  # its size is only that of the part in view
    elif measurement.label != track.label:
        cost += _CLASS_COST
    return cost + min(_SIZE_COST * mismatch, _MOST_SIZE_COST)


@jit()
def _match_clear_pairs(
    candidates: np.ndarray, gains: np.ndarray, offers: np.ndarray, matches: np.ndarray
) -> bool:
    """Match the pairs that must be in the best assignment. Return whether a contest is left.

    Such a pair gains more than the second choices of its track and its measurement together.
    That settles nearly all. The gains of the settled tracks and measurements are set to zero.

    `offers` are zeros, and receive each measurement's best and second best gain.
    """
    for i in range(len(candidates)):
        for place in range(_MOST_CANDIDATES):
            j = candidates[i, place]
            if j != NONE:
                offers[j, 1] = max(offers[j, 1], min(offers[j, 0], gains[i, place]))
                offers[j, 0] = max(offers[j, 0], gains[i, place])
    for i in range(len(candidates)):
        j = candidates[i, 0]
        if j != NONE and gains[i, 0] > gains[i, 1] + offers[j, 1]:
            matches[i] = j
            offers[j, 0] = 0  # taken
    is_contested = False
    for i in range(len(candidates)):
        for place in range(_MOST_CANDIDATES):
            j = candidates[i, place]
            if j == NONE or matches[i] != NONE or offers[j, 0] == 0:
                gains[i, place] = 0
            else:
                is_contested = True
    return is_contested


def _match_the_rest(
    candidates: np.ndarray, gains: np.ndarray, measurement_count: int, matches: np.ndarray
) -> None:
    contested = np.flatnonzero(gains.any(axis=1))
    # Each track also gets a column of its own, with no gain, which stands for no match.
    columns = np.column_stack([candidates[contested], measurement_count + contested])
    gains = np.column_stack([gains[contested], np.zeros(len(contested))])
    is_edge = gains > 0
    is_edge[:, -1] = True
    # Whole numbers, since rounding errors can keep the solver from ending.
    costs = np.round(100 * (gains.max() - gains[is_edge])) + 1
    used, compact_columns = np.unique(columns[is_edge], return_inverse=True)
    starts = np.append(0, np.cumsum(is_edge.sum(axis=1)))
    graph = csr_matrix((costs, compact_columns, starts), (len(contested), len(used)))
    rows, chosen = min_weight_full_bipartite_matching(graph)
    matches[contested[rows]] = np.where(used[chosen] < measurement_count, used[chosen], NONE)
