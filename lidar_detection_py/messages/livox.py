"""Livox's CustomMsg, read from its serialized bytes as a PointCloud2.

Its points are an array of small messages, for which a deserializer makes one Python object each.
On the wire they have a fixed stride, so they can be a PointCloud2's data as they are.

    Header header                  CustomPoint:
    uint64 timebase                  uint32 offset_time    nanoseconds after the first point
    uint32 point_num                 float32 x, y, z
    uint8 lidar_id                   uint8 reflectivity, tag, line
    uint8[3] rsvd
    CustomPoint[] points
"""

import struct

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.messages.geometry import Fields

_POINT_FIELDS = [
    ("offset_time", "u4"),
    ("x", "f4"),
    ("y", "f4"),
    ("z", "f4"),
    ("intensity", "u1"),  # reflectivity, under the name it has in the driver's PointCloud2
    ("tag", "u1"),
    ("line", "u1"),
]
_ROS1_POINT = np.dtype(_POINT_FIELDS)  # 19 bytes
_CDR_POINT = np.dtype(_POINT_FIELDS, align=True)  # 20 bytes
_PREFIX = 4  # bytes before the stamp: header.seq in ROS 1, and the encapsulation in CDR


def is_custom_msg(kind: str) -> bool:
    """Return whether a message type is the CustomMsg of one of Livox's drivers."""
    package = kind.partition("/")[0]
    return "livox" in package.lower() and kind.endswith("/CustomMsg")


def cloud_fields(data: bytes | memoryview, is_ros1: bool) -> Fields:
    """Return the PointCloud2 for a serialized CustomMsg.

    Args:
        data: The message, as a bag holds it.
        is_ros1: Whether it is in ROS 1's serialization, and not in CDR.

    Raises:
        InputError: The bytes are no CustomMsg.
    """
    is_bigendian = not is_ros1 and data[1:2] == b"\0"
    order = ">" if is_bigendian else "<"
    try:
        seconds, nanoseconds, name_length = struct.unpack_from(f"{order}iII", data, _PREFIX)
        name_start = _PREFIX + 12
        offset = name_start + name_length
        frame = bytes(data[name_start:offset]).rstrip(b"\0").decode()
        if not is_ros1:
            offset += -(offset - _PREFIX) % 8  # CDR aligns timebase
        offset += 16  # timebase, point_num, lidar_id and rsvd
        (count,) = struct.unpack_from(f"{order}I", data, offset)
    except (struct.error, UnicodeError) as error:
        raise InputError(f"its header is broken: {error}") from None

    point = _ROS1_POINT if is_ros1 else _CDR_POINT
    size = count * point.itemsize
    payload = np.frombuffer(data, np.uint8, offset=offset + 4)
    if not is_ros1 and len(payload) == size - 1:  # CDR need not pad the last point
        payload = np.append(payload, np.uint8(0))
    if not size <= len(payload) < size + 8:
        raise InputError(f"{count} points of {point.itemsize} bytes are not {len(payload)} bytes")
    header = geometry.header(seconds * 10**9 + nanoseconds, frame)
    return clouds.packed_cloud_fields(header, payload[:size].view(point), is_bigendian=is_bigendian)
