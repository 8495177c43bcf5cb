"""A yard small enough to replay in a moment, and the messages of a robot that crosses it."""

import numpy as np

from lidar_detection_py.cli import main
from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, POSE_TYPE, TF_TYPE

START = 100 * 10**9
PERIOD = 10**8


def yard(count, seed=0):
    """Return points on a floor and three walls of different sizes."""
    rng = np.random.default_rng(seed)
    sides = [
        ((-6, -5, -1), (8, 5, -1)),
        ((8, -5, -1), (8, 5, 3)),
        ((-6, 5, -1), (8, 5, 2)),
        ((-4, -5, -1), (-4, -1, 1.5)),
    ]
    points = np.concatenate([rng.uniform(low, high, (count // 4, 3)) for low, high in sides])
    return (points + rng.normal(0, 0.01, points.shape)).astype(np.float32)


def pose(index):
    return transforms.from_xyz_rpy(0.1 * index, yaw=0.01 * index)


def scan(index, count=3000):
    return transforms.apply(transforms.inverse(pose(index)), yard(count, index + 1)).astype("f4")


def cloud(index, topic="/points", frame="lidar", points=None):
    """Return the topic, type, time and fields of a message, as `write_bag` takes them."""
    time = START + index * PERIOD
    columns = clouds.xyz_columns(scan(index) if points is None else points)
    return topic, CLOUD_TYPE, time, clouds.cloud_fields(geometry.header(time, frame), columns)


def tf(topic, parent, child, x=0.0, time=START, yaw=0.0):
    link = geometry.transform(time, parent, child, transforms.from_xyz_rpy(x, yaw=yaw))
    return topic, TF_TYPE, time, {"transforms": [link]}


def hint(topic, time, T):
    fields = {"header": geometry.header(time, "map"), "pose": {"pose": geometry.pose(T)}}
    return topic, POSE_TYPE, time, fields


def run(*words):
    return main([str(word) for word in words])
