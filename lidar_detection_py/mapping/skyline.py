"""Matching two scans by what is taller than traffic: lamp posts, trees and gantries.

A pole has too few points to fill a voxel, so single points are matched. Each pair of them at the
same height votes for the shift between the two.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.sampling import at_most

FEWEST_POINTS = 8

_TRAFFIC_HEIGHT = 4.3  # metres above the ground
_GROUND_PERCENTILE = 10  # of a scan's heights
_MOST_POINTS = 1600  # with fewer, a facade has gaps that seem to show a position along it
_MOST_VOTERS = 400
_NEAR = 0.3  # metres within which two points match: about the spacing of a thinned scan's
_BIN = 0.1  # metres
_MIDDLE = 80  # the bin of no shift, and so the farthest shift in bins
_MOST_PARTNERS = 100  # of the average point. More are a ceiling, which is slow and fits anywhere.
_PEAK_WIDTH = 1.5  # metres, beyond which a shift leads to another place
_LEAST_SHARE = 0.25  # of the points, that must match
_MOST_RIVAL = 0.6  # of the best shift's matches
_LEAST_SPREAD = 15.0  # metres between the matches, so that one crane or tall load is not enough
_REFINEMENTS = 5
_GONE = 0.5  # metres from a point to the nearest of the other scan, seen from above
_MOST_GONE = 0.4  # of the points. In a street, two scans from one place differ by up to a third.
_RING_GAP = 1.5  # metres by which the other scan's rings may be lower


class Shift(NamedTuple):
    """The move in x and y that lays one skyline on another."""

    xy: np.ndarray
    unshifted_share: float  # the matches with no move at all, as a share of those with this one


def skyline_of(points: np.ndarray) -> np.ndarray:
    """Return the high ones of a scan's (N, 3) points, which are in a level frame."""
    heights = points[:, 2]
    high = points[heights > np.percentile(heights[::16], _GROUND_PERCENTILE) + _TRAFFIC_HEIGHT]
    return at_most(high, _MOST_POINTS)


def shift_onto(skyline: np.ndarray, reference: np.ndarray) -> Shift | None:
    """Return the one shift that fits, or None if there is none or there are several."""
    if min(len(skyline), len(reference)) < FEWEST_POINTS:
        return None
    skyline = at_most(skyline, _MOST_VOTERS)
    most_votes = _MOST_PARTNERS * len(skyline)
    voters, votes = _cast_votes(skyline, reference, most_votes)
    if len(votes) == most_votes:
        return None
    matches = _count_matches(voters, votes)
    peak = np.unravel_index(matches.argmax(), matches.shape)
    x, y = np.ogrid[: len(matches), : len(matches)]
    is_elsewhere = (x - peak[0]) ** 2 + (y - peak[1]) ** 2 > (_PEAK_WIDTH / _BIN) ** 2
    if matches[peak] < max(FEWEST_POINTS, _LEAST_SHARE * len(skyline)):
        return None
    if matches[is_elsewhere].max() > _MOST_RIVAL * matches[peak]:
        return None

    xy = (np.array(peak) - _MIDDLE) * _BIN
    agrees = np.linalg.norm(votes - xy, axis=1) < 2 * _NEAR
    if not _is_spread(skyline[voters[agrees]]):
        return None
    return Shift(_mode_near(xy, votes[agrees]), matches[_MIDDLE, _MIDDLE] / matches[peak])


def has_changed(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether much of each scan's skyline is missing from the other scan.

    Something that only blocks the view, or only comes into it, does not count.
    """
    return _is_missing(skyline_of(first), second) and _is_missing(skyline_of(second), first)


def _is_missing(skyline: np.ndarray, points: np.ndarray) -> bool:
    if len(skyline) < FEWEST_POINTS:
        return False
    skyline = at_most(skyline, _MOST_VOTERS)
    high = points[points[:, 2] > skyline[:, 2].min() - _RING_GAP]
    tree = KDTree(high[:, :2], balanced_tree=False)
    distances, _ = tree.query(skyline[:, :2], distance_upper_bound=_GONE)
    missing = skyline[np.isinf(distances)]
    return len(missing) > _MOST_GONE * len(skyline) and _is_spread(missing)


def _is_spread(points: np.ndarray) -> bool:
    return bool(np.hypot(*np.ptp(points[:, :2], axis=0)) >= _LEAST_SPREAD)


@jit()
def _cast_votes(
    skyline: np.ndarray, reference: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each pair at the same height the skyline's row, and the x and y to its partner."""
    voters = np.empty(most, np.int32)
    votes = np.empty((most, 2))
    count = 0
    for voter in range(len(skyline)):
        for partner in range(len(reference)):
            x = reference[partner, 0] - skyline[voter, 0]
            y = reference[partner, 1] - skyline[voter, 1]
            z = reference[partner, 2] - skyline[voter, 2]
            if abs(z) < _NEAR and max(abs(x), abs(y)) < _MIDDLE * _BIN + _NEAR:
                voters[count] = voter
                votes[count] = x, y
                count += 1
                if count == most:
                    return voters, votes
    return voters[:count], votes[:count]


@jit()
def _count_matches(voters: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return for each shift how many voters it brings near a partner. The voters are in order."""
    size = 2 * _MIDDLE + 1
    radius = round(_NEAR / _BIN)
    matches = np.zeros((size, size), np.int32)
    last_voter = np.full((size, size), -1)  # each counts once, or a tree's crown would blur all
    for vote in range(len(votes)):
        x = round(votes[vote, 0] / _BIN) + _MIDDLE
        y = round(votes[vote, 1] / _BIN) + _MIDDLE
        for i in range(max(x - radius, 0), min(x + radius + 1, size)):
            for j in range(max(y - radius, 0), min(y + radius + 1, size)):
                if (i - x) ** 2 + (j - y) ** 2 <= radius**2 and last_voter[i, j] != voters[vote]:
                    last_voter[i, j] = voters[vote]
                    matches[i, j] += 1
    return matches


def _mode_near(xy: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return where the votes are densest, by mean shift."""
    for _ in range(_REFINEMENTS):
        weights = np.exp(-np.sum((votes - xy) ** 2, axis=1) / _NEAR**2)
        xy = weights @ votes / weights.sum()
    return xy
