"""Getting a scan ready for matching: its checks, its crop, and its place in time."""

import collections
from typing import Any, NamedTuple

import numpy as np

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.clouds.sieve import body_transform, sifter_for
from lidar_detection_py.compute.device import Array, as_floats, to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.scan import PreparedScan

LONGEST_SWEEP = 2.0  # seconds

_THINNING = 0.4  # of the resolution: one point is kept in each cube of this size
_FROZEN_METRES = 0.1
_FROZEN_RADIANS = 0.03
_IDENTITY = np.eye(4)


class MountedScan(NamedTuple):
    """A prepared scan, and where its sensor is on the vehicle."""

    prepared: PreparedScan
    T_base_sensor: np.ndarray
    T_sensor_base: np.ndarray

    def sensor_pose(self, T_map_base: np.ndarray) -> np.ndarray:
        return T_map_base @ self.T_base_sensor

    def base_pose(self, fit: Fit) -> np.ndarray:
        return fit.T_map_scan @ self.T_sensor_base

    def moving_at(self, twist: np.ndarray) -> "MountedScan":
        """Take the sensor's twist."""
        return MountedScan(self.prepared.moving_at(twist), self.T_base_sensor, self.T_sensor_base)


class PlacedScan(NamedTuple):
    """A prepared scan on the host, and the sensor's pose. Any thread or process may use it."""

    prepared: PreparedScan
    T_map_sensor: np.ndarray

    def points(self) -> np.ndarray:
        """Return the (N, 3) points, deskewed and in the map frame."""
        return transforms.apply(self.T_map_sensor, self.prepared.deskewed())


class _Earlier(NamedTuple):
    stamp: float
    points: np.ndarray
    times: np.ndarray
    T_base_sensor: np.ndarray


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
        self, points: Any, stamp: float, T_base_sensor: np.ndarray | None, point_times: Any
    ) -> MountedScan:
        """Return the scan, to be deskewed to mid-sweep, where a wrong velocity matters least."""
        T_base_sensor = _IDENTITY if T_base_sensor is None else T_base_sensor
        if self._mounting != T_base_sensor.tobytes():
            self._mounting = T_base_sensor.tobytes()
            self._sieve = self._sieve_for(T_base_sensor)
            self._T_sensor_base = transforms.inverse(T_base_sensor)
        points = as_points(points)[:, :3]
        times = None if point_times is None else _as_times(point_times, len(points))
        first, last = _span(times)
        if max(abs(first), abs(last)) > LONGEST_SWEEP:
            raise InputError(f"point_times must be seconds after the stamp, not {first, last}")
        if self._config.accumulate_scans > 1:
            points, times = self._accumulate(points, stamp, times, T_base_sensor)
            first, last = _span(times)
        cloud = self._sifter.sift(points, times, self._sieve)
        prepared = PreparedScan(cloud, time=(first + last) / 2, duration=last - first)
        return MountedScan(prepared, T_base_sensor, self._T_sensor_base)

    def thinned(self, points: np.ndarray) -> PreparedScan:
        """Return points that are already cropped and deskewed, thinned as a scan is."""
        sieve = Sieve(self._config.max_points, self._config.resolution * _THINNING)
        return PreparedScan(self._sifter.sift(points, None, sieve))

    def _accumulate(
        self, points: Array, stamp: float, times: np.ndarray | None, T_base_sensor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Join the latest scans as one long sweep, which deskewing then straightens."""
        own_times = np.zeros(len(points), np.float32) if times is None else times.copy()
        self._recent.appendleft(_Earlier(stamp, to_host(points).copy(), own_times, T_base_sensor))
        parts = [part for part in self._recent if abs(stamp - part.stamp) < LONGEST_SWEEP]
        joined_points = [self._in_frame_of(T_base_sensor, part) for part in parts]
        joined_times = [part.times + np.float32(part.stamp - stamp) for part in parts]
        return as_points(np.concatenate(joined_points)), np.concatenate(joined_times)

    def _in_frame_of(self, T_base_sensor: np.ndarray, part: _Earlier) -> np.ndarray:
        """Return an earlier scan's points. Several lidars may share one topic."""
        if np.array_equal(part.T_base_sensor, T_base_sensor):
            return part.points
        # Its blind zone and its non-returns lie around its own sensor.
        with np.errstate(all="ignore"):
            is_near = np.linalg.norm(part.points, axis=1) <= self._config.min_range
            moved = transforms.apply(self._T_sensor_base @ part.T_base_sensor, part.points)
        moved[is_near] = np.nan
        return moved

    def _sieve_for(self, T_base_sensor: np.ndarray) -> Sieve:
        config = self._config
        body = body_transform(config.body_box, T_base_sensor) if config.body_box else None
        voxel = config.resolution * _THINNING
        return Sieve(config.max_points, voxel, config.min_range, config.max_range, body=body)


class FreezeDetector:
    """Notices a driver that sends one scan again and again, under fresh stamps."""

    def __init__(self) -> None:
        self._sample = b""
        self._T_odom_base = _IDENTITY  # when that was first seen

    def is_frozen(self, points: Any, T_odom_base: np.ndarray) -> bool:
        points = as_points(points)
        sample = to_host(points[:: len(points) // 61 + 1, :3])
        # Non-returns are alike in any two scans.
        if sample.tobytes() != self._sample or np.count_nonzero(np.abs(sample) > 0) < 9:
            self._sample = sample.tobytes()
            self._T_odom_base = T_odom_base
            return False
        metres, radians = transforms.separation(T_odom_base, self._T_odom_base)
        return metres > _FROZEN_METRES or radians > _FROZEN_RADIANS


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
