"""Placing the scans by another tool's trajectory."""

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation import trajectory as matching
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.mapping.aids import Aids
from lidar_detection_py.mapping.sweeps import FirstPass, Placement, Placements
from lidar_detection_py.pipelines.topics import CLOUD

KEYFRAME_STEP = 2.0  # seconds: scans between two poses this close leave no hole in the map

_TOLERANCE = 0.005  # seconds within which a pose is a scan's, where none can be interpolated


def place_by(trajectory: Trajectory, pose_frame: str, reading: FirstPass) -> Placements:
    """Return the placement of each scan that has a pose.

    Args:
        trajectory: The poses of `pose_frame`, at the scans' stamps or at any rate.
        pose_frame: A frame that TF joins to the sensor's; if empty, the one that the trajectory
            names if TF does, and else the sensor's.
        reading: The recording.

    Raises:
        InputError: If no scan has a pose.
    """
    aids = Aids()
    spans = []
    mountings = []
    for sweep in reading.sweeps(aids.deliver):
        times = np.zeros(1) if sweep.times is None else sweep.times
        spans.append((float(np.nanmin(times)), float(np.nanmax(times))))
        is_joined = aids.frames.newest_stamp(trajectory.frame, sweep.frame) > -np.inf
        frame = pose_frame or (trajectory.frame if is_joined else sweep.frame)
        mountings.append(aids.frames.lookup(frame, sweep.frame, sweep.stamp, may_hold=True))

    stamps = reading.scans.nanoseconds
    poses = _poses_by_number(trajectory, reading)
    if poses is None:
        poses = matching.poses_at(trajectory, stamps, _TOLERANCE, interpolate=True)
        timeline = trajectory
    else:
        timeline = Trajectory(stamps[matching.has_pose(poses)], poses[matching.has_pose(poses)])

    placements = {}
    for i in np.flatnonzero(matching.has_pose(poses)):
        stamp = int(stamps[i])
        first, last = spans[i]
        T_map_sensor = poses[i] @ mountings[i]
        twist = np.zeros(6)
        if first < last:
            T_first = _pose_near(timeline, stamp, first) @ mountings[i]
            T_last = _pose_near(timeline, stamp, last) @ mountings[i]
            step = transforms.log(transforms.inverse(T_first) @ T_last)
            T_map_sensor = T_first @ transforms.exp(step / 2)
            twist = step / (last - first)
        placements[reading.numbers[i]] = Placement(stamp, T_map_sensor, (first + last) / 2, twist)
    if not placements:
        raise InputError(
            f"no scan has a pose: {matching.describe_spans(trajectory, reading.scans)}"
        )
    return placements


def _poses_by_number(trajectory: Trajectory, reading: FirstPass) -> np.ndarray | None:
    """Return a pose or NaN for each scan that was read, or None where they go by stamp."""
    count = reading.recording.counts.get(CLOUD, 0)
    if matching.goes_by_stamp(trajectory, count, reading.recording.is_timed):
        return None
    # A bag may have dropped scans, so only an index column goes by their numbers.
    names = [name or (str(i) if trajectory.scans else "") for i, name in enumerate(reading.names)]
    poses = matching.poses_by_number(trajectory, names + [""] * (count - len(names)))
    return None if poses is None else poses[reading.numbers]


def _pose_near(trajectory: Trajectory, stamp: int, offset: float) -> np.ndarray:
    """Return the pose `offset` seconds after a stamp that has one.

    It lies on the arc between two poses. At an end or a gap, the nearest arc is carried on.
    """
    stamps, rows, _ = trajectory.timeline
    time = stamp + round(offset * 1e9)
    after = int(np.searchsorted(stamps, time))
    nearest = min(
        {max(after - 1, 0), min(after, len(stamps) - 1)}, key=lambda i: abs(stamps[i] - time)
    )
    for start in (after - 1, nearest - 1, nearest):
        if 0 <= start < len(stamps) - 1:
            step = stamps[start + 1] - stamps[start]
            if step <= KEYFRAME_STEP * 1e9:
                T_start, T_end = trajectory.poses[rows[start : start + 2]]
                arc = transforms.log(transforms.inverse(T_start) @ T_end)
                return T_start @ transforms.exp(arc * (time - stamps[start]) / step)
    return trajectory.poses[rows[nearest]]
