"""Aligning a scan with a map by the normal distributions transform."""

import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import Sieve, as_points, read_points
from lidar_detection_py.clouds.cpu import bounds
from lidar_detection_py.compute.device import callers_stream, to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.fit import Fit
from lidar_detection_py.localization.matcher import WIDE, Matcher

_DENSE = 8  # times max_points: a plain sample of so many would be mostly nearby ground
_FAR_FROM_SENSOR = 100.0  # metres


class Ndt:
    """A map that scans are aligned with. For one thread at a time."""

    def __init__(
        self, map_points: Any, config: NdtConfig | None = None, device: str = "auto"
    ) -> None:
        self._matcher = Matcher(config or NdtConfig(), device)
        self._whole = Sieve(self.config.max_points)
        self._thinning = Sieve(self.config.max_points, voxel=self.config.resolution / 4)
        self.device = self._matcher.device
        self.set_map(map_points)

    @property
    def config(self) -> NdtConfig:
        return self._matcher.config

    def set_map(self, map_points: Any) -> None:
        """Replace the map with an array or a file. If that fails, the old map stays."""
        is_file = isinstance(map_points, str | os.PathLike)
        self._matcher.grid = self._matcher.voxelise(
            read_points(map_points) if is_file else map_points
        )

    def configure(self, *, epsilon: float | None = None, max_iterations: int | None = None) -> None:
        changes = {"epsilon": epsilon, "max_iterations": max_iterations}
        given = {name: value for name, value in changes.items() if value is not None}
        self._matcher.config = self.config.updated(given)

    def align(self, points: Any, guess: ArrayLike | None = None) -> Fit:
        """Align the points uncropped, from a T_map_scan. Past `max_points`, an even sample does."""
        T = np.eye(4) if guess is None else transforms.checked(guess, "the guess")
        with callers_stream(points):
            centre = self._load(points)
            if centre is None:
                return self._matcher.align(T)
            return _moved(self._matcher.align(T @ centre), centre)

    def align_batch(self, points: Any, guesses: ArrayLike) -> list[Fit]:
        """Align from each of (N, 4, 4) guesses at once, coarse to fine."""
        Ts = transforms.checked(guesses, "the guesses", stacked=True)
        stages = self._matcher.stages(WIDE, self.config.max_iterations, self.config.max_points)
        with callers_stream(points):
            centre = self._load(points)
            if centre is None:
                return self._matcher.run(Ts, stages)
            return [_moved(fit, centre) for fit in self._matcher.run(Ts @ centre, stages)]

    def _load(self, points: Any) -> np.ndarray | None:
        """Sift the scan. If it is in far-off coordinates, return T_scan_centre for its middle."""
        points = as_points(points)
        extent = bounds(to_host(points[:: len(points) // 64 + 1]))
        sieve = self._whole if len(points) <= _DENSE * self._whole.most else self._thinning
        low, high = extent.tolist()
        if not _FAR_FROM_SENSOR < max(max(low), -min(high)) < np.inf:
            self._matcher.backend.sifter.sift(points, None, sieve)
            return None
        centre = extent.mean(axis=0)
        self._matcher.backend.sifter.sift(points, None, dataclasses.replace(sieve, centre=centre))
        return transforms.from_xyz_rpy(*centre)


def _moved(fit: Fit, T_scan_centre: np.ndarray) -> Fit:
    return dataclasses.replace(fit, T_map_scan=fit.T_map_scan @ transforms.inverse(T_scan_centre))
