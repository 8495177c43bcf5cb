"""What the launch files share."""

import os
from typing import Any

import numpy as np
import yaml
from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from lidar_detection_py.core.settings import numbers_in, read_parameters

PACKAGE = "lidar_detection_py"
Arguments = dict[str, str]

# An argument that is left empty leaves the parameter to the config file.
ARGUMENTS = {
    "pointcloud": ("/points", "The lidar's PointCloud2 topic."),
    "tensors": ("/tensors", "The topic of a CenterPoint head's tensors."),
    "imu": ("", "An Imu topic, whose turn rate helps prediction and deskewing."),
    "model": ("", "To detect from clouds: a model folder, a Hugging Face repository, or starter."),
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
COMMON = ("pointcloud", "config", "device", "namespace", "use_sim_time", "respawn", "rviz")
DETECTOR = ("tensors", "model", "target_frame")
LOCALIZER = ("map", "initial_pose", "base_frame", "tf_mode", "imu")


def describe(build: Any, *names: str, **own: tuple[str | None, str]) -> LaunchDescription:
    """Declare the named arguments and `own` ones, and launch what `build` makes of their values."""
    declared = {name: ARGUMENTS[name] for name in (*names, *COMMON)} | own

    def actions(context: Any) -> list[Any]:
        arguments = {name: context.launch_configurations[name] for name in declared}
        rviz = Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", _config_file("lidar_detection.rviz")],
            parameters=[{"use_sim_time": _is_true(arguments["use_sim_time"])}],
            namespace=arguments["namespace"],
            remappings=[("/points", arguments["pointcloud"])],
        )
        return build(arguments) + [rviz] * _is_true(arguments["rviz"])

    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=text)
                for name, (default, text) in declared.items()
            ),
            OpaqueFunction(function=actions),
        ]
    )


def detector(
    arguments: Arguments,
    topics: dict[str, str] | None = None,
    name: str = "detector_node",
    **defaults: Any,
) -> Node:
    inputs = {
        "~/input/pointcloud": arguments["pointcloud"],
        "~/input/tensors": arguments.get("tensors", ""),
    }
    return _node(
        "detector_node",
        name,
        arguments,
        ("model", "target_frame"),
        inputs | (topics or {}),
        defaults,
    )


def localizer(
    arguments: Arguments,
    topics: dict[str, str] | None = None,
    name: str = "localizer_node",
    **defaults: Any,
) -> Node:
    inputs = {
        "~/input/pointcloud": arguments["pointcloud"],
        "~/input/imu": arguments.get("imu", ""),
    }
    passed = ("map", "initial_pose", "base_frame", "tf_mode", "pose_file")
    return _node("localizer_node", name, arguments, passed, inputs | (topics or {}), defaults)


def player(arguments: Arguments, **parameters: Any) -> Node:
    topics = {name: arguments.get(name, "") for name in ("pointcloud", "tensors", "imu")}
    return Node(
        package=PACKAGE,
        executable="player_node",
        namespace=arguments["namespace"],
        parameters=[
            _exact(
                parameters | {"rate": float(arguments["rate"]), "loop": _is_true(arguments["loop"])}
            )
        ],
        remappings=[(f"~/output/{name}", topic) for name, topic in topics.items() if topic],
        additional_env=_large_messages(),
        output="screen",
    )


def _node(
    executable: str,
    name: str,
    arguments: Arguments,
    passed: tuple[str, ...],
    topics: dict[str, str],
    defaults: dict[str, Any],
) -> Node:
    """Arguments win over the config file, and that over the launch file's defaults."""
    parameters = {key: value for key, value in defaults.items() if value != ""}
    if arguments["config"]:
        parameters |= read_parameters(arguments["config"], executable) | read_parameters(
            arguments["config"], name
        )
    given: dict[str, Any] = {
        key: arguments[key] for key in (*passed, "device") if arguments.get(key)
    }
    if "initial_pose" in given:
        given["initial_pose"] = numbers_in(given["initial_pose"])
    if _is_true(arguments["use_sim_time"]):
        given["use_sim_time"] = True
    return Node(
        package=PACKAGE,
        executable=executable,
        name=name,
        namespace=arguments["namespace"],
        parameters=[_exact(parameters | given)],
        remappings=[(ours, theirs) for ours, theirs in topics.items() if theirs],
        respawn=_is_true(arguments["respawn"]),
        respawn_delay=2.0,
        additional_env=_large_messages(),
        output="screen",
    )


def _large_messages() -> dict[str, str]:
    """Fast DDS drops most clouds that are sent without this profile, or one of the user's own."""
    if any(name.endswith("DEFAULT_PROFILES_FILE") for name in os.environ):
        return {}
    return {"FASTRTPS_DEFAULT_PROFILES_FILE": _config_file("fastdds_large_messages.xml")}


def _config_file(name: str) -> str:
    return os.path.join(get_package_share_directory(PACKAGE), "config", name)


def _exact(parameters: dict[str, Any]) -> dict[str, Any]:
    """Keep text as text, and make lists flat and of one type, as ROS needs them."""

    def exact(value: Any) -> Any:
        if isinstance(value, list) and not any(isinstance(item, str) for item in value):
            return [float(number) for number in np.ravel(value)] or False
        return (
            False
            if value is None
            else ParameterValue(value, value_type=str)
            if isinstance(value, str)
            else value
        )

    return {name: exact(value) for name, value in parameters.items()}


def _is_true(text: str) -> bool:
    return yaml.safe_load(text) in (True, 1)
