"""Run a bag or a folder of scans through the detector and the localizer."""

import argparse
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import terminal
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER
from lidar_detection_py.recordings.topic_options import TOPIC_OPTIONS, flag_of, help_of

if TYPE_CHECKING:
    from lidar_detection_py.replay.results import Result
    from lidar_detection_py.replay.run import Replay

_FILE_PARAMETERS = ("map", "model", "autoware_params")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="a ROS 2 or ROS 1 bag, or a folder of scans")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where the results go")
    add("--map", help="a point-cloud map, or a folder of tiles: runs the localizer")
    add(
        "--model",
        help="a model folder, hf://owner/name to download, or starter: detects from clouds",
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
    for option, entry in TOPIC_OPTIONS.items():
        add(flag_of(option), default="", metavar="TOPIC", help=help_of(entry))
    terminal.add_tf_argument(parser)
    add("--no-bag", action="store_true", help="write no bag of the outputs")
    terminal.add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.compute.device import select_gpu
    from lidar_detection_py.core.settings import numbers_in
    from lidar_detection_py.pipelines.node_config import NodeConfig
    from lidar_detection_py.recordings.opening import open_recording
    from lidar_detection_py.replay.ownership import OutputFolder
    from lidar_detection_py.replay.results import REPORT
    from lidar_detection_py.replay.run import Replay

    if arguments.initial_pose:
        arguments.initial_pose = numbers_in(" ".join(arguments.initial_pose))
    _warn_of_foreign_files(arguments.config)
    detector = _parameters(arguments, DETECTOR.node, "model", "target_frame")
    localizer = _parameters(arguments, LOCALIZER.node, "map", "initial_pose", "base_frame")
    inputs = [arguments.recording, *arguments.config, *_files_in(detector), *_files_in(localizer)]
    out = OutputFolder(arguments.out, arguments.overwrite, inputs, has_bag=not arguments.no_bag)
    out.replaceable()  # refuse before the wait for the map and the kernels
    select_gpu(NodeConfig().updated({"gpu": (detector | localizer).get("gpu", 0)}).gpu)

    with open_recording(
        arguments.recording,
        frame=str(localizer.get("base_frame", "base_link")),
        bin_columns=arguments.bin_columns,
        tf_namespace=arguments.tf_namespace,
        **{option: getattr(arguments, option) for option in TOPIC_OPTIONS},
    ) as recording:
        replay = Replay(recording, detector, localizer, out)
        result = play(replay)
    if (out.path / REPORT).exists():
        print(f"Open {out.path / REPORT}")
    return exit_status(replay, result)


def play(replay: "Replay") -> "Result":
    """Run with a progress bar and print the summary. Ctrl-C stops after the frame in hand."""
    from lidar_detection_py.replay.report import summary_rows

    def stop(*_: object) -> None:
        replay.is_stopping = True

    print("Warming up; the very first run compiles the kernels", file=sys.stderr)
    replay.warm_up()
    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with terminal.progress(replay.total) as advance:
            result = replay.run(advance)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    terminal.print_rows(summary_rows(result.summary))
    return result


def exit_status(replay: "Replay", result: "Result") -> int:
    from lidar_detection_py.replay.summary import is_success

    if replay.is_stopping:
        return terminal.INTERRUPTED
    return 0 if is_success(result.summary) else 1


def _warn_of_foreign_files(files: list[Path]) -> None:
    from lidar_detection_py.core.settings import read_parameters

    for file in files:
        if not any(read_parameters(file, wiring.node) for wiring in (DETECTOR, LOCALIZER)):
            print(f"{file} has no parameters for either node", file=sys.stderr)


def _parameters(arguments: argparse.Namespace, node: str, *options: str) -> dict[str, object]:
    """Return a node's parameters: those of each --config file in turn, then the options."""
    from lidar_detection_py.core.settings import read_parameters

    parameters: dict[str, object] = {}
    for file in arguments.config:
        parameters |= read_parameters(file, node)
    for name in (*options, "device"):
        if getattr(arguments, name) is not None:
            parameters[name] = getattr(arguments, name)
    return parameters


def _files_in(parameters: Mapping[str, object]) -> list[Path]:
    files = []
    for name in _FILE_PARAMETERS:
        value = parameters.get(name)
        values = value if isinstance(value, list) else [value]
        files += [Path(text).expanduser() for text in values if isinstance(text, str) and text]
    return files
