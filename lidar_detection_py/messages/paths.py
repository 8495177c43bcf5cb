"""nav_msgs' Path, written as CDR. As message objects, 1,000 poses would take 25 ms."""

import struct
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import cdr


class PathPose(NamedTuple):
    """The two parts of a PoseStamped, whose padding depends on where it lies."""

    header: bytes
    pose: bytes

    @classmethod
    def of(cls, nanoseconds: int, frame: str, T: np.ndarray) -> "PathPose":
        pose = struct.pack("<7d", *T[:3, 3], *transforms.quaternion_of(T))
        return cls(cdr.header(nanoseconds, frame), pose)


def serialized_path(nanoseconds: int, frame: str, poses: Collection[PathPose]) -> bytes:
    out = bytearray(cdr.header(nanoseconds, frame) + struct.pack("<I", len(poses)))
    for header, pose in poses:
        out += header
        out += bytes(-len(out) % 8)  # CDR aligns float64
        out += pose
    return cdr.LITTLE_ENDIAN + out
