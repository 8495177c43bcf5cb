"""Opening a map, given as points, a point file or a folder."""

import os
from pathlib import Path
from typing import Any

from lidar_detection_py.clouds import read_points
from lidar_detection_py.clouds.files import SUFFIXES
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.maps.tiles import METADATA, TiledMap
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap


def open_map(source: Any, voxelise: Voxeliser, tile_radius: float) -> VoxelMap | TiledMap:
    if isinstance(source, VoxelMap | TiledMap):
        return source
    if not isinstance(source, str | os.PathLike):
        return voxelise(source)
    path = Path(source)
    if path.suffix.lower() == ".yaml":
        return TiledMap(path, path.parent, tile_radius, voxelise)
    if path.is_dir():
        for metadata in (path / METADATA, path.resolve().parent / METADATA):
            if metadata.is_file():
                return TiledMap(metadata, path, tile_radius, voxelise)
        path = _only_point_file(path)
    return voxelise_file(path, voxelise)


def map_files(path: Path) -> list[Path]:
    """Return every file that `open_map` may read for this path."""
    is_metadata = path.suffix.lower() == ".yaml"
    if not is_metadata and not path.is_dir():
        return [path]
    folder = path.parent if is_metadata else path
    metadata = [path] if is_metadata else [path / METADATA, path.resolve().parent / METADATA]
    nearby = sorted([*folder.glob("*"), *folder.glob("*/*")])
    return metadata + [file for file in nearby if file.suffix.lower() in SUFFIXES]


def voxelise_file(path: Path, voxelise: Voxeliser) -> VoxelMap:
    points = read_points(path)
    try:
        return voxelise(points)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _only_point_file(folder: Path) -> Path:
    """Return the map in a folder that has no metadata, such as Autoware's sample maps."""
    files = sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
    if len(files) == 1:
        return files[0]
    # Several may be tiles, versions of one map, or scans in their own frames.
    found = f"{len(files)} point files; name one" if files else "no point file"
    raise InputError(f"there is no {METADATA} in or beside {folder}, and it holds {found}")
