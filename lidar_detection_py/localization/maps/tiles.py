"""Autoware's tiled maps, loaded around the vehicle in the background."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from lidar_detection_py.clouds import read_points
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

METADATA = "pointcloud_map_metadata.yaml"
SEARCHABLE_BYTES = 2**29

_RELOAD_AFTER = 20.0  # metres
_RETRY_AFTER = 50  # requests, when a tile could not be read


class TiledMap:
    """A folder of tiles with the metadata in or beside it. For one thread at a time."""

    def __init__(
        self, path: Path, radius: float, voxelise: Callable[[np.ndarray, np.ndarray], VoxelMap]
    ) -> None:
        places = [path / METADATA, path.resolve().parent / METADATA] if path.is_dir() else [path]
        metadata = next(filter(Path.is_file, places), None)
        if metadata is None:
            raise InputError(f"there is no {METADATA} in or beside {path}")
        entries = read_yaml(metadata)
        try:
            self._size = np.array([entries.pop(f"{axis}_resolution") for axis in "xy"], float)
            self._corners = np.array(list(entries.values()), float).reshape(len(entries), 2)
            if not (entries and np.isfinite(self._corners).all() and (self._size > 0).all()):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{metadata} must give x_resolution, y_resolution and [x, y] for each tile"
            ) from None
        names, home = [str(name) for name in entries], path if path.is_dir() else path.parent
        folders = [home, *sorted(filter(Path.is_dir, home.iterdir()))]
        folder = next((f for f in folders if any((f / name).exists() for name in names)), None)
        if folder is None:
            raise InputError(f"none of the tiles that {metadata} lists is in {home}")
        self._files = [folder / name for name in names]
        size = sum(file.stat().st_size for file in self._files if file.exists())
        self.is_searchable = size <= SEARCHABLE_BYTES
        self.problem = ""  # with the tiles last asked for

        self._radius, self._voxelise = radius, voxelise
        self._worker = ThreadPoolExecutor(1, "tiles")
        self._job: Future[VoxelMap | None] | None = None
        self._points: dict[int, np.ndarray] = {}
        self._grid: VoxelMap | None = None
        self._asked: tuple[float, ...] | None = None  # the position; () for the whole map
        self._requests = 0

    def around(self, position: np.ndarray | None, wait: bool) -> VoxelMap | None:
        """Return the newest voxels, and start loading those for a position, or for everywhere."""
        if self._job and self._job.done():
            self._grid, self._job = self._job.result(), None
        place, asked = () if position is None else tuple(position[:2]), self._asked
        moved = (
            math.dist(place, asked) if asked is not None and len(place) == len(asked) else math.inf
        )
        self._requests += 1
        if moved > _RELOAD_AFTER or (self.problem and self._requests > _RETRY_AFTER):
            # Nothing can be matched until tiles far from those held are in.
            wait = wait or (asked != () and moved > self._radius / 2)
            if wait or not self._job:
                self._asked, self._requests = place, 0
                self._job = self._worker.submit(self._load, place)
        if self._job and (wait or self._grid is None):
            self._grid, self._job = self._job.result(), None
        return self._grid

    def _load(self, place: tuple[float, ...]) -> VoxelMap | None:
        wanted = np.arange(len(self._files))
        if place:
            gaps = np.abs(self._corners + self._size / 2 - place) - self._size / 2
            wanted = wanted[gaps.max(axis=1) <= self._radius]
        points, problem = {}, ""
        for tile in wanted.tolist():
            try:
                points[tile] = (
                    self._points[tile] if tile in self._points else read_points(self._files[tile])
                )
            except ValueError as error:
                problem = str(error)
        unchanged, self._points = points.keys() == self._points.keys(), points
        if unchanged and self._grid:
            self.problem = problem
            return self._grid
        try:
            if not points:
                raise InputError("the map has no tile here")
            corner = np.append(self._corners.min(axis=0), 0)
            return self._voxelise(np.concatenate(list(points.values())), corner)
        except (ValueError, MemoryError) as error:
            problem, self._points = problem or str(error), {}
            return None
        finally:
            self.problem = problem
