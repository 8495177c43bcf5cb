"""Comparing a run with a reference trajectory, labelled boxes or an earlier run."""

from collections.abc import Collection

import numpy as np

from lidar_detection_py.evaluation import metrics
from lidar_detection_py.evaluation.metrics import BoxScores, Objects, PoseErrors, Trajectory
from lidar_detection_py.recordings.tables import rows_of_scans, scan_key
from lidar_detection_py.replay.results import Result

# KITTI's names, for a model that lacks them.
_SYNONYMS = {"VAN": "CAR", "CYCLIST": "BICYCLE", "PERSON_SITTING": "PEDESTRIAN"}


def compare_poses(
    run: Result, reference: Trajectory, tolerance: float, all_due: bool = False
) -> PoseErrors:
    """With `all_due`, a reference pose counts as missing even where the run saw no scan."""
    scans = [row for row in run.frames if row["state"]]
    stamps = np.array([float(row["stamp"]) for row in scans])
    if np.isnan(reference.stamps).any():
        rows = rows_of_scans([row["scan"] for row in scans], len(reference.poses))
        reference = Trajectory(stamps, reference.poses[rows])
    return metrics.pose_errors(
        run.trajectory, reference.stamps if all_due else stamps, reference, tolerance
    )


def compare_boxes(
    run: Result,
    labelled: Objects,
    classes: Collection[str] = (),
    distance: float = 1.0,
    max_range: float = np.inf,
    view: float = 360,
) -> dict[str, BoxScores]:
    """Return scores for each class: the given ones, or the labelled ones that the model knows."""
    known = {name.upper() for name in run.summary.get("classes", ())}
    renamed = [name if name in known else _SYNONYMS.get(name, name) for name in labelled.classes]
    labelled, found = labelled._replace(classes=np.array(renamed, object)), run.objects
    if not set(labelled.scans) & {scan_key(row["scan"]) for row in run.frames}:
        return {}
    in_view = [
        np.abs(np.degrees(np.arctan2(o.boxes[:, 1], o.boxes[:, 0]))) <= view / 2
        for o in (found, labelled)
    ]
    scores = {
        name: metrics.box_scores(
            found.where(in_view[0] & (found.classes == name)),
            labelled.where(in_view[1] & (labelled.classes == name)),
            distance,
            max_range,
        )
        for name in sorted({name.upper() for name in classes} or known)
    }
    return {name: score for name, score in scores.items() if score.labelled or classes}
