"""Every pipeline on 100,000 frames of changing size, with map swaps and stretches off the map.

Each swap reads a map file and a bag, in the formats by turns.
"""

import collections
import itertools
import tempfile
from pathlib import Path

import laspy
import numpy as np
import psutil
import sample_bags
import workloads

from benchmarks.inputs import dataset
from lidar_detection_py.clouds import read_points, write_pcd
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.opening import open_recording

FRAMES = 100_000
SWAP_EVERY = 500  # frames
OFF_MAP = 50  # frames before each swap
BAG_SCANS = 20


class Nobody(Outlet):
    """An outlet with no subscribers."""

    def wants(self, topic):
        return False

    def send(self, topic, message):
        pass


def resources(device):
    process = psutil.Process()
    host = f"{process.num_fds()} open files, host {process.memory_info().rss / 1e6:.0f} MB"
    if device == "cpu":
        return host
    import cupy

    return f"{host}, GPU pool {cupy.get_default_memory_pool().total_bytes() / 1e6:.0f} MB"


def tensor_message(objects):
    fields = tensor_fields(geometry.header(0, "base_link"), workloads.head_tensors(objects), 0.1)
    return types.build(CLOUD_TYPE, fields)


def timed_cloud(scan):
    """The scans are deskewed already, so their sweep is made too short to matter."""
    return sample_bags.cloud(0, scan, time=np.linspace(0, 1e-3, len(scan), dtype=np.float32))


def write_maps(folder, points):
    """Return the files of one map in each format."""
    np.save(folder / "map.npy", points)
    np.savetxt(folder / "map.xyz", points, "%.3f")
    write_pcd(folder / "map.pcd", points)
    write_pcd(folder / "map.ply", points)
    survey = laspy.create()
    survey.xyz = points
    survey.write(folder / "map.las")
    survey.write(folder / "map.laz")
    return sorted(folder.glob("map.*"))


def write_bags(folder, drive):
    """Return a short bag in each storage."""
    kinds = {
        "mcap": ("MCAP", None),
        "zstd": ("MCAP", "STORAGE"),
        "sqlite": ("SQLITE3", None),
        "ros1.bag": (),
    }
    return [
        sample_bags.write_bag(folder / name, sample_bags.kitti_messages(drive, BAG_SCANS), *kind)
        for name, kind in kinds.items()
    ]


def read_through(bag):
    with open_recording(bag) as recording:
        assert sum(record.read().width > 0 for record in recording.records()) == BAG_SCANS


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        maps = write_maps(Path(scratch), dataset.drive.map)
        bags = write_bags(Path(scratch), dataset.drive)
        yield from soak(itertools.cycle(maps), itertools.cycle(bags))


def soak(maps, bags):
    drive = dataset.drive
    rng = np.random.default_rng(0)
    tree = TransformTree()
    localization = LocalizationPipeline(LocalizerNodeConfig(map=str(next(maps))), tree, Nobody())
    detection = DetectionPipeline(DetectorNodeConfig(), tree, Nobody())
    obstacles = DetectionPipeline(DetectorNodeConfig(obstacles=True), tree, Nobody())
    model = DetectionPipeline(DetectorNodeConfig.of({"model": "starter"}), tree, Nobody())
    model_every = 1 if model.device == "cuda" else 20
    heads = [tensor_message(objects) for objects in (0, 3, 10, 30, 100)]
    clouds = [timed_cloud(scan) for scan in drive.scans]
    there_and_back = [*range(len(clouds)), *range(len(clouds) - 2, 0, -1)]

    states = collections.Counter()
    for frame in range(FRAMES):
        index = there_and_back[frame % len(there_and_back)]
        cloud = clouds[index]
        cloud.width = int(len(drive.scans[index]) * rng.uniform(0.6, 1))
        cloud.header.stamp.sec = frame // 10
        cloud.header.stamp.nanosec = frame % 10 * 10**8
        odometry = sample_bags.tf(frame / 10, "odom", "base_link", drive.poses[index])
        tree.add_message(odometry, False)
        localization.on_cloud(cloud)
        states[str(localization.health.values["state"])] += 1
        detection.on_tensors(heads[frame % len(heads)])
        obstacles.on_cloud(cloud)
        if frame % model_every == 0:
            model.on_cloud(cloud)

        done = frame + 1
        if (done + OFF_MAP) % SWAP_EVERY == 0:
            localization.localizer.set_map(drive.map[::10] + 1000)
        if done % SWAP_EVERY == 0:
            map_size = int(len(drive.map) * rng.uniform(0.97, 1))
            localization.localizer.set_map(read_points(next(maps))[:map_size])
            read_through(next(bags))
            localization.tick()
        if done % (FRAMES // 5) == 0:
            counts = ", ".join(f"{count} {state}" for state, count in states.items())
            yield f"{done:7,} frames: {resources(localization.device)}; {counts}"
