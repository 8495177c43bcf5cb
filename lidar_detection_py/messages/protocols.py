"""The parts of ROS messages that are read here. rclpy's and rosbags' classes both have them."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class Time(Protocol):
    sec: int
    nanosec: int


class Header(Protocol):
    stamp: Time
    frame_id: str


class Vector3(Protocol):
    x: float
    y: float
    z: float


class Quaternion(Vector3, Protocol):
    w: float


class Pose(Protocol):
    position: Vector3
    orientation: Quaternion


class PoseWithCovariance(Protocol):
    pose: Pose
    covariance: np.ndarray


class PoseWithCovarianceStamped(Protocol):
    header: Header
    pose: PoseWithCovariance


class Imu(Protocol):
    header: Header
    angular_velocity: Vector3
    linear_acceleration: Vector3


class Transform(Protocol):
    translation: Vector3
    rotation: Quaternion


class TransformStamped(Protocol):
    header: Header
    child_frame_id: str
    transform: Transform


class TFMessage(Protocol):
    transforms: list[TransformStamped]


class PointField(Protocol):
    name: str
    offset: int
    datatype: int
    count: int


class PointCloud2(Protocol):
    header: Header
    height: int
    width: int
    fields: Sequence[PointField]
    is_bigendian: bool
    point_step: int
    row_step: int
    data: bytes  # or any other buffer: rclpy has an array.array, and rosbags a NumPy array
