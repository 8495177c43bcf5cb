"""A replay's folder, written frame by frame so that it is readable whenever it stops."""

import contextlib
import csv
import functools
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detections
from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.pipelines.topics import Output
from lidar_detection_py.recordings import labels, tables, trajectories, types

FORMAT = 1
TRAJECTORY, OBJECTS, FRAMES, BAG = "trajectory.tum", "objects.csv", "frames.csv", "bag"
SETTINGS, SUMMARY, REPORT = "settings.yaml", "summary.json", "report.html"
FRAME_COLUMNS = (
    "scan",
    "stamp",
    "state",
    "score",
    "localizer_ms",
    "objects",
    "detector_ms",
    "problem",
)
COMPLETE = "complete"

_FILES = (TRAJECTORY, OBJECTS, FRAMES, BAG, SETTINGS, SUMMARY, REPORT)
_RESERVE = 2**24  # bytes: enough to finish the bag and write the report


def check_free(folder: Path, overwrite: bool, *inputs: Path) -> None:
    for name in _FILES:
        old = folder / name
        if old.exists() and not overwrite:
            raise InputError(f"{old} exists; choose another folder, or add --overwrite")
        if any(path.resolve().is_relative_to(old.resolve()) for path in inputs):
            raise InputError(f"{old} is an input, and would be overwritten; choose another folder")
    if (folder / BAG).exists() and not (folder / SUMMARY).exists():
        raise InputError(f"{folder / BAG} is not from a replay; choose another folder")


class ResultWriter:
    def __init__(
        self, folder: Path, settings: Mapping[str, Mapping[str, Any]], has_bag: bool
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / BAG).exists():
            shutil.rmtree(folder / BAG)
        (folder / REPORT).unlink(missing_ok=True)
        self.folder, self._stack = folder, contextlib.ExitStack()
        self.summarize({"status": "it was stopped before it could finish"})
        nested = {node: {"ros__parameters": dict(values)} for node, values in settings.items()}
        (folder / SETTINGS).write_text(yaml.safe_dump(nested, default_flow_style=None), "utf-8")
        self._trajectory, objects, frames = (
            self._stack.enter_context((folder / name).open("w", 1, "utf-8", "backslashreplace", ""))
            for name in (TRAJECTORY, OBJECTS, FRAMES)
        )
        self._objects = csv.writer(objects, lineterminator="\n")
        self._objects.writerow(("scan", "class", *labels.BOX_COLUMNS, "score"))
        self._frames = csv.DictWriter(frames, FRAME_COLUMNS, lineterminator="\n")
        self._frames.writeheader()
        self._connections: dict[str, Any] = {}
        self.bag = None
        if has_bag:
            self.bag = Writer(folder / BAG, version=8, storage_plugin=StoragePlugin.MCAP)
            self.bag.open()
            self._stack.callback(self.bag.close)

    def check_space(self) -> None:
        if shutil.disk_usage(self.folder).free < _RESERVE:
            raise OSError("the disk is full")

    def add_pose(self, stamp: int, T_map_base: np.ndarray) -> None:
        self._trajectory.write(trajectories.tum_line(stamp, T_map_base))

    def add_objects(self, scan: str, found: Detections) -> None:
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
            names = map(tables.as_text, (scan, found.class_names[label]))
            self._objects.writerow([*names, *(f"{value:.4f}" for value in (*box, score))])

    def add_frame(self, row: Mapping[str, Any]) -> None:
        texts = {
            key: tables.as_text(" ".join(value.split()))
            for key, value in row.items()
            if isinstance(value, str)
        }
        self._frames.writerow({**row, **texts})

    def add_message(self, name: str, topic: Output, time: int, message: Any) -> None:
        if self.bag is None:
            return
        if name not in self._connections:
            durability = QosDurability.TRANSIENT_LOCAL if topic.latched else QosDurability.VOLATILE
            never = QosTime(0, 0)
            qos = Qos(
                QosHistory.KEEP_LAST,
                10,
                QosReliability.RELIABLE,
                durability,
                never,
                never,
                QosLiveliness.AUTOMATIC,
                never,
                False,
            )
            self._connections[name] = self.bag.add_connection(
                name, topic.type, typestore=types.ros2(), offered_qos_profiles=[qos]
            )
        data = (
            message
            if isinstance(message, bytes)
            else types.ros2().serialize_cdr(message, topic.type)
        )
        self.bag.write(self._connections[name], time, data)

    def close(self) -> None:
        self._stack.close()

    def summarize(self, summary: Mapping[str, Any]) -> None:
        draft = self.folder / f".{SUMMARY}.new"
        draft.write_text(json.dumps({"format": FORMAT, **summary}, indent=2) + "\n")
        draft.replace(self.folder / SUMMARY)


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: dict[str, Any]
    frames: list[dict[str, str]]
    trajectory: Trajectory

    @classmethod
    def read(cls, folder: Path) -> "Result":
        try:
            summary = json.loads((folder / SUMMARY).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{folder} is no result of a replay: {error}") from None
        if not isinstance(summary, dict) or summary.get("format") != FORMAT:
            raise InputError(
                f"{folder / SUMMARY} is not of format {FORMAT}; a newer release may read it"
            )
        frames = tables.read_table(folder / FRAMES, FRAME_COLUMNS)
        return cls(folder, summary, frames, trajectories.read_trajectory(folder / TRAJECTORY))

    @functools.cached_property
    def objects(self) -> Objects:
        """Read when asked for, since a long run has millions."""
        return labels.read_objects(self.folder / OBJECTS)

    def column(self, name: str) -> np.ndarray:
        return np.array([float(row[name] or "nan") for row in self.frames])
