"""The actions that start planned nodes, and what launch does when one ends."""

import atexit
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import yaml
from launch.action import Action
from launch.actions import Shutdown
from launch.events.process import ProcessExited
from launch.launch_context import LaunchContext
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from lidar_detection_py.ros.dds import PACKAGE
from lidar_detection_py.ros.launching.plans import NodePlan
from lidar_detection_py.ros.lifetime import LAUNCHED, WITH_PARENT

OnExit = Callable[[ProcessExited, LaunchContext], list[Action] | None]

_REFUSED = 2  # a node's exit status for settings that it cannot use
_FAULT = 1
_FAULTS_AT_START = 3
_START = 60.0  # seconds


def scratch_folder() -> Path:
    """Return a new folder that lasts as long as the launch, however that ends."""
    folder = tempfile.mkdtemp(prefix=f"{PACKAGE}_")
    # SIGTERM ends launch without its exit handlers, but even that closes this shell's input.
    script = 'trap "" TERM; read -r line; rm -rf -- "$1"'
    remover = subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", folder], stdin=subprocess.PIPE, start_new_session=True
    )
    atexit.register(remover.communicate)
    return Path(folder)


def process(package: str, executable: str, **options: object) -> Node:
    """Return an action whose process ends with launch, even if that is killed."""
    prefix = [" ".join(WITH_PARENT) + " ", LaunchConfiguration("launch-prefix", default="")]
    return Node(
        package=package,
        executable=executable,
        exec_name=executable,
        prefix=prefix,
        output="screen",
        **options,
    )


def hosting(plans: Sequence[NodePlan], on_exit: OnExit | None, respawn: bool = False) -> Node:
    """Return the action that runs one node, or both the detector and the localizer."""
    sections = {plan.full_name: plan.parameters for plan in plans if plan.parameters}
    return process(
        PACKAGE,
        plans[0].name if len(plans) == 1 else "perception_node",
        namespace=plans[0].namespace or "/",
        parameters=[_parameter_file(sections)] if sections else None,
        remappings=[
            (f"{plan.name}:{ours}", theirs)
            for plan in plans
            for ours, theirs in plan.remappings.items()
        ],
        additional_env={LAUNCHED: "1"},
        on_exit=on_exit,
        respawn=respawn,
        respawn_delay=2.0,
    )


def ending_if_hopeless(is_any_fault_final: bool) -> OnExit:
    """Return a handler that fails the launch if a node cannot start. Later faults respawn."""
    statuses: list[int] = []
    began = time.monotonic()

    def on_exit(event: ProcessExited, context: LaunchContext) -> None:
        statuses.append(event.returncode)
        never_ran = statuses == [_FAULT] * _FAULTS_AT_START and time.monotonic() - began < _START
        if statuses == [_REFUSED] or never_ran or is_any_fault_final:
            _fail_for(event, context)

    return on_exit


def followed_by(*actions: Action) -> OnExit:
    """Return a handler that runs the actions after a good end, and else fails the launch."""

    def on_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
        _fail_for(event, context)
        return [] if context.is_shutdown else list(actions)

    return on_exit


def ending_the_launch() -> OnExit:
    return followed_by(Shutdown(reason="the recording has ended"))


def _fail_for(event: ProcessExited, context: LaunchContext) -> None:
    """An exception is the only way to make launch stop its processes and exit with 1."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} has ended with status {event.returncode}")


class _Dumper(yaml.SafeDumper):
    """Quotes all text, since ROS reads more of it as numbers and booleans than YAML does."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


def _parameter_file(sections: Mapping[str, Mapping[str, object]]) -> Path:
    path = scratch_folder() / "parameters.yaml"
    content = {name: {"ros__parameters": dict(values)} for name, values in sections.items()}
    path.write_text(yaml.dump(content, Dumper=_Dumper))
    return path
