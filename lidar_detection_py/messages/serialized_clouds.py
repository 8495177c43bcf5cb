"""Reading a PointCloud2 straight from its CDR. rclpy's own message costs a copy of the points."""

import struct
from types import SimpleNamespace
from typing import cast

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages.protocols import PointCloud2

_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}  # by the first two bytes


def read_cloud(serialized: bytes) -> PointCloud2:
    """Return a PointCloud2 whose data is a view of `serialized`.

    Raises:
        InputError: The bytes are no PointCloud2.
    """
    try:
        return _read_cloud(_Reader(serialized))
    except (KeyError, struct.error, UnicodeDecodeError):
        raise InputError("the message is cut short, or is no PointCloud2 in CDR") from None


class _Reader:
    """Steps through a message whose every piece starts at a multiple of four bytes."""

    def __init__(self, serialized: bytes) -> None:
        self._order = _BYTE_ORDERS[serialized[:2]]
        self._bytes = memoryview(serialized)
        self._position = 4

    def numbers(self, layout: str) -> tuple[int, ...]:
        layout = self._order + layout
        values = struct.unpack_from(layout, self._bytes, self._position)
        self._position += struct.calcsize(layout)
        return values

    def sequence(self) -> memoryview:
        """Return fewer bytes than promised if the message ends before them."""
        (length,) = self.numbers("I")
        start = self._position
        self._position += length + -length % 4
        return self._bytes[start : start + length]

    def text(self) -> str:
        return str(self.sequence(), "utf-8").rstrip("\0")


def _read_cloud(reader: _Reader) -> PointCloud2:
    cloud = SimpleNamespace(fields=[])
    sec, nanosec = reader.numbers("iI")
    stamp = SimpleNamespace(sec=sec, nanosec=nanosec)
    cloud.header = SimpleNamespace(stamp=stamp, frame_id=reader.text())
    cloud.height, cloud.width, field_count = reader.numbers("III")
    for _ in range(field_count):
        field = SimpleNamespace(name=reader.text())
        field.offset, field.datatype, field.count = reader.numbers("IB3xI")
        cloud.fields.append(field)
    cloud.is_bigendian, cloud.point_step, cloud.row_step = reader.numbers("?3xII")
    cloud.data = reader.sequence()
    return cast(PointCloud2, cloud)
