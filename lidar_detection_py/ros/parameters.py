"""A node's settings as ROS parameters."""

import os
import sys
from collections.abc import Callable

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import Settings, SettingsT
from lidar_detection_py.ros.lifetime import LAUNCHED

_EVERY_NODES = {"use_sim_time", "start_type_description_service"}


def given_parameters(node: Node) -> dict[str, object]:
    """Return what the command line, files and overrides gave a node that declares them all."""
    given = {name: entry.value for name, entry in node.get_parameters_by_prefix("").items()}
    is_users_file = "--params-file" in sys.argv and LAUNCHED not in os.environ
    if is_users_file and given.keys() <= _EVERY_NODES:
        name = node.get_fully_qualified_name()
        node.get_logger().warning(f"No --params-file has parameters for {name}")
    return given


def declare_settings(node: Node, config: Settings) -> None:
    """Declare each setting with its description and the value in use. Only live ones can be set."""
    about = config.about()
    for name, value in config.as_parameters().items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        descriptor = ParameterDescriptor(
            description=about[name].description,
            read_only=not about[name].live,
            dynamic_typing=True,  # the settings check types themselves, and take 1 for 1.0
        )
        node.declare_parameter(name, value, descriptor, ignore_override=True)


def follow_changes(node: Node, config: SettingsT, apply: Callable[[SettingsT], object]) -> None:
    """Call `apply` with the new settings after each `ros2 param set`, or refuse with the cause."""

    def on_parameters(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal config
        known = config.about()
        changes = {given.name: given.value for given in parameters if given.name in known}
        try:
            config = config.updated(changes)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        apply(config)
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_parameters)
