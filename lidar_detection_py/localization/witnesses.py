"""Counting the searches that speak for a place, and those that spoke against it."""

from dataclasses import dataclass

import numpy as np

from lidar_detection_py.localization.acceptance import Verdict, is_within
from lidar_detection_py.localization.motion import Step

_WITNESSES = 3  # searches that must agree on a place that one does not settle
_WITNESSES_IF_COMMON = 8  # for a narrow view that other places resemble
_WITNESSES_PER_OBJECTION = 3
_MOST_OBJECTIONS = 8  # remembered, so that the right place outlives a crowd that stood in it
_AGREED_METRES = 0.4
_AGREED_RADIANS = 0.08
_MOST_SLACK = 2.0  # metres, beyond which an objection could be to any place


@dataclass
class _Sighting:
    T_map_base: np.ndarray  # carried along by odometry
    slack: float = 0.0  # metres by which that may have gone wrong

    def is_at(self, T_map_base: np.ndarray) -> bool:
        limits = _AGREED_METRES + self.slack, _AGREED_RADIANS + self.slack / 2
        return is_within(T_map_base, self.T_map_base, *limits)


class Witnesses:
    """Follows one candidate place, and the places that scans have contradicted."""

    def __init__(self) -> None:
        self._candidate: _Sighting | None = None
        self._count = 0
        self._needed = _WITNESSES
        self._objections: list[_Sighting] = []

    def move(self, step: Step) -> None:
        """Follow the vehicle to the next scan."""
        for sighting in [self._candidate, *self._objections]:
            if sighting:
                sighting.T_map_base = sighting.T_map_base @ step.T_previous_current
                sighting.slack += step.spread
        self._objections = [other for other in self._objections if other.slack <= _MOST_SLACK]

    def drop_candidate(self) -> None:
        self._candidate = None

    def object_to(self, T_map_base: np.ndarray) -> None:
        """Note a contradicted place. A later view of only its bare walls must not redeem it."""
        self._objections = [*self._objections, _Sighting(T_map_base)][-_MOST_OBJECTIONS:]
        self._candidate = None

    def objections_to(self, T_map_base: np.ndarray) -> int:
        return sum(objection.is_at(T_map_base) for objection in self._objections)

    def suffice_with(self, T_map_base: np.ndarray, verdict: Verdict, is_new_view: bool) -> bool:
        """Count one more search that found a place. Return whether enough have now agreed on it."""
        is_clear = verdict is Verdict.CLEAR
        needed = _WITNESSES_IF_COMMON if verdict is Verdict.COMMON else _WITNESSES
        if self._candidate and self._candidate.is_at(T_map_base):
            self._count += is_new_view or is_clear
            if not is_clear:  # one scan in which the look-alikes fit worse does not rule them out
                needed = max(needed, self._needed)
        else:
            self._count = 1
        self._candidate = _Sighting(T_map_base)
        self._needed = needed
        return self._count >= needed + _WITNESSES_PER_OBJECTION * self.objections_to(T_map_base)
