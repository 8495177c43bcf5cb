"""The inputs on which the figures are stated."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import reference_data

from lidar_detection_py.core import transforms

workloads = reference_data.module("bench/workloads.py")
pair = dict(np.load(reference_data.SHARED / "data/pairs/velodyne.npz"))
_unpack = reference_data.module("data/unpack.py")


@functools.cache
def drive() -> reference_data.Drive:
    with tempfile.TemporaryDirectory() as folder:
        _unpack.main(Path(folder))
        return reference_data.Drive.read(Path(folder, "drive"))


@functools.cache
def full_scans() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return two unthinned scans in a row, as x, y, z, intensity, with their poses."""
    scans = sorted(_unpack.clouds("drive.npz", "full_").items())[:2]
    return [
        (np.pad(points, ((0, 0), (0, 1))), drive().poses[drive().names.index(name)])
        for name, points in scans
    ]


def check_pose(T: np.ndarray, expected: np.ndarray, metres: float = 0.05) -> str:
    distance, angle = transforms.separation(T, expected)
    assert distance <= metres, distance
    assert np.degrees(angle) <= 1, angle
    return f"{100 * distance:.1f} cm, {np.degrees(angle):.2f} deg"
