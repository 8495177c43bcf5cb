"""Autoware's tiled maps, loaded around the vehicle in the background."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from lidar_detection_py.clouds import files, read_points
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap

METADATA = "pointcloud_map_metadata.yaml"
SEARCHABLE_BYTES = 2**29

Place = tuple[float, ...]  # x and y, or () for the whole map

_RELOAD_AFTER = 20.0  # metres
_RETRY_AFTER = 10  # requests, when a tile could not be read


class TiledMap:
    """The tiles that a metadata file lists, in or below `folder`. For one thread at a time."""

    def __init__(self, metadata: Path, folder: Path, radius: float, voxelise: Voxeliser) -> None:
        names, self._corners, self._size = _read_metadata(metadata)
        candidates = [folder, *sorted(filter(Path.is_dir, folder.iterdir()))]
        homes = [home for home in candidates if any((home / name).exists() for name in names)]
        if not homes:
            raise InputError(f"none of the tiles that {metadata} lists is in {folder}")
        self._files = [homes[0] / name for name in names]
        size = sum(file.stat().st_size for file in self._files if file.exists())
        self.is_searchable = size <= SEARCHABLE_BYTES
        self.problem = ""  # with the tiles last asked for
        files.warm_up()  # the first compressed tile may come in the middle of a drive

        self._radius = radius
        self._voxelise = voxelise
        self._worker = ThreadPoolExecutor(1, "tiles")
        self._job: Future[VoxelMap | None] | None = None
        self._points: dict[int, np.ndarray] = {}  # of each loaded tile
        self._map: VoxelMap | None = None
        self._asked: Place | None = None
        self._requests = 0  # since then

    def around(self, position: np.ndarray | None, wait: bool) -> VoxelMap | None:
        """Return the newest voxels, and start loading those for a position, or for everywhere."""
        if self._job and self._job.done():
            self._finish_job()
        place = () if position is None else tuple(position[:2])
        moved = math.inf
        if self._asked is not None and len(place) == len(self._asked):
            moved = math.dist(place, self._asked)
        self._requests += 1
        if moved > _RELOAD_AFTER or (self.problem and self._requests > _RETRY_AFTER):
            # Nothing can be matched until tiles far from those held are in.
            wait = wait or (self._asked != () and moved > self._radius / 2)
            if wait or not self._job:
                self._asked = place
                self._requests = 0
                self._job = self._worker.submit(self._load, place)
        if wait or self._map is None:
            self._finish_job()
        return self._map

    def _finish_job(self) -> None:
        if self._job:
            self._map = self._job.result()
            self._job = None

    def _load(self, place: Place) -> VoxelMap | None:
        wanted = np.arange(len(self._files))
        if place:
            gaps = np.abs(self._corners + self._size / 2 - place) - self._size / 2
            wanted = wanted[gaps.max(axis=1) <= self._radius]
        points = {tile: self._points[tile] for tile in wanted.tolist() if tile in self._points}
        problem = ""
        for tile in sorted(set(wanted.tolist()) - points.keys()):
            try:
                points[tile] = read_points(self._files[tile])
            except InputError as error:
                problem = str(error)
        is_unchanged = points.keys() == self._points.keys()
        self._points = points
        if is_unchanged and self._map:
            self.problem = problem
            return self._map
        try:
            if not points:
                raise InputError("the map has no tile here")
            corner = np.append(self._corners.min(axis=0), 0)
            return self._voxelise(np.concatenate(list(points.values())), corner)
        except (InputError, MemoryError) as error:
            problem = problem or str(error)
            self._points = {}
            return None
        finally:
            self.problem = problem


def _read_metadata(path: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the tiles' file names, their lowest corners, and their size in x and y."""
    entries = read_yaml(path)
    if "image" in entries:
        raise InputError(f"{path} is a 2D occupancy grid; the map must be a point cloud, as a .pcd")
    malformed = InputError(f"{path} must give x_resolution, y_resolution and [x, y] for each tile")
    try:
        size = np.array([entries.pop(f"{axis}_resolution") for axis in "xy"], float)
        corners = np.array(list(entries.values()), float).reshape(len(entries), 2)
    except (KeyError, TypeError, ValueError):
        raise malformed from None
    if not (entries and np.isfinite(corners).all() and (size > 0).all()):
        raise malformed
    return [str(name) for name in entries], corners, size
