"""Every pipeline on 100,000 frames of changing size, with map swaps and stretches off the map."""

import collections
import tempfile

import numpy as np
import psutil
import sample_bags
import workloads

from benchmarks.inputs import dataset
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

FRAMES = 100_000
SWAP_EVERY = 500  # frames
OFF_MAP = 50  # frames before each swap


class Nobody(Outlet):
    """An outlet with no subscribers."""

    def wants(self, topic):
        return False

    def send(self, topic, message):
        pass


def megabytes(device):
    host = f"host {psutil.Process().memory_info().rss / 1e6:.0f} MB"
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


def rows():
    drive = dataset.drive
    rng = np.random.default_rng(0)
    tree = TransformTree()
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, drive.map)
        localization = LocalizationPipeline(LocalizerNodeConfig(map=file.name), tree, Nobody())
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
            localization.localizer.set_map(drive.map[:map_size])
            localization.tick()
        if done % (FRAMES // 5) == 0:
            counts = ", ".join(f"{count} {state}" for state, count in states.items())
            yield f"{done:7,} frames: {megabytes(localization.device)}; {counts}"
