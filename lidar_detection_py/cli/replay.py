"""Run a bag or a folder of scans through the detector and the localizer."""

import argparse
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidar_detection_py.cli import terminal
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER
from lidar_detection_py.recordings.topic_options import TOPIC_OPTIONS, flag_of, help_of

if TYPE_CHECKING:
    from lidar_detection_py.replay.ownership import OutputFolder
    from lidar_detection_py.replay.results import Result
    from lidar_detection_py.replay.run import Replay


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
        "--obstacles",
        action=argparse.BooleanOptionalAction,
        help="find obstacles with no model, or add what the model missed; default: only if there "
        "is neither a model nor tensors",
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
    terminal.add_way_up(parser)
    terminal.add_bin_columns(parser)
    for option, entry in TOPIC_OPTIONS.items():
        add(flag_of(option), default="", metavar="TOPIC", help=help_of(entry))
    terminal.add_tf_argument(parser)
    add("--no-bag", action="store_true", help="write no bag of the outputs")
    terminal.add_run_arguments(parser)


@dataclass(frozen=True)
class Request:
    """What the options ask for.

    Attributes:
        detector: The detector node's parameters.
        localizer: The localizer node's parameters.
        reading: The arguments of `open_recording` after the path.
        out: Where the result goes.
    """

    detector: dict[str, object]
    localizer: dict[str, object]
    reading: dict[str, Any]
    out: "OutputFolder"

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "Request":
        from lidar_detection_py.core.settings import numbers_in
        from lidar_detection_py.replay.ownership import OutputFolder

        _warn_of_foreign_files(arguments.config)
        detector = _parameters(arguments, DETECTOR.node, "model", "target_frame", "way_up")
        if arguments.obstacles is not None:
            detector["obstacles"] = arguments.obstacles
        elif detector.get("obstacles") is False:  # as in any copy of the default parameter file
            del detector["obstacles"]
        localizer = _parameters(arguments, LOCALIZER.node, "map", "base_frame")
        if arguments.initial_pose:
            localizer["initial_pose"] = numbers_in(" ".join(arguments.initial_pose))
        names = ("bin_columns", "tf_namespace", *TOPIC_OPTIONS)
        reading = {name: getattr(arguments, name) for name in names}
        reading["frame"] = str(localizer.get("base_frame", "base_link"))
        inputs = [arguments.recording, *arguments.config]
        inputs += files_in(detector, "model", "autoware_params") + files_in(localizer, "map")
        out = OutputFolder(arguments.out, arguments.overwrite, inputs, has_bag=not arguments.no_bag)
        return cls(detector, localizer, reading, out)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.compute.device import select_gpu
    from lidar_detection_py.pipelines.node_config import NodeConfig
    from lidar_detection_py.recordings.opening import open_recording
    from lidar_detection_py.replay.results import REPORT
    from lidar_detection_py.replay.run import Replay

    request = Request.of(arguments)
    out = request.out
    out.replaceable()  # refuse before the wait for the map and the kernels
    gpu = (request.detector | request.localizer).get("gpu", 0)
    select_gpu(NodeConfig().updated({"gpu": gpu}).gpu)

    with open_recording(arguments.recording, **request.reading) as recording:
        replay = Replay(recording, request.detector, request.localizer, out)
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
    from lidar_detection_py.replay.summary import failures_of

    if replay.is_stopping:
        return terminal.INTERRUPTED
    return 1 if failures_of(result.summary) else 0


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


def files_in(parameters: Mapping[str, object], *names: str) -> list[Path]:
    """Return the paths that these parameters hold."""
    files = []
    for name in names:
        value = parameters.get(name)
        values = value if isinstance(value, list) else [value]
        files += [Path(text).expanduser() for text in values if isinstance(text, str) and text]
    return files
