"""From points to the pillar features that Autoware's CenterPoint encoders take."""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import as_points
from lidar_detection_py.compute.device import Array, as_array, as_floats, backend_of, choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars.layout import Sweep

_OLDEST_SWEEP = 2.0  # seconds
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Pillars:
    """One frame's pillars, on the device. The next frame overwrites them."""

    padded: Array  # (max_pillars, 32, point_features), zero where unused
    count: int
    dropped: int  # for max_pillars
    index_of_cell: Array  # (rows, columns): the pillar there, or -1
    _backend: Any

    @property
    def features(self) -> Array:
        """The pillars in use, and at least one, since networks refuse an empty batch."""
        return self.padded[: max(self.count, 1)]

    def scatter(self, encoded: Any) -> Array:
        """Spread (pillars, C) or (pillars, 1, C) over a zero (1, C, rows, columns) canvas."""
        encoded = as_array(encoded)
        if encoded.ndim < 2 or encoded.shape[1:-1] not in ((), (1,)) or len(encoded) < self.count:
            raise InputError(f"the encoder gave shape {encoded.shape} for {self.count} pillars")
        return self._backend.scatter(encoded.reshape(len(encoded), -1), self.index_of_cell)


class Pillarizer:
    """Joins each cloud with the ones before it, and sorts them into pillars."""

    def __init__(self, config: DetectorConfig, device: str = "auto") -> None:
        self.config, self.device = config, choose_device(device)
        self._backend = backend_of(__package__, self.device).Backend(config)
        self._past: collections.deque[tuple[float, np.ndarray, Array]] = collections.deque(
            maxlen=config.past_sweeps
        )

    def __call__(
        self,
        points: Any,
        stamp: float | None = None,
        T_world_sensor: ArrayLike | None = None,
        T_target_sensor: ArrayLike | None = None,
        intensity: Any = None,
    ) -> Pillars:
        """Earlier clouds join only where they and this one came with a stamp and a pose."""
        T_now = (
            _IDENTITY
            if T_target_sensor is None
            else transforms.checked(T_target_sensor, "T_target_sensor")
        )
        sweeps = [Sweep(self._pack(points, intensity), T_now, 0.0)]
        if stamp is None or T_world_sensor is None:
            self._past.clear()
        else:
            if not math.isfinite(stamp):
                raise InputError(f"the stamp must be finite, not {stamp}")
            pose = transforms.checked(T_world_sensor, "T_world_sensor")
            T_target_world, total = T_now @ transforms.inverse(pose), len(sweeps[0].points)
            for then, earlier_pose, earlier in self._past:
                total += len(earlier)
                if not 0 < stamp - then <= _OLDEST_SWEEP or total > self.config.cloud_capacity:
                    break
                sweeps.append(Sweep(earlier, T_target_world @ earlier_pose, stamp - then))
            self._past.appendleft((stamp, pose, sweeps[0].points))
        padded, index_of_cell, occupied = self._backend.gather(sweeps)
        count = min(occupied, self.config.max_pillars)
        return Pillars(padded, count, occupied - count, index_of_cell, self._backend)

    def _pack(self, points: Any, intensity: Any) -> Array:
        xyz, capacity = as_points(points), self.config.cloud_capacity
        if len(xyz) > capacity:
            raise InputError(
                f"the cloud has {len(xyz):,} points, and cloud_capacity is {capacity:,}"
            )
        if self.config.point_features < 11 or not len(xyz):
            return self._backend.pack(xyz, None)
        if intensity is None and xyz.shape[1] > 3:
            intensity = xyz[:, 3]
        if intensity is None or len(intensity) != len(xyz):
            raise InputError("a model with 11 point features needs an intensity for each point")
        return self._backend.pack(xyz, as_floats(intensity, "intensity"))
