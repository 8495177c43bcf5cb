"""Bags for tests, written by rosbags."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from small_world import START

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


def write_livox_bag(path, package, frame, points, offsets, little_endian=True):
    """Serialize with rosbags, from the driver's field lists."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    point = (
        "uint32 offset_time,float32 x,float32 y,float32 z,uint8 reflectivity,uint8 tag,uint8 line"
    )
    whole = (
        "std_msgs/Header header,uint64 timebase,uint32 point_num,uint8 lidar_id,uint8[3] rsvd,"
        "CustomPoint[] points"
    )
    kind = f"{package}/msg/CustomMsg"
    store.register(get_types_from_msg(point.replace(",", "\n"), f"{package}/msg/CustomPoint"))
    store.register(get_types_from_msg(whole.replace(",", "\n"), kind))
    fields = {
        "header": geometry.header(START, frame),
        "timebase": START,
        "point_num": len(points),
        "points": [
            geometry.vector(xyz) | {"offset_time": offset, "reflectivity": 7, "line": 3}
            for xyz, offset in zip(points, offsets, strict=True)
        ],
    }
    message = types.build(kind, fields, store)
    if is_ros1:
        data = store.serialize_ros1(message, kind)
    else:
        data = store.serialize_cdr(message, kind, little_endian=little_endian)
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8) as writer:
        connection = writer.add_connection("/livox/lidar", kind, typestore=store)
        writer.write(connection, START, data)
        if not is_ros1:  # DDS pads a message to four bytes
            writer.write(connection, START + 1, bytes(data) + bytes(-len(data) % 4))
    return path
