"""Building rclpy's message objects."""

import array
import functools
import importlib
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py import point_cloud2

from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.messages.protocols import Header
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, Message


def pack_tensors(tensors: Tensors, header: Header, min_score: float | None = 0.1) -> Message:
    """Return a CenterPoint head's output as the PointCloud2 that the detector node reads.

    Args:
        tensors: The head's arrays by name, on the CPU or a GPU.
        header: The header of the cloud that the network was given.
        min_score: Only cells that score at least this are packed. None packs every cell.
    """
    fields = geometry.header(geometry.nanoseconds_of(header), header.frame_id)
    return build_cloud(tensor_fields(fields, tensors, min_score))


def build_cloud(cloud: Fields) -> PointCloud2:
    """Return the PointCloud2 for the array and the layout that `messages.clouds` gives."""
    fields = [PointField(**field) for field in cloud["fields"]]
    dtype = _packed_dtype(fields)
    if dtype is None or dtype.itemsize != cloud["point_step"] or cloud["is_bigendian"]:
        return build(CLOUD_TYPE, cloud)  # a driver's own layout, which is kept byte for byte
    points = cloud["data"].view(dtype)
    if cloud["height"] > 1:
        points = points.reshape(cloud["width"], cloud["height"])  # the order that it asks for
    return point_cloud2.create_cloud(build("std_msgs/msg/Header", cloud["header"]), fields, points)


def _packed_dtype(fields: list[PointField]) -> np.dtype | None:
    """Return None for what sensor_msgs_py cannot describe: 64-bit integers, or repeated names."""
    try:
        return point_cloud2.dtype_from_fields(fields) if fields else None
    except (KeyError, AssertionError):
        return None


@functools.cache
def interface(name: str) -> Any:
    """Return the class for "package/msg/Name", or None where that package is not installed."""
    module, _, kind = name.rpartition("/")
    try:
        return getattr(importlib.import_module(module.replace("/", ".")), kind)
    except ImportError:
        return None


def build(name: str, fields: Fields) -> Message:
    """Return a message of the type "package/msg/Name" with these fields."""
    return fill(interface(name)(), fields)


def fill(message: Message, fields: Fields) -> Message:
    """Set a message's fields from nested dictionaries, and return it."""
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        elif isinstance(value, list):
            sequence = message.get_fields_and_field_types()[name]  # "sequence<package/Name>"
            item_type = sequence.removeprefix("sequence<").removesuffix(">").replace("/", "/msg/")
            setattr(message, name, [build(item_type, item) for item in value])
        elif isinstance(value, np.ndarray) and _is_byte_sequence(getattr(message, name)):
            data: array.array[int] = getattr(message, name)
            data.frombytes(value.data)  # assigning would check or copy each byte in Python
        else:
            setattr(message, name, value)
    return message


def _is_byte_sequence(field: object) -> bool:
    """Bytes of a fixed length, such as a UUID's, are a NumPy array instead."""
    return isinstance(field, array.array) and field.typecode == "B"
