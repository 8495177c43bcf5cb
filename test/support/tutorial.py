"""The commands of docs/tutorial.md, for the tests that run them."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

from lidar_detection_py.cli import main

ROOT = Path(__file__).parents[2]
SCANS = 8  # in place of the example bag's 100


def blocks(language):
    return re.findall(
        f"```{language}\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    )


def commands(*start):
    """Return the words of each command that starts with these."""
    lines = [shlex.split(line) for block in blocks("bash") for line in block.splitlines()]
    return [words for words in lines if words[: len(start)] == list(start)]


def write_bag_and_map():
    """Do the first two steps in the current folder."""
    ((_, script, *arguments),) = commands("python")
    with patch.object(sys, "argv", [script, *arguments, "--scans", str(SCANS)]):
        runpy.run_path(str(ROOT / script), run_name="__main__")
    (build_map,) = commands("lidar-detection", "build-map")
    assert main(build_map[1:]) == 0
