"""The files of a replay's folder, and reading them back."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.evaluation.scans import scan_key
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.recordings import labels, tables, trajectories

FORMAT = 1

SUMMARY = "summary.json"
SETTINGS = "settings.yaml"
SPARE_SETTINGS = "settings.used.yaml"  # where settings.yaml is an input, or the user's own
TRAJECTORY = "trajectory.tum"
OBJECTS = "objects.csv"
TRACKS = "tracks.csv"
FRAMES = "frames.csv"
REPORT = "report.html"
PICTURE = "demo.png"
BAG = "bag"
DRAFT_BAG = ".unfinished/bag"  # where the bag is until the run ends
BAG_DATA = "bag.mcap"
BAG_METADATA = "metadata.yaml"

TABLES = (TRAJECTORY, OBJECTS, TRACKS, FRAMES)
BAG_FILES = (f"{BAG}/{BAG_DATA}", f"{BAG}/{BAG_METADATA}")
DRAFT_BAG_FILES = (f"{DRAFT_BAG}/{BAG_DATA}", f"{DRAFT_BAG}/{BAG_METADATA}")
# All that a run can write beside its summary.
FILES = (SETTINGS, SPARE_SETTINGS, *TABLES, REPORT, PICTURE, *BAG_FILES, *DRAFT_BAG_FILES)

OBJECT_COLUMNS = ("scan", "class", *labels.BOX_COLUMNS, "score")
TRACK_COLUMNS = ("scan", "id", "class", *labels.BOX_COLUMNS, "score", "vx", "vy")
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

# The summary's status. Any other text says why the run ended early.
COMPLETE = "complete"
KILLED = "it was stopped before it could finish"

Summary = dict[str, Any]  # the content of summary.json


def read_summary(folder: Path) -> Summary:
    """Return a result's summary, or raise InputError if there is none of this format."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except FileNotFoundError:
        raise InputError(f"{folder} is no result of a replay: it has no {SUMMARY}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is no result of a replay: {error}") from None
    if not isinstance(summary, dict) or summary.get("format") != FORMAT:
        raise InputError(
            f"{folder / SUMMARY} is not of format {FORMAT}; a newer release may read it"
        )
    return summary


@dataclass(frozen=True)
class Result:
    """What a replay wrote, also if it was stopped.

    Attributes:
        folder: Where it is.
        summary: The content of summary.json.
        frames: The rows of frames.csv, by column name.
        trajectory: The poses of the scans that have one.
    """

    folder: Path
    summary: Summary
    frames: list[dict[str, str]]
    trajectory: Trajectory

    @classmethod
    def read(cls, folder: Path) -> "Result":
        summary = read_summary(folder)
        frames = tables.read_table(folder / FRAMES, FRAME_COLUMNS)
        return cls(folder, summary, frames, trajectories.read_trajectory(folder / TRAJECTORY))

    @functools.cached_property
    def objects(self) -> Objects:
        """Read when asked for, since a long run has millions."""
        return labels.read_objects(self.folder / OBJECTS)

    @property
    def mountings(self) -> dict[str, np.ndarray]:
        """T_frame_base for each frame that is fixed on the vehicle. Runs of 0.1.0 have none."""
        listed = self.summary.get("mountings", {})
        poses = {frame: np.array(text.split(), float) for frame, text in listed.items()}
        return {
            frame: transforms.inverse(transforms.from_position_quaternion(pose[:3], pose[3:]))
            for frame, pose in poses.items()
        }

    # The summary of a killed run has only its status, so these also look at the tables.

    @property
    def has_localizer(self) -> bool:
        return "poses" in self.summary or any(row["state"] for row in self.frames)

    @property
    def has_detector(self) -> bool:
        return "classes" in self.summary or any(row["objects"] for row in self.frames)

    @property
    def classes(self) -> list[str]:
        """The classes of the run's model or, if it was killed, those that it found."""
        return self.summary.get("classes") or sorted(set(self.objects.classes))

    @functools.cached_property
    def tracks(self) -> Objects | None:
        """The tracks, or None if the run did not track. Those of 0.1.0 did not."""
        if TRACKS not in self.summary.get("files", ()):
            return None
        tracks = labels.read_objects(self.folder / TRACKS)
        if "tracks" not in self.summary and not len(tracks.scans):
            return None
        detected_scans = {scan_key(row["scan"]) for row in self.frames if row["objects"]}
        return tracks._replace(empty_scans=frozenset(detected_scans - set(tracks.scans)))

    def column(self, name: str) -> np.ndarray:
        """Return a column of frames.csv as numbers, with NaN for empty cells."""
        return np.array([float(row[name] or "nan") for row in self.frames])
