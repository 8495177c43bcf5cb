"""Detect and localize on a simulated drive, and score both against its truth."""

import argparse
import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import evaluate, replay, terminal

if TYPE_CHECKING:
    from lidar_detection_py.replay.results import Result
    from lidar_detection_py.simulation import Drive

# The road users that count.
_RANGE = 40.0  # metres
_FEWEST_POINTS = 5

_Label = tuple[str, str, list[float], float]  # scan, class, box and score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("out/demo"), metavar="FOLDER", help="default: out/demo"
    )
    parser.add_argument("--scans", type=terminal.positive, default=150, help="default: 150")
    terminal.add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from lidar_detection_py.detection import DecoderConfig
    from lidar_detection_py.detection.networks.runtime import onnx_runtime
    from lidar_detection_py.recordings.simulated import simulated
    from lidar_detection_py.replay.ownership import OutputFolder
    from lidar_detection_py.replay.results import PICTURE, REPORT
    from lidar_detection_py.replay.run import Replay
    from lidar_detection_py.simulation import Drive, Frame

    onnx_runtime()  # if it is missing, say so before the drive is simulated
    out = OutputFolder(arguments.out, arguments.overwrite, has_picture=True)
    out.replaceable()  # refuse before the wait for the town and the kernels
    print("A simulated drive: the starter model detects, and the localizer starts with no pose.")
    labels: list[_Label] = []

    def note_truth(index: int, frame: Frame) -> None:
        seen = frame.point_counts >= _FEWEST_POINTS
        for label, box in zip(frame.labels[seen], frame.boxes[seen], strict=True):
            labels.append((str(index), DecoderConfig.class_names[label], box.tolist(), 1.0))

    drive = Drive()
    recording = simulated(drive, math.ceil(arguments.scans), on_scan=note_truth)
    device = arguments.device or "auto"
    with tempfile.TemporaryDirectory() as scratch:
        map_file = Path(scratch, "town.npy")
        np.save(map_file, drive.map)
        detector = {"model": "starter", "target_frame": "base_link", "device": device}
        localizer = {"map": map_file, "device": device}
        player = Replay(recording, detector, localizer, out)
    result = replay.play(player)

    if result.frames:
        _print_scores(result, drive, labels)
    if (out.path / PICTURE).exists():
        print(f"Open {out.path / PICTURE} or {out.path / REPORT}")
    return replay.exit_status(player, result)


def _print_scores(result: "Result", drive: "Drive", labels: list[_Label]) -> None:
    import numpy as np

    from lidar_detection_py.evaluation import comparison
    from lidar_detection_py.evaluation.objects import Objects
    from lidar_detection_py.evaluation.trajectory import Trajectory

    scans = evaluate.localized_scans(result)
    true_poses = np.array([drive.pose(stamp / 1e9) for stamp in scans.nanoseconds])
    true_path = Trajectory(scans.nanoseconds, true_poses)
    errors = comparison.compare_poses(result.trajectory, scans, true_path, tolerance=0.01)

    columns = map(np.array, zip(*labels, strict=True))
    true_objects = Objects._make([*columns, frozenset(), None])
    rules = comparison.BoxRules(max_range=_RANGE)
    classes = result.summary["classes"]
    boxes = comparison.compare_boxes(result.objects, scans.names, classes, true_objects, rules)
    terminal.print_rows([evaluate.pose_row(errors), *evaluate.box_rows(boxes.scores)])
