"""Both pipelines on 100,000 frames of changing size, with map swaps."""

import tempfile

import numpy as np
import psutil
import sample_bags

from benchmarks import inputs
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types

FRAMES = 100_000


class Nobody:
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


def rows():
    drive, rng, frames = inputs.drive(), np.random.default_rng(0), TransformTree()
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, drive.map)
        localizer = LocalizationPipeline(LocalizerNodeConfig(map=file.name), frames, Nobody())
    detector = DetectionPipeline(DetectorNodeConfig(), frames, Nobody())
    heads = [
        types.build(
            CLOUD_TYPE,
            tensor_fields(
                geometry.header(0, "base_link"), inputs.workloads.head_tensors(count), 0.1
            ),
        )
        for count in (0, 3, 10, 30, 100)
    ]
    clouds = [sample_bags.cloud(0, scan) for scan in drive.scans]
    there_and_back, widths, lost = [*range(123), *range(121, 0, -1)], [c.width for c in clouds], 0
    for i in range(FRAMES):
        scan = there_and_back[i % len(there_and_back)]
        cloud = clouds[scan]
        cloud.width = int(widths[scan] * rng.uniform(0.6, 1))
        cloud.header.stamp.sec, cloud.header.stamp.nanosec = i // 10, i % 10 * 10**8
        frames.add(
            "odom",
            "base_link",
            i / 10,
            [*drive.poses[scan][:3, 3], *geometry.pose(drive.poses[scan])["orientation"].values()],
            False,
        )
        lost += not localizer.on_cloud(cloud).ok
        detector.on_tensors(heads[i % len(heads)])
        if i % 500 == 499:
            localizer.localizer.set_map(drive.map[: int(len(drive.map) * rng.uniform(0.97, 1))])
            localizer.tick()
        if (i + 1) % (FRAMES // 5) == 0:
            yield f"{i + 1:7,} frames: {megabytes(localizer.device)}; {lost} without a pose"
