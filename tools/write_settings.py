"""Write config/*.yaml and docs/parameters.md from the settings' own definitions."""

import textwrap
from pathlib import Path

import yaml

from lidar_detection_py.detection import DetectorConfig
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localizer_node_config import AUTOWARE, LocalizerNodeConfig

ROOT = Path(__file__).resolve().parents[1]
NODES = {"detector_node": DetectorNodeConfig, "localizer_node": LocalizerNodeConfig}
# Set in a file, these would win over a model's own values, Autoware's files or a launch file's.
INHERITED = {
    *DetectorConfig.about(),
    *(name for name, _ in AUTOWARE.values()),
    *("device", "model", "map", "autoware_params", "target_frame", "static_margin"),
    *("tf_mode", "start_active", "max_speed"),
}
PREFACE = "Written by tools/write_settings.py."


def default_of(config: type, name: str) -> str:
    return yaml.safe_dump([config().as_parameters()[name]], default_flow_style=True, width=999)[
        1:-2
    ]


def meaning_of(config: type, name: str) -> str:
    about = config.about()[name]
    choices = f" One of {', '.join(about.choices)}." if about.choices else ""
    return about.description + choices + " Can be changed while the node runs." * about.live


def parameter_file() -> str:
    lines = [
        f"# {PREFACE} Copy it, and pass the copy as config:= or --config.",
        "# false turns a stage or a list off. A line that is commented out shows a default that",
        "# a model, Autoware's files or a launch file may replace. Uncommented, it wins.",
    ]
    for node, config in NODES.items():
        lines += ["", f"/**/{node}:", "  ros__parameters:"]
        for name in config.about():
            lines += textwrap.wrap(
                meaning_of(config, name), 100, initial_indent="    ## ", subsequent_indent="    ## "
            )
            lines.append(f"    {'# ' * (name in INHERITED)}{name}: {default_of(config, name)}")
    return "\n".join(lines) + "\n"


def parameter_page() -> str:
    lines = [
        "# Parameters",
        "",
        f"<!-- {PREFACE} -->",
        "`false` turns a stage or a list off; in Python, so does `None`.",
    ]
    for node, config in NODES.items():
        lines += ["", f"## {node}", "", "| Name | Default | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{n}` | `{default_of(config, n)}` | {meaning_of(config, n)} |"
            for n in config.about()
        ]
    return "\n".join(lines) + "\n"


FILES = {"config/lidar_detection.yaml": parameter_file, "docs/parameters.md": parameter_page}

if __name__ == "__main__":
    for file, write in FILES.items():
        (ROOT / file).write_text(write())
