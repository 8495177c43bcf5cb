"""The boxes of many scans, and the names of their classes."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

# What KITTI, nuScenes, Waymo and Argoverse call the same thing, the usual name first.
_SYNONYMS = (
    ("CAR", "VEHICLE", "VAN", "REGULAR_VEHICLE", "VEHICLE_CAR", "TYPE_VEHICLE", "PASSENGER_CAR"),
    ("TRUCK", "LORRY", "BOX_TRUCK", "VEHICLE_TRUCK"),
    ("BUS", "SCHOOL_BUS", "ARTICULATED_BUS", "VEHICLE_BUS_RIGID", "VEHICLE_BUS_BENDY"),
    ("TRAILER", "VEHICULAR_TRAILER", "VEHICLE_TRAILER"),
    ("BICYCLE", "CYCLIST", "BICYCLIST", "BIKE", "VEHICLE_BICYCLE", "TYPE_CYCLIST"),
    ("MOTORCYCLE", "MOTORBIKE", "MOTORCYCLIST", "VEHICLE_MOTORCYCLE"),
    (
        "PEDESTRIAN",
        "PERSON",
        "PERSON_SITTING",
        "HUMAN",
        "HUMAN_PEDESTRIAN_ADULT",
        "HUMAN_PEDESTRIAN_CHILD",
        "TYPE_PEDESTRIAN",
    ),
)


class Objects(NamedTuple):
    """The boxes of many scans, row by row."""

    scans: np.ndarray  # each one's `scan_key`
    classes: np.ndarray  # each one's `class_key`
    boxes: np.ndarray  # (N, 7)
    scores: np.ndarray
    empty_scans: frozenset[str] = frozenset()  # those that are known to hold nothing

    def where(self, keep: np.ndarray) -> "Objects":
        """Return the rows that a mask or indices select."""
        return Objects(self.scans[keep], self.classes[keep], self.boxes[keep], self.scores[keep])


def class_key(name: str) -> str:
    """Return the same for Car, CAR and car."""
    return unicodedata.normalize("NFKC", name).upper()


def known_name(name: str, known: Collection[str]) -> str:
    """Return the class among `known` that a `class_key` means, or that key if there is none."""
    if name in known:
        return name
    by_spelling = {_spelling(own): own for own in sorted(known)}
    spelling = _spelling(name)
    synonyms = next((group for group in _SYNONYMS if spelling in group), ())
    return next((by_spelling[n] for n in (spelling, *synonyms) if n in by_spelling), name)


def _spelling(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name))
