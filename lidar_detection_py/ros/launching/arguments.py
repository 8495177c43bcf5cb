"""The launch files' arguments, and which of launch's configurations are meant for them."""

import inspect
from collections.abc import Collection, Mapping

import launch.logging
import yaml
from launch.actions import IncludeLaunchDescription
from launch.launch_context import LaunchContext
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from lidar_detection_py.core.settings import likely_meant
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.topics import Wiring
from lidar_detection_py.ros.dds import PACKAGE

Arguments = Mapping[str, str]  # the value of each declared launch argument
Declaration = tuple[str | None, str]  # an argument's default, or None if it is required, and help

_TOPIC_ARGUMENTS = {
    entry.name: (entry.argument.default, entry.argument.help)
    for entry in topics.INPUTS.values()
    if entry.argument
}
# An argument that is left empty leaves the parameter to the config file.
ARGUMENTS: dict[str, Declaration] = {
    **_TOPIC_ARGUMENTS,
    "model": (
        "",
        "To detect from clouds: a model folder, hf://owner/name to download, or starter.",
    ),
    "obstacles": (
        "",
        "Find obstacles with no model, or add what the model missed. By default, true only with "
        "neither model:= nor tensors:=.",
    ),
    "target_frame": ("", "The frame that the model was trained in."),
    "way_up": ("", "For a lidar with no mounting on TF: upright or upside_down."),
    "map": ("", "A point-cloud map, or a folder of Autoware's tiles. Required, here or in config."),
    "initial_pose": ("", "[x, y, yaw], [x, y, z, roll, pitch, yaw] or [x, y, z, qx, qy, qz, qw]."),
    "base_frame": ("", "The frame whose pose is published."),
    "tf_mode": ("", "map_odom, map_base or none."),
    "config": ("", "A parameter file like config/lidar_detection.yaml."),
    "params_file": ("", "Another name for config. If both are given, config wins."),
    "device": ("", "auto, cuda or cpu."),
    "namespace": ("", "The nodes' namespace."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "respawn": ("true", "Start a node again after a fault."),
    "one_process": ("true", "Run the detector and the localizer in one process."),
    "rviz": ("false", "Open RViz."),
}
# The arguments that set the parameter of the same name.
DETECTOR_PARAMETERS = ("model", "target_frame", "way_up")
LOCALIZER_PARAMETERS = ("map", "initial_pose", "base_frame", "tf_mode")
_INHERITED = ("use_sim_time",)  # it means the same in every launch file


def _topic_arguments(wiring: Wiring) -> list[str]:
    return [entry.name for entry in wiring.inputs.values() if entry.argument]


COMMON = (
    "pointcloud",
    "config",
    "params_file",
    "device",
    "namespace",
    "use_sim_time",
    "respawn",
    "rviz",
)
DETECTOR = (*DETECTOR_PARAMETERS, "obstacles", *_topic_arguments(topics.DETECTOR))
LOCALIZER = (*LOCALIZER_PARAMETERS, *_topic_arguments(topics.LOCALIZER))


def is_true(text: str) -> bool:
    return yaml.safe_load(text) in (True, 1)


def inclusions() -> list[IncludeLaunchDescription]:
    """Return the actions through which launch has reached the running one, innermost first.

    `ros2 launch` is itself one of them. Launch keeps no record of them but its call stack.
    """
    found = []
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        for value in frame.f_locals.values():
            if isinstance(value, IncludeLaunchDescription) and value not in found:
                found.append(value)
    return found


def values_of(declared: Mapping[str, Declaration], context: LaunchContext) -> dict[str, str]:
    """Return each argument's value, with `namespace` in full.

    Launch shows a file every configuration of the files that include it, such as Autoware's
    `rviz` and `map`. Only those that were passed to this file count.
    """
    values = {name: context.launch_configurations[name] for name in declared}
    if including := inclusions():
        passed = {
            perform_substitutions(context, normalize_to_list_of_substitutions(name))
            for name, _ in including[0].launch_arguments
        }
        _warn_of_misspellings(passed - declared.keys(), declared)
        for name, (default, _) in declared.items():
            if name in passed or name in _INHERITED or default in (None, values[name]):
                continue
            note = f"{name}:={values[name]} is the including file's own; pass it on to use it here"
            launch.logging.get_logger(PACKAGE).info(note)
            values[name] = default
    pushed = context.launch_configurations.get("ros_namespace")
    namespace = make_namespace_absolute(prefix_namespace(pushed, values["namespace"] or None))
    values["namespace"] = (namespace or "").rstrip("/")
    return values


def _warn_of_misspellings(unknown: Collection[str], declared: Collection[str]) -> None:
    """Launch itself takes any argument in silence."""
    for name in sorted(unknown):
        if name.startswith("launch-prefix"):  # launch's own
            continue
        meant = likely_meant(name, declared)
        advice = f"is {meant} meant?" if meant else "--show-args lists this file's arguments"
        launch.logging.get_logger(PACKAGE).warning(f"{name}:= is ignored; {advice}")
