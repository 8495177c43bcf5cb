"""Compare a replay with a reference. The exit status says whether it is within the limits."""

import argparse
import math
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import terminal

if TYPE_CHECKING:
    from lidar_detection_py.evaluation.metrics import BoxScores, PoseErrors

_LIMITS = {
    "max_rmse": "of the position, in metres",
    "max_error": "the worst position error, in metres",
    "max_rmse_degrees": "of the orientation",
    "min_precision": "as a mean over the classes",
    "min_recall": "as a mean over the classes",
    "min_ap": "as a mean over the classes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="the result of a replay")
    add("--poses", type=Path, metavar="FILE", help="a reference trajectory, TUM or KITTI")
    add(
        "--boxes", type=Path, metavar="FILE", help="labelled boxes, with the columns of objects.csv"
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
        help="between stamps that match; default: 0.01 s",
    )
    add("--max-missing", type=int, default=0, help="scans that may lack a pose; default: 0")
    for name, meaning in _LIMITS.items():
        add(_option(name), type=float, metavar="LIMIT", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.recordings import tables
    from lidar_detection_py.replay import evaluation
    from lidar_detection_py.replay.results import COMPLETE, Result

    result, baseline = (
        Result.read(arguments.folder),
        arguments.baseline and Result.read(arguments.baseline),
    )
    reference = labelled = None
    if arguments.poses or (baseline and "poses" in baseline.summary):
        reference = (
            tables.read_trajectory(arguments.poses) if arguments.poses else baseline.trajectory
        )
    if arguments.boxes or (baseline and baseline.summary.get("objects")):
        labelled = tables.read_objects(arguments.boxes) if arguments.boxes else baseline.objects

    measured: dict[str, float] = {}
    rows, failures = [], []
    if result.summary.get("status") != COMPLETE:
        failures.append(f"the run is incomplete: {result.summary.get('status')}")
    if reference is None and labelled is None:
        failures.append("there is nothing to compare with; give --poses, --boxes or --baseline")
    if reference is not None:
        errors = evaluation.compare_poses(
            result, reference, arguments.time_tolerance, all_due=not arguments.poses
        )
        rows.append(pose_row(errors))
        measured |= {
            "max_rmse": errors.rmse,
            "max_error": errors.worst,
            "max_rmse_degrees": errors.rmse_degrees,
        }
        failures += ["no pose has a reference at its stamp"] * (not errors.compared)
        failures += [f"{errors.missing} poses are missing; see --max-missing"] * (
            errors.missing > arguments.max_missing
        )
    if labelled is not None:
        scores = evaluation.compare_boxes(
            result, labelled, arguments.classes, arguments.distance, arguments.range, arguments.view
        )
        rows += box_rows(scores)
        failures += ["no labelled box is of the run's scans and classes"] * (
            not any(s.labelled for s in scores.values())
        )
        for name in ("precision", "recall", "ap") if scores else ():
            measured[f"min_{name}"] = statistics.mean(
                getattr(score, name) for score in scores.values()
            )

    for name in _LIMITS:
        limit, value = getattr(arguments, name), measured.get(name, math.nan)
        if limit is not None and not (value <= limit if name.startswith("max") else value >= limit):
            failures.append(
                f"{_option(name)} {limit:g}: "
                + ("not measured" if math.isnan(value) else f"it is {value:.4g}")
            )
    terminal.print_rows(rows + ([("FAILED", failure) for failure in failures] or [("Passed", "")]))
    return int(bool(failures))


def pose_row(errors: "PoseErrors") -> tuple[str, str]:
    rmse = f"{errors.rmse:.4f} m and {errors.rmse_degrees:.3f} deg"
    counts = f"{errors.compared} poses, {errors.missing} missing"
    return ("Pose error", f"RMSE {rmse}, worst {errors.worst:.4f} m; {counts}")


def box_rows(scores: "dict[str, BoxScores]") -> list[tuple[str, str]]:
    return [
        (
            name,
            f"AP {s.ap:.3f}, precision {s.precision:.3f}, recall {s.recall:.3f}; "
            f"{s.labelled} labelled",
        )
        for name, s in scores.items()
    ]


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
