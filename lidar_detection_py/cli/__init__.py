"""The lidar-detection command."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence

from lidar_detection_py import __version__
from lidar_detection_py.cli import (
    build_map,
    demo,
    doctor,
    evaluate,
    import_model,
    replay,
    suite,
    terminal,
)
from lidar_detection_py.core.errors import InputError

_COMMANDS = {
    "demo": demo,
    "replay": replay,
    "evaluate": evaluate,
    "suite": suite,
    "build-map": build_map,
    "import-model": import_model,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 for a run or a check that failed, or 2 for bad input."""
    parser = argparse.ArgumentParser(
        prog="lidar-detection", description="Lidar detection and localization, without ROS."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    arguments = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        return _COMMANDS[arguments.command].run(arguments)
    except (InputError, OSError, MemoryError) as error:
        print(f"lidar-detection: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("lidar-detection: interrupted", file=sys.stderr)
        return terminal.INTERRUPTED
