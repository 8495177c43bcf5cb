"""Getting a scan ready for matching: its checks, its crop, and its place in time."""

import collections
from typing import Any, NamedTuple

import numpy as np

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.clouds.sieve import sifter_for
from lidar_detection_py.compute.device import Array, as_floats, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.ndt.scan import PreparedScan

LONGEST_SWEEP = 2.0  # seconds

_THINNING = 0.4  # of the resolution: one point is kept in each cube of this size


class _Earlier(NamedTuple):
    stamp: float
    points: np.ndarray
    times: np.ndarray


class ScanPreparer:
    """Crops and thins scans, and joins the latest ones where the settings ask for it."""

    def __init__(self, config: LocalizerConfig, device: str) -> None:
        self._config = config
        self._sifter = sifter_for(device)
        self._recent: collections.deque[_Earlier] = collections.deque(
            maxlen=config.accumulate_scans
        )
        self._mounting = b""

    def __call__(
        self, points: Any, stamp: float, T_base_sensor: np.ndarray, point_times: Any
    ) -> PreparedScan:
        """Return the scan, to be deskewed to mid-sweep, where a wrong velocity matters least."""
        points = as_points(points)[:, :3]
        times = None if point_times is None else _as_times(point_times, len(points))
        first, last = _span(times)
        if max(abs(first), abs(last)) > LONGEST_SWEEP:
            raise InputError(f"point_times must be seconds after the stamp, not {first, last}")
        if self._config.accumulate_scans > 1:
            points, times = self._accumulate(points, stamp, times)
            first, last = _span(times)
        if self._mounting != T_base_sensor.tobytes():
            self._mounting = T_base_sensor.tobytes()
            self._sieve = self._sieve_for(T_base_sensor)
        cloud = self._sifter.sift(points, times, self._sieve)
        return PreparedScan(cloud, time=(first + last) / 2, duration=last - first)

    def _accumulate(
        self, points: Array, stamp: float, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Join the latest scans as one long sweep, which deskewing then straightens."""
        own_times = np.zeros(len(points), np.float32) if times is None else times.copy()
        self._recent.appendleft(_Earlier(stamp, to_host(points).copy(), own_times))
        parts = [part for part in self._recent if 0 <= stamp - part.stamp < LONGEST_SWEEP]
        joined_points = np.concatenate([part.points for part in parts])
        joined_times = [part.times + np.float32(part.stamp - stamp) for part in parts]
        return as_points(joined_points), np.concatenate(joined_times)

    def _sieve_for(self, T_base_sensor: np.ndarray) -> Sieve:
        config = self._config
        body = None
        if config.body_box:
            low, high = np.reshape(config.body_box, (2, 3))
            body = T_base_sensor[:3].copy()
            body[:, 3] -= (low + high) / 2
            body /= (high - low)[:, None] / 2
        voxel = config.resolution * _THINNING
        return Sieve(config.max_points, voxel, config.min_range, config.max_range, body=body)


def _as_times(point_times: Any, points: int) -> np.ndarray:
    times = as_floats(to_host(point_times), "point_times")
    if len(times) != points:
        raise InputError(f"there are {points} points but {len(times)} point_times")
    return np.require(times, np.float32, ("C", "A", "W"))


def _span(times: np.ndarray | None) -> tuple[float, float]:
    if times is None:
        return 0.0, 0.0
    first = np.fmin.reduce(times, initial=np.inf)
    last = np.fmax.reduce(times, initial=-np.inf)
    return (float(first), float(last)) if first <= last else (0.0, 0.0)
