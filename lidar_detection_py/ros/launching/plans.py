"""Each node's parameters and remappings, from the launch arguments."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import launch.logging

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import (
    is_meant,
    likely_meant,
    numbers_in,
    read_parameters,
    read_sections,
)
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.topics import Wiring
from lidar_detection_py.ros.dds import PACKAGE
from lidar_detection_py.ros.launching.arguments import (
    DETECTOR_PARAMETERS,
    LOCALIZER_PARAMETERS,
    Arguments,
    is_true,
)

Remappings = Mapping[str, str]  # from a node's own name for a topic or service to the system's

PLAYER = "player_node"


class NodePlan(NamedTuple):
    """A node to start."""

    name: str  # also that of its executable
    namespace: str  # in full; empty for the root
    parameters: Mapping[str, object]
    remappings: Remappings

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def topic(self, own_name: str) -> str:
        """Return the full name that one of the node's topics has in the system."""
        name = self.remappings.get(own_name, own_name)
        if name.startswith("~"):
            return self.full_name + name[1:]
        return name if name.startswith("/") else f"{self.namespace}/{name}"


def detector(
    arguments: Arguments, remappings: Remappings | None = None, **defaults: object
) -> NodePlan:
    """Plan a detector. `remappings` win over the arguments, and those over `defaults`."""
    tensors = arguments.get("tensors")
    # Tensors that nobody announced are still heard, so that the node can say what to do.
    arguments = {**arguments, "tensors": tensors or topics.USUAL_TENSORS}
    plan = _plan(topics.DETECTOR, arguments, DETECTOR_PARAMETERS, remappings or {}, defaults)
    if choice := arguments.get("obstacles"):
        obstacles = is_true(choice)
    elif tensors or plan.parameters.get("model") or plan.parameters.get("autoware_params"):
        return plan
    else:
        obstacles = True
    return plan._replace(parameters={**plan.parameters, "obstacles": obstacles})


def localizer(
    arguments: Arguments, remappings: Remappings | None = None, **defaults: object
) -> NodePlan:
    """Plan a localizer. `remappings` win over the arguments, and those over `defaults`."""
    passed = (*LOCALIZER_PARAMETERS, "pose_file")
    plan = _plan(topics.LOCALIZER, arguments, passed, remappings or {}, defaults)
    if not plan.parameters.get("map"):
        raise InputError(
            "the localizer needs a map: give map:=, or set map in the parameter file. "
            "To detect objects without a map, use detector.launch.py"
        )
    return plan


def has_map(arguments: Arguments) -> bool:
    """Return whether an argument or a parameter file gives the localizer a map."""
    node = f"{arguments['namespace']}/{topics.LOCALIZER.node}"
    in_files = (read_parameters(file, node).get("map") for file in _files(arguments))
    return bool(arguments["map"]) or any(in_files)


def player(arguments: Arguments, **parameters: object) -> NodePlan:
    """Plan the player, which publishes each input where the same arguments make nodes read it."""
    parameters |= {"rate": float(arguments["rate"]), "loop": is_true(arguments["loop"])}
    inputs = _input_remappings(topics.INPUTS, arguments)
    remappings = {topics.played_as(ours): theirs for ours, theirs in inputs.items()}
    return NodePlan(PLAYER, arguments["namespace"], parameters, remappings)


def _plan(
    wiring: Wiring,
    arguments: Arguments,
    passed: tuple[str, ...],
    remappings: Remappings,
    defaults: Mapping[str, object],
) -> NodePlan:
    """The `passed` arguments win over the config file, and that over the launch file's defaults."""
    namespace = arguments["namespace"]
    parameters = {key: value for key, value in defaults.items() if value != ""}
    node = f"{namespace}/{wiring.node}"
    for file in _files(arguments):
        parameters |= read_parameters(file, node)
        _warn_of_missed_sections(file, node)
    for key in (*passed, "device"):
        if text := arguments.get(key):
            parameters[key] = numbers_in(text) if key == "initial_pose" else text
    if is_true(arguments["use_sim_time"]):
        parameters["use_sim_time"] = True
    remappings = {**_input_remappings(wiring.inputs, arguments), **remappings}
    return NodePlan(
        wiring.node,
        namespace,
        {name: _value_for_ros(value) for name, value in parameters.items()},
        {ours: theirs for ours, theirs in remappings.items() if theirs},
    )


def _files(arguments: Arguments) -> list[str]:
    """Return the parameter files, of which the last wins."""
    return [file for file in (arguments["params_file"], arguments["config"]) if file]


def _warn_of_missed_sections(file: str, node: str) -> None:
    """Warn if a section seems meant for the node but misses it, or if none applies to it."""
    name = node.rpartition("/")[2]
    sections = read_sections(file)
    applying = [section for section in sections if is_meant(node, section)]
    if any(section.endswith(f"/{name}") for section in applying):
        return
    missed = [
        section
        for section in sections
        if section not in applying and likely_meant(section.rpartition("/")[2], [name])
    ]
    if missed:
        problem = f"{file}: the section {missed[0]} does not apply to {node}"
    elif not applying:
        problem = f"{file} has no parameters for {node}"
    else:
        return
    advice = f"a section /**/{name} holds in every namespace"
    launch.logging.get_logger(PACKAGE).warning(f"{problem}; {advice}")


def _input_remappings(inputs: Mapping[str, topics.Input], arguments: Arguments) -> dict[str, str]:
    return {
        topic: arguments[entry.name]
        for topic, entry in inputs.items()
        if entry.argument and arguments.get(entry.name)
    }


def _value_for_ros(value: object) -> object:
    """ROS has no null, and no empty, nested or mixed list. The nodes read false as off."""
    if value is None:
        return False
    if not isinstance(value, list):
        return value
    items = list(_flattened(value))
    numbers = [float(item) for item in items if isinstance(item, int | float)]
    if len(numbers) == len(items):
        return numbers or False
    return [str(item) for item in items]


def _flattened(items: list[object]) -> Iterator[object]:
    for item in items:
        if isinstance(item, list):
            yield from _flattened(item)
        else:
            yield item
