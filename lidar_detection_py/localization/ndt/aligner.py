"""Aligning any scan with a map, with no state between scans."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.clouds.cpu import bounds
from lidar_detection_py.clouds.sieve import sifter_for
from lidar_detection_py.compute.device import Device, to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.maps.sources import voxelise_file
from lidar_detection_py.localization.maps.voxel_map import Voxeliser
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import WIDE, Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan

_DENSE = 8  # times max_points: a plain sample of so many would be mostly nearby ground
_FAR_FROM_SENSOR = 100.0  # metres


class Ndt:
    """A map that scans are aligned with. For one thread at a time.

    Args:
        map_points: (N, 3) points, or the path of a point file.
        config: The settings; by default those of `NdtConfig()`.
        device: "auto", "cuda" or "cpu".
    """

    def __init__(
        self, map_points: Any, config: NdtConfig | None = None, device: str = "auto"
    ) -> None:
        config = config or NdtConfig()
        self._device = Device.choose(device)
        self.device = self._device.name
        self._matcher = Matcher(config, self.device)
        self._sifter = sifter_for(self.device)
        self._voxelise = Voxeliser(config.resolution, self.device)
        self._sampling = Sieve(config.max_points)
        self._thinning = Sieve(config.max_points, voxel=config.resolution / 4)
        self.set_map(map_points)

    @property
    def config(self) -> NdtConfig:
        """The settings in use. `configure` changes them."""
        return self._matcher.config

    def set_map(self, map_points: Any) -> None:
        """Replace the map with points or a point file. If that fails, the old map stays."""
        if isinstance(map_points, str | os.PathLike):
            self.map = voxelise_file(Path(map_points), self._voxelise)
        else:
            self.map = self._voxelise(map_points)

    def configure(self, *, epsilon: float | None = None, max_iterations: int | None = None) -> None:
        """Change when alignment stops. A setting that is left out keeps its value."""
        changes = {"epsilon": epsilon, "max_iterations": max_iterations}
        given = {name: value for name, value in changes.items() if value is not None}
        self._matcher.config = self.config.updated(given)

    def align(self, points: Any, guess: ArrayLike | None = None) -> Fit:
        """Align a scan with the map, from up to about 3 m and 30° off.

        Args:
            points: (N, 3) or wider, on the host or the GPU. They are not cropped. Past
                `max_points`, an even sample of them is aligned.
            guess: T_map_scan to start from; by default the identity.

        Returns:
            The pose, whether it converged, and its score and covariance.
        """
        T = np.eye(4) if guess is None else transforms.checked(guess, "the guess")
        with self._device.working_on(points):
            scan, T_scan_centre = self._prepare(points)
            if T_scan_centre is None:
                return self._matcher.align(self.map, scan, T)
            return _uncentred(self._matcher.align(self.map, scan, T @ T_scan_centre), T_scan_centre)

    def align_batch(self, points: Any, guesses: ArrayLike) -> list[Fit]:
        """As `align`, from each of (N, 4, 4) guesses at once, and always from coarse to fine."""
        Ts = transforms.checked(guesses, "the guesses", stacked=True)
        schedule = WIDE, self.config.max_iterations, self.config.max_points
        with self._device.working_on(points):
            scan, T_scan_centre = self._prepare(points)
            if T_scan_centre is None:
                return self._matcher.align_batch(self.map, scan, Ts, *schedule)
            fits = self._matcher.align_batch(self.map, scan, Ts @ T_scan_centre, *schedule)
            return [_uncentred(fit, T_scan_centre) for fit in fits]

    def _prepare(self, points: Any) -> tuple[PreparedScan, np.ndarray | None]:
        """Sift a scan. One in far-off coordinates is centred, and then comes with T_scan_centre."""
        points = as_points(points)
        sieve = self._sampling if len(points) <= _DENSE * self._sampling.most else self._thinning
        extent = bounds(to_host(points[:: len(points) // 64 + 1]))
        low, high = extent.tolist()
        distance = max(max(low), -min(high))
        if not _FAR_FROM_SENSOR < distance < np.inf:
            return PreparedScan(self._sifter.sift(points, None, sieve)), None
        centre = extent.mean(axis=0)
        cloud = self._sifter.sift(points, None, dataclasses.replace(sieve, centre=centre))
        return PreparedScan(cloud), transforms.from_xyz_rpy(*centre)


def _uncentred(fit: Fit, T_scan_centre: np.ndarray) -> Fit:
    return dataclasses.replace(fit, T_map_scan=fit.T_map_scan @ transforms.inverse(T_scan_centre))
