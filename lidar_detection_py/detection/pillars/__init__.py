"""From points to the pillar features that CenterPoint's encoders take."""

import collections
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.clouds.sieve import body_transform
from lidar_detection_py.compute.device import (
    Array,
    ArrayInput,
    Device,
    PointsInput,
    as_array,
    as_floats,
    gpu_of,
)
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars.layout import INTAKE, Backend, Packed, Sweep

_OLDEST_SWEEP = 2.0  # seconds
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Pillars:
    """One frame's pillars, on the device. The next frame overwrites them.

    Attributes:
        padded: (max_pillars, points_per_pillar, features), zero where unused.
        index_of_cell: (rows, columns): the index of the pillar in each cell, or -1.
    """

    padded: Array
    index_of_cell: Array
    _wait: Callable[[], int]  # until they are complete. It gives the number of occupied cells.
    _backend: Backend
    _device: Device

    @functools.cached_property
    def _occupied(self) -> int:
        with self._device.as_current():
            return self._wait()

    def wait(self) -> None:
        """Return when the device has made them. Only pillars made without `wait` need this."""
        _ = self._occupied

    @property
    def count(self) -> int:
        """The number of pillars in use."""
        return min(self._occupied, len(self.padded))

    @property
    def dropped(self) -> int:
        """The number of pillars dropped because of `max_pillars`."""
        return self._occupied - self.count

    @property
    def features(self) -> Array:
        """The pillars in use, and at least one, since networks refuse an empty batch."""
        return self.padded[: max(self.count, 1)]

    def scatter(self, encoded: ArrayInput) -> Array:
        """Spread (pillars, C) or (pillars, 1, C) over a zero (1, C, rows, columns) canvas."""
        rows = as_array(encoded)
        if rows.ndim < 2 or rows.shape[1:-1] not in ((), (1,)) or len(rows) < self.count:
            raise InputError(f"the encoder gave shape {rows.shape} for {self.count} pillars")
        with self._device.working_on(rows):
            return self._backend.scatter(rows.reshape(len(rows), -1), self.index_of_cell)


class _PastCloud(NamedTuple):
    stamp: float
    T_world_sensor: np.ndarray
    cloud: Packed


class Pillarizer:
    """Joins each cloud with the ones before it, and sorts them into pillars.

    Args:
        config: The model's grid, features and sweeps.
        device: "auto", "cuda" or "cpu".
    """

    def __init__(self, config: DetectorConfig, device: str = "auto") -> None:
        self.config = config
        self._device = Device.choose(device)
        self.device = self._device.name
        self._backend: Backend = self._device.backend(__package__).Backend(config)
        self._past = collections.deque[_PastCloud](maxlen=config.past_sweeps)  # newest first
        self._features = config.feature_names
        self._intake = np.zeros(1, INTAKE)
        self._intake["body"] = (0, 0, 0, 2)  # no point is inside
        self._intake["min_squared_range"] = config.min_range**2
        self._intake["intensity_scale"] = config.intensity_scale
        self._intake["tanh_intensity"] = "intensity" in config.tanh_features
        self._intake["tanh_elongation"] = "elongation" in config.tanh_features

    def __call__(
        self,
        points: PointsInput,
        stamp: float | None = None,
        T_world_sensor: ArrayLike | None = None,
        T_target_sensor: ArrayLike | None = None,
        intensity: ArrayInput | None = None,
        elongation: ArrayInput | None = None,
        T_base_sensor: ArrayLike | None = None,
        wait: bool = True,
    ) -> Pillars:
        """Return the pillars of a cloud. The other arguments are those of `Detector.detect`.

        Without `wait`, a GPU may still be at work, on the current stream. Call the pillars'
        `wait`, or read their `count`, on that stream and before the next frame.
        """
        T_target = transforms.checked_or(T_target_sensor, "T_target_sensor", _IDENTITY)
        T_base = transforms.checked_or(T_base_sensor, "T_base_sensor", T_target)
        with self._device.as_current():
            cloud = self.pack(as_points(points), intensity, elongation, T_base)
            pillars = self.gather(cloud, stamp, T_world_sensor, T_target)
        if wait:
            pillars.wait()
        return pillars

    def pack(
        self,
        rows: Array,
        intensity: ArrayInput | None,
        elongation: ArrayInput | None,
        T_base_sensor: np.ndarray,
    ) -> Packed:
        """The first half of a call: start to copy a cloud. Its rows and transform are checked."""
        self._device.check(gpu_of(rows))
        capacity = self.config.cloud_capacity
        if len(rows) > capacity:
            raise InputError(
                f"the cloud has {len(rows):,} points, and cloud_capacity is {capacity:,}"
            )
        intensities = self._attribute("intensity", intensity, rows, column=3)
        if intensities is None and "intensity" in self._features and len(rows):
            raise InputError("this model needs an intensity for each point")
        # Few lidars measure elongation, and it is near zero on solid things.
        elongations = self._attribute("elongation", elongation, rows, column=4)
        if self.config.body_box:
            self._intake["body"] = body_transform(self.config.body_box, T_base_sensor)
        return self._backend.pack(rows, intensities, elongations, self._intake)

    def gather(
        self,
        cloud: Packed,
        stamp: float | None,
        T_world_sensor: ArrayLike | None,
        T_target_sensor: np.ndarray,
    ) -> Pillars:
        """The second half of a call, without `wait`: make pillars of the cloud last packed."""
        sweeps = [Sweep(cloud, T_target_sensor, 0.0)]
        if stamp is None or T_world_sensor is None:
            self._past.clear()
        else:
            sweeps += self._join_past(sweeps[0], stamp, T_world_sensor)
        return Pillars(*self._backend.gather(sweeps), self._backend, self._device)

    def _join_past(self, newest: Sweep, stamp: float, T_world_sensor: ArrayLike) -> list[Sweep]:
        """Return the earlier sweeps that go with the newest, and keep it for later frames."""
        if not math.isfinite(stamp):
            raise InputError(f"the stamp must be finite, not {stamp}")
        T_world_sensor = transforms.checked(T_world_sensor, "T_world_sensor")
        T_target_world = newest.T_target_sensor @ transforms.inverse(T_world_sensor)
        sweeps = []
        total = len(newest.cloud.points)
        for past in self._past:
            total += len(past.cloud.points)
            lag = stamp - past.stamp
            if not 0 < lag <= _OLDEST_SWEEP or total > self.config.cloud_capacity:
                break
            sweeps.append(Sweep(past.cloud, T_target_world @ past.T_world_sensor, lag))
        self._past.appendleft(_PastCloud(stamp, T_world_sensor, newest.cloud))
        return sweeps

    def _attribute(
        self, name: str, given: ArrayInput | None, rows: Array, column: int
    ) -> Array | None:
        """Return a number for each point, or None if the cloud lacks it or the model ignores it."""
        if name not in self._features or not len(rows):
            return None
        if given is None:
            return rows[:, column] if column < rows.shape[1] else None
        values = as_floats(given, name)
        if len(values) != len(rows):
            raise InputError(f"{name} has {len(values):,} numbers for {len(rows):,} points")
        self._device.check(gpu_of(values))
        return values
