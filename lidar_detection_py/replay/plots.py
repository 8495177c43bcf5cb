"""Pictures of a run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.detection import Detections
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.localization.maps.walls import is_upright
from lidar_detection_py.messages.objects import colour_of
from lidar_detection_py.replay.frames import Snapshot
from lidar_detection_py.replay.results import Result
from lidar_detection_py.replay.track_plots import draw_tracks, outline

PATH_COLOUR = "#1f6feb"
_LOST_COLOUR = "#d1242f"
_MAP_MARGIN = 30  # metres around the path
_MOST_MAP_POINTS = 200_000
_HEIGHT_STEPS = (0.3, 0.7, 1.2, 1.8)  # metres above the ground
_GREYS = ("#d4d4d4", "#a8a8a8", "#7d7d7d", "#4d4d4d", "#111111")  # below, between and above those
_SCAN_COLOURS = ("#e8590c", "#1a7f37", "#8250df", "#bf8700")


def lacks_pose(row: Mapping[str, str]) -> bool:
    """Return whether the localizer saw this row of frames.csv, and found no pose."""
    return row["state"] not in ("", "tracking", "coasting")


def draw_map(axes: Axes, points: np.ndarray) -> None:
    """Draw (N, 3) points from above: walls and other upright things dark, and the rest pale."""
    is_wall = is_upright(points)
    span = np.ptp(points[:, :2], axis=0).max() if len(points) else 0
    size = float(np.clip(80 / (span + 1), 0.7, 2.5))
    draw_dots(axes, points[~is_wall], "#e1e4e8", size, layer=0.5)
    draw_dots(axes, points[is_wall], "#24292f", size, layer=1.5)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")


def draw_path(
    axes: Axes, result: Result, map_points: np.ndarray, snapshots: Sequence[Snapshot] = ()
) -> None:
    """Draw the path and some scans on the map, with a break wherever the pose was lost."""
    path = result.trajectory.poses[:, :2, 3]

    def near_path(points: np.ndarray) -> np.ndarray:
        if not len(path):
            return points
        low = path.min(axis=0) - _MAP_MARGIN
        high = path.max(axis=0) + _MAP_MARGIN
        return points[((points[:, :2] > low) & (points[:, :2] < high)).all(axis=1)]

    draw_map(axes, near_path(map_points))
    for snapshot, colour in zip(snapshots, _SCAN_COLOURS, strict=False):
        if snapshot.on_map is not None:
            points = near_path(snapshot.on_map)
            # A thinned scan shows what is upright only in wider columns than a map does.
            draw_dots(axes, points[is_upright(points / (4, 4, 1))], colour, 1.8, layer=1.7)
            axes.plot([], [], ".", color=colour, label=f"scan {snapshot.scan}")

    lost_stamps = result.column("stamp")[_lost_frames(result)]
    gaps = np.unique(np.searchsorted(result.trajectory.stamps, lost_stamps))
    broken_path = np.insert(path, gaps, np.nan, axis=0)
    axes.plot(*broken_path.T, color=PATH_COLOUR, linewidth=2, label="path")
    axes.plot(*path[:1].T, "o", color=PATH_COLOUR, label="first pose")
    last_poses = path[gaps[gaps > 0] - 1]
    if len(last_poses):
        axes.plot(
            *last_poses.T,
            "x",
            color=_LOST_COLOUR,
            label="lost here",
            markersize=9,
            markeredgewidth=2,
        )
    draw_legend(axes)


def draw_scan(axes: Axes, snapshot: Snapshot) -> None:
    """Draw a scan and its boxes from above."""
    points = snapshot.points
    _draw_heights(axes, points)
    if snapshot.found:
        _draw_boxes(axes, snapshot.found)
    if snapshot.tracked:
        draw_tracks(axes, snapshot.tracked)
    axes.plot(0, 0, ">", color="black")
    extent = np.percentile(np.abs(points[:, :2]), 98) if len(points) else 0
    reach = float(np.clip(extent, 2, 60))
    axes.set(xlim=(-reach, reach), ylim=(-0.75 * reach, 0.75 * reach))
    axes.set_title(f"Scan {snapshot.scan}", y=1, parse_math=False)


def draw_score(axes: Axes, result: Result) -> None:
    _draw_series(axes, result, {"score": "share of the scan on the map"})
    axes.set(ylabel="score", ylim=(0, 1))


def draw_latency(axes: Axes, result: Result) -> None:
    columns = {"localizer_ms": "localizer", "detector_ms": "detector"}
    _draw_series(axes, result, columns)
    axes.set(ylabel="ms", yscale="log")
    low, high = axes.get_ylim()
    axes.set_ylim(low / 2.5, high * 2)  # so that even a steady latency lies between two ticks
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def draw_legend(axes: Axes) -> None:
    """Put the legend to the right of the plot, where it covers nothing."""
    legend = axes.legend(
        loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", handlelength=1
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # the names of scans and classes are the user's text


def _draw_boxes(axes: Axes, found: Detections) -> None:
    labelled = set()
    for index, box in enumerate(found.boxes):
        name = found.class_names[found.labels[index]]
        label = None if name in labelled else name.lower()
        line = outline(box)
        width = 1.5
        if name == UNKNOWN:  # an obstacle has no front to mark, and there are many
            line = line[:-1]
            width = 0.7
        axes.plot(*line.T, color=colour_of(found, index), linewidth=width, label=label)
        labelled.add(name)
    draw_legend(axes)


def _draw_series(axes: Axes, result: Result, labels: Mapping[str, str]) -> None:
    """Draw columns of frames.csv over time, and mark the frames with no pose."""
    stamps = result.column("stamp")
    seconds = stamps - stamps[0]
    for column, label in labels.items():
        values = result.column(column)
        if np.isfinite(values).any():
            axes.plot(seconds, values, ".-", markersize=3, linewidth=1, label=label)
    lost = _lost_frames(result)
    if lost.any():
        axes.vlines(
            seconds[lost],
            0,
            1,
            color=_LOST_COLOUR,
            alpha=0.3,
            linewidth=3,
            transform=axes.get_xaxis_transform(),
            label="no pose",
        )
    axes.set_xlabel("seconds")
    if axes.has_data():
        draw_legend(axes)


def _lost_frames(result: Result) -> np.ndarray:
    return np.array([lacks_pose(row) for row in result.frames], bool)


def draw_dots(axes: Axes, points: np.ndarray, colour: str, size: float, layer: float) -> None:
    """Draw (N, 3) points from above in one colour. Lines are on layer 2."""
    x, y, _ = at_most(points, _MOST_MAP_POINTS).T
    axes.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, zorder=layer)


def _draw_heights(axes: Axes, points: np.ndarray) -> None:
    """Draw points from above, the darker the higher. A colour for each point would be slow."""
    ground = np.percentile(points[:, 2], 10) if len(points) else 0
    levels = np.digitize(points[:, 2] - ground, _HEIGHT_STEPS)
    for level in np.unique(levels):
        draw_dots(axes, points[levels == level], _GREYS[level], size=0.8, layer=0.5)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
