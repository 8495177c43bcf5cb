"""The map as NDT sees it: hashed voxels of four sizes around a float64 origin."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lidar_detection_py.clouds.cpu import bounds
from lidar_detection_py.clouds.files import MAX_FILE_POINTS
from lidar_detection_py.compute.device import Array, as_floats, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.layout import (
    AXIS_BITS,
    BIAS,
    FRACTION_BITS,
    MEAN,
    NORMAL,
    SHAPING,
)

_FEWEST_VOXELS = 3
_OFFSET = 0.2617  # cells: keeps floors and walls at round coordinates away from voxel edges
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class VoxelMap:
    origin: np.ndarray
    resolution: float
    slots: Array
    voxels: Array

    @classmethod
    def of(
        cls,
        points: Any,
        resolution: float,
        build: Callable[[np.ndarray, np.ndarray], tuple[Array, Array]],
        corner: np.ndarray | None = None,
    ) -> "VoxelMap":
        """Voxelise points. Maps with the same `corner` share their voxels' edges."""
        points = as_floats(to_host(points), "map points", 3, MAX_FILE_POINTS)
        extent = bounds(points)
        if not np.isfinite(extent).all():
            raise InputError("the map has no points")
        origin = (extent[0] if corner is None else corner) - _OFFSET * resolution
        if (span := np.abs(extent - origin).max()) >= (BIAS - 2) * resolution:
            raise InputError(
                f"the map spans {span:.3g} m, and at a resolution of {resolution:g} m the limit "
                f"is {BIAS * resolution:,.0f} m; look for stray points"
            )
        if (
            points.dtype == np.float32
            and (step := np.spacing(np.abs(extent).max(), dtype="f4")) > 0.02
        ):
            _log.warning("The map is float32 and so far out that it is rounded to %.2f m", step)
        placement = np.append(origin, 2**FRACTION_BITS / resolution)
        grid = cls(origin, resolution, *build(points, placement))
        if int(grid._is_fine(grid.slots).sum()) < _FEWEST_VOXELS:
            raise InputError(
                f"the map is too sparse: at a resolution of {resolution:g} m, a voxel needs a "
                f"density of {SHAPING[0, 0]:g} points; raise resolution or use a denser map"
            )
        return grid

    @functools.cached_property
    def on_host(self) -> "VoxelMap":
        return VoxelMap(self.origin, self.resolution, to_host(self.slots), to_host(self.voxels))

    @functools.cached_property
    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """The fine voxels' means in the map frame and their normals, in a repeatable order."""
        slots = self.slots[self._is_fine(self.slots)]
        slots = slots[slots[:, 0].argsort()]
        keys, voxels = to_host(slots[:, 0]), to_host(self.voxels[slots[:, 1]])
        cells = (keys[:, None] >> AXIS_BITS * np.arange(2, -1, -1)) % 2**AXIS_BITS - BIAS
        means = self.origin + (cells + voxels[:, MEAN : MEAN + 3]) * self.resolution
        return means, voxels[:, NORMAL : NORMAL + 3].copy()

    @staticmethod
    def _is_fine(slots: Array) -> Array:
        return (slots[:, 1] >= 0) & (slots[:, 0] < 2 ** (3 * AXIS_BITS))
