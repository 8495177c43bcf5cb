"""Pictures of a run."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lidar_detection_py.detection import Detections
from lidar_detection_py.messages.objects import colour_of
from lidar_detection_py.replay.results import Result

_PATH, _LOST = "#1f6feb", "#d1242f"
_OUTLINE = np.array([1, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1, 0.4]) / 2  # with a tick at the front


class Snapshot(NamedTuple):
    scan: str
    points: np.ndarray
    found: Detections | None


def draw_path(axes: Axes, result: Result, map_points: np.ndarray) -> None:
    stamps = result.trajectory.stamps
    poses = result.trajectory.poses
    path = poses[:, :2, 3]
    if len(path):
        low, high = path.min(axis=0) - 30, path.max(axis=0) + 30
        map_points = map_points[
            ((map_points[:, :2] > low) & (map_points[:, :2] < high)).all(axis=1)
        ]
    _scatter(axes, map_points[:: len(map_points) // 200_000 + 1], size=3)
    lost = result.column("stamp")[_is_lost(result)]
    gaps = np.unique(np.searchsorted(stamps, lost))
    axes.plot(*np.insert(path, gaps, np.nan, axis=0).T, color=_PATH, linewidth=2, label="path")
    axes.plot(*path[:1].T, "o", color=_PATH, label="first pose")
    if len(path) and gaps.any():
        axes.plot(
            *path[gaps[gaps > 0] - 1].T,
            "x",
            color=_LOST,
            markersize=9,
            markeredgewidth=2,
            label="lost here",
        )
    axes.legend(loc="upper right")


def draw_scan(axes: Axes, snapshot: Snapshot) -> None:
    scan, points, found = snapshot
    reach = float(np.clip(np.percentile(np.abs(points[:, :2]), 98) if len(points) else 0, 2, 60))
    _scatter(axes, points, size=0.4)
    named = set()
    for i, (x, y, _, length, width, _, yaw) in enumerate(found.boxes if found else []):
        assert found
        name = found.class_names[found.labels[i]]
        outline = (_OUTLINE.real * length + 1j * _OUTLINE.imag * width) * np.exp(1j * yaw)
        label = None if name in named else name.lower()
        axes.plot(
            x + outline.real,
            y + outline.imag,
            color=colour_of(found, i),
            linewidth=1.5,
            label=label,
        )
        named.add(name)
    axes.plot(0, 0, ">", color="black")
    axes.set(xlim=(-reach, reach), ylim=(-0.75 * reach, 0.75 * reach))
    axes.set_title(f"Scan {scan}", parse_math=False)
    for text in axes.legend(loc="upper right").get_texts() if named else ():
        text.set_parse_math(False)


def draw_series(axes: Axes, result: Result, columns: dict[str, str], unit: str) -> None:
    stamps = result.column("stamp")
    seconds = stamps - stamps[0]
    for column, label in columns.items():
        if np.isfinite(values := result.column(column)).any():
            axes.plot(seconds, values, ".-", markersize=3, linewidth=1, label=label)
    if (lost := _is_lost(result)).any():
        axes.vlines(
            seconds[lost],
            0,
            1,
            color=_LOST,
            alpha=0.3,
            linewidth=3,
            transform=axes.get_xaxis_transform(),
            label="no pose",
        )
    axes.set(
        xlabel="seconds",
        ylabel=unit,
        **({"ylim": (0, 1)} if unit == "score" else {"yscale": "log"}),
    )
    if axes.has_data():
        axes.legend(loc="lower right" if unit == "score" else "upper right")


def _is_lost(result: Result) -> np.ndarray:
    return np.array([row["state"] not in ("", "tracking") for row in result.frames], bool)


def _scatter(axes: Axes, points: np.ndarray, size: float) -> None:
    points = points[points[:, 2].argsort()]
    ground = np.percentile(points[:, 2], 10) if len(points) else 0
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=size,
        c=points[:, 2],
        cmap="Greys",
        vmin=ground - 0.8,
        vmax=ground + 2.5,
        linewidths=0,
    )
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
