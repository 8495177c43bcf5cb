"""Summing up a run, and explaining one that found no pose."""

import collections
import re
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py import __version__
from lidar_detection_py.core import transforms
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER
from lidar_detection_py.replay.chain import Facts
from lidar_detection_py.replay.frames import Frame, Snapshot
from lidar_detection_py.replay.results import COMPLETE, Result, Summary

_MOST_COUNTED = 100  # different problems
_NUMBER = re.compile(r"(?<= )\d[\d.,]*(?= )")
_MOST_LISTED = 10
_MAP_REACH = 2.0  # metres from the map's points, within which a place counts as mapped
_FARTHEST_RETURN = 500.0  # metres; no lidar has half its points beyond this


class Tally:
    """Counts what went wrong during a run."""

    def __init__(self) -> None:
        self.failed_frames = 0
        self.tracks = 0
        self.tracking_frames: set[str] = set()
        self.scans_with_relative_velocities = 0
        self.problems: collections.Counter[str] = collections.Counter()
        self.rejections: collections.Counter[str] = collections.Counter()  # by the localizer
        self._last_stamps: dict[str, int] = {}  # by the cloud's frame

    def add_problem(self, text: str) -> None:
        _count(self.problems, text)

    def add_frame(self, frame: Frame) -> None:
        if frame.errors:
            self.failed_frames += 1
        if frame.cloud_header:
            stamp, frame_id = frame.cloud_header
            if self._last_stamps.get(frame_id) == stamp:
                self.add_problem("a scan has the stamp of the one before; check the driver's clock")
            self._last_stamps[frame_id] = stamp
        if frame.tracking:
            self.tracks = max(self.tracks, frame.tracking.last_id)  # ids count up
            self.tracking_frames.add(frame.tracking.frame)
            if frame.tracking.has_relative_velocities:
                self.scans_with_relative_velocities += 1
        if frame.rejection is not None:
            _count(self.rejections, frame.rejection)


def _count(counter: collections.Counter[str], text: str) -> None:
    """Count a text with the first one that differs from it only in its numbers."""
    if text not in counter:
        wording = _NUMBER.sub("", text)
        text = next((known for known in counter if _NUMBER.sub("", known) == wording), text)
    if text in counter or len(counter) < _MOST_COUNTED:
        counter[text] += 1


def summarize(result: Result, facts: Mapping[str, Facts], tally: Tally) -> Summary:
    """Return the figures of summary.json. `facts` are those of each node that ran, by its name."""
    localizer = facts.get(LOCALIZER.node)
    detector = facts.get(DETECTOR.node)
    summary: Summary = {
        "version": __version__,
        "device": (detector or facts[LOCALIZER.node]).device,
        "frames": len(result.frames),
        "failed_frames": tally.failed_frames,
    }
    if localizer:
        summary["poses"] = len(result.trajectory.stamps)
        summary["coasted_poses"] = sum(row["state"] == "coasting" for row in result.frames)
        summary |= localizer.summary
    if detector:
        summary["objects"] = int(np.nansum(result.column("objects")))
        summary |= detector.summary
    if tally.tracking_frames:
        summary["tracks"] = tally.tracks
        summary["tracking_frames"] = sorted(tally.tracking_frames)
        summary["scans_with_relative_velocities"] = tally.scans_with_relative_velocities
    for column in ("localizer_ms", "detector_ms"):
        times = result.column(column)
        if np.isfinite(times).any():
            median, p99 = np.nanpercentile(times, (50, 99)).round(3).tolist()
            summary[column] = {"median": median, "p99": p99}
    summary["problems"] = dict(tally.problems.most_common(_MOST_LISTED))
    return summary


def failures_of(summary: Summary) -> list[str]:
    """Return why a run failed. It passes if all was processed, and any localizer found a pose."""
    failures = []
    if summary["status"] != COMPLETE:
        failures.append(f"the run is incomplete: {summary['status']}")
    if summary["failed_frames"]:
        failures.append(f"{summary['failed_frames']} of {summary['frames']} frames failed")
    if summary.get("poses") == 0:
        failures.append(f"no pose: {summary['no_pose']}")
    return failures


def why_no_pose(
    config: LocalizerNodeConfig,
    tally: Tally,
    map_points: np.ndarray,
    snapshots: Sequence[Snapshot],
) -> str:
    """Return the localizer's commonest reason, and the likely cause behind it."""
    if not tally.rejections:
        problem = next((text for text, _ in tally.problems.most_common(1)), "the run ended first")
        return f"no scan reached the localizer: {problem}"
    [(reason, _)] = tally.rejections.most_common(1)
    return f"{reason}. Likely cause: {_likely_cause(config, reason, map_points, snapshots)}"


def _likely_cause(
    config: LocalizerNodeConfig,
    reason: str,
    map_points: np.ndarray,
    snapshots: Sequence[Snapshot],
) -> str:
    points = np.concatenate([np.zeros((0, 3)), *(snapshot.points for snapshot in snapshots)])
    if not len(points):
        return "the scans are empty; check the cloud topic"
    typical_range = np.median(np.linalg.norm(points, axis=1))
    if typical_range > _FARTHEST_RETURN:
        return (
            f"the scans' points are typically {typical_range:.0f} from the sensor, so they are "
            "not in metres, or not in the sensor's frame"
        )
    if "cropping" in reason:
        return f"min_range and max_range do not suit points at about {typical_range:.2g} m"
    T_map_base = config.initial_transform()
    if T_map_base is None:
        return (
            "most of the view lies beyond the map, the map is of another place, or this place is "
            "not distinct; try --initial-pose, or a map that covers the view"
        )
    if len(map_points):
        distance = np.linalg.norm(map_points - T_map_base[:3, 3], axis=1).min()
        if distance > typical_range:
            return f"the initial pose is {distance:.0f} m from the nearest point of the map"
        share = _share_beyond(map_points, transforms.apply(T_map_base, snapshots[0].points))
        if share > 0.5:
            return (
                f"from the initial pose, {share:.0%} of the view lies beyond the map; "
                "extend the map, or check the pose"
            )
    return (
        "the initial pose is wrong (it is in metres and radians), the map is of another place, or "
        "much of the view lies beyond the map; try without --initial-pose"
    )


def _share_beyond(map_points: np.ndarray, points: np.ndarray) -> float:
    """Return the share of the points that have nothing of the map near them, seen from above."""
    if not len(points):
        return 0.0
    distances, _ = KDTree(map_points[:, :2]).query(points[:, :2], distance_upper_bound=_MAP_REACH)
    return float(np.isinf(distances).mean())
