"""How the vehicle has moved since the last scan, by wheel odometry, the gyro or its velocity."""

import collections
import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError

SHORT_GAP = 1.5  # seconds: velocity still says much after this long
STILL = np.zeros(6)

_STEADY = 3.0  # seconds for which a velocity is carried on
_TURNING = 1.0  # and a turn
_LONGEST_STEP = 10.0  # seconds between two poses that still give a velocity
_FARTHEST = 50.0  # metres: no single scan is believed farther from its prediction
_FASTEST_TURN = 1000.0  # radians a second: far past any gyro's range
_WHEEL_SLIP = 0.05  # of the distance and of the turn, as a standard deviation
_WHEEL_VEER = 0.005  # radians for each metre
_IDENTITY = np.eye(4)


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


class Step(NamedTuple):
    """The base's motion from the middle of one sweep to that of the next, from any source.

    Its errors are over x, y, z and rotations about the base's axes.
    """

    T_previous_current: np.ndarray
    twist: np.ndarray  # in the base frame
    seconds: float
    spread: float  # metres: how far from it the truth can be at the very most
    is_fresh: bool  # so little can have happened that a good fit right here is no look-alike
    bias: np.ndarray  # errors that add up from step to step: six deviations, or 6 x N columns
    noise: np.ndarray = STILL  # six variances of errors that are new in each step

    @property
    def reach(self) -> float:
        """How far from it a single scan is believed."""
        return min(self.spread, _FARTHEST)


class Instant(NamedTuple):
    """When a scan was taken, and what wheel odometry said then."""

    stamp: float
    middle: float  # of the sweep, in seconds after the stamp
    duration: float
    T_odom_base: np.ndarray | None  # at the stamp

    @property
    def mid_sweep(self) -> float:
        return self.stamp + self.middle


class MotionModel:
    """Predicts each step from the last scan whose motion is known."""

    def __init__(self, gyro: Gyro, max_speed: float) -> None:
        self.twist: np.ndarray | None = None  # measured between the last two scans
        self._gyro = gyro
        self._max_speed = max_speed
        self._last: Instant | None = None
        self._last_twist = STILL  # that the last scan was taken at, as far as was known

    def predict(self, now: Instant) -> Step:
        last = self._last
        if last is None:
            step = Step(_IDENTITY, STILL, 0.0, 0.0, True, STILL)
        else:
            step = self._by_wheels(last, now) or self._by_velocity(last, now)
        if now.duration:
            middle = now.mid_sweep
            spin = self._gyro.mean(middle - now.duration / 2, middle + now.duration / 2)
            if spin is not None:
                return step._replace(twist=np.concatenate([step.twist[:3], spin]))
        return step

    def advance(self, now: Instant, predicted: Step, measured: np.ndarray | None) -> None:
        """Move on to this scan. `measured` is its T_previous_current, if that is known."""
        if measured is None or predicted.seconds > _LONGEST_STEP:
            self.twist = None
        elif predicted.seconds >= 0.01:
            self.twist = transforms.log(measured) / predicted.seconds
        self._last = now
        self._last_twist = predicted.twist

    def _by_wheels(self, last: Instant, now: Instant) -> Step | None:
        if last.T_odom_base is None or now.T_odom_base is None:
            return None
        elapsed = now.stamp - last.stamp
        gap = abs(elapsed)
        T = transforms.inverse(last.T_odom_base) @ now.T_odom_base
        moved, turned = transforms.separation(T, _IDENTITY)
        if moved > 1 + self._max_speed * gap:  # the odometry was reset
            return None
        twist = STILL if self.twist is None else self.twist
        if 0.01 < gap <= SHORT_GAP:
            twist = transforms.log(T) / elapsed
        if last.middle or now.middle:
            last_twist = twist if self._last_twist is STILL else self._last_twist
            T = transforms.exp(-last.middle * last_twist) @ advanced(T, twist, now.middle)
        spread = 2 * _WHEEL_SLIP * moved + 0.05 * gap
        shift = _WHEEL_SLIP * moved
        turn = _WHEEL_SLIP * turned + _WHEEL_VEER * moved
        bias = np.array([shift, shift, shift, turn, turn, turn])
        is_fresh = gap <= SHORT_GAP or spread < 2
        return Step(T, twist, elapsed + now.middle - last.middle, 1 + spread, is_fresh, bias)

    def _by_velocity(self, last: Instant, now: Instant) -> Step:
        start = last.mid_sweep
        elapsed = now.mid_sweep - start
        gap = abs(elapsed)
        twist = STILL if self.twist is None else self.twist
        steady = min(elapsed, _STEADY)
        arc = twist * steady
        arc[3:] = twist[3:] * min(elapsed, _TURNING)
        spin = self._gyro.mean(start, start + elapsed) if elapsed > 0 else None
        if spin is not None:
            arc[3:] = spin * elapsed
            twist = np.concatenate([twist[:3], spin])

        speed = math.hypot(*twist[:3].tolist())
        spread = (self._max_speed + speed) * gap
        # The speed may have changed by much since it was last measured along each direction.
        shift = (0.5 + 0.35 * speed) * gap
        if self.twist is None:
            shift = spread / 4
        else:
            spread = min(spread, (4 + 3 * gap) * gap + speed * (elapsed - steady))
        turn = 0.01 * gap
        if spin is None:
            turn += (0.01 * speed + 0.4 * math.hypot(*twist[3:].tolist())) * gap
        bias = np.array([shift, shift, shift / 4, turn, turn, turn])
        return Step(transforms.exp(arc), twist, elapsed, 1 + spread, gap <= SHORT_GAP, bias)


def advanced(T_map_base: np.ndarray, twist: np.ndarray, seconds: float) -> np.ndarray:
    """Return where a constant twist leads from a pose."""
    return T_map_base @ transforms.exp(twist * seconds) if seconds else T_map_base


def twist_of_part(twist: np.ndarray, T_body_part: np.ndarray) -> np.ndarray:
    """Return the velocity of a frame that is fixed to a moving body, in that frame."""
    R = T_body_part[:3, :3]
    spin = twist[3:]
    velocity = twist[:3] + transforms.cross_matrix(spin) @ T_body_part[:3, 3]
    return np.concatenate([velocity @ R, spin @ R])


def columns_of(bias: np.ndarray) -> np.ndarray:
    """Return a step's bias with one error in each column."""
    return np.diag(bias) if bias.ndim == 1 else bias
