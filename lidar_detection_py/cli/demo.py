"""Detect and localize on a simulated drive, and score both against its truth."""

import argparse
import tempfile
from pathlib import Path

from lidar_detection_py.cli import evaluate, replay, terminal

_RANGE, _FEWEST_POINTS = 40.0, 5  # of the road users that count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("out/demo"), metavar="FOLDER", help="default: out/demo"
    )
    parser.add_argument("--scans", type=terminal.positive, default=150, help="default: 150")
    terminal.add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np
    from matplotlib.figure import Figure

    from lidar_detection_py.detection import DecoderConfig
    from lidar_detection_py.evaluation import comparison
    from lidar_detection_py.evaluation.objects import Objects
    from lidar_detection_py.evaluation.trajectory import Trajectory
    from lidar_detection_py.recordings.simulated import simulated
    from lidar_detection_py.replay import plots, results
    from lidar_detection_py.replay.run import Replay
    from lidar_detection_py.simulation import Drive, Frame

    results.check_free(arguments.out, arguments.overwrite)
    print("A simulated drive: the starter model detects, and the localizer starts with no pose.")
    drive, device = Drive(), {"device": arguments.device or "auto"}
    rows: list[tuple[str, str, np.ndarray, float]] = []

    def note_truth(index: int, frame: Frame) -> None:
        seen = frame.point_counts >= _FEWEST_POINTS
        for label, box in zip(frame.labels[seen], frame.boxes[seen], strict=True):
            rows.append((str(index), DecoderConfig.class_names[label], box, 1.0))

    with tempfile.TemporaryDirectory() as scratch:
        np.save(town := Path(scratch, "town.npy"), drive.map)
        detector, localizer = {"model": "starter", "target_frame": "base_link"}, {"map": town}
        player = Replay(
            simulated(drive, int(np.ceil(arguments.scans)), on_scan=note_truth),
            detector | device,
            localizer | device,
        )
    result = replay.play(player, arguments.out)

    scans = evaluate.localized_scans(result)
    true_poses = np.array([drive.pose(stamp / 1e9) for stamp in scans.nanoseconds])
    truth = Trajectory(scans.nanoseconds, true_poses)
    errors = comparison.compare_poses(result.trajectory, scans, truth, tolerance=0.01)
    labelled = Objects._make([*map(np.array, zip(*rows, strict=True)), frozenset()])
    rules = comparison.BoxRules(max_range=_RANGE)
    classes = result.summary["classes"]
    boxes = comparison.compare_boxes(result.objects, scans.names, classes, labelled, rules)
    terminal.print_rows([evaluate.pose_row(errors), *evaluate.box_rows(boxes.scores)])

    figure = Figure((13, 5.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.draw_path(left, result, player.map_points())
    left.set_title("The path that the localizer found")
    for snapshot in player.snapshots[:1]:
        plots.draw_scan(right, snapshot)
        right.set_title("What the starter model detected in one scan")
    figure.savefig(arguments.out / "demo.png", dpi=100)
    print(f"Open {arguments.out / 'demo.png'} or {arguments.out / results.REPORT}")
    return 130 if player.is_stopping else int(result.summary["status"] != results.COMPLETE)
