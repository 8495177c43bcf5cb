"""Where the vehicle should be by now, and how far from there it can be."""

import collections
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError

SHORT_GAP = 1.5  # seconds: velocity still says much after this long

_STEADY, _TURNING = 3.0, 1.0  # seconds for which a velocity and a turn are carried on
_FARTHEST = 50.0  # metres: no single scan is believed farther from its prediction
_ODOMETRY_DRIFT = 0.1
_FASTEST_TURN = 1000.0  # radians a second: far past any gyro's range
STILL = np.zeros(6)


class Gyro:
    """Recent angular velocities in the base frame. One thread may add while another reads."""

    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, ...]] = collections.deque(maxlen=2000)

    def add(self, stamp: float, angular_velocity: np.ndarray) -> None:
        if not np.isfinite([stamp, *angular_velocity]).all():
            raise InputError("the angular velocity holds NaN or infinity")
        if np.abs(angular_velocity).max() > _FASTEST_TURN:
            raise InputError(f"the angular velocity is above {_FASTEST_TURN:g} rad/s")
        if self._samples and stamp < self._samples[-1][0]:
            self._samples.clear()
        self._samples.append((stamp, *angular_velocity))

    def mean(self, start: float, end: float) -> np.ndarray | None:
        """Return the mean angular velocity, or None where the samples do not cover the time."""
        if not self._samples:
            return None
        during = np.array(
            [row for row in self._samples.copy() if start - 0.01 <= row[0] <= end + 0.01]
        )
        if not len(during) or np.diff([start, *during[:, 0], end]).max() > 0.11:
            return None
        return during[:, 1:].mean(axis=0)


class Prediction(NamedTuple):
    T_map_base: np.ndarray
    twist: np.ndarray  # in the base frame
    spread: float  # how far from it the truth can be
    is_fresh: bool  # so a good fit right here is no look-alike
    drift: float  # the error that dead reckoning has added

    @property
    def reach(self) -> float:
        """How far from it a single scan is believed."""
        return min(self.spread, _FARTHEST)


@dataclass(frozen=True)
class Track:
    """The last good pose, or a given one."""

    T_map_base: np.ndarray
    stamp: float
    T_odom_base: np.ndarray | None = None
    twist: np.ndarray | None = None
    doubt: float = 0.0  # metres: of a given pose, or gathered along a corridor

    def predict(
        self, stamp: float, T_odom_base: np.ndarray | None, gyro: Gyro, max_speed: float
    ) -> Prediction:
        elapsed = stamp - self.stamp
        gap, slack = abs(elapsed), 1 + self.doubt
        twist = STILL if self.twist is None else self.twist
        if T_odom_base is not None and self.T_odom_base is not None:
            step = transforms.inverse(self.T_odom_base) @ T_odom_base
            moved = math.hypot(*step[:3, 3])
            if moved <= 1 + max_speed * gap:  # or else the odometry was reset
                drift = _ODOMETRY_DRIFT * moved + 0.05 * gap
                twist = transforms.log(step) / elapsed if 0.01 < gap <= SHORT_GAP else twist
                is_fresh = gap <= SHORT_GAP or drift < 2
                return Prediction(self.T_map_base @ step, twist, slack + drift, is_fresh, drift)

        steady = min(elapsed, _STEADY)
        arc = np.concatenate([twist[:3] * steady, twist[3:] * min(elapsed, _TURNING)])
        spin = gyro.mean(self.stamp, stamp) if elapsed > 0 else None
        if spin is not None:
            arc[3:], twist = spin * elapsed, np.concatenate([twist[:3], spin])
        speed = math.hypot(*twist[:3])
        spread = (max_speed + speed) * gap
        if self.twist is not None:
            spread = min(spread, (4 + 3 * gap) * gap + speed * (elapsed - steady))
        T = self.T_map_base @ transforms.exp(arc)
        drift = (0.5 + 0.1 * speed) * gap
        return Prediction(T, twist, slack + spread, gap <= SHORT_GAP, drift)


def advanced(T_map_base: np.ndarray, twist: np.ndarray, seconds: float) -> np.ndarray:
    return T_map_base @ transforms.exp(twist * seconds) if seconds else T_map_base


def twist_of_part(twist: np.ndarray, T_body_part: np.ndarray) -> np.ndarray:
    """Return the velocity of a frame that is fixed to a moving body, in that frame."""
    R, spin = T_body_part[:3, :3], twist[3:]
    velocity = twist[:3] + transforms.cross_matrix(spin) @ T_body_part[:3, 3]
    return np.concatenate([velocity @ R, spin @ R])
