"""Recognising a run's files by their content, where the summary has no digest of them."""

import contextlib
import csv
import re
import struct
from pathlib import Path

import yaml

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER
from lidar_detection_py.recordings.bags import Bag
from lidar_detection_py.replay import results
from lidar_detection_py.replay.mcap_file import LIBRARY

_NODES = (DETECTOR.node, LOCALIZER.node)
_BAG_WRITERS = (LIBRARY, "rosbags")  # the latter in 0.1.0
_POSE_ROW = re.compile(r"\d+\.\d{9}( -?\d+\.\d{6}){3}( -?\d\.\d{9}){4}\n")
_OBJECT_ROW = re.compile(r".*(,-?\d+\.\d{4}){8}\n")
_TRACK_ROW = re.compile(r".*,\d+,.*(,-?\d+\.\d{4}){10}\n")
_PICTURE_SIZE = struct.pack(">II", 1300, 520)  # as a PNG's header has it
_COPYING_TIME = 0.25  # seconds by which the files of a copied result may differ in age


def is_from_run(folder: Path, name: str) -> bool:
    """Return whether a file has the exact form that a run gives it, and fits the run's frames."""
    path = folder / name
    checks = {
        results.TRAJECTORY: _is_trajectory,
        results.OBJECTS: _is_objects,
        results.TRACKS: _is_tracks,
        results.FRAMES: _is_frames,
        results.SETTINGS: _is_settings,
        results.REPORT: _is_report,
        results.PICTURE: _is_picture,
        results.BAG_DATA: _is_bag_data,
        results.BAG_METADATA: _is_bag_metadata,
    }
    try:
        return path.name in checks and checks[path.name](path)
    except (ValueError, TypeError, KeyError, OSError, csv.Error):  # what other content leads to
        return False


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2048)


def _has_header(path: Path, columns: tuple[str, ...]) -> bool:
    head = _head(path)
    return not head or head.startswith(f"{','.join(columns)}\n".encode())


def _frames_beside(path: Path) -> list[dict[str, str]]:
    if not _is_frames(path.with_name(results.FRAMES)):
        raise InputError(f"{path} has no frames beside it")
    with path.with_name(results.FRAMES).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _was_killed(folder: Path) -> bool:
    """A killed run may have written the pose and the objects of a frame, but not its row."""
    return results.read_summary(folder)["status"] == results.KILLED


def _is_newer_than_run(path: Path) -> bool:
    """An edited value, or another run's poses, keep the form. Only the file's time shows them."""
    names = (results.SUMMARY, results.FRAMES, results.OBJECTS, results.REPORT, *results.BAG_FILES)
    files = filter(Path.exists, (path.parent / name for name in names))
    end_of_run = max(file.stat().st_mtime for file in files)
    return path.stat().st_mtime > end_of_run + _COPYING_TIME


def _is_frames(path: Path) -> bool:
    return _has_header(path, results.FRAME_COLUMNS)


def _is_trajectory(path: Path) -> bool:
    if _is_newer_than_run(path):
        return False
    with_pose = [row for row in _frames_beside(path) if row["score"] or row["state"] == "coasting"]
    expected = [float(row["stamp"]) for row in with_pose]
    stamps = []
    with path.open(encoding="utf-8", newline="") as file:
        for line in file:
            if not _POSE_ROW.fullmatch(line):
                return False
            stamps.append(float(line.split()[0]))
    return stamps == expected or (stamps[:-1] == expected and _was_killed(path.parent))


def _is_objects(path: Path) -> bool:
    if not _has_header(path, results.OBJECT_COLUMNS):
        return False
    expected = sum(int(row["objects"] or 0) for row in _frames_beside(path))
    count = 0
    with path.open(encoding="utf-8", newline="") as file:
        file.readline()
        for line in file:
            if not _OBJECT_ROW.fullmatch(line):
                return False
            count += 1
    return count == expected or (count > expected and _was_killed(path.parent))


def _is_tracks(path: Path) -> bool:
    if "files" not in results.read_summary(path.parent):  # 0.1.0 wrote no tracks
        return False
    if not _has_header(path, results.TRACK_COLUMNS) or _is_newer_than_run(path):
        return False
    with path.open(encoding="utf-8", newline="") as file:
        file.readline()
        return all(map(_TRACK_ROW.fullmatch, file))


def _is_settings(path: Path) -> bool:
    content = read_yaml(path)
    if not content.keys() <= set(_NODES):
        return False
    is_as_dumped = yaml.safe_dump(content, default_flow_style=None) == path.read_text("utf-8")
    return is_as_dumped and not _is_newer_than_run(path)


def _is_report(path: Path) -> bool:
    head = _head(path)
    return head.startswith(b"<!doctype html>") and b"<title>Replay of " in head


def _is_picture(path: Path) -> bool:
    head = _head(path)
    return head[16:24] == _PICTURE_SIZE and b"Matplotlib" in head


def _is_bag_data(path: Path) -> bool:
    if path.parent.match(results.DRAFT_BAG) or not path.stat().st_size:
        return True  # a killed run's, which may end before its first message
    if not any(name.encode() in _head(path) for name in _BAG_WRITERS):  # in the MCAP header
        return False
    with contextlib.closing(Bag(path)) as bag:
        sources = {channel.topic.split("/")[1] for channel in bag.counts}
    return bool(sources & set(_NODES)) and sources <= {*_NODES, "tf", "tf_static"}


def _is_bag_metadata(path: Path) -> bool:
    about = read_yaml(path)["rosbag2_bagfile_information"]
    if about["ros_distro"] not in _BAG_WRITERS or about["relative_file_paths"] != [
        results.BAG_DATA
    ]:
        return False
    return _is_bag_data(path.with_name(results.BAG_DATA))
