"""Rigid transforms as float64 4 x 4 matrices. `T_a_b` takes points from frame b to frame a."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError


def checked(matrix: ArrayLike, name: str, stacked: bool = False) -> np.ndarray:
    """Return a copy of one transform or a stack of them, with rounding errors removed."""
    T = np.array(matrix, dtype=np.float64, order="C")
    if T.shape[stacked:] != (4, 4):
        raise InputError(f"{name} must have shape ({'N, ' * stacked}4, 4), not {T.shape}")
    if not _straighten(T.reshape(-1, 4, 4)):
        cause = "is not a rotation and a translation" if np.isfinite(T).all() else "holds NaN"
        raise InputError(f"{name} {cause}")
    return T


def from_xyz_rpy(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> np.ndarray:
    return _compose(Rotation.from_euler("xyz", (roll, pitch, yaw)).as_matrix(), (x, y, z))


def from_position_quaternion(position: ArrayLike, quaternion_xyzw: ArrayLike) -> np.ndarray:
    if not (np.isfinite(position).all() and np.isfinite(quaternion_xyzw).all()):
        raise InputError("the pose holds NaN or infinity")
    if np.linalg.norm(np.asarray(quaternion_xyzw)) < 1e-6:
        raise InputError("the pose's quaternion is zero")
    return _compose(Rotation.from_quat(quaternion_xyzw).as_matrix(), position)


def quaternion_of(T: np.ndarray) -> np.ndarray:
    """Return the rotation as x, y, z, w."""
    return Rotation.from_matrix(T[:3, :3]).as_quat()


def yaw_of(T: np.ndarray) -> float:
    return math.atan2(T[1, 0], T[0, 0])


@jit()
def inverse(T: np.ndarray) -> np.ndarray:
    out = np.eye(4)
    for a in range(3):
        for b in range(3):
            out[a, b] = T[b, a]
            out[a, 3] -= T[b, a] * T[b, 3]
    return out


def apply(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ T[:3, :3].T + T[:3, 3]


@jit()
def separation(T_a: np.ndarray, T_b: np.ndarray) -> tuple[float, float]:
    """Return the metres and radians between two poses."""
    squares = (T_a - T_b) ** 2
    return math.sqrt(squares[:3, 3].sum()), 2 * math.asin(
        min(1, math.sqrt(squares[:3, :3].sum() / 8))
    )


@jit()
def exp(twist: np.ndarray) -> np.ndarray:
    """Return where a constant body velocity (linear, angular) leads in unit time: an arc."""
    angle, K, KK = _turn(twist[3:])
    a, b = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2
    T = np.eye(4)
    T[:3, :3] += a * K + b * KK
    T[:3, 3] = twist[:3] + ((b * K + (1 - a) / angle**2 * KK) * twist[:3]).sum(axis=1)
    return T


def log(T: np.ndarray) -> np.ndarray:
    """Return the twist whose `exp` is T."""
    return _twist(T[:3, 3].copy(), rotation_vector(T[:3, :3]))


def rotation_vector(R: np.ndarray) -> np.ndarray:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = R.tolist()
    cosine, axis = (xx + yy + zz - 1) / 2, (zy - yz, xz - zx, yx - xy)
    if cosine < 0:  # the short formula below, ten times faster, fails near half a turn
        return Rotation.from_matrix(R).as_rotvec()
    sine = math.hypot(*axis) / 2
    return np.multiply(axis, math.atan2(sine, cosine) / (2 * sine) if sine else 0)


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


@jit()
def _turn(vector: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return a rotation vector's angle, its cross-product matrix, and the square of that."""
    x, y, z = vector
    K = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    # Below this angle the factors that depend on it no longer change.
    return max(math.sqrt(x * x + y * y + z * z), 1e-4), K, K @ K


@jit()
def _twist(position: np.ndarray, turn: np.ndarray) -> np.ndarray:
    angle, K, KK = _turn(turn)
    bend = (1 - angle / 2 / math.tan(angle / 2)) / angle**2
    return np.concatenate((position + (bend * KK - K / 2) @ position, turn))
