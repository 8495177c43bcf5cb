"""What the launch files share: their arguments, and the actions that start each node."""

import os
from collections.abc import Callable, Mapping

import numpy as np
import yaml
from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from lidar_detection_py.core.settings import numbers_in, read_parameters
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.topics import Wiring

PACKAGE = "lidar_detection_py"

Arguments = Mapping[str, str]  # the value of each declared launch argument
Declaration = tuple[str | None, str]  # an argument's default, or None if it is required, and help
Remappings = Mapping[str, str]  # from a node's own name for a topic or service to the system's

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
    "target_frame": ("", "The frame that the model was trained in."),
    "map": (None, "A point-cloud map, or a folder of Autoware's tiles."),
    "initial_pose": ("", "[x, y, yaw], [x, y, z, roll, pitch, yaw] or [x, y, z, qx, qy, qz, qw]."),
    "base_frame": ("", "The frame whose pose is published."),
    "tf_mode": ("", "map_odom, map_base or none."),
    "config": ("", "A parameter file like config/lidar_detection.yaml."),
    "device": ("", "auto, cuda or cpu."),
    "namespace": ("", "The nodes' namespace."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "respawn": ("true", "Start a node again after a fault."),
    "rviz": ("false", "Open RViz."),
}
# The arguments that set the parameter of the same name.
_DETECTOR_PARAMETERS = ("model", "target_frame")
_LOCALIZER_PARAMETERS = ("map", "initial_pose", "base_frame", "tf_mode")


def _topic_arguments(wiring: Wiring) -> list[str]:
    return [entry.name for entry in wiring.inputs.values() if entry.argument]


COMMON = ("pointcloud", "config", "device", "namespace", "use_sim_time", "respawn", "rviz")
DETECTOR = (*_DETECTOR_PARAMETERS, *_topic_arguments(topics.DETECTOR))
LOCALIZER = (*_LOCALIZER_PARAMETERS, *_topic_arguments(topics.LOCALIZER))


def describe(
    make_nodes: Callable[[Arguments], list[Node]], *names: str, **own: Declaration
) -> LaunchDescription:
    """Return a launch file's description.

    Args:
        make_nodes: Returns what to start, once the arguments have their values.
        *names: The keys of `ARGUMENTS` to declare, besides `COMMON`.
        **own: Further arguments, or other defaults for those.
    """
    declared = {name: ARGUMENTS[name] for name in (*names, *COMMON)} | own

    def start(context: LaunchContext) -> list[Node]:
        arguments = {name: context.launch_configurations[name] for name in declared}
        nodes = make_nodes(arguments)
        if _is_true(arguments["rviz"]):
            nodes.append(_rviz(arguments))
        return nodes

    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in declared.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=start)])


def detector(
    arguments: Arguments,
    remappings: Remappings | None = None,
    name: str = topics.DETECTOR.node,
    **defaults: object,
) -> Node:
    """Start a detector. `remappings` win over the arguments, and those over `defaults`."""
    parameters = _parameters(topics.DETECTOR, name, arguments, _DETECTOR_PARAMETERS, defaults)
    return _pipeline_node(topics.DETECTOR, name, arguments, parameters, remappings or {})


def localizer(
    arguments: Arguments,
    remappings: Remappings | None = None,
    name: str = topics.LOCALIZER.node,
    **defaults: object,
) -> Node:
    """Start a localizer. `remappings` win over the arguments, and those over `defaults`."""
    passed = (*_LOCALIZER_PARAMETERS, "pose_file")
    parameters = _parameters(topics.LOCALIZER, name, arguments, passed, defaults)
    return _pipeline_node(topics.LOCALIZER, name, arguments, parameters, remappings or {})


def player(arguments: Arguments, **parameters: object) -> Node:
    """Start the player, which publishes each input where the same arguments make nodes read it."""
    parameters |= {"rate": float(arguments["rate"]), "loop": _is_true(arguments["loop"])}
    remappings = _input_remappings(topics.INPUTS, arguments)
    return Node(
        package=PACKAGE,
        executable="player_node",
        namespace=arguments["namespace"],
        parameters=[_for_ros(parameters)],
        remappings=[(topics.played_as(ours), theirs) for ours, theirs in remappings.items()],
        additional_env=_large_message_environment(),
        output="screen",
    )


def _is_true(text: str) -> bool:
    return yaml.safe_load(text) in (True, 1)


def _pipeline_node(
    wiring: Wiring,
    name: str,
    arguments: Arguments,
    parameters: Mapping[str, object],
    remappings: Remappings,
) -> Node:
    remappings = {**_input_remappings(wiring.inputs, arguments), **remappings}
    return Node(
        package=PACKAGE,
        executable=wiring.node,
        name=name,
        namespace=arguments["namespace"],
        parameters=[_for_ros(parameters)],
        remappings=[(ours, theirs) for ours, theirs in remappings.items() if theirs],
        respawn=_is_true(arguments["respawn"]),
        respawn_delay=2.0,
        additional_env=_large_message_environment(),
        output="screen",
    )


def _rviz(arguments: Arguments) -> Node:
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", _config_file("lidar_detection.rviz")],
        parameters=[{"use_sim_time": _is_true(arguments["use_sim_time"])}],
        namespace=arguments["namespace"],
        remappings=[("/points", arguments["pointcloud"])],
    )


def _input_remappings(inputs: Mapping[str, topics.Input], arguments: Arguments) -> dict[str, str]:
    return {
        topic: arguments[entry.name]
        for topic, entry in inputs.items()
        if entry.argument and arguments.get(entry.name)
    }


def _parameters(
    wiring: Wiring,
    name: str,
    arguments: Arguments,
    passed: tuple[str, ...],
    defaults: Mapping[str, object],
) -> dict[str, object]:
    """The `passed` arguments win over the config file, and that over the launch file's defaults."""
    parameters = {key: value for key, value in defaults.items() if value != ""}
    if arguments["config"]:
        parameters |= read_parameters(arguments["config"], wiring.node)
        parameters |= read_parameters(arguments["config"], name)
    for key in (*passed, "device"):
        if text := arguments.get(key):
            parameters[key] = numbers_in(text) if key == "initial_pose" else text
    if _is_true(arguments["use_sim_time"]):
        parameters["use_sim_time"] = True
    return parameters


def _for_ros(parameters: Mapping[str, object]) -> dict[str, object]:
    return {name: _value_for_ros(value) for name, value in parameters.items()}


def _value_for_ros(value: object) -> object:
    """ROS has no null, and no empty, nested or mixed list. The nodes read false as off."""
    if value is None:
        return False
    if isinstance(value, str):  # launch would otherwise read it as YAML once more
        return ParameterValue(value, value_type=str)
    if isinstance(value, list) and not any(isinstance(item, str) for item in value):
        return [float(number) for number in np.ravel(value)] or False
    return value


def _large_message_environment() -> dict[str, str]:
    """Fast DDS drops most clouds that are sent without this profile, or one of the user's own."""
    if any(name.endswith("DEFAULT_PROFILES_FILE") for name in os.environ):
        return {}
    return {"FASTRTPS_DEFAULT_PROFILES_FILE": _config_file("fastdds_large_messages.xml")}


def _config_file(name: str) -> str:
    return os.path.join(get_package_share_directory(PACKAGE), "config", name)
