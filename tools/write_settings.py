"""Write config/*.yaml and docs/parameters.md from the settings' own definitions."""

import textwrap
from pathlib import Path

import yaml

from lidar_detection_py.detection import DecoderConfig, DetectorConfig
from lidar_detection_py.localization import LocalizerConfig, NdtConfig
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localizer_node_config import AUTOWARE, LocalizerNodeConfig
from lidar_detection_py.pipelines.node_config import NodeConfig
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER

ROOT = Path(__file__).resolve().parents[1]
NODES = {DETECTOR.node: DetectorNodeConfig, LOCALIZER.node: LocalizerNodeConfig}
# Set in a file, these would win over a model's own values, Autoware's files or a launch file's.
INHERITED = {
    *DetectorConfig.about(),
    *(name for name, _ in AUTOWARE.values()),
    *("device", "model", "map", "autoware_params", "target_frame", "static_margin"),
    *("tf_mode", "planar_tf", "stands_in_for", "start_active", "map_fixes_only", "max_speed"),
}
PREFACE = "Written by tools/write_settings.py."
INTRODUCTION = """\
Most systems need to set only `map` and `model`. To change others, copy
`config/lidar_detection.yaml`, and pass the copy as `config:=` to a launch file or as `--config` to
`replay`. In Python, the same names are the arguments of the [config classes](api.md).

A model's folder brings its own values, which replace the detector's defaults below. The value
`false` turns a stage or a list off; in Python, so does `None`."""
# The page's tables. A setting is listed under the first class that has it.
GROUPS = {
    DETECTOR.node: {
        "Device and timeout": NodeConfig,
        "Decoding and NMS": DecoderConfig,
        "Points and pillars": DetectorConfig,
        "Model, frames and tracking": DetectorNodeConfig,
    },
    LOCALIZER.node: {
        "Device and timeout": NodeConfig,
        "NDT": NdtConfig,
        "Scans and search": LocalizerConfig,
        "Map, frames and outputs": LocalizerNodeConfig,
    },
}


def default_of(config: type[NodeConfig], name: str) -> str:
    """Return a setting's default as one line of YAML."""
    default = config().as_parameters()[name]
    # Inside a list, since YAML ends a document that is a bare scalar with "...".
    listed = yaml.safe_dump([default], default_flow_style=True, width=999)
    return listed.removeprefix("[").removesuffix("]\n")


def meaning_of(config: type[NodeConfig], name: str) -> str:
    about = config.about()[name]
    sentences = [about.description]
    if about.choices:
        sentences.append(f"One of {', '.join(about.choices)}.")
    if about.live:
        sentences.append("Can be changed while the node runs.")
    return " ".join(sentences)


def parameter_file() -> str:
    lines = [
        f"# {PREFACE} Copy it, and pass the copy as config:= or --config.",
        "# false turns a stage or a list off. A line that is commented out shows a default that",
        "# a model, Autoware's files or a launch file may replace. Uncommented, it wins.",
    ]
    for node, config in NODES.items():
        lines += ["", f"/**/{node}:", "  ros__parameters:"]
        for name in config.about():
            text = f"{meaning_of(config, name)} When to change it: {config.about()[name].when}"
            lines += textwrap.wrap(text, 100, initial_indent="    ## ", subsequent_indent="    ## ")
            comment = "# " if name in INHERITED else ""
            lines.append(f"    {comment}{name}: {default_of(config, name)}")
    return "\n".join(lines) + "\n"


def parameter_page() -> str:
    lines = ["# Parameters", "", f"<!-- {PREFACE} -->", INTRODUCTION]
    for node, config in NODES.items():
        lines += ["", f"## {node}"]
        left = list(config.about())
        for title, group in GROUPS[node].items():
            lines += ["", f"### {title}", ""]
            lines += ["| Name | Default | Meaning | When to change it |", "|---|---|---|---|"]
            names = [name for name in left if name in group.about()]
            left = [name for name in left if name not in names]
            for name in names:
                default = default_of(config, name)
                when = config.about()[name].when
                lines.append(f"| `{name}` | `{default}` | {meaning_of(config, name)} | {when} |")
    return "\n".join(lines) + "\n"


FILES = {"config/lidar_detection.yaml": parameter_file, "docs/parameters.md": parameter_page}

if __name__ == "__main__":
    for file, write in FILES.items():
        (ROOT / file).write_text(write())
