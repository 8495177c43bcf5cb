"""Compare a replay with a reference. The exit status says whether it is within the limits."""

import argparse
import math
import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import references, terminal
from lidar_detection_py.core.errors import InputError

if TYPE_CHECKING:
    from lidar_detection_py.evaluation.comparison import BoxComparison, BoxRules
    from lidar_detection_py.evaluation.metrics import BoxScores, PoseErrors
    from lidar_detection_py.evaluation.objects import Objects
    from lidar_detection_py.evaluation.scans import Scans
    from lidar_detection_py.evaluation.trajectory import Trajectory
    from lidar_detection_py.replay.results import Result

LIMITS = {
    "max_rmse": "of the position, in metres",
    "max_error": "the worst position error, in metres",
    "max_rmse_degrees": "of the orientation",
    "min_precision": "as a mean over the classes",
    "min_recall": "as a mean over the classes",
    "min_ap": "as a mean over the classes",
    "min_hota": "of the tracks, from 0 to 1, as a mean over the classes",
    "min_mota": "likewise",
    "min_idf1": "likewise",
    "max_id_switches": "of the tracks of all classes",
}
# Labels are often for a sample of the scans. One below both of these says little about a run.
_SMALLEST_SAMPLE = 20
_SMALLEST_SAMPLE_SHARE = 0.1


@dataclass
class Verdict:
    """What the checks have found so far."""

    rows: list[tuple[str, str]] = field(default_factory=list)  # to print
    measured: dict[str, float] = field(default_factory=dict)  # by the name of its limit
    failures: list[str] = field(default_factory=list)
    poses: "PoseErrors | None" = None
    boxes: "BoxComparison | None" = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="the result of a replay")
    add("--poses", type=Path, metavar="FILE", help="a reference: TUM, KITTI or named columns")
    add(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="labelled boxes, with the columns of objects.csv; an id column scores the tracks too",
    )
    add("--baseline", type=Path, metavar="FOLDER", help="an earlier replay of the same recording")
    add("--classes", nargs="+", default=[], help="default: the labelled ones that the model knows")
    add(
        "--distance",
        type=terminal.positive,
        default=1.0,
        help="within which centres match; default: 1 m",
    )
    add(
        "--range",
        type=terminal.positive,
        default=math.inf,
        help="within which boxes count, in metres",
    )
    add("--view", type=terminal.positive, default=360, help="the degrees ahead that are labelled")
    add(
        "--time-tolerance",
        type=terminal.positive,
        default=0.01,
        help="between stamps that match, where no pose can be interpolated; default: 0.01 s",
    )
    add("--max-missing", type=int, default=0, help="scans that may lack a pose; default: 0")
    references.add_arguments(
        parser, "the base frame", 0.5, "the share of scans or labels that must be compared"
    )
    for name, meaning in LIMITS.items():
        add(_option(name), type=float, metavar="LIMIT", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.replay.results import Result

    result = Result.read(arguments.folder)
    baseline = Result.read(arguments.baseline) if arguments.baseline else None
    verdict = judge(result, baseline, arguments)
    if verdict.failures:
        outcome = [("FAILED", failure) for failure in verdict.failures]
    elif has_limit(arguments):
        outcome = [("Passed", "")]
    else:
        outcome = [("Not judged", "no limit is set, such as --max-rmse or --min-recall")]
    terminal.print_rows(verdict.rows + outcome)
    return 1 if verdict.failures else 0


def has_limit(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, name) is not None for name in LIMITS)


def judge(result: "Result", baseline: "Result | None", arguments: argparse.Namespace) -> Verdict:
    """Compare a result with the references that the options name, or else with the baseline."""
    from lidar_detection_py.replay.results import COMPLETE

    verdict = Verdict()
    for name, each in (("run", result), ("baseline", baseline)):
        if each and each.summary.get("status") != COMPLETE:
            verdict.failures.append(f"the {name} is incomplete: {each.summary.get('status')}")

    if arguments.poses:
        _check_poses(result, arguments, verdict)
    elif baseline and baseline.has_localizer:
        _check_poses(result, arguments, verdict, baseline)
    if arguments.boxes:
        _check_boxes(result, arguments, verdict)
    elif baseline and baseline.has_detector:
        _check_boxes(result, arguments, verdict, baseline)
    if not verdict.rows:
        verdict.failures.append(
            "there is nothing to compare with; give --poses, --boxes or --baseline"
        )
    _check_limits(arguments, verdict)
    return verdict


def localized_scans(result: "Result") -> "Scans":
    """Return the scans that a run's localizer was given."""
    import numpy as np

    from lidar_detection_py.evaluation.scans import Scans

    was_given = np.array([bool(row["state"]) for row in result.frames], bool)
    return Scans(
        names=[row["scan"] for row in result.frames if row["state"]],
        nanoseconds=np.round(result.column("stamp")[was_given] * 1e9).astype(np.int64),
        is_timed=result.summary.get("timed", True),
    )


def pose_row(errors: "PoseErrors") -> tuple[str, str]:
    rmse = f"{errors.rmse:.4f} m and {errors.rmse_degrees:.3f} deg"
    counts = f"{errors.compared} poses, {errors.missing} missing, of {errors.scans} scans"
    return ("Pose error", f"RMSE {rmse}, worst {errors.worst:.4f} m; {counts}")


def box_rows(scores: "dict[str, BoxScores]") -> list[tuple[str, str]]:
    rows = []
    for name, score in scores.items():
        figures = f"AP {score.ap:.3f}, precision {score.precision:.3f}, recall {score.recall:.3f}"
        rows.append((name, f"{figures}; {score.labelled} labelled"))
    return rows


def _check_poses(
    result: "Result",
    arguments: argparse.Namespace,
    verdict: Verdict,
    baseline: "Result | None" = None,
) -> None:
    from lidar_detection_py.evaluation import comparison
    from lidar_detection_py.evaluation.trajectory import describe_spans
    from lidar_detection_py.recordings.references import read_reference

    scans = localized_scans(result)
    if baseline:
        reference = baseline.trajectory
        compare = comparison.compare_poses_with_baseline
    else:
        reference, calibration = read_reference(arguments.poses, arguments.calib)
        compare = comparison.compare_poses
        verdict.rows += references.calibration_rows(calibration)
        reference = _as_base_poses(reference, result, arguments.pose_frame, verdict)
    errors = compare(result.trajectory, scans, reference, arguments.time_tolerance)
    verdict.poses = errors
    verdict.rows.append(pose_row(errors))
    verdict.measured["max_rmse"] = errors.rmse
    verdict.measured["max_error"] = errors.worst
    verdict.measured["max_rmse_degrees"] = errors.rmse_degrees

    with_reference = errors.compared + errors.missing
    if not result.has_localizer:
        verdict.failures.append("the run has no poses, since it was replayed without a map")
    elif _is_little(with_reference, errors.scans, arguments):
        verdict.failures.append(
            f"only {with_reference} of {errors.scans} scans have a reference pose: "
            f"{describe_spans(reference, scans)}; see --min-coverage"
        )
    elif not errors.compared:
        verdict.failures.append("no scan has both a pose and a reference")
    if errors.missing > arguments.max_missing:
        verdict.failures.append(f"{errors.missing} poses are missing; see --max-missing")


def _as_base_poses(
    reference: "Trajectory", result: "Result", pose_frame: str, verdict: Verdict
) -> "Trajectory":
    """Return the poses of the run's base frame, given those of another part of the vehicle."""
    frame = pose_frame.lstrip("/") or reference.frame
    base_frame = result.summary.get("base_frame")
    if frame in ("", base_frame) or not result.has_localizer:
        return reference
    mountings = result.mountings
    if frame in mountings:
        verdict.rows.append(("Reference", f"the poses of {frame}, moved to {base_frame} by TF"))
        return replace(reference, poses=reference.poses @ mountings[frame])
    problem = f"the run knows no mounting of {frame} on {base_frame}"
    if pose_frame:
        raise InputError(f"{problem}; it has {', '.join(mountings) or 'none'}")
    verdict.rows.append(("Reference", f"{problem}, so they are taken as the same frame"))
    return reference


def _check_boxes(
    result: "Result",
    arguments: argparse.Namespace,
    verdict: Verdict,
    baseline: "Result | None" = None,
) -> None:
    from lidar_detection_py.evaluation.comparison import BoxRules, compare_boxes
    from lidar_detection_py.evaluation.scans import scan_key
    from lidar_detection_py.recordings.labels import read_objects

    if baseline:
        empty = {scan_key(row["scan"]) for row in baseline.frames if row["objects"] == "0"}
        labelled = baseline.objects._replace(empty_scans=frozenset(empty))
        labelled_tracks = baseline.tracks
    else:
        labelled = read_objects(arguments.boxes)
        labelled_tracks = None if labelled.ids is None else labelled
    rules = BoxRules(arguments.classes, arguments.distance, arguments.range, arguments.view)
    boxes = compare_boxes(
        found=result.objects,
        scans=[row["scan"] for row in result.frames],
        model_classes=result.classes,
        labelled=labelled,
        rules=rules,
        is_baseline=baseline is not None,
    )
    verdict.boxes = boxes
    verdict.rows += _coverage_rows(boxes) + box_rows(boxes.scores)
    if boxes.scores:
        for name in ("precision", "recall", "ap"):
            values = [getattr(score, name) for score in boxes.scores.values()]
            verdict.measured[f"min_{name}"] = statistics.mean(values)
    if labelled_tracks is not None:
        _check_tracks(result, labelled_tracks, rules, boxes, verdict)

    scored = sum(score.labelled for score in boxes.scores.values())
    unknown = sum(boxes.unknown.values())
    # Labels may be for some of the scans. A baseline is for all of them.
    due = boxes.scans if baseline else boxes.labelled_scans
    if not result.has_detector:
        verdict.failures.append("the run has no objects, since it was replayed with no detector")
    elif _is_little(boxes.compared_scans, due, arguments):
        verdict.failures.append(
            f"only {boxes.compared_scans} of {due} scans are in both the run and the "
            f"{'baseline' if baseline else 'labels'}; check their names, or see --min-coverage"
        )
    elif _is_small_sample(boxes, arguments):
        verdict.failures.append(
            f"only {boxes.compared_scans} of the run's {boxes.scans} scans are labelled; "
            "label more, or see --min-coverage"
        )
    elif unknown and not arguments.classes and _is_little(scored, scored + unknown, arguments):
        verdict.failures.append(
            f"{unknown} of {scored + unknown} labels are of classes that the model does not know; "
            "rename them, or choose what to score with --classes"
        )
    elif not scored and not baseline:
        verdict.failures.append("no labelled box is of the run's scans and classes")


def _check_tracks(
    result: "Result",
    labelled: "Objects",
    rules: "BoxRules",
    boxes: "BoxComparison",
    verdict: Verdict,
) -> None:
    """Score the tracks, or say why not. That fails only if a limit is set on them."""
    from lidar_detection_py.evaluation.comparison import compare_tracks

    found = result.tracks
    if found is None:
        verdict.rows.append(("Tracks", "not scored: the run did not track"))
        return
    scans = [row["scan"] for row in result.frames]
    try:
        scores = compare_tracks(found, scans, labelled, rules, boxes)
    except InputError as error:
        verdict.rows.append(("Tracks", f"not scored: {error}"))
        return
    for name, score in scores.items():
        figures = f"HOTA {score.hota:.3f}, MOTA {score.mota:.3f}, IDF1 {score.idf1:.3f}"
        verdict.rows.append((f"{name} tracks", f"{figures}; {score.id_switches} id switches"))
    if scores:
        for name in ("hota", "mota", "idf1"):
            values = [getattr(score, name) for score in scores.values()]
            verdict.measured[f"min_{name}"] = statistics.mean(values)
        verdict.measured["max_id_switches"] = sum(score.id_switches for score in scores.values())


def _coverage_rows(boxes: "BoxComparison") -> list[tuple[str, str]]:
    counts = f"the run has {boxes.scans}, and {boxes.labelled_scans} are labelled"
    rows = [("Boxes", f"{boxes.compared_scans} scans compared; {counts}")]
    if boxes.renamed:
        pairs = [f"{label} as {name}" for label, name in sorted(boxes.renamed.items())]
        rows.append(("Counted", ", ".join(pairs)))
    if boxes.unknown:
        classes = ", ".join(f"{count} {name}" for name, count in boxes.unknown.items())
        rows.append(("Not scored", f"{classes}: the model has no such class"))
    return rows


def _is_little(count: int, total: int, arguments: argparse.Namespace) -> bool:
    return not count or count / total < arguments.min_coverage


def _is_small_sample(boxes: "BoxComparison", arguments: argparse.Namespace) -> bool:
    share = min(arguments.min_coverage, _SMALLEST_SAMPLE_SHARE)
    return boxes.compared_scans < _SMALLEST_SAMPLE and boxes.compared_scans / boxes.scans < share


def _check_limits(arguments: argparse.Namespace, verdict: Verdict) -> None:
    for name in LIMITS:
        limit = getattr(arguments, name)
        if limit is None:
            continue
        value = verdict.measured.get(name, math.nan)
        is_met = value <= limit if name.startswith("max") else value >= limit
        if not is_met:
            outcome = "not measured" if math.isnan(value) else f"it is {value:.4g}"
            verdict.failures.append(f"{_option(name)} {limit:g}: {outcome}")


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
