"""The measures: errors of poses, and precision, recall and AP of boxes."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.evaluation.trajectory import has_pose


@dataclass(frozen=True)
class PoseErrors:
    scans: int  # that the localizer was given
    compared: int  # scans with both a pose and a reference
    missing: int  # scans with a reference, but no pose
    rmse: float  # metres
    worst: float  # metres
    rmse_degrees: float


@dataclass(frozen=True)
class BoxScores:
    labelled: int
    detected: int
    precision: float
    recall: float
    ap: float


def pose_errors(found: np.ndarray, reference: np.ndarray) -> PoseErrors:
    """Compare poses in the map frame, as they are: nothing is aligned first.

    Both are (N, 4, 4), a pose for each scan, with NaN where there is none.
    """
    both = has_pose(found) & has_pose(reference)
    missing = int((has_pose(reference) & ~both).sum())
    if not both.any():
        return PoseErrors(len(found), 0, missing, np.nan, np.nan, np.nan)
    metres = np.linalg.norm(found[both, :3, 3] - reference[both, :3, 3], axis=1)
    turns = found[both, :3, :3].swapaxes(1, 2) @ reference[both, :3, :3]
    degrees = np.degrees(Rotation.from_matrix(turns).magnitude())
    return PoseErrors(
        scans=len(found),
        compared=len(metres),
        missing=missing,
        rmse=float(np.sqrt(np.mean(metres**2))),
        worst=float(metres.max()),
        rmse_degrees=float(np.sqrt(np.mean(degrees**2))),
    )


def box_scores(
    found: Objects,
    labelled: Objects,
    distance: float = 1.0,
    max_range: float = np.inf,
    with_height: bool = False,
) -> BoxScores:
    """Match each found box, best score first, to the nearest free label of its scan and class.

    AP is the area under the curve of precision over recall, with each precision raised to the
    best at any higher recall.

    Args:
        found: The detections.
        labelled: The truth.
        distance: The metres within which two centres match, seen from above.
        max_range: The metres within which boxes count. A match with a label past it is ignored.
        with_height: Measure that distance in space instead.
    """
    free_labels: dict[tuple[str, str], list[int]] = {}
    for i, group in enumerate(zip(labelled.scans, labelled.classes, strict=True)):
        free_labels.setdefault(group, []).append(i)
    label_counts = np.hypot(*labelled.boxes[:, :2].T) <= max_range
    found_counts = np.hypot(*found.boxes[:, :2].T) <= max_range
    axes = 3 if with_height else 2
    hits = []
    for i in np.argsort(-found.scores, kind="stable"):
        free = free_labels.get((found.scans[i], found.classes[i]), [])
        gaps = np.linalg.norm(labelled.boxes[free, :axes] - found.boxes[i, :axes], axis=1)
        if free and gaps.min() < distance:
            matched = free.pop(int(gaps.argmin()))
            if label_counts[matched]:
                hits.append(True)
        elif found_counts[i]:
            hits.append(False)
    total = int(label_counts.sum())
    if not (hits and total):
        return BoxScores(total, len(hits), 0.0, 0.0, 0.0)
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    ap = np.maximum.accumulate(precisions[::-1])[::-1] @ hits / total
    return BoxScores(total, len(hits), float(precisions[-1]), sum(hits) / total, float(ap))
