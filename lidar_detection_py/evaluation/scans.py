"""The scans of a recording, as poses and labels refer to them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_FOLDERS_AND_SUFFIXES = re.compile(
    r"^.*[/\\]|(\.(bin|pcd|ply|npy|las|laz|xyz|pts|\d+columns))+$", re.IGNORECASE
)


@dataclass(frozen=True)
class Scans:
    """The names and stamps of scans, in the recording's order."""

    names: Sequence[str]  # a file's name without its suffix, or the number in a bag
    nanoseconds: np.ndarray
    is_timed: bool = True  # False for a folder with no times, whose stamps are made up


def bare_name(name: str) -> str:
    """Return a scan's name without its folders and suffixes."""
    return _FOLDERS_AND_SUFFIXES.sub("", name)


def scan_key(name: str) -> str:
    """Return the same for 000012, 12, 12.0 and velodyne/000012.bin."""
    name = bare_name(name)
    if number := re.fullmatch(r"0*(\d+)(?:[.,](\d*?)0*)?", name):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return name
