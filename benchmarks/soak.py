"""The localizer, the decoder and obstacles on 100,000 frames of changing size, with map swaps."""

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


def rows():
    drive = dataset.drive
    rng = np.random.default_rng(0)
    tree = TransformTree()
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, drive.map)
        localization = LocalizationPipeline(LocalizerNodeConfig(map=file.name), tree, Nobody())
    detection = DetectionPipeline(DetectorNodeConfig(), tree, Nobody())
    obstacles = DetectionPipeline(DetectorNodeConfig(obstacles=True), tree, Nobody())
    heads = [tensor_message(objects) for objects in (0, 3, 10, 30, 100)]
    clouds = [sample_bags.cloud(0, scan) for scan in drive.scans]
    there_and_back = [*range(len(clouds)), *range(len(clouds) - 2, 0, -1)]

    lost = 0
    for frame in range(FRAMES):
        index = there_and_back[frame % len(there_and_back)]
        cloud = clouds[index]
        cloud.width = int(len(drive.scans[index]) * rng.uniform(0.6, 1))
        cloud.header.stamp.sec = frame // 10
        cloud.header.stamp.nanosec = frame % 10 * 10**8
        odometry = sample_bags.tf(frame / 10, "odom", "base_link", drive.poses[index])
        tree.add_message(odometry, False)
        if not localization.on_cloud(cloud).ok:
            lost += 1
        detection.on_tensors(heads[frame % len(heads)])
        obstacles.on_cloud(cloud)

        done = frame + 1
        if done % 500 == 0:
            map_size = int(len(drive.map) * rng.uniform(0.97, 1))
            localization.localizer.set_map(drive.map[:map_size])
            localization.tick()
        if done % (FRAMES // 5) == 0:
            yield f"{done:7,} frames: {megabytes(localization.device)}; {lost} without a pose"
