"""What a recording knows beside its scans: TF, wheel odometry and the IMU."""

import collections
import contextlib

import numpy as np

from lidar_detection_py.localization.motion import Gyro
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import Imu
from lidar_detection_py.pipelines.topics import IMU, TF, TF_STATIC
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree
from lidar_detection_py.recordings.recording import Record

GRAVITY = 9.81

_FORCE_WINDOW = 0.05  # seconds before and after a scan


class Aids:
    """Takes a recording's small messages, and answers in the frame of its lidar.

    Args:
        frame: The lidar's frame.

    Attributes:
        frames: The TF tree.
        gyro: The IMU's angular velocities.
        has_imu: Whether there were any.
        imu_problem: Why the IMU's last message could not be used, if it could not.
    """

    def __init__(self, frame: str = "") -> None:
        self.frame = frame
        self.frames = TransformTree()
        self.gyro = Gyro()
        self.has_imu = False
        self.imu_problem = ""
        self._forces = collections.deque[tuple[float, np.ndarray]](maxlen=5000)

    def deliver(self, record: Record) -> None:
        """Take a message of any role. Raises InputError for a broken one."""
        if record.role in (TF, TF_STATIC):
            self.frames.add_message(record.read(), is_static=record.role == TF_STATIC)
        elif record.role == IMU:
            self._add_imu(record.read())

    def wheel_pose(self, stamp: float) -> np.ndarray | None:
        """Return T_odom_lidar, if TF has it."""
        return self._pose_in(("odom",), stamp, may_hold=False)

    def up(self, stamp: float) -> np.ndarray | None:
        """Return roughly where up is, by the IMU or else by the mounting on a vehicle."""
        force = self.specific_force(stamp)
        if force is not None:
            return force / np.linalg.norm(force)
        T_base_lidar = self._pose_in(("base_link", "base_footprint"), stamp, may_hold=True)
        return None if T_base_lidar is None else T_base_lidar[2, :3]

    def specific_force(self, stamp: float) -> np.ndarray | None:
        """Return the accelerometer's mean around a time, in m/s². Earlier samples are dropped."""
        while self._forces and self._forces[0][0] < stamp - _FORCE_WINDOW:
            self._forces.popleft()
        forces = [force for time, force in self._forces if time <= stamp + _FORCE_WINDOW]
        if not forces:
            return None
        force = np.mean(forces, axis=0)
        for unit in (1, GRAVITY):  # Livox's driver counts in g
            if 0.5 * GRAVITY < np.linalg.norm(force) * unit < 2 * GRAVITY:
                return force * unit
        return None

    def _add_imu(self, message: Imu) -> None:
        stamp = geometry.seconds_of(message.header)
        imu_frame = geometry.frame_of(message.header.frame_id)
        try:
            R_lidar_imu = self.frames.lookup(self.frame, imu_frame, stamp, may_hold=True)[:3, :3]
        except MissingTransformError as error:
            self.imu_problem = str(error)
            return
        self.has_imu = True
        self.imu_problem = ""
        self.gyro.add(stamp, R_lidar_imu @ geometry.numbers_of(message.angular_velocity))
        self._forces.append((stamp, R_lidar_imu @ geometry.numbers_of(message.linear_acceleration)))

    def _pose_in(self, names: tuple[str, ...], stamp: float, may_hold: bool) -> np.ndarray | None:
        """Return the lidar's pose in a frame above it, whose name may have a robot's prefix."""
        for frame in self.frames.lineage(self.frame)[1:]:
            if frame.rpartition("/")[2].startswith(names):
                with contextlib.suppress(MissingTransformError):
                    return self.frames.lookup(frame, self.frame, stamp, may_hold)
        return None
