"""Reading a large PCD that Open3D wrote, from the page cache, against Open3D's two readers."""

import tempfile
from pathlib import Path

import numpy as np
import open3d

from benchmarks.inputs import dataset, side_by_side
from benchmarks.timing import Row, host_megabytes, milliseconds
from lidar_detection_py.clouds import read_points

POINTS = 10_000_000
ENCODINGS = {"binary": {}, "compressed": {"compressed": True}, "ASCII": {"write_ascii": True}}


def rows():
    points = side_by_side(dataset.drive.map, POINTS)[:POINTS]
    # Without noise, the copies would compress better than a survey does.
    points += np.random.default_rng(0).uniform(-0.01, 0.01, points.shape).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "map.pcd")
        for encoding, options in ENCODINGS.items():
            open3d.t.io.write_point_cloud(path, open3d.t.geometry.PointCloud(points), **options)
            np.testing.assert_allclose(read_points(path), points, rtol=1e-6)
            yield reading(f"Read a PCD, {encoding}, {POINTS:,} points", path)


def reading(name, path):
    readers = [
        lambda: read_points(path),
        lambda: open3d.t.io.read_point_cloud(path),
        lambda: open3d.io.read_point_cloud(path),
    ]
    turns = [[milliseconds(read) for read in readers] for _ in range(3)]
    ours, *theirs = np.transpose(turns)
    peak = host_megabytes(readers[0])
    size = path.stat().st_size / 1e6
    remark = f"{peak:.0f} MB at the peak, {peak / size:.2f} times the file"
    return Row(name, ours, {"Open3D": min(theirs, key=np.median)}, remark)
