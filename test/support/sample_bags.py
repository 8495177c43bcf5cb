"""Bags for tests, written by rosbags."""

import numpy as np
from rosbags import rosbag1, rosbag2

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.recordings import types

MOUNTING = transforms.from_xyz_rpy(0.8, 0, 1.73, yaw=0.5)


def cloud(stamp, points, frame="base_link", **columns):
    header = geometry.header(round(stamp * 1e9), frame)
    return types.build(
        CLOUD_TYPE, clouds.cloud_fields(header, clouds.xyz_columns(points) | columns)
    )


def tf(stamp, parent, child, T):
    return types.build(
        TF_TYPE, {"transforms": [geometry.transform(round(stamp * 1e9), parent, child, T)]}
    )


def kitti_messages(drive, count=123, mounted=False):
    """Yield the topic, type, time and fields of each message."""
    for i in range(count):
        time = round(drive.stamps[i] * 1e9)
        if mounted and i == 3:  # late, as recorders often get it
            yield (
                "/tf_static",
                TF_TYPE,
                time,
                {"transforms": [geometry.transform(0, "base_link", "velodyne", MOUNTING)]},
            )
        columns = clouds.xyz_columns(drive.scans[i]) | {
            "intensity": np.ones(len(drive.scans[i]), "f4")
        }
        yield (
            "/velodyne_points",
            CLOUD_TYPE,
            time,
            clouds.cloud_fields(geometry.header(time, "velodyne"), columns),
        )


def write_bag(path, messages, storage="MCAP", compression=None):
    is_ros1 = path.suffix == ".bag"
    store, connections = types.ros1() if is_ros1 else types.ros2(), {}
    if is_ros1:
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    with writer:
        for topic, kind, time, fields in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
            writer.write(
                connections[topic], time, serialize(types.build(kind, fields, store), kind)
            )
    return path
