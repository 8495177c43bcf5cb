"""From a launch file's plans to its description."""

from collections.abc import Callable, Sequence

from launch.action import Action
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription

from lidar_detection_py.pipelines import topics
from lidar_detection_py.ros.dds import PACKAGE
from lidar_detection_py.ros.launching import processes, rviz
from lidar_detection_py.ros.launching.arguments import (
    ARGUMENTS,
    COMMON,
    Arguments,
    Declaration,
    inclusions,
    is_true,
    values_of,
)
from lidar_detection_py.ros.launching.plans import PLAYER, NodePlan


def describe(
    make_plans: Callable[[Arguments], list[NodePlan]],
    *names: str,
    first: Sequence[str] = (),
    **own: Declaration,
) -> LaunchDescription:
    """Return a launch file's description.

    Args:
        make_plans: Returns the nodes to start, once the arguments have their values.
        *names: The keys of `ARGUMENTS` to declare, besides `COMMON`.
        first: One of the package's executables, with its arguments, to run before the nodes.
        **own: Further arguments, or other defaults for those.
    """
    declared = {name: ARGUMENTS[name] for name in (*names, *COMMON)} | own

    def start(context: LaunchContext) -> list[Action]:
        # Whatever is refused is refused here, before any process has started.
        arguments = values_of(declared, context)
        plans = [_with_global_remappings(plan, context) for plan in make_plans(arguments)]
        actions = _actions(plans, arguments)
        if not first:
            return actions
        then = processes.followed_by(*actions)
        return [processes.process(PACKAGE, first[0], arguments=first[1:], on_exit=then)]

    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in declared.items()
    ]
    # A group, so that these defaults do not become those of an including file.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=start)])])


def _with_global_remappings(plan: NodePlan, context: LaunchContext) -> NodePlan:
    """Add those of SetRemap, which win over a node's own, so that RViz can follow them."""
    rules = dict(reversed(context.launch_configurations.get("ros_remaps", [])))
    return plan._replace(remappings={**plan.remappings, **rules})


def _actions(plans: list[NodePlan], arguments: Arguments) -> list[Action]:
    nodes = [plan for plan in plans if plan.name != PLAYER]
    is_shared = len(nodes) > 1 and is_true(arguments["one_process"])
    groups = [nodes] if is_shared else [[node] for node in nodes]
    respawn = is_true(arguments["respawn"])
    # One node's fault must not end a larger system that includes this file.
    is_any_fault_final = not respawn and len(inclusions()) <= 1
    actions: list[Action] = [
        processes.hosting(group, processes.ending_if_hopeless(is_any_fault_final), respawn)
        for group in groups
    ]
    for plan in plans:
        if plan.name == PLAYER:
            listeners = [topics.LOCALIZER.node] if is_shared else [node.name for node in nodes]
            player = plan._replace(parameters={**plan.parameters, "listeners": listeners})
            actions.append(processes.hosting([player], processes.ending_the_launch()))
    if is_true(arguments["rviz"]):
        actions += rviz.actions(nodes, is_true(arguments["use_sim_time"]))
    return actions
