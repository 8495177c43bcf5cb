"""A trajectory, and the pose that it gives each scan."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.scans import Scans, scan_key

SAME_STAMP = 1e-5  # seconds; tables round their stamps
# Poses up to 1.5 of their usual steps apart are interpolated, within these bounds in seconds.
_WIDEST_STEP = (0.15, 0.25)


@dataclass(frozen=True)
class Trajectory:
    """Poses, in the order of their file."""

    nanoseconds: np.ndarray | None  # int64; None if the poses have no stamps
    poses: np.ndarray  # (N, 4, 4)
    scans: Sequence[str] | None = None  # the name or number of each pose's scan, if it is given
    frame: str = ""  # whose poses they are, if their file says so

    @property
    def stamps(self) -> np.ndarray:
        """The seconds of each pose, or NaN."""
        if self.nanoseconds is None:
            return np.full(len(self.poses), np.nan)
        return self.nanoseconds / 1e9

    @functools.cached_property
    def timeline(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The different stamps in order, their rows, and the widest step that is no gap."""
        assert self.nanoseconds is not None
        stamps, rows = np.unique(self.nanoseconds, return_index=True)
        usual_step = np.median(np.diff(stamps)) / 1e9 if len(stamps) > 1 else 0
        return stamps, rows, float(np.clip(1.5 * usual_step, *_WIDEST_STEP))


def poses_of_scans(trajectory: Trajectory, scans: Scans, tolerance: float) -> np.ndarray:
    """Return each scan's pose as (N, 4, 4), with NaN where the trajectory has none.

    Poses go by stamp where both sides have real stamps, and else by number or order.

    Args:
        trajectory: The poses.
        scans: The scans that want one.
        tolerance: The seconds within which a pose is taken where none can be interpolated.

    Raises:
        InputError: If the poses have no stamps and cannot be matched in another way.
    """
    if not goes_by_stamp(trajectory, len(scans.names), scans.is_timed):
        poses = poses_by_number(trajectory, scans.names)
        if poses is not None:
            return poses
    return poses_at(trajectory, scans.nanoseconds, tolerance, interpolate=True)


def goes_by_stamp(trajectory: Trajectory, scan_count: int, are_scans_timed: bool) -> bool:
    """Return whether both the poses and the scans have real stamps."""
    stamps = trajectory.nanoseconds
    if stamps is None or not are_scans_timed:
        return False
    # KISS-ICP and others number their rows 0, 1, 2 in place of stamps that they lack.
    is_numbered = len(stamps) > 1 and stamps[0] in (0, 10**9) and (np.diff(stamps) == 10**9).all()
    return not (is_numbered and len(stamps) == scan_count)


def poses_by_number(trajectory: Trajectory, names: Sequence[str]) -> np.ndarray | None:
    """Return the poses of the scans with these names, by an index column, by order or by row.

    Returns:
        (N, 4, 4) with NaN where there is none, or None if only the poses' stamps are left to go by.

    Raises:
        InputError: If they have no stamps either.
    """
    count = len(trajectory.poses)
    is_one_each = count == len(names)
    keys = [scan_key(name) for name in names]
    if trajectory.scans is not None:
        row_of = {scan_key(name): row for row, name in enumerate(trajectory.scans)}
        rows = np.array([row_of.get(key, row_of.get(_number_in(key), -1)) for key in keys], int)
        # With a pose for each scan, numbers that do not all match only count the rows.
        if (rows >= 0).all() or ((rows >= 0).any() and not is_one_each):
            return _take(trajectory.poses, rows)
    if is_one_each:
        return trajectory.poses
    if trajectory.nanoseconds is not None:
        return None
    if count > len(keys) and all(key.isdecimal() and int(key) < count for key in keys):
        return trajectory.poses[[int(key) for key in keys]]
    raise InputError(f"the trajectory has {count} poses with no stamps, for {len(keys)} scans")


def poses_at(
    trajectory: Trajectory, nanoseconds: np.ndarray, tolerance: float, interpolate: bool = False
) -> np.ndarray:
    """Return the poses at these stamps as (N, 4, 4), with NaN where there is none.

    A pose is the nearest one within `tolerance` seconds. With `interpolate`, one between two
    samples lies on the arc from one to the other, unless there is a gap between them.
    """
    if trajectory.nanoseconds is None or not len(trajectory.poses):
        return np.full((len(nanoseconds), 4, 4), np.nan)
    stamps, rows, widest = trajectory.timeline
    after = np.searchsorted(stamps, nanoseconds).clip(max=len(stamps) - 1)
    before = (after - 1).clip(min=0)
    since = (nanoseconds - stamps[before]) / 1e9
    until = (stamps[after] - nanoseconds) / 1e9
    nearest = np.where(np.abs(since) < np.abs(until), before, after)
    is_near = np.minimum(np.abs(since), np.abs(until)) <= tolerance
    poses = _take(trajectory.poses, np.where(is_near, rows[nearest], -1))
    if not interpolate:
        return poses

    is_between = (since > SAME_STAMP) & (until > SAME_STAMP) & (since + until <= widest)
    for i in np.flatnonzero(is_between):
        T_before = trajectory.poses[rows[before[i]]]
        T_after = trajectory.poses[rows[after[i]]]
        twist = transforms.log(transforms.inverse(T_before) @ T_after)
        poses[i] = T_before @ transforms.exp(twist * since[i] / (since[i] + until[i]))
    return poses


def has_pose(poses: np.ndarray) -> np.ndarray:
    """Return which of the results of `poses_at` or `poses_of_scans` are poses."""
    return ~np.isnan(poses[:, 0, 0])


def describe_spans(trajectory: Trajectory, scans: Scans) -> str:
    """Say when the poses and the scans are, which shows a wrong clock, unit or file."""
    if trajectory.nanoseconds is None or not len(trajectory.poses) or not len(scans.names):
        return f"there are {len(trajectory.poses)} poses for {len(scans.names)} scans"
    poses = _span(trajectory.nanoseconds)
    if not scans.is_timed:
        return f"the poses are {poses}, and the scans have no times; give them a times.txt"
    return f"the poses are {poses}, and the scans {_span(scans.nanoseconds)}"


def _span(nanoseconds: np.ndarray) -> str:
    return f"from {nanoseconds.min() / 1e9:.2f} to {nanoseconds.max() / 1e9:.2f} s"


def _number_in(key: str) -> str:
    """Return 12 for cloud_0012."""
    return scan_key(re.sub(r"^\D+", "", key))


def _take(poses: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.full((len(rows), 4, 4), np.nan)
    taken[rows >= 0] = poses[rows[rows >= 0]]
    return taken
