"""Rigid transforms as float64 4 x 4 matrices. `T_a_b` takes points from frame b to frame a."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from lidar_detection_py.jit import jit


def checked(matrix: ArrayLike, name: str, stacked: bool = False) -> np.ndarray:
    """Return a copy of one transform or a stack of them, with rounding errors removed."""
    T = np.array(matrix, dtype=np.float64, order="C")
    if T.shape[stacked:] != (4, 4):
        raise ValueError(f"{name} must have shape ({'N, ' * stacked}4, 4), not {T.shape}")
    if not _straighten(T.reshape(-1, 4, 4)):
        cause = "is not a rotation and a translation" if np.isfinite(T).all() else "holds NaN"
        raise ValueError(f"{name} {cause}")
    return T


def from_xyz_rpy(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> np.ndarray:
    return _compose(Rotation.from_euler("xyz", (roll, pitch, yaw)).as_matrix(), (x, y, z))


def from_position_quaternion(position: ArrayLike, quaternion_xyzw: ArrayLike) -> np.ndarray:
    if not (np.isfinite(position).all() and np.isfinite(quaternion_xyzw).all()):
        raise ValueError("the pose holds NaN or infinity")
    if np.linalg.norm(np.asarray(quaternion_xyzw)) < 1e-6:
        raise ValueError("the pose's quaternion is zero")
    return _compose(Rotation.from_quat(quaternion_xyzw).as_matrix(), position)


def quaternion_of(T: np.ndarray) -> np.ndarray:
    """Return the rotation as x, y, z, w."""
    return Rotation.from_matrix(T[:3, :3]).as_quat()


def yaw_of(T: np.ndarray) -> float:
    return math.atan2(T[1, 0], T[0, 0])


def inverse(T: np.ndarray) -> np.ndarray:
    return _compose(T[:3, :3].T, -T[:3, 3] @ T[:3, :3])


def apply(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ T[:3, :3].T + T[:3, 3]


def separation(T_a: np.ndarray, T_b: np.ndarray) -> tuple[float, float]:
    """Return the metres and radians between two poses."""
    chord = math.dist(T_a[:3, :3].flat, T_b[:3, :3].flat)
    return math.dist(T_a[:3, 3], T_b[:3, 3]), 2 * math.asin(min(1, chord / math.sqrt(8)))


def exp(twist: np.ndarray) -> np.ndarray:
    """Return where a constant body velocity (linear, angular) leads in unit time: an arc."""
    R, V = _arc(twist[3:])
    return _compose(R, V @ twist[:3])


def log(T: np.ndarray) -> np.ndarray:
    """Return the twist whose `exp` is T."""
    turn = rotation_vector(T[:3, :3])
    return np.concatenate([np.linalg.solve(_arc(turn)[1], T[:3, 3]), turn])


def rotation_vector(R: np.ndarray) -> np.ndarray:
    cosine = (R[0, 0] + R[1, 1] + R[2, 2] - 1) / 2
    if cosine < 0:  # the short formula below, ten times faster, fails near half a turn
        return Rotation.from_matrix(R).as_rotvec()
    axis = np.array([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]]) / 2
    sine = math.hypot(*axis)
    return axis * (math.atan2(sine, cosine) / sine) if sine else axis


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


_IDENTITY = np.eye(4)


@jit()
def _straighten(Ts: np.ndarray) -> bool:
    """Make each rotation orthogonal. Return False if one is far from any."""
    for T in Ts:
        R = T[:3, :3].copy()
        stretch = R.T @ R - np.eye(3)
        rigid = (np.abs(stretch) < 0.01).all() and (np.abs(T[3] - _IDENTITY[3]) < 1e-6).all()
        if not (rigid and (np.abs(T[:3, 3]) < 1e12).all() and np.linalg.det(R) > 0):
            return False
        T[:3, :3] = R - 0.5 * R @ stretch
    return True


def _compose(R: np.ndarray, position: ArrayLike) -> np.ndarray:
    T = _IDENTITY.copy()
    T[:3, :3], T[:3, 3] = R, position
    return T


def _arc(turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation by `turn`, and the mean of the rotations on the way there."""
    angle = max(math.hypot(*turn), 1e-4)  # below this the factors no longer change
    a, b = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2
    K = cross_matrix(turn)
    KK, identity = K @ K, _IDENTITY[:3, :3]
    return identity + a * K + b * KK, identity + b * K + (1 - a) / angle**2 * KK
