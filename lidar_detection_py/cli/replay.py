"""Run a bag or a folder of scans through the detector and the localizer."""

import argparse
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidar_detection_py.cli import terminal

if TYPE_CHECKING:
    from lidar_detection_py.replay.results import Result
    from lidar_detection_py.replay.run import Replay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="a ROS 2 or ROS 1 bag, or a folder of scans")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where the results go")
    add("--map", help="a point-cloud map, or a folder of tiles: runs the localizer")
    add(
        "--model", help="a model folder, a Hugging Face repository, or starter: detects from clouds"
    )
    add(
        "--initial-pose",
        nargs="+",
        metavar="N",
        help="x y yaw, x y z roll pitch yaw, or x y z qx qy qz qw",
    )
    add("--config", type=Path, action="append", default=[], help="a parameter file of the nodes")
    add("--base-frame", help="the frame whose pose is written; default: base_link")
    add("--target-frame", help="the frame that the model was trained in; default: the cloud's")
    terminal.add_bin_columns(parser)
    add("--cloud-topic", default="", help="needed if the bag has several")
    add("--tensor-topic", default="", help="needed if the bag has several")
    add("--imu-topic", default="", help="an IMU whose turn rate helps the localizer")
    add("--no-bag", action="store_true", help="write no bag of the outputs")
    terminal.add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.compute.device import select_gpu
    from lidar_detection_py.core.settings import numbers_in
    from lidar_detection_py.pipelines.node_config import NodeConfig
    from lidar_detection_py.recordings.opening import open_recording
    from lidar_detection_py.replay import results
    from lidar_detection_py.replay.run import Replay

    results.check_free(arguments.out, arguments.overwrite, arguments.recording)
    if arguments.initial_pose:
        arguments.initial_pose = numbers_in(" ".join(arguments.initial_pose))
    detector = _parameters(arguments, "detector_node", "model", "target_frame")
    localizer = _parameters(arguments, "localizer_node", "map", "initial_pose", "base_frame")
    select_gpu(NodeConfig(gpu=(detector | localizer).get("gpu", 0)).gpu)
    topics = arguments.cloud_topic, arguments.tensor_topic, arguments.imu_topic
    with open_recording(
        arguments.recording,
        *topics,
        str(localizer.get("base_frame", "base_link")),
        bin_columns=arguments.bin_columns,
    ) as recording:
        replay = Replay(recording, detector, localizer, has_bag=not arguments.no_bag)
        summary = play(replay, arguments.out).summary
    print(f"Open {arguments.out / results.REPORT}")
    is_sound = summary["status"] == results.COMPLETE and not summary["failed_frames"]
    return 130 if replay.is_stopping else 0 if is_sound else 1


def play(replay: "Replay", folder: Path) -> "Result":
    """Run with a progress bar and print the summary. Ctrl-C stops after the frame in hand."""
    from lidar_detection_py.replay.report import summary_rows

    def stop(*_: object) -> None:
        replay.is_stopping = True

    print(
        "Warming up; the very first run compiles the kernels, which takes a minute", file=sys.stderr
    )
    replay.warm_up()
    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with terminal.progress(replay.total) as advance:
            result = replay.run(folder, advance)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    terminal.print_rows(summary_rows(result.summary))
    return result


def _parameters(arguments: argparse.Namespace, node: str, *options: str) -> dict[str, Any]:
    from lidar_detection_py.core.settings import read_parameters

    parameters: dict[str, Any] = {}
    for file in arguments.config:
        parameters |= read_parameters(file, node)
    given = {name: getattr(arguments, name) for name in (*options, "device")}
    return parameters | {name: value for name, value in given.items() if value is not None}
