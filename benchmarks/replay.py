"""One long bag of full scans through both pipelines, as the whole `replay` command."""

import tempfile
from pathlib import Path

import numpy as np
import sample_bags

from benchmarks.inputs import dataset
from benchmarks.suite import seconds_of
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.replay import results

POINTS = 120_000
BRAKING_SCANS = 15


def rows():
    scans = 300 if gpu_problem() else 3000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "map.npy", dataset.drive.map)
        write_drive(folder / "short", 2)
        truth = write_drive(folder / "long", scans)
        options = ("--map", "map.npy", "--model", "starter", "--out", "out", "--overwrite")
        seconds_of(folder, "replay", "short", *options)  # compiles the kernels
        for name, more in (("without", ["--no-bag"]), ("with", [])):
            seconds = seconds_of(folder, "replay", "long", *options, *more)
            result = results.Result.read(folder / "out")
            errors = np.linalg.norm((result.trajectory.poses - truth)[:, :3, 3], axis=1)
            assert errors.max() < 0.2, errors.max()
            yield (
                f"{scans} scans of {POINTS:,} points, {name} the bag of outputs: "
                f"{scans / result.summary['seconds']:.0f} a second; "
                f"{scans / seconds:.0f} with the start and the report"
            )


def write_drive(path, count):
    """Write a bag that goes up and down the drive, and return its poses."""
    drive = dataset.drive
    rng = np.random.default_rng(0)
    forth = list(range(len(drive.scans)))
    indexes = np.resize(forth[:-1] + forth[:0:-1], count)
    # It slows down before it turns back.
    from_end = np.minimum(indexes, forth[-1] - indexes)
    pace = np.sqrt(np.minimum((from_end[1:] + from_end[:-1]) / (2 * BRAKING_SCANS), 1))
    steps = np.abs(np.diff(np.array(drive.stamps)[indexes])) / pace
    times = np.round(1e9 * np.cumsum([100, *steps])).astype(int).tolist()
    fields = {index: full_size(drive.scans[index], rng) for index in sorted(set(indexes))}

    def messages():
        for time, index in zip(times, indexes, strict=True):
            header = geometry.header(time, "velodyne")
            yield "/points", CLOUD_TYPE, time, fields[index] | {"header": header}

    sample_bags.write_bag(path, messages())
    return np.array([drive.poses[index] for index in indexes])


def full_size(scan, rng):
    """Return a PointCloud2 with each of the scan's points several times, a little apart."""
    points = scan[np.arange(POINTS) * len(scan) // POINTS, :3]
    points = points + 0.02 * rng.standard_normal(points.shape, np.float32)
    return clouds.cloud_fields(
        {}, clouds.xyz_columns(points) | {"intensity": np.ones(POINTS, "f4")}
    )
