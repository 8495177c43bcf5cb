"""Which way up a lidar is, where TF does not say."""

import math

import numpy as np

from lidar_detection_py.clouds import as_points
from lidar_detection_py.detection.obstacles.plane import (
    LOWEST_CEILING,
    T_ROLLED_OVER,
    GroundPlane,
    fit_plane,
)
from lidar_detection_py.pipelines.way_up import CLEAR, evidence_for_upright

_EVERY = 10  # Each of the first so many scans is looked at, and then one in so many,
_MOST_LOOKS = 100  # until there have been this many looks. Indoors, one takes 1 to 4 ms.
_FAINT = CLEAR / 4  # a scan with less evidence, as in a bare corridor, has no vote
_STRONGEST = 2 * CLEAR  # no vote counts for more, since a wrong plane can give any evidence
_QUORUM = 5  # with fewer votes, those that are missing count as 0
_DOUBTFUL = CLEAR / 2
_OPEN_GROUND = 1.5 * CLEAR  # the evidence of a plane that cannot be a ceiling
_PARALLEL = math.cos(math.radians(6))
_NEAREST_PLANE = 0.1  # metres


class Stance:
    """Takes one lidar for upright, until its scans together show that it hangs upside down.

    Args:
        way_up: "auto", or else the user's word, which is final: "upright" or "upside_down".

    Attributes:
        is_stated: Whether the user has given the way up.
        is_upturned: Whether the lidar hangs upside down.
        doubt: What the user should know of that verdict, or nothing if it is safe.
    """

    def __init__(self, way_up: str = "auto") -> None:
        self.is_stated = way_up != "auto"
        self.is_upturned = way_up == "upside_down"
        self.doubt = ""
        self._scans = 0
        self._looks = 0
        self._votes: list[float] = []

    def add(self, points: np.ndarray) -> None:
        """Take a scan's (N, 3) points, in the lidar's frame."""
        is_due = self._scans < _EVERY or self._scans % _EVERY == 0
        self._scans += 1
        if is_due and self._looks < _MOST_LOOKS and not self.is_stated:
            self._look(as_points(points))

    def _look(self, points: np.ndarray) -> None:
        self._looks += 1
        evidence = _evidence_of(points)
        ground = fit_plane(points, np.eye(4), may_be_upturned=True)
        is_sure = False
        if ground and ground.normal[2] < 0 and evidence < CLEAR:
            evidence = min(evidence, -_OPEN_GROUND)
            is_sure = ground.height > LOWEST_CEILING  # a nearer plane is only presumed to be none
        if abs(evidence) > _FAINT:
            self._votes.append(min(max(evidence, -_STRONGEST), _STRONGEST))
        mean = sum(self._votes) / max(len(self._votes), min(self._looks, _QUORUM))
        # It is easier to stay upturned than to become so, or the verdict would flicker.
        self.is_upturned = mean < -(_DOUBTFUL if self.is_upturned else CLEAR)

        if mean >= -_DOUBTFUL or (is_sure and self.is_upturned):
            self.doubt = ""
        elif self.is_upturned:
            self.doubt = "the lidar is taken to hang upside down"
        else:
            self.doubt = "the lidar is taken for upright, but may hang upside down"


def _evidence_of(points: np.ndarray) -> float:
    """Return how much a scan speaks for its z being up."""
    floor = fit_plane(points, np.eye(4))
    if floor and abs(floor.height) < _NEAREST_PLANE:  # the cloud is in a vehicle's frame
        return _OPEN_GROUND
    if floor and floor.height < 0:
        floor = None
    ceiling = fit_plane(points, T_ROLLED_OVER)
    if ceiling is None or ceiling.height < _NEAREST_PLANE:
        return _DOUBTFUL if floor else 0.0
    if floor and floor.normal @ ceiling.normal > -_PARALLEL:
        floor = None
    R_level_sensor = GroundPlane(-ceiling.normal, 0.0).T_ground_sensor[:3, :3]
    with np.errstate(all="ignore"):  # non-returns may be infinite
        level = points[:, :3] @ R_level_sensor.T.astype(np.float32)
    return evidence_for_upright(level, floor.height if floor else math.inf, ceiling.height)
