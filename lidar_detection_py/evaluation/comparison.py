"""Comparing a run with a reference trajectory, labelled boxes or an earlier run."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.evaluation import metrics
from lidar_detection_py.evaluation.metrics import BoxScores, PoseErrors
from lidar_detection_py.evaluation.objects import Objects, class_key, known_name
from lidar_detection_py.evaluation.scans import Scans, scan_key
from lidar_detection_py.evaluation.tracking import TrackScores, check_identities, track_scores
from lidar_detection_py.evaluation.trajectory import (
    SAME_STAMP,
    Trajectory,
    has_pose,
    poses_at,
    poses_of_scans,
)


@dataclass(frozen=True)
class BoxRules:
    """Which boxes count, and when two match."""

    classes: Collection[str] = ()  # by default, the labelled ones that the model knows
    distance: float = 1.0  # metres within which centres match
    max_range: float = np.inf  # metres
    view: float = 360  # degrees around the x axis


@dataclass(frozen=True)
class BoxComparison:
    scores: dict[str, BoxScores]  # by class
    scans: int  # in the run
    labelled_scans: int
    compared_scans: int  # those that are both
    renamed: dict[str, str]  # from a label's class to the model's
    unknown: dict[str, int]  # the count of labels of each class that the model lacks


def compare_poses(
    found: Trajectory, scans: Scans, reference: Trajectory, tolerance: float
) -> PoseErrors:
    """Compare the poses that a run found for its scans with a reference at any rate.

    `tolerance` is the seconds within which a reference pose is taken as it is, where none can be
    interpolated.
    """
    ours = poses_at(found, scans.nanoseconds, SAME_STAMP)
    return metrics.pose_errors(ours, poses_of_scans(reference, scans, tolerance))


def compare_poses_with_baseline(
    found: Trajectory, scans: Scans, reference: Trajectory, tolerance: float
) -> PoseErrors:
    """Compare with an earlier run. Each of its poses is due, even where this run saw no scan."""
    assert reference.nanoseconds is not None  # a replay writes stamps
    ours = poses_at(found, scans.nanoseconds, SAME_STAMP)
    errors = metrics.pose_errors(ours, poses_at(reference, scans.nanoseconds, tolerance))
    missing = ~has_pose(poses_at(found, reference.nanoseconds, tolerance))
    return dataclasses.replace(errors, missing=int(missing.sum()))


def compare_boxes(
    found: Objects,
    scans: Collection[str],
    model_classes: Collection[str],
    labelled: Objects,
    rules: BoxRules,
    is_baseline: bool = False,
) -> BoxComparison:
    """Score a run's boxes on the scans that are labelled.

    Args:
        found: The run's boxes.
        scans: The names of the run's scans.
        model_classes: The classes that the run could find. If it found only obstacles, which have
            no class, then labels of any class match them.
        labelled: The labels. A scan that they do not mention is not labelled.
        rules: Which boxes count, and when two match.
        is_baseline: Whether the labels are an earlier run's boxes. Then each of them is due, at
            its height too, and a class that only this run found is scored too.
    """
    run_scans = {scan_key(name) for name in scans}
    labelled_scans = set(labelled.scans) | labelled.empty_scans
    compared_scans = run_scans & labelled_scans
    is_found_counted = _is_among(found.scans, compared_scans) & _is_in_view(found, rules)
    is_label_counted = _is_in_view(labelled, rules)
    if not is_baseline:
        is_label_counted &= _is_among(labelled.scans, compared_scans)

    known = {class_key(name) for name in model_classes}
    counts = collections.Counter(labelled.classes[is_label_counted])
    meaning = {name: known_name(name, known) for name in counts}
    chosen = {known_name(class_key(name), known) for name in rules.classes}
    unknown = {name: n for name, n in counts.most_common() if meaning[name] not in known | chosen}
    if known == {UNKNOWN} and not is_baseline:
        meaning = dict.fromkeys(_chosen_labels(counts, chosen), UNKNOWN)
        chosen = set()
        unknown = {}

    scores = {}
    for name in sorted(chosen or known):
        labels = {label for label, meant in meaning.items() if meant == name}
        ours = found.where(is_found_counted & (found.classes == name))
        theirs = labelled.where(is_label_counted & _is_among(labelled.classes, labels))
        theirs = theirs._replace(classes=np.full(len(theirs.classes), name, object))
        score = metrics.box_scores(ours, theirs, rules.distance, rules.max_range, is_baseline)
        if score.labelled or chosen or (is_baseline and score.detected):
            scores[name] = score
    return BoxComparison(
        scores=scores,
        scans=len(run_scans),
        labelled_scans=len(labelled_scans),
        compared_scans=len(compared_scans),
        renamed={
            name: meant for name, meant in meaning.items() if name != meant and meant in scores
        },
        unknown=unknown,
    )


def compare_tracks(
    found: Objects, scans: Sequence[str], labelled: Objects, rules: BoxRules, boxes: BoxComparison
) -> dict[str, TrackScores]:
    """Score a run's tracks against labels with ids, by class.

    Args:
        found: The run's tracks.
        scans: The names of the run's scans, in order.
        labelled: The labels. A scan that they do not mention is not labelled.
        rules: Which boxes count, and when two match.
        boxes: The comparison of the run's objects, which has chosen and renamed the classes.

    Raises:
        InputError: The labels' ids cannot be identities.
    """
    labelled_scans = set(labelled.scans) | labelled.empty_scans
    compared_scans = [key for key in dict.fromkeys(map(scan_key, scans)) if key in labelled_scans]
    classes = np.array([boxes.renamed.get(name, name) for name in labelled.classes], object)
    check_identities(labelled)

    def counts(objects: Objects) -> np.ndarray:
        is_near = np.hypot(*objects.boxes[:, :2].T) <= rules.max_range
        return is_near & _is_in_view(objects, rules)

    scores = {}
    for name in boxes.scores:
        ours = found.where(found.classes == name)
        theirs = labelled.where(classes == name)
        if counts(ours).any() or counts(theirs).any():  # a class may be detected but never tracked
            scores[name] = track_scores(ours, theirs, compared_scans, counts, rules.distance)
    return scores


def _chosen_labels(labels: Collection[str], chosen: Collection[str]) -> list[str]:
    """Return the labels' classes that count for obstacles: by default, all."""
    if not chosen or UNKNOWN in chosen:
        return list(labels)
    return [name for name in labels if known_name(name, chosen) in chosen]


def _is_among(names: np.ndarray, wanted: Collection[str]) -> np.ndarray:
    # np.isin takes quadratic time for arrays of objects.
    return np.fromiter((name in wanted for name in names), bool, len(names))


def _is_in_view(objects: Objects, rules: BoxRules) -> np.ndarray:
    bearings = np.degrees(np.arctan2(objects.boxes[:, 1], objects.boxes[:, 0]))
    return np.abs(bearings) <= rules.view / 2
