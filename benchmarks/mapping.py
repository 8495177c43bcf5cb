"""Building a map with no poses, against KISS-ICP. Our times include every stage, and reading."""

import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np
import reference_data
import simulated_data
from mapped_drives import cleanliness, drive_scans, gap_error, recording_of, rmse

from benchmarks.inputs import dataset
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.recordings.opening import open_recording
from lidar_detection_py.simulation import Drive, Lidar
from lidar_detection_py.simulation.town import lap_of

_KILOMETRE = (280.0, 170.0)  # the straights of a block whose lap is that long


def rows():
    drive = dataset.drive
    scans = list(zip(drive.stamps, drive.scans, strict=True))
    build_map(recording_of(scans[:10]))  # loads the kernels
    yield against_kiss("The drive", scans, drive.poses, 0.035, voxels=(1.0,))
    if dataset.is_real:
        stamps, points, poses = zip(*reference_data.module("data/unpack.py").office(), strict=True)
        scans = list(zip(stamps, points, strict=True))
        yield against_kiss("The office walk", scans, np.array(poses), 0.08, voxels=(1.0, 0.25))
        yield against_kiss("The same at 2 Hz", scans[::5], np.array(poses[::5]), 0.08, (0.25,))
    yield full_scans()
    if importlib.util.find_spec("open3d"):
        yield kilometre()


def timed_build(recording):
    """Return the map, and the milliseconds a scan of each stage."""
    starts = {}

    def progress(stage, count):
        starts[stage] = time.perf_counter()
        return lambda: None

    built = build_map(recording, None, MapOptions(), progress)
    seconds = np.diff([*starts.values(), time.perf_counter()])
    assert built.used.all()
    assert not built.survey.faults
    return built, dict(zip(starts, 1e3 * seconds / len(built.used), strict=True))


def kiss(scans, voxel):
    """Return KISS-ICP's poses, and its milliseconds a scan. Its default voxel is 1 m."""
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.mapping.voxel_size = voxel
    config.data.deskew = False  # these scans are deskewed
    odometry = KissICP(config)
    poses = []
    start = time.perf_counter()
    for _, points in scans:
        odometry.register_frame(points.astype(np.float64), np.zeros(0))
        poses.append(odometry.last_pose)
    return np.array(poses), 1e3 * (time.perf_counter() - start) / len(scans)


def against_kiss(name, scans, true_poses, target, voxels):
    built, stages = timed_build(recording_of(scans))
    ours = sum(stages.values())
    error = rmse(built.trajectory.poses, true_poses)
    lines = [f"{name}: RMSE {error:.3f} m (target {target} m), {ours:.1f} ms a scan"]
    if not importlib.util.find_spec("kiss_icp"):
        return f"{lines[0]}; kiss-icp is not installed"
    for voxel in voxels:
        poses, theirs = kiss(scans, voxel)
        lines.append(
            f"  KISS-ICP with {voxel} m voxels: {rmse(poses, true_poses):.3f} m, "
            f"{theirs:.1f} ms: {theirs / ours:.1f}x (target 3x at its more accurate setting)"
        )
    return "\n".join(lines)


def full_scans(count=250):
    drive = Drive(0, simulated_data.FULL_LIDAR)
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(drive.frames(count)):
            np.pad(frame.points, ((0, 0), (0, 1))).tofile(Path(folder, f"{number:06}.bin"))
        with open_recording(Path(folder)) as recording:
            _, stages = timed_build(recording)
    parts = ", ".join(f"{stage.lower()} {ms:.1f} ms" for stage, ms in stages.items())
    return (
        f"Files of {len(frame.points):,} points, with {choose_device('auto')}: "
        f"{1e3 / sum(stages.values()):.0f} scans a second (target 200 on an H100); {parts}"
    )


def kilometre():
    drive = Drive(0, Lidar(beams=32, columns=600, noise=0.02), speed=14, sides=_KILOMETRE)
    scans, poses, moved = drive_scans(drive, np.arange(0, lap_of(_KILOMETRE) / drive.speed, 0.1))
    built, _ = timed_build(recording_of(scans))
    gone, kept = cleanliness(built, scans, moved)
    gap = gap_error(built.trajectory.poses, poses)
    return (
        f"A simulated 1 km loop in traffic: closed to {gap:.3f} m (target 0.05 m); "
        f"{gone:.1%} of what moved is gone (90%), and {kept:.1%} of the rest is kept (98%)"
    )
