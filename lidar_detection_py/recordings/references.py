"""A user's trajectory as the lidar's poses. KITTI's are the camera's, and need its calibration."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.recordings.trajectories import read_trajectory

NO_CALIBRATION = Path("none")

_ALONG = 0.9  # the share of a path that goes along one axis, for that axis to be forward
_SHORTEST_DRIVE = 2.0  # metres: a shorter path says little about the direction of travel


def read_reference(
    path: Path, calibration: Path | None = None, folders: Iterable[Path] = ()
) -> tuple[Trajectory, Path | None]:
    """Return the lidar's poses, and the KITTI calibration that was applied to get them, if any.

    Args:
        path: A table of poses.
        calibration: A calib.txt to apply, or `NO_CALIBRATION`. By default one is looked for, and
            applied if the poses are the camera's.
        folders: Where to look for it, besides KITTI's places around `path`.
    """
    trajectory = read_trajectory(path)
    _check_stamps(trajectory, path)
    if calibration == NO_CALIBRATION:
        return trajectory, None
    calibration = calibration or _calibration_for(trajectory, path, folders)
    if calibration is None:
        return trajectory, None
    T_camera_lidar = _read_calibration(calibration)
    if T_camera_lidar is None:
        raise InputError(f"{calibration} has no line 'Tr:'; KITTI's calibration download has it")
    # The map frame becomes the first scan's, with z up, as in SemanticKITTI and KISS-ICP.
    poses = np.linalg.inv(T_camera_lidar) @ trajectory.poses @ T_camera_lidar
    return dataclasses.replace(trajectory, poses=poses), calibration


def _check_stamps(trajectory: Trajectory, path: Path) -> None:
    count = len(trajectory.poses)
    if not count:
        raise InputError(f"{path} holds no poses")
    if trajectory.nanoseconds is not None:
        different = len(np.unique(trajectory.nanoseconds))
        if different < count / 2:
            raise InputError(
                f"{path} has only {different} different stamps for {count} poses; "
                "save the stamps with all their digits"
            )


def _calibration_for(trajectory: Trajectory, path: Path, folders: Iterable[Path]) -> Path | None:
    """Return the calib.txt that the poses need. The direction of travel shows whose they are."""
    travel, length = _travel(trajectory.poses)
    has_no_stamps = trajectory.nanoseconds is None
    home = path.absolute().parent
    for folder in (*folders, home, home.parent / "sequences" / path.stem):
        file = folder / "calib.txt"
        T_camera_lidar = _read_calibration(file) if file.is_file() else None
        if T_camera_lidar is None:
            continue
        forward_as_lidars = travel[0] > _ALONG
        forward_as_cameras = T_camera_lidar[:3, 0] @ travel > _ALONG
        if forward_as_lidars == forward_as_cameras:
            return file if has_no_stamps else None  # KITTI's own form is the camera's
        return file if forward_as_cameras else None
    if has_no_stamps and travel[2] > _ALONG and length > _SHORTEST_DRIVE:
        raise InputError(
            f"the poses in {path} travel along their z axis, as KITTI's camera does; "
            "give the sequence's calib.txt as --calib, or --calib none to take them as they are"
        )
    return None


def _travel(poses: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean direction of travel in the moving frame, and the path's length."""
    steps = np.einsum("nij,ni->nj", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    length = float(np.linalg.norm(steps, axis=1).sum())
    return steps.sum(axis=0) / max(length, 1e-9), length


def _read_calibration(path: Path) -> np.ndarray | None:
    """Return Tr, which takes the lidar's points to the camera's frame. None if it is not there."""
    try:
        text = path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    line = re.search(r"^\s*Tr\b\s*:?(.*)", text, re.MULTILINE)
    if not line:
        return None
    try:
        rows = np.array(line[1].split(), float).reshape(3, 4)
    except ValueError:
        raise InputError(f"Tr in {path} must be 12 numbers") from None
    return transforms.checked(np.vstack([rows, [0, 0, 0, 1]]), f"Tr in {path}")
