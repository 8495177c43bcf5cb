"""Scoring poses and boxes against a reference."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation


class Trajectory(NamedTuple):
    stamps: np.ndarray
    poses: np.ndarray  # (N, 4, 4)


class Objects(NamedTuple):
    """The boxes of many scans, row by row."""

    scans: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    def where(self, keep: np.ndarray) -> "Objects":
        return Objects(*(column[keep] for column in self))


@dataclass(frozen=True)
class PoseErrors:
    compared: int
    missing: int  # reference poses at a scan's time, for which the run has none
    rmse: float  # metres
    worst: float
    rmse_degrees: float


@dataclass(frozen=True)
class BoxScores:
    labelled: int
    detected: int
    precision: float
    recall: float
    ap: float


def nearest(stamps: np.ndarray, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the index of the stamp nearest to each wanted one, or -1 if none is near enough."""
    if not len(stamps):
        return np.full(len(wanted), -1)
    order = np.argsort(stamps, kind="stable")
    borders = (stamps[order][1:] + stamps[order][:-1]) / 2
    found = order[np.searchsorted(borders, wanted)]
    return np.where(np.abs(stamps[found] - wanted) <= tolerance, found, -1)


def pose_errors(
    run: Trajectory, scan_stamps: np.ndarray, reference: Trajectory, tolerance: float = 0.01
) -> PoseErrors:
    """Compare poses in the map frame, as they are: nothing is aligned first."""
    theirs = nearest(reference.stamps, scan_stamps, tolerance)
    ours = nearest(run.stamps, scan_stamps, 1e-5)
    both = (theirs >= 0) & (ours >= 0)
    missing = int(((theirs >= 0) & (ours < 0)).sum())
    if not both.any():
        return PoseErrors(0, missing, np.nan, np.nan, np.nan)
    a, b = run.poses[ours[both]], reference.poses[theirs[both]]
    metres = np.linalg.norm(a[:, :3, 3] - b[:, :3, 3], axis=1)
    degrees = np.degrees(
        Rotation.from_matrix(a[:, :3, :3].swapaxes(1, 2) @ b[:, :3, :3]).magnitude()
    )
    rms_metres, rms_degrees = np.sqrt(np.mean(np.square([metres, degrees]), axis=1)).tolist()
    return PoseErrors(len(a), missing, rms_metres, float(metres.max()), rms_degrees)


def box_scores(
    found: Objects, labelled: Objects, distance: float = 1.0, max_range: float = np.inf
) -> BoxScores:
    """Match by scan, class and centre distance, best score first. AP is the area under the
    curve of precision over recall, with each precision raised to the best at any higher recall.
    """
    by_group: dict[tuple[str, str], list[int]] = {}
    for i, group in enumerate(zip(labelled.scans, labelled.classes, strict=True)):
        by_group.setdefault(group, []).append(i)
    counts = np.hypot(*labelled.boxes[:, :2].T) <= max_range
    hits = []
    for i in np.argsort(-found.scores, kind="stable"):
        free = by_group.get((found.scans[i], found.classes[i]), [])
        gaps = np.hypot(*(labelled.boxes[free, :2] - found.boxes[i, :2]).T)
        if free and gaps.min() < distance:
            if counts[free.pop(int(gaps.argmin()))]:
                hits.append(True)
        elif np.hypot(*found.boxes[i, :2]) <= max_range:
            hits.append(False)
    total = int(counts.sum())
    if not (hits and total):
        return BoxScores(total, len(hits), 0.0, 0.0, 0.0)
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    ap = np.maximum.accumulate(precisions[::-1])[::-1] @ hits / total
    return BoxScores(total, len(hits), float(precisions[-1]), sum(hits) / total, float(ap))
