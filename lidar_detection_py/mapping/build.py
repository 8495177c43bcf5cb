"""Building a map from scans and their poses."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

from lidar_detection_py.clouds import write_pcd
from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.metrics import Trajectory, nearest
from lidar_detection_py.localization.maps.tiles import METADATA
from lidar_detection_py.messages import geometry, points_from_message
from lidar_detection_py.pipelines.topics import CLOUD, TF_STATIC
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings.recording import Recording
from lidar_detection_py.recordings.tables import rows_of_scans

_SAME_TIME = 0.005  # seconds
_FLOAT32_REACH = 8192.0  # metres within which float32 keeps a millimetre


def build_map(
    recording: Recording,
    trajectory: Trajectory,
    voxel: float,
    ranges: tuple[float, float],
    pose_frame: str = "",
    on_scan: Callable[[], object] = lambda: None,
) -> tuple[np.ndarray, int]:
    """Return one point for each voxel, and how many scans had a pose.

    The poses are of `pose_frame`, which the static TF places, or else of the sensor.
    """
    rows = None
    if np.isnan(trajectory.stamps).any():
        scans = [record.name for record in recording.records() if record.role == CLOUD]
        rows = iter(rows_of_scans(scans, len(trajectory.poses)))
    else:
        order = trajectory.stamps.argsort(kind="stable")
        trajectory = Trajectory(trajectory.stamps[order], trajectory.poses[order])
    frames, parts, used = TransformTree(), [np.zeros((0, 3))], 0
    for record in recording.records():
        if record.role == TF_STATIC:
            frames.add_message(record.read(), is_static=True)
        if record.role != CLOUD:
            continue
        message = record.read()
        stamp, sensor = (
            geometry.seconds_of(message.header),
            geometry.frame_of(message.header.frame_id),
        )
        T = trajectory.poses[next(rows)] if rows else _pose_at(trajectory, stamp)
        if T is not None:
            points = points_from_message(message).astype(np.float64)
            distances = np.linalg.norm(points, axis=1)
            points = points[(distances >= ranges[0]) & (distances <= ranges[1])]
            T_map_sensor = T @ frames.lookup(pose_frame or sensor, sensor, stamp)
            parts.append(_thinned(transforms.apply(T_map_sensor, points), voxel))
            used += 1
        if sum(map(len, parts[1:])) > max(len(parts[0]), 10**6):
            parts = [_thinned(np.concatenate(parts), voxel)]
        on_scan()
    points = _thinned(np.concatenate(parts), voxel)
    if not len(points):
        raise InputError(f"the map is empty: {used} scans have a pose at their stamp")
    return points.astype(np.float32 if np.abs(points).max() < _FLOAT32_REACH else np.float64), used


def write_tiles(folder: Path, points: np.ndarray, size: float) -> None:
    """Write Autoware's layout: the tiles in pointcloud_map, and the metadata beside that."""
    (folder / "pointcloud_map").mkdir(parents=True)
    cells = np.floor(points[:, :2] / size).astype(np.int64)
    order = np.lexsort(cells.T)
    starts = np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1
    entries: dict[str, object] = {"x_resolution": size, "y_resolution": size}
    for members in np.split(order, starts):
        x, y = cells[members[0]].tolist()
        write_pcd(folder / f"pointcloud_map/tile_{x}_{y}.pcd", points[members])
        entries[f"tile_{x}_{y}.pcd"] = [
            int(v) if v.is_integer() else v for v in (x * size, y * size)
        ]
    (folder / METADATA).write_text(
        yaml.safe_dump(entries, default_flow_style=None, sort_keys=False)
    )


def _pose_at(trajectory: Trajectory, stamp: float) -> np.ndarray | None:
    """Return the pose at a stamp, or between two poses that are close in time."""
    stamps, poses = trajectory
    after = int(np.searchsorted(stamps, stamp))
    around = slice(max(after - 1, 0), after + 1)
    (same,) = nearest(stamps[around], np.array([stamp]), _SAME_TIME)
    if same >= 0:
        return poses[around][same]
    if not 0 < after < len(stamps) or stamps[after] - stamps[after - 1] > 0.15:
        return None
    share = (stamp - stamps[after - 1]) / (stamps[after] - stamps[after - 1])
    return poses[after - 1] @ transforms.exp(
        share * transforms.log(transforms.inverse(poses[after - 1]) @ poses[after])
    )


def _thinned(points: np.ndarray, voxel: float) -> np.ndarray:
    return points[one_per_cell(np.floor(points / voxel), 1)[0]] if len(points) else points
