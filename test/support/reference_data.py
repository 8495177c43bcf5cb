"""The scans that tests and benchmarks run on: real ones if they are there, or else simulated.

The real ones lie outside the repository, for their licences.
"""

import csv
import functools
import importlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simulated_data

from lidar_detection_py.clouds import read_points
from lidar_detection_py.core import transforms

SHARED = Path(os.environ.get("LIDAR_SHARED", Path(__file__).parents[3] / "shared")).resolve()


def module(file):
    """Import a script from the reference data, and write nothing there."""
    path = SHARED / file
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.append(str(path.parent))
    try:
        return importlib.import_module(path.stem)
    finally:
        sys.path.pop()
        sys.dont_write_bytecode = before


def read_bin(path):
    return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]


def labelled_boxes(path):
    """Return the class names and (N, 7) boxes of each scan."""
    by_scan = {}
    for scan, name, *box in list(csv.reader(path.read_text().splitlines()))[1:]:
        by_scan.setdefault(scan, []).append((name, box))
    return {
        scan: ([name for name, _ in rows], np.array([box for _, box in rows], float))
        for scan, rows in by_scan.items()
    }


@dataclass
class Drive:
    """123 scans along 71 m, with each one's T_map_lidar, and a map."""

    folder: Path
    names: list
    scans: list
    stamps: np.ndarray
    poses: np.ndarray
    map: np.ndarray

    @classmethod
    def read(cls, folder):
        files = sorted((folder / "scans").iterdir())
        rows = np.loadtxt(folder / "reference.tum")
        poses = [transforms.from_position_quaternion(row[1:4], row[4:]) for row in rows]
        points = read_points(folder / "map.pcd")
        scans = [read_bin(file) for file in files]
        return cls(folder, [f.stem for f in files], scans, rows[:, 0], np.array(poses), points)

    def errors(self, poses):
        return np.linalg.norm(np.array(poses)[:, :3, 3] - self.poses[:, :3, 3], axis=1)


class Dataset:
    """One set of inputs. Each part is made at its first use."""

    def __init__(self, is_real):
        self.is_real = is_real
        self.name = "real" if is_real else "simulated"
        self._scratch = tempfile.TemporaryDirectory(prefix=f"{self.name}-scans-")

    def _folder(self, name, simulate):
        folder = Path(self._scratch.name, name)
        if not folder.exists():
            if self.is_real:
                module("data/unpack.py").main(folder.parent)
            else:
                simulate(folder)
        return folder

    @functools.cached_property
    def drive(self):
        return Drive.read(self._folder("drive", simulated_data.write_drive))

    @functools.cached_property
    def full_scans(self):
        """The drive's first two scans unthinned, as x, y, z, intensity, each with its pose."""
        folder = self._folder("full_scans", simulated_data.write_full_scans)
        scans = [np.fromfile(folder / f"{name}.bin", "<f4") for name in self.drive.names[:2]]
        return [(scan.reshape(-1, 4), self.drive.poses[i]) for i, scan in enumerate(scans)]

    @functools.cached_property
    def objects(self):
        """A folder with scans/ of other places than the drive, and their boxes.csv."""
        return self._folder("objects", simulated_data.write_objects)

    @functools.cached_property
    def street(self):
        """A scan with five cars or more."""
        return read_bin(self.objects / "scans/000008.bin")

    @functools.cached_property
    def pair(self):
        """`target`, `source`, `T_target_source`, and (4, 50, 4, 4) ever worse `guesses`."""
        if self.is_real:
            return dict(np.load(SHARED / "data/pairs/velodyne.npz"))
        return simulated_data.pair()


@functools.cache
def dataset():
    """Return the real inputs, unless they are missing or LIDAR_SIMULATED is set."""
    return Dataset(is_real=SHARED.is_dir() and not os.environ.get("LIDAR_SIMULATED"))
