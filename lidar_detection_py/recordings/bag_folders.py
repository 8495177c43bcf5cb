"""Which files make up the bag in a folder, and what its metadata.yaml promises."""

import collections
import logging
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.recordings.tables import natural_order

METADATA = "metadata.yaml"

_BAG_FILE = re.compile(r"[^.].*\.(bag|db3|mcap)(\.zstd?|\.active)?", re.IGNORECASE)
_SPLIT_FILE = re.compile(r"(.*_)(0|[1-9]\d{0,3})(\.\w+)")
_log = logging.getLogger(__name__)


class Contents(NamedTuple):
    files: list[Path]
    missing: list[str]  # the names of files that belong to the bag, and are not there
    promised: dict[str, int]  # each topic's messages, by the metadata


def is_bag_folder(folder: Path) -> bool:
    """Return whether a folder holds bag files, or the metadata of some."""
    return bool(_bag_files(folder) or _read_metadata(folder)[0])


def contents_of(folder: Path) -> Contents:
    """Return the files that the metadata lists or, without metadata, all bag files."""
    found = {_plain_name(file.name): file for file in _bag_files(folder)}
    listed, promised = _read_metadata(folder)
    if not listed:
        return Contents(list(found.values()), _gaps_in_splits(list(found)), promised)

    files = []
    missing = []
    for name in listed:
        file = found.pop(_plain_name(name), folder / name)
        if file.is_file():
            files.append(file)
        else:
            missing.append(name)
    unlisted = list(found.values())
    if missing and len(unlisted) >= len(missing):
        # The files were renamed. The promised counts tell whether all messages are there.
        return Contents(files + unlisted, [], promised)
    if missing:
        return Contents(files + unlisted, missing, promised)
    for file in unlisted:
        _log.warning("%s is left out, since %s does not list it", file, METADATA)
    return Contents(files, [], promised)


def is_as_listed(folder: Path) -> bool:
    """Return whether the metadata lists files, and each is there under that name, uncompressed."""
    listed, _ = _read_metadata(folder)
    are_there = all((folder / name).is_file() and name == _plain_name(name) for name in listed)
    return bool(listed) and are_there


def _bag_files(folder: Path) -> list[Path]:
    """Return the bag files, without the second copies that tools leave beside them."""
    names = {file.name for file in folder.iterdir() if file.is_file()}
    files = []
    for name in sorted(filter(_BAG_FILE.fullmatch, names)):
        # `rosbag reindex` keeps x.orig.bag beside x.bag, and `zstd -d` keeps x.db3.zstd.
        original = _plain_name(name).replace(".orig.", ".")
        if original == name or original not in names:
            files.append(folder / name)
    return sorted(files, key=natural_order)


def _plain_name(name: str) -> str:
    return re.sub(r"\.(zstd?|active)$", "", name)


def _read_metadata(folder: Path) -> tuple[list[str], dict[str, int]]:
    """Return the listed files and each topic's count, or nothing if the metadata is unusable.

    The rest, such as QoS, differs between distributions and gets edited by hand, so it is not read.
    """
    try:
        about = read_yaml(folder / METADATA)["rosbag2_bagfile_information"]
        # Early versions put the bag's folder before each name, with either kind of slash.
        names = [PureWindowsPath(path).name for path in about["relative_file_paths"]]
        counts = {
            str(topic["topic_metadata"]["name"]): int(topic["message_count"])
            for topic in about.get("topics_with_message_count") or []
        }
    except (InputError, KeyError, TypeError, ValueError):
        return [], {}
    return list(dict.fromkeys(names)), counts


def _gaps_in_splits(names: list[str]) -> list[str]:
    """Return the names that are absent from a series such as x_0.mcap, x_1.mcap, x_3.mcap."""
    series = collections.defaultdict(set)
    for match in filter(None, map(_SPLIT_FILE.fullmatch, names)):
        stem, number, suffix = match.groups()
        series[stem, suffix].add(int(number))
    gaps = []
    for (stem, suffix), numbers in series.items():
        if 0 in numbers:  # where recorders start to count
            gaps += [f"{stem}{n}{suffix}" for n in range(max(numbers)) if n not in numbers]
    return gaps
