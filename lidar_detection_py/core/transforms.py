"""Rigid transforms as float64 4 x 4 matrices. `T_a_b` takes points from frame b to frame a.

A twist is a linear and then an angular velocity, in the moving body's own frame.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.linalg import cross, zeros

Default = TypeVar("Default")

_IDENTITY = np.eye(4)
_SMALLEST_ANGLE = 1e-4  # radians: below it, the factors that depend on the angle no longer change


def checked(matrix: ArrayLike, name: str, stacked: bool = False) -> np.ndarray:
    """Return a copy of one transform or a stack of them, with rounding errors removed.

    Raises InputError, under `name`, for anything that is no rigid transform.
    """
    try:
        T = np.array(matrix, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if T.shape[stacked:] != (4, 4):
        needed = "(N, 4, 4)" if stacked else "(4, 4)"
        raise InputError(f"{name} must have shape {needed}, not {T.shape}")
    if not _orthogonalize(T.reshape(-1, 4, 4)):
        cause = "is not a rotation and a translation" if np.isfinite(T).all() else "holds NaN"
        raise InputError(f"{name} {cause}")
    return T


def checked_or(matrix: ArrayLike | None, name: str, default: Default) -> np.ndarray | Default:
    """Return an optional argument `checked`, or the default if it is None."""
    return default if matrix is None else checked(matrix, name)


def from_xyz_rpy(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> np.ndarray:
    """Return the transform for a position and ROS's roll, pitch and yaw, in radians."""
    return _compose(Rotation.from_euler("xyz", (roll, pitch, yaw)).as_matrix(), (x, y, z))


def from_position_quaternion(position: ArrayLike, quaternion_xyzw: ArrayLike) -> np.ndarray:
    """Return the transform for a position and a quaternion, which need not be normalised."""
    numbers = np.concatenate([position, quaternion_xyzw]).tolist()
    if not all(map(math.isfinite, numbers)):
        raise InputError("the pose holds NaN or infinity")
    length = math.hypot(*numbers[3:])
    if not 1e-6 <= length < 1e100:
        raise InputError(f"the pose's quaternion is {'zero' if length < 1 else 'huge'}")
    x, y, z, w = (number / length for number in numbers[3:])
    R = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return _compose(R, position)


def quaternion_of(T: np.ndarray) -> np.ndarray:
    """Return the rotation as x, y, z, w. SciPy's is the same, but takes 0.1 ms for each pose."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = T[:3, :3].tolist()
    trace = xx + yy + zz
    # Each row is the quaternion times four times one of its components. The largest is exact.
    rows = (
        (1 + 2 * xx - trace, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 + 2 * yy - trace, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 + 2 * zz - trace, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + trace),
    )
    diagonal = (xx, yy, zz, trace)
    row = rows[diagonal.index(max(diagonal))]
    return np.array(row) / math.hypot(*row)


def yaw_of(T: np.ndarray) -> float:
    return math.atan2(T[1, 0], T[0, 0])


def apply(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (N, 3) points in the transform's target frame."""
    return points @ T[:3, :3].T + T[:3, 3]


def chained(T_a_b: np.ndarray, T_b_c: np.ndarray) -> np.ndarray:
    """Return T_a_c without rounding errors, which in a pose that is carried on would grow."""
    T_a_c = T_a_b @ T_b_c
    _orthogonalize(T_a_c[None])
    return T_a_c


@jit(short_loops=True)
def inverse(T: np.ndarray) -> np.ndarray:
    inverted = zeros(4, 4)
    inverted[3, 3] = 1
    for a in range(3):
        for b in range(3):
            inverted[a, b] = T[b, a]
            inverted[a, 3] -= T[b, a] * T[b, 3]
    return inverted


@jit(short_loops=True)
def separation(T_a: np.ndarray, T_b: np.ndarray) -> tuple[float, float]:
    """Return the metres and radians between two poses."""
    shift = chord = 0.0  # both squared
    for a in range(3):
        shift += (T_a[a, 3] - T_b[a, 3]) * (T_a[a, 3] - T_b[a, 3])
        for b in range(3):
            chord += (T_a[a, b] - T_b[a, b]) * (T_a[a, b] - T_b[a, b])
    return math.sqrt(shift), 2 * math.asin(min(1.0, math.sqrt(chord / 8)))


@jit(short_loops=True)
def exp(twist: np.ndarray) -> np.ndarray:
    """Return where a constant twist leads in unit time: along an arc."""
    velocity = twist[0], twist[1], twist[2]
    turn = twist[3], twist[4], twist[5]
    angle = max(math.hypot(math.hypot(turn[0], turn[1]), turn[2]), _SMALLEST_ANGLE)
    # Rodrigues' formula, with K = [turn]x:  R = I + a K + b K²,  t = (I + b K + c K²) velocity
    half_sine = math.sin(angle / 2) / angle
    a = math.sin(angle) / angle
    b = 2 * half_sine * half_sine
    c = (1 - a) / (angle * angle)

    T = zeros(4, 4)
    T[3, 3] = 1
    for column in range(3):
        axis = 1.0 * (column == 0), 1.0 * (column == 1), 1.0 * (column == 2)
        once = cross(turn, axis)
        twice = cross(turn, once)
        for row in range(3):
            T[row, column] = axis[row] + a * once[row] + b * twice[row]
            T[row, 3] += (axis[row] + b * once[row] + c * twice[row]) * velocity[column]
    return T


def log(T: np.ndarray) -> np.ndarray:
    """Return the twist whose `exp` is T."""
    return _twist(T, rotation_vector(T[:3, :3]))


@jit(short_loops=True)
def _twist(T: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    turn = rotation[0], rotation[1], rotation[2]
    angle = max(math.hypot(math.hypot(turn[0], turn[1]), turn[2]), _SMALLEST_ANGLE)
    # velocity = (I - K / 2 + c K²) t
    c = (1 - angle / 2 / math.tan(angle / 2)) / (angle * angle)
    once = cross(turn, (T[0, 3], T[1, 3], T[2, 3]))
    twice = cross(turn, once)
    twist = zeros(1, 6)[0]
    for a in range(3):
        twist[a] = T[a, 3] - once[a] / 2 + c * twice[a]
        twist[3 + a] = turn[a]
    return twist


def difference(T_a: np.ndarray, T_b: np.ndarray) -> np.ndarray:
    """Return the motion from pose b to pose a, along and about their parent frame's axes.

    The rotation is about the body's own origin. Covariances are over these six numbers.
    """
    turn = rotation_vector(T_a[:3, :3] @ T_b[:3, :3].T)
    return np.concatenate([T_a[:3, 3] - T_b[:3, 3], turn])


def shifted(T: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Return the pose whose `difference` from T is this motion."""
    moved = exp(motion) @ T
    moved[:3, 3] = T[:3, 3] + motion[:3]
    return moved


def rotation_vector(R: np.ndarray) -> np.ndarray:
    """Return a rotation matrix's axis times its angle."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = R.tolist()
    cosine = (xx + yy + zz - 1) / 2
    if cosine < 0:  # the short formula below, ten times faster, fails near half a turn
        return Rotation.from_matrix(R).as_rotvec()
    axis = zy - yz, xz - zx, yx - xy
    sine = math.hypot(*axis) / 2
    scale = math.atan2(sine, cosine) / (2 * sine) if sine else 0.0
    return np.array([axis[0] * scale, axis[1] * scale, axis[2] * scale])


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    """Return the matrix K for which K v is vector x v."""
    x, y, z = vector.tolist()
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _compose(R: ArrayLike, position: ArrayLike) -> np.ndarray:
    T = _IDENTITY.copy()
    T[:3, :3] = R
    T[:3, 3] = position
    return T


@jit(short_loops=True)
def _orthogonalize(Ts: np.ndarray) -> bool:
    """Make each rotation orthogonal, in place. Return False if one is far from any rotation."""
    stretch = zeros(3, 3)  # Rᵀ R - I
    for i in range(len(Ts)):
        T = Ts[i]
        normal = cross((T[0, 0], T[0, 1], T[0, 2]), (T[1, 0], T[1, 1], T[1, 2]))
        determinant = normal[0] * T[2, 0] + normal[1] * T[2, 1] + normal[2] * T[2, 2]
        is_rigid = determinant > 0 and abs(T[3, 3] - 1) < 1e-6
        for a in range(3):
            is_rigid &= abs(T[3, a]) < 1e-6 and abs(T[a, 3]) < 1e12
            for b in range(3):
                stretch[a, b] = T[0, a] * T[0, b] + T[1, a] * T[1, b] + T[2, a] * T[2, b] - (a == b)
                is_rigid &= abs(stretch[a, b]) < 0.01
        if not is_rigid:
            return False
        for a in range(3):
            x, y, z = T[a, 0], T[a, 1], T[a, 2]
            for b in range(3):
                T[a, b] -= (x * stretch[0, b] + y * stretch[1, b] + z * stretch[2, b]) / 2
    return True
