"""Getting a scan ready for matching: its checks, its crop, and its place in time."""

import collections
from typing import Any

import numpy as np

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.compute.device import Array, as_floats, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.config import LocalizerConfig

LONGEST_SWEEP = 2.0  # seconds


class ScanFeed:
    def __init__(self, config: LocalizerConfig, sifter: Any) -> None:
        self._config, self._sifter = config, sifter
        self._recent: collections.deque[tuple[float, np.ndarray, np.ndarray]] = collections.deque(
            maxlen=config.accumulate_scans
        )
        self._mounting = b""

    def load(
        self, points: Any, stamp: float, T_base_sensor: np.ndarray, point_times: Any
    ) -> tuple[float, float]:
        """Sift a scan. Return the first and last time of its points, in seconds after the stamp."""
        points, times = as_points(points)[:, :3], None
        span = 0.0, 0.0
        if point_times is not None:
            times = as_floats(to_host(point_times), "point_times")
            if len(times) != len(points):
                raise InputError(f"there are {len(points)} points but {len(times)} point_times")
            times = np.require(times, np.float32, ("C", "A", "W"))
            span = _span(times)
            if max(map(abs, span)) > LONGEST_SWEEP:
                raise InputError(f"point_times must be seconds after the stamp, not {span}")
        if self._config.accumulate_scans > 1:
            points, times = self._accumulate(points, stamp, times)
            span = _span(times)
        if self._mounting != T_base_sensor.tobytes():
            self._mounting, self._sieve = T_base_sensor.tobytes(), self._sieve_for(T_base_sensor)
        self._sifter.sift(points, times, self._sieve)
        return span

    def _accumulate(
        self, points: Array, stamp: float, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Join the latest scans as one long sweep, which deskewing then straightens."""
        own_times = np.zeros(len(points), np.float32) if times is None else times.copy()
        self._recent.appendleft((stamp, to_host(points).copy(), own_times))
        parts = [part for part in self._recent if 0 <= stamp - part[0] < LONGEST_SWEEP]
        shifted = [lags + np.float32(then - stamp) for then, _, lags in parts]
        return as_points(np.concatenate([part[1] for part in parts])), np.concatenate(shifted)

    def _sieve_for(self, T_base_sensor: np.ndarray) -> Sieve:
        config, body = self._config, None
        if config.body_box:
            low, high = np.reshape(config.body_box, (2, 3))
            body = T_base_sensor[:3].copy()
            body[:, 3] -= (low + high) / 2
            body /= (high - low)[:, None] / 2
        voxel = config.resolution * 0.4
        return Sieve(config.max_points, voxel, config.min_range, config.max_range, body=body)


def _span(times: np.ndarray) -> tuple[float, float]:
    first, last = np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)
    return (float(first), float(last)) if first <= last else (0.0, 0.0)
