"""Long bags of full scans through both pipelines, as the whole `replay` command."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sample_bags

from benchmarks.inputs import dataset
from benchmarks.suite import seconds_of
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF, TF_TYPE
from lidar_detection_py.replay import results

POINTS = 120_000
BRAKING_SCANS = 15
SWEEP = 0.1  # seconds
TF_PER_SCAN = 5


def layout_of(size, **fields):
    """Return the type of a point: x, y, z, then these fields, each as its format and offset."""
    xyz = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
    formats, offsets = zip(*(xyz | fields).values(), strict=True)
    names = [*xyz, *fields]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


XYZI = layout_of(16, intensity=("f4", 12))
VELODYNE = layout_of(22, intensity=("f4", 12), ring=("u2", 16), time=("f4", 18))
OUSTER = layout_of(48, intensity=("f4", 16), t=("u4", 20), ring=("u2", 26), range=("u4", 32))


class BagKind(NamedTuple):
    """A layout with point times comes with wheel odometry on TF, as from a vehicle."""

    name: str
    layout: np.dtype
    storage: str = "MCAP"
    compression: str | None = None
    suffix: str = ""


KINDS = (
    BagKind("MCAP, x y z intensity", XYZI),
    BagKind("MCAP, Velodyne", VELODYNE),
    BagKind("MCAP with zstd, Velodyne", VELODYNE, compression="STORAGE"),
    BagKind("SQLite, Velodyne", VELODYNE, "SQLITE3"),
    BagKind("ROS 1, Velodyne", VELODYNE, suffix=".bag"),
    BagKind("MCAP, Ouster", OUSTER),
)


def rows():
    scans = 300 if gpu_problem() else 2000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "map.npy", dataset.drive.map)
        options = ("--map", "map.npy", "--model", "starter", "--out", "out", "--overwrite")
        write_drive(folder / "short", 2, KINDS[1])
        seconds_of(folder, "replay", "short", *options)  # compiles the kernels
        for kind in KINDS:
            bag = folder / "bags" / f"long{kind.suffix}"
            bag.parent.mkdir()
            truth = write_drive(bag, scans, kind)
            seconds = seconds_of(folder, "replay", bag, *options)
            shutil.rmtree(bag.parent)
            result = results.Result.read(folder / "out")
            errors = np.linalg.norm((result.trajectory.poses - truth)[:, :3, 3], axis=1)
            assert errors.max() < 0.2, errors.max()
            yield (
                f"{kind.name}, {scans} scans of {POINTS:,} points: "
                f"{scans / result.summary['seconds']:.0f} a second; "
                f"{scans / seconds:.0f} with the start and the report"
            )


def write_drive(path, count, kind):
    """Write a bag that goes up and down the drive, and return its poses."""
    drive = dataset.drive
    forth = list(range(len(drive.scans)))
    lap = forth[:-1] + forth[:0:-1]
    indexes = np.resize(lap, count + 1)
    # It slows down before it turns back.
    from_end = np.minimum(indexes, forth[-1] - indexes)
    pace = np.sqrt(np.minimum((from_end[1:] + from_end[:-1]) / (2 * BRAKING_SCANS), 1))
    steps = np.abs(np.diff(np.array(drive.stamps)[indexes])) / pace
    times = np.round(1e9 * np.cumsum([100, *steps])).astype(int).tolist()
    poses = drive.poses[indexes]
    is_from_vehicle = kind.layout != XYZI

    def messages():
        rng = np.random.default_rng(0)
        scans = []  # of one lap
        for i in range(count):
            motion = transforms.log(transforms.inverse(poses[i]) @ poses[i + 1])
            if i < len(lap):
                twist = motion / steps[i]
                scans.append(full_size(drive.scans[indexes[i]], kind.layout, twist, rng))
            header = geometry.header(times[i], "base_link" if is_from_vehicle else "velodyne")
            cloud = clouds.packed_cloud_fields(header, scans[i % len(lap)])
            yield "/points", CLOUD_TYPE, times[i], cloud
            if is_from_vehicle:
                yield from odometry(poses[i], motion, times[i], times[i + 1])

    sample_bags.write_bag(path, messages(), kind.storage, kind.compression)
    return poses[:count]


def full_size(scan, layout, twist, rng):
    """Return a cloud with each of the scan's points several times, a little apart."""
    points = scan[np.arange(POINTS) * len(scan) // POINTS, :3]
    points = points + 0.02 * rng.standard_normal(points.shape, np.float32)
    cloud = np.zeros(POINTS, layout)
    if layout != XYZI:  # as a lidar sees them that turns while it moves
        lags = SWEEP * (0.5 - np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi))
        points -= lags[:, None] * (twist[:3] + np.cross(twist[3:], points))
        cloud["ring"] = np.arange(POINTS) % 64
        if layout == OUSTER:
            cloud["t"] = 1e9 * lags
        else:
            cloud["time"] = lags
    cloud["x"], cloud["y"], cloud["z"] = points.T
    cloud["intensity"] = 1
    return cloud


def odometry(T_odom_base, motion, start, end):
    """Yield the messages on /tf from one scan until the next."""
    for share in np.arange(TF_PER_SCAN) / TF_PER_SCAN:
        time = start + round(share * (end - start))
        T = T_odom_base @ transforms.exp(share * motion)
        yield TF, TF_TYPE, time, {"transforms": [geometry.transform(time, "odom", "base_link", T)]}
