"""The boxes of many scans, and the names of their classes."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.classes import SYNONYMS, spelling_of


class Objects(NamedTuple):
    """The boxes of many scans, row by row."""

    scans: np.ndarray  # each one's `scan_key`
    classes: np.ndarray  # each one's `class_key`
    boxes: np.ndarray  # (N, 7)
    scores: np.ndarray
    empty_scans: frozenset[str] = frozenset()  # those that are known to hold nothing
    ids: np.ndarray | None = None  # each one's identity as text, or ""; None if none has one

    def where(self, keep: np.ndarray) -> "Objects":
        """Return the rows that a mask or indices select."""
        rows = Objects(self.scans[keep], self.classes[keep], self.boxes[keep], self.scores[keep])
        return rows if self.ids is None else rows._replace(ids=self.ids[keep])


def class_key(name: str) -> str:
    """Return the same for Car, CAR and car."""
    return unicodedata.normalize("NFKC", name).upper()


def known_name(name: str, known: Collection[str]) -> str:
    """Return the class among `known` that a `class_key` means, or that key if there is none."""
    if name in known:
        return name
    by_spelling = {spelling_of(own): own for own in sorted(known)}
    spelling = spelling_of(name)
    synonyms = next((group for group in SYNONYMS if spelling in group), ())
    return next((by_spelling[n] for n in (spelling, *synonyms) if n in by_spelling), name)
