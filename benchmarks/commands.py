"""Each command on a recording, on one with ten times the scans, and with ten times the points."""

import tempfile
from pathlib import Path

import numpy as np
import sample_bags

from benchmarks.suite import seconds_of
from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.recordings.trajectories import tum_line
from lidar_detection_py.replay.results import OBJECT_COLUMNS
from lidar_detection_py.simulation import Drive, Lidar

SEED = 41  # a town that nothing was tuned on
START = 1_700_000_000 * 10**9
SMALL = Lidar(beams=32, columns=800)
LARGE = Lidar(beams=128, columns=2000)
INPUTS = ((30, SMALL), (300, SMALL), (30, LARGE))
COMMANDS = {
    "build-map": "build-map bag --out own.pcd",
    "build-map with poses and a grid": "build-map bag --poses poses.tum --pose-frame base_link "
    "--grid --out map.pcd",
    "replay, obstacles": "replay bag --target-frame base_link --out obstacles",
    "replay, map and model": "replay bag --map map.pcd --model starter --target-frame base_link "
    "--out run",
    "evaluate, poses and tracks": "evaluate run --poses poses.tum --boxes labels.csv --range 40 "
    "--max-rmse 0.1 --min-hota 0.3",
    "evaluate, a baseline": "evaluate obstacles --baseline obstacles --min-ap 0.99",
}


def rows():
    seconds_on(10, SMALL)  # compiles the kernels
    for scans, lidar in INPUTS:
        yield f"{scans} scans of up to {lidar.beams * lidar.columns:,} points:"
        for name, seconds in seconds_on(scans, lidar).items():
            yield f"  {name:<36}{seconds:6.1f} s"


def seconds_on(scans, lidar):
    with tempfile.TemporaryDirectory() as scratch:
        write_drive(Path(scratch), Drive(SEED, lidar), scans)
        return {name: seconds_of(scratch, *words.split()) for name, words in COMMANDS.items()}


def write_drive(folder, drive, scans):
    """Write a bag with point times and odometry, and its true poses and labelled tracks."""
    poses = []
    labels = [",".join([*OBJECT_COLUMNS[:-1], "id"])]

    def link(topic, stamp, parent, child, T):
        return topic, TF_TYPE, stamp, {"transforms": [geometry.transform(stamp, parent, child, T)]}

    def messages():
        yield link("/tf_static", START, "base_link", "lidar", drive.T_base_sensor)
        for index, frame in enumerate(drive.frames(scans)):
            stamp = START + index * 10**8
            poses.append(tum_line(stamp, frame.T_map_base))
            for number in np.flatnonzero((frame.labels == 0) & (frame.point_counts >= 20)):
                labels.append(",".join(map(str, [index, "CAR", *frame.boxes[number], number])))
            T_odom_base = transforms.inverse(drive.pose(0)) @ frame.T_map_base
            yield link("/tf", stamp, "odom", "base_link", T_odom_base)
            columns = clouds.xyz_columns(frame.points) | {"time": frame.times.astype("f4")}
            fields = clouds.cloud_fields(geometry.header(stamp, "lidar"), columns)
            yield "/points", CLOUD_TYPE, stamp, fields

    sample_bags.write_bag(folder / "bag", messages())
    (folder / "poses.tum").write_text("".join(poses))
    (folder / "labels.csv").write_text("\n".join(labels))
