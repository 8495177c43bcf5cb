"""CDR, ROS 2's wire format, for messages that are too long or too urgent for Python objects."""

import functools
import struct
from collections.abc import Sequence

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry

LITTLE_ENDIAN = b"\0\1\0\0"  # precedes a message. Alignment counts from its end.


@functools.lru_cache(maxsize=256)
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


def pose_with_covariance(
    nanoseconds: int, frame: str, T: np.ndarray, covariance: np.ndarray
) -> bytes:
    """Return a whole PoseWithCovarianceStamped."""
    out = header(nanoseconds, frame)
    out += bytes(-len(out) % 8)
    return LITTLE_ENDIAN + out + _pose(T) + covariance.astype("<f8").tobytes()


def tf_message(stamps: Sequence[int], parent: str, child: str, T_parent_child: np.ndarray) -> bytes:
    """Return a whole TFMessage, which has one transform at each of these stamps in nanoseconds."""
    out = struct.pack("<I", len(stamps))
    for nanoseconds in stamps:
        out += header(nanoseconds, parent) + text(child)
        out += bytes(-len(out) % 8) + _pose(T_parent_child)
    return LITTLE_ENDIAN + out


def _pose(T: np.ndarray) -> bytes:
    return struct.pack("<7d", *T[:3, 3], *transforms.quaternion_of(T))
