"""The pieces of CDR, ROS 2's wire format, for messages too long to build from Python objects."""

import struct

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry

LITTLE_ENDIAN = b"\0\1\0\0"  # precedes a message. Alignment counts from its end.


def text(value: str) -> bytes:
    """Return a string, padded to four bytes."""
    encoded = value.encode() + b"\0"
    return struct.pack("<I", len(encoded)) + encoded + bytes(-len(encoded) % 4)


def header(nanoseconds: int, frame: str) -> bytes:
    """Return a std_msgs/Header."""
    return struct.pack("<iI", *geometry.stamp(nanoseconds).values()) + text(frame)


def header_of(message: bytes) -> tuple[int, str]:
    """Return the stamp, in nanoseconds, and the frame of a message that starts with a Header."""
    order = "<" if message[:2] == LITTLE_ENDIAN[:2] else ">"
    try:
        seconds, nanoseconds, length = struct.unpack_from(f"{order}iII", message, 4)
        frame = message[16 : 16 + length].rstrip(b"\0").decode()
    except (struct.error, UnicodeDecodeError):
        raise InputError("the message does not start with a header") from None
    return seconds * 10**9 + nanoseconds, geometry.frame_of(frame)
