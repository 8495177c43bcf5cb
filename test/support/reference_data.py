"""The real scans and peer workloads, which lie outside the repository for their licences."""

import csv
import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidar_detection_py.core import transforms

SHARED = Path(os.environ.get("LIDAR_SHARED", Path(__file__).parents[3] / "shared")).resolve()


def module(file):
    path = SHARED / file
    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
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
        (points,) = module("data/unpack.py").clouds("drive.npz", "map").values()
        scans = [read_bin(file) for file in files]
        return cls(folder, [f.stem for f in files], scans, rows[:, 0], np.array(poses), points)

    def errors(self, poses):
        return np.linalg.norm(np.array(poses)[:, :3, 3] - self.poses[:, :3, 3], axis=1)
