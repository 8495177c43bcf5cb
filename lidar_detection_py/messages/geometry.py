"""Stamps, headers and poses."""

from typing import Any

import numpy as np

from lidar_detection_py.core import transforms

Fields = dict[str, Any]


def nanoseconds_of(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def seconds_of(header: Any) -> float:
    return nanoseconds_of(header) / 10**9


def frame_of(name: str) -> str:
    return name.lstrip("/")  # ROS 1 bags have the slash


def stamp(nanoseconds: int) -> Fields:
    return {"sec": min(nanoseconds // 10**9, 2**31 - 1), "nanosec": nanoseconds % 10**9}


def header(nanoseconds: int, frame: str) -> Fields:
    return {"stamp": stamp(nanoseconds), "frame_id": frame}


def vector(values: Any) -> Fields:
    return dict(zip("xyzw", map(float, values), strict=False))


def numbers_of(message: Any, names: str = "xyz") -> list[float]:
    return [getattr(message, name) for name in names]


def pose(T: np.ndarray) -> Fields:
    return {"position": vector(T[:3, 3]), "orientation": vector(transforms.quaternion_of(T))}


def pose_from_message(message: Any) -> np.ndarray:
    return transforms.from_position_quaternion(
        numbers_of(message.position), numbers_of(message.orientation, "xyzw")
    )


def transform(nanoseconds: int, parent: str, child: str, T_parent_child: np.ndarray) -> Fields:
    translation, rotation = pose(T_parent_child).values()
    return {
        "header": header(nanoseconds, parent),
        "child_frame_id": child,
        "transform": {"translation": translation, "rotation": rotation},
    }
