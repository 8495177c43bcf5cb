"""Make a model folder from a CenterPoint of OpenPCDet, mmdetection3d or det3d."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lidar_detection_py.cli import terminal
from lidar_detection_py.core.errors import InputError

if TYPE_CHECKING:
    from lidar_detection_py.detection import DetectorConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", type=Path, help="the framework's .yaml or .py; it is read, not run")
    add("networks", type=Path, nargs="+", help="the encoder's and the head's ONNX, or mmdeploy's")
    add("--out", type=Path, required=True, help="a new folder")
    add("--scan", type=Path, metavar="FILE", help="a scan to compare on, with --boxes")
    add("--boxes", type=Path, metavar="FILE", help="the framework's for it: .npy, .json or text")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting")
    terminal.add_bin_columns(parser)


def run(arguments: argparse.Namespace) -> int:
    from lidar_detection_py.detection.networks.runtime import onnx_runtime

    onnx_runtime()
    from lidar_detection_py.detection.importing import comparison
    from lidar_detection_py.detection.importing.folder import import_model

    if bool(arguments.scan) != bool(arguments.boxes):
        raise InputError("--scan and --boxes go together")
    changes = dict(map(_setting, arguments.set))
    if arguments.scan:  # first, so that a bad file leaves no folder
        scan = comparison.read_scan(arguments.scan, arguments.bin_columns)
        rows = comparison.read_boxes(arguments.boxes)
    framework, config = import_model(arguments.config, arguments.networks, arguments.out, changes)
    wrote = ("Wrote", f"{arguments.out}, from {framework}")
    terminal.print_rows([wrote, *_summary(config), ("On a GPU", _gpu_path(arguments.out, config))])
    if not arguments.scan:
        return 0

    theirs = comparison.as_our_boxes(rows, framework)
    ours = comparison.detect(arguments.out, scan, {})
    result = comparison.compare(ours, theirs)
    text = f"{result.matched} of {framework}'s {result.theirs} boxes match our {result.ours}"
    if result.matched:
        text += f", within {1000 * result.metres:.2f} mm and {result.degrees:.3f} degrees"
    if result.agrees:
        terminal.print_rows([("Agrees", text)])
        return 0
    cause = comparison.likely_cause(arguments.out, config, scan, ours, theirs)
    terminal.print_rows([("Mismatch", text), ("Likely cause", cause)])
    return 1


def _setting(text: str) -> tuple[str, object]:
    import yaml

    name, equals, value = text.partition("=")
    try:
        if equals:
            return name.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise InputError(f"--set takes NAME=VALUE, such as intensity_scale=0.0039, not {text}")


def _gpu_path(folder: Path, config: "DetectorConfig") -> str:
    from lidar_detection_py.detection.models import find_model
    from lidar_detection_py.detection.networks.loading import why_not_fused

    if reason := why_not_fused(find_model(folder), config):
        return f"it will run more slowly, in ONNX Runtime, since {reason}"
    return "it will take the fast path, on cuDNN"


def _summary(config: "DetectorConfig") -> list[tuple[str, str]]:
    from lidar_detection_py.detection.classes import LABELS, autoware_label

    classes = [f"{name} ({LABELS[autoware_label(name)]})" for name in config.class_names]
    rows = [
        ("Classes", ", ".join(classes)),
        ("Features", ", ".join(config.feature_names)),
        (
            "Pillars",
            f"{config.points_per_pillar} points each, with {config.past_sweeps} past sweeps",
        ),
    ]
    if "intensity" in config.feature_names and config.trained_intensity:
        top = config.trained_intensity / config.intensity_scale
        rows.append(("Intensity", f"0 to {top:.3g}; for a lidar with another, set intensity_scale"))
    return rows
