"""RViz, with its configuration fitted to the nodes that are launched."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from ament_index_python.packages import PackageNotFoundError, get_package_prefix
from launch_ros.actions import Node

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.pipelines import topics
from lidar_detection_py.ros import dds
from lidar_detection_py.ros.launching.plans import NodePlan
from lidar_detection_py.ros.launching.processes import hosting, process, scratch_folder

_SCAN = "/points"  # in the shipped configuration


def actions(plans: Sequence[NodePlan], use_sim_time: bool) -> list[Node]:
    """Return RViz, and the node that gives it scans and TF. The first plan reads the lidar."""
    try:
        get_package_prefix("rviz2")
    except PackageNotFoundError:
        raise InputError("rviz:=true needs the package rviz2, which is not installed") from None
    by_name = {plan.name: plan for plan in plans}
    view = _view_node(plans[0], by_name)
    path = scratch_folder() / "lidar_detection.rviz"
    path.write_text(yaml.safe_dump(_configuration(view, by_name), sort_keys=False))
    rviz = process(
        "rviz2",
        "rviz2",
        arguments=["-d", str(path)],
        namespace=view.namespace or "/",
        parameters=[{"use_sim_time": use_sim_time}],
        remappings=[
            (topics.TF, view.topic(topics.VIEW_TF)),
            (topics.TF_STATIC, view.topic(f"{topics.VIEW_TF}_static")),  # stays empty
        ],
        additional_env=dds.large_message_environment(),
    )
    return [hosting([view], on_exit=None), rviz]


def _view_node(reader: NodePlan, plans: Mapping[str, NodePlan]) -> NodePlan:
    remappings = {name: reader.topic(name) for name in (topics.CLOUD, topics.TF, topics.TF_STATIC)}
    parameters: dict[str, object] = {"map_frame": "map"}
    if detector := plans.get(topics.DETECTOR.node):
        remappings |= {name: detector.topic(output) for name, output in topics.VIEW_MARKERS.items()}
    if localizer := plans.get(topics.LOCALIZER.node):
        remappings[topics.VIEW_ODOMETRY] = localizer.topic(topics.ODOMETRY)
        parameters["map_frame"] = localizer.parameters.get("map_frame", "map")
    return NodePlan(topics.VIEW_NODE, reader.namespace, parameters, remappings)


def _configuration(view: NodePlan, plans: Mapping[str, NodePlan]) -> dict[str, Any]:
    """Give each display its topic's full name, and leave out those of nodes that do not run."""
    configuration = read_yaml(dds.config_folder() / "lidar_detection.rviz")
    manager = configuration["Visualization Manager"]
    manager["Global Options"]["Fixed Frame"] = view.parameters["map_frame"]
    manager["Views"]["Current"]["Target Frame"] = topics.VIEW_TARGET
    displays = []
    for display in manager["Displays"]:
        topic = display["Topic"]
        node, _, own_name = topic["Value"].partition("/")
        if topic["Value"] == _SCAN:
            topic["Value"] = view.topic(topics.VIEW_SCAN)
            topic["Reliability Policy"] = "Reliable"
        elif node in plans:
            output = f"~/{own_name}"
            source = view if output in topics.VIEW_MARKERS.values() else plans[node]
            topic["Value"] = source.topic(output)
            has_tracks = plans[node].parameters.get("track_objects", True)
            if display["Name"] == "Objects" and not has_tracks:
                display["Namespaces"] |= {"labels": True, "velocities": True}  # else the tracks'
        else:
            continue
        displays.append(display)
    manager["Displays"] = displays
    for tool in manager["Tools"]:
        if "Topic" in tool and (localizer := plans.get(topics.LOCALIZER.node)):
            # Under Autoware the stack's own initializer answers RViz.
            is_autoware = localizer.parameters.get("stands_in_for") == "ndt_scan_matcher"
            if not is_autoware:
                tool["Topic"]["Value"] = localizer.topic(topics.INITIAL_POSE)
    return configuration
