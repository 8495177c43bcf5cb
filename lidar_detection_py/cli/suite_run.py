"""One run of a suite, as its process does it: replay if need be, then evaluate."""

import argparse
import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path

from lidar_detection_py.cli import evaluate
from lidar_detection_py.cli.replay import Request, files_in
from lidar_detection_py.cli.suite_file import Run
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.localization.maps.sources import map_files
from lidar_detection_py.recordings.opening import open_recording, recording_files
from lidar_detection_py.replay import fingerprints
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.report import summary_rows
from lidar_detection_py.replay.results import COMPLETE, REPORT, Result
from lidar_detection_py.replay.run import Replay
from lidar_detection_py.replay.suite.cases import Case, Change, Status
from lidar_detection_py.replay.suite.receipts import Receipt
from lidar_detection_py.replay.summary import failures_of

_CHECKS = ("poses", "boxes", "baseline", *evaluate.LIMITS)
_LOADED = Loaded()  # this process lives for one call of the suite


def do(run: Run, overwrite: bool, code: str, note_progress: Callable[[], None]) -> Case:
    """Return a run's outcome. Bad input is such an outcome, and any other exception a bug.

    Args:
        run: What to do.
        overwrite: Replay in any case, and also over a result that no suite wrote.
        code: The fingerprint of the package that the suite was started with.
        note_progress: To call as long as the run is not hung.
    """
    case = Case(run.name)
    try:
        _enter(run, code)
        note_progress()
        result, case.is_reused = _result(run, overwrite, note_progress)
        note_progress()
        case.has_report = (result.folder / REPORT).is_file()
        case.rows = summary_rows(result.summary)
        case.reasons = failures_of(result.summary)
        if any(getattr(run.arguments, name) is not None for name in _CHECKS):
            _evaluate(result, run.arguments, case)
        case.status = Status.FAILED if case.reasons else Status.PASSED
    except (InputError, OSError, MemoryError) as error:
        case.reasons.append(str(error) or "out of memory")
    return case


def _enter(run: Run, code: str) -> None:
    """Go to the suite's folder, if this worker can do the run as the suite's machine would."""
    if fingerprints.of_code() != code:
        raise InputError(
            f"the worker on {os.uname().nodename} has other code of lidar_detection_py than the "
            "suite was started with; install the same there"
        )
    for folder in (run.home, run.arguments.out.parent):
        if not folder.is_dir():
            raise InputError(
                f"the worker on {os.uname().nodename} does not see {folder}; a cluster needs "
                "shared storage, at the same path on each machine"
            )
    os.chdir(run.home)


def _result(run: Run, overwrite: bool, note_progress: Callable[[], None]) -> tuple[Result, bool]:
    """Return the run's result, and whether it is that of an earlier call."""
    folder = run.arguments.out
    recording = run.arguments.recording
    receipt = Receipt(folder)
    may_replace = overwrite or receipt.exists()
    request = Request.of(argparse.Namespace(**vars(run.arguments), overwrite=may_replace))
    inputs = _fingerprint(recording, request)
    if not receipt.exists():
        request.out.replaceable()  # refuse before the folder is claimed
    with receipt.locked():
        if not overwrite and receipt.holds_for(inputs):
            return Result.read(folder), True
        receipt.clear()
        request.out.replaceable()
        with open_recording(recording, **request.reading) as opened:
            replay = Replay(opened, request.detector, request.localizer, request.out, _LOADED)
            replay.warm_up()
            note_progress()
            result = replay.run(note_progress)
        if result.summary["status"] == COMPLETE:  # a full disk, say, may be mended by next time
            receipt.sign(inputs)
    return result, False


def _fingerprint(recording: Path, request: Request) -> str:
    """Return a digest of everything that a replay's result depends on."""
    detector = request.detector
    localizer = request.localizer
    groups = [recording_files(recording)]
    if path := localizer.get("map"):
        groups.append(map_files(Path(str(path)).expanduser()))
    if model := detector.get("model"):
        files = find_model(str(model))
        weights = sorted(files.head.parent.glob("*.data"))  # of networks that keep them apart
        groups.append([*files, *weights])
    groups.append(files_in(detector, "autoware_params"))
    return fingerprints.of_values(
        [fingerprints.of_files(group) for group in groups],
        [sorted(values.items()) for values in (detector, localizer, request.reading)],
        [choose_device(str(each.get("device", "auto")).lower()) for each in (detector, localizer)],
        request.out.has_bag,
        fingerprints.of_code(),
        fingerprints.of_libraries(),
    )


def _evaluate(result: Result, arguments: argparse.Namespace, case: Case) -> None:
    """Add evaluate's findings to the case, and the change from the baseline."""
    if arguments.baseline and not arguments.baseline.exists():
        raise InputError(
            f"the baseline has no run {arguments.baseline.name!r} in {arguments.baseline.parent}; "
            "if the run had another name there, set that as its name"
        )
    baseline = Result.read(arguments.baseline) if arguments.baseline else None
    verdict = evaluate.judge(result, baseline, arguments)
    case.rows += verdict.rows
    case.reasons += [failure for failure in verdict.failures if failure not in case.reasons]
    case.lacks_limit = not evaluate.has_limit(arguments)
    if baseline:
        if arguments.poses or arguments.boxes:  # they took the baseline's place in the verdict
            only_baseline = argparse.Namespace(**vars(arguments) | {"poses": None, "boxes": None})
            verdict = evaluate.judge(result, baseline, only_baseline)
        case.change = _change(verdict)


def _change(verdict: evaluate.Verdict) -> Change:
    change = Change()
    if (poses := verdict.poses) and (due := poses.compared + poses.missing):
        metres = None if math.isnan(poses.worst) else poses.worst
        change = Change(metres, lost_poses=poses.missing / due)
    if verdict.boxes:
        scores = verdict.boxes.scores.values()
        in_both = sum(round(score.recall * score.labelled) for score in scores)
        in_either = sum(score.labelled + score.detected for score in scores) - in_both
        change = dataclasses.replace(change, objects=1 - in_both / in_either if in_either else 0.0)
    return change
