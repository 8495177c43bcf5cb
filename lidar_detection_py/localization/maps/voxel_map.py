"""The map as NDT sees it: hashed voxels of four sizes around a float64 origin."""

import dataclasses
import functools
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.clouds.cpu import bounds
from lidar_detection_py.clouds.files import MAX_FILE_POINTS
from lidar_detection_py.compute.device import Array, as_floats, backend_of, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.maps.ground import ground_poses
from lidar_detection_py.localization.maps.layout import (
    AXIS_BITS,
    BIAS,
    COARSE_SHAPING,
    FINE_SHAPING,
    FRACTION_BITS,
    RECIPE,
    SLOT,
    VOXEL,
)
from lidar_detection_py.localization.maps.walls import is_upright

_FEWEST_VOXELS = 3
_MOST_SAMPLED = 400_000
_OFFSET = 0.2617  # cells: keeps floors and walls at round coordinates away from voxel edges
_log = logging.getLogger(__name__)


class Surface(NamedTuple):
    """The finest voxels, in the map frame."""

    means: np.ndarray
    normals: np.ndarray


@dataclass(frozen=True, eq=False)
class VoxelMap:
    """Never changes, so any thread may read it."""

    origin: np.ndarray
    resolution: float  # the finest voxel's edge, in metres
    slots: Array  # the hash table. On the GPU, these two are the bytes of their structs.
    voxels: Array
    # Some of the points, as float32 from the origin, since voxels are too coarse for some uses.
    sample: np.ndarray | None = None

    @functools.cached_property
    def on_host(self) -> "VoxelMap":
        slots = to_host(self.slots).view(SLOT).reshape(-1)
        voxels = to_host(self.voxels).view(VOXEL).reshape(-1)
        return VoxelMap(self.origin, self.resolution, slots, voxels)

    @functools.cached_property
    def surface(self) -> Surface:
        """The finest voxels, in an order that is the same on every run and device."""
        slots = self.on_host.slots
        slots = slots[(slots["index"] >= 0) & (slots["key"] < 2 ** (3 * AXIS_BITS))]
        slots = slots[slots["key"].argsort()]
        voxels = self.on_host.voxels[slots["index"]]
        cells = (slots["key"][:, None] >> AXIS_BITS * np.arange(2, -1, -1)) % 2**AXIS_BITS - BIAS
        means = self.origin + (cells + voxels["mean"]) * self.resolution
        return Surface(means, voxels["normal"].copy())

    @functools.cached_property
    def upright_sample(self) -> np.ndarray:
        """The sample's points on walls, poles and furniture."""
        assert self.sample is not None
        return self.sample[is_upright(self.sample)]

    def shown_points(self) -> np.ndarray:
        """Return (N, 3) points to look at: those of upright things, and the mean of each voxel.

        Floors and ceilings stay sparse, so that they hide nothing.
        """
        return np.concatenate([self.surface.means, self.upright_sample + self.origin])

    @functools.cached_property
    def sample_trees(self) -> tuple[KDTree, KDTree]:
        """The sample, for finding nearest points in space and in plan."""
        assert self.sample is not None
        return (
            KDTree(self.sample, balanced_tree=False),
            KDTree(self.sample[:, :2], balanced_tree=False),
        )

    @functools.cached_property
    def ground(self) -> np.ndarray:
        """(N, 4, 4) poses on the level surfaces, from which a search starts."""
        return ground_poses(*self.surface, self.origin, self.resolution)


class Builder(Protocol):
    """The contract of cpu.py and cuda.py. Any thread may call it."""

    def build(self, points: np.ndarray, recipe: np.ndarray) -> tuple[Array, Array, int]:
        """Return the slots, the voxels, and how many of those are of the finest level."""


class Voxeliser:
    """Makes voxel maps of one resolution on one device."""

    def __init__(self, resolution: float, device: str) -> None:
        self.resolution = resolution
        self._builder: Builder = backend_of(__package__, device).Builder()

    def __call__(self, points: Any, corner: np.ndarray | None = None) -> VoxelMap:
        """Voxelise (N, 3) points. Maps with the same `corner` share their voxels' edges."""
        points = as_floats(to_host(points), "map points", 3, MAX_FILE_POINTS)
        extent = bounds(points)
        if not np.isfinite(extent).all():
            raise InputError("the map has no points")
        origin = (extent[0] if corner is None else corner) - _OFFSET * self.resolution
        span = np.abs(extent - origin).max()
        if span >= (BIAS - 2) * self.resolution:
            raise InputError(
                _units_problem(points)
                or f"the map spans {span:.3g} m, and at a resolution of {self.resolution:g} m the "
                f"limit is {BIAS * self.resolution:,.0f} m; look for stray points"
            )
        rounding = np.spacing(np.abs(extent).max(), dtype="f4")
        if points.dtype == np.float32 and rounding > 0.02:
            _log.warning("The map is float32 and so far out that it is rounded to %.2f m", rounding)

        voxel_map, fine_voxels = self.build(points, origin, FINE_SHAPING)
        # A dense map in millimetres has a few voxels by chance.
        if fine_voxels < len(points) / 1000 and (problem := _units_problem(points)):
            raise InputError(problem)
        if fine_voxels < _FEWEST_VOXELS:
            raise InputError(
                f"the map is too sparse: at a resolution of {self.resolution:g} m, a voxel needs a "
                f"density of {FINE_SHAPING['fewest_points']:g} points; raise resolution or use a "
                "denser map"
            )
        sample = points[:: len(points) // _MOST_SAMPLED + 1, :3]
        return dataclasses.replace(voxel_map, sample=_offsets(sample, origin))

    def build(self, points: np.ndarray, origin: np.ndarray, fine: np.void) -> tuple[VoxelMap, int]:
        """Voxelise points that need no checks. Return the map and its count of finest voxels."""
        steps_per_metre = 2**FRACTION_BITS / self.resolution
        recipe = np.array([(origin, steps_per_metre, fine, COARSE_SHAPING)], RECIPE)
        slots, voxels, fine_voxels = self._builder.build(points, recipe)
        return VoxelMap(origin, self.resolution, slots, voxels), fine_voxels


def _offsets(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    offsets = np.empty(points.shape, np.float32)
    for axis in range(3):  # NumPy is slow over rows of three
        np.subtract(points[:, axis], origin[axis : axis + 1], out=offsets[:, axis])
    return offsets[np.isfinite(offsets.sum(axis=1))]


def _units_problem(points: np.ndarray) -> str:
    """Return why the map cannot be in metres, if it cannot."""
    sample = points[:: len(points) // 100_000 + 1, :3]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) < 100:
        return ""
    # Stray points are left out. No site is both so wide and so high.
    width, depth, height = np.ptp(np.percentile(sample, (1, 99), axis=0), axis=0)
    if min(width, depth) < 1000 or height < 200:
        return ""
    return (
        f"the map measures {width:,.0f} x {depth:,.0f} x {height:,.0f}, so its units seem to be "
        "millimetres or centimetres; scale it to metres"
    )
