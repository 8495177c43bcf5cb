"""Stamps, headers, poses and transforms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages.protocols import Header, Pose, TransformStamped, Vector3

Fields = dict[str, Any]  # a message's values by field name, nested as the message is


def nanoseconds_of(header: Header) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def seconds_of(header: Header) -> float:
    return nanoseconds_of(header) / 10**9


def frame_of(name: str) -> str:
    """Return a frame's name without the first slash that ROS 1 allows."""
    return name.lstrip("/")


def link_of(message: TransformStamped) -> tuple[str, str]:
    """Return a transform's parent and child frames."""
    return frame_of(message.header.frame_id), frame_of(message.child_frame_id)


def stamp(nanoseconds: int) -> Fields:
    """Return a Time or a Duration."""
    return {"sec": min(nanoseconds // 10**9, 2**31 - 1), "nanosec": nanoseconds % 10**9}


def header(nanoseconds: int, frame: str) -> Fields:
    return {"stamp": stamp(nanoseconds), "frame_id": frame}


def vector(values: Iterable[float]) -> Fields:
    """Return three values as a Vector3 or a Point, or four as a Quaternion."""
    return dict(zip("xyzw", map(float, values), strict=False))


def numbers_of(message: Vector3, names: str = "xyz") -> list[float]:
    """Return the components of a Vector3 or a Point, or with "xyzw" of a Quaternion."""
    return [getattr(message, name) for name in names]


def pose(T: np.ndarray) -> Fields:
    """Return a 4 x 4 transform as a Pose."""
    return {"position": vector(T[:3, 3]), "orientation": vector(transforms.quaternion_of(T))}


def pose_from_message(message: Pose) -> np.ndarray:
    """Return a Pose as a 4 x 4 transform."""
    return transforms.from_position_quaternion(
        numbers_of(message.position), numbers_of(message.orientation, "xyzw")
    )


def transform(nanoseconds: int, parent: str, child: str, T_parent_child: np.ndarray) -> Fields:
    """Return a 4 x 4 transform as a TransformStamped."""
    placed = pose(T_parent_child)
    return {
        "header": header(nanoseconds, parent),
        "child_frame_id": child,
        "transform": {"translation": placed["position"], "rotation": placed["orientation"]},
    }


def transform_from_message(message: TransformStamped) -> np.ndarray:
    """Return a TransformStamped as T_parent_child."""
    return transforms.from_position_quaternion(
        numbers_of(message.transform.translation), numbers_of(message.transform.rotation, "xyzw")
    )
