"""Writing a map, as one file or as Autoware's tiles, and the files beside it."""

import contextlib
import itertools
import os
from pathlib import Path

import numpy as np
import yaml

from lidar_detection_py.clouds import files, write_pcd
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import written_whole
from lidar_detection_py.localization.maps.tiles import METADATA
from lidar_detection_py.mapping.build import BuiltMap
from lidar_detection_py.mapping.picture import write_picture
from lidar_detection_py.recordings.trajectories import frame_comment, tum_line

_WRITTEN_SUFFIXES = (".pcd", ".ply")


def check_new(path: Path) -> None:
    """Raise InputError unless a map can be written under this name, and replaces nothing."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists; choose another name")
    suffix = path.suffix.lower()
    if suffix in files.SUFFIXES and suffix not in _WRITTEN_SUFFIXES:
        raise InputError(f"{path} must end in .pcd or .ply, or name a folder for tiles")


def write_all(path: Path, built: BuiltMap, tile_size: float) -> dict[str, Path]:
    """Write the map, its poses, its picture and any grid: all of them, or none.

    Returns:
        The files beside the map, by their suffixes.
    """
    suffixes = [".tum", ".png", ".pgm", ".yaml"] if built.grid else [".tum", ".png"]
    beside = _free_names(path, suffixes)
    with contextlib.ExitStack() as stack:
        drafts = {key: stack.enter_context(written_whole(file)) for key, file in beside.items()}
        placements = built.survey.placements.values()
        lines = (tum_line(placement.nanoseconds, placement.at_stamp()) for placement in placements)
        drafts[".tum"].write_text(frame_comment(built.frame) + "".join(lines), "utf-8")
        write_picture(drafts[".png"], built)
        if built.grid:
            built.grid.write(drafts[".pgm"], drafts[".yaml"])
        write_map(path, built.points, tile_size)
    return beside


def _free_names(path: Path, suffixes: list[str]) -> dict[str, Path]:
    """Return names like the map's. They are numbered if one is taken, as by the given poses."""
    stem = path.stem if path.suffix.lower() in _WRITTEN_SUFFIXES else path.name
    stems = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
    choices = ({suffix: path.with_name(name + suffix) for suffix in suffixes} for name in stems)
    return next(names for names in choices if not any(map(os.path.lexists, names.values())))


def write_map(path: Path, points: np.ndarray, tile_size: float) -> None:
    """Write (N, 3) points whole or not at all: as a .pcd or .ply, or else as a folder of tiles."""
    check_new(path)
    with written_whole(path) as draft:
        if path.suffix.lower() in _WRITTEN_SUFFIXES:
            write_pcd(draft, points)
        else:
            write_tiles(draft, points, tile_size)


def write_tiles(folder: Path, points: np.ndarray, size: float) -> None:
    """Write Autoware's layout: tiles of `size` metres in pointcloud_map, and metadata beside it."""
    (folder / "pointcloud_map").mkdir(parents=True)
    cells = np.floor(points[:, :2] / size).astype(np.int64)
    order = np.lexsort(cells.T)
    starts = np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1
    entries: dict[str, object] = {"x_resolution": size, "y_resolution": size}
    for members in np.split(order, starts):
        x, y = cells[members[0]].tolist()
        name = f"tile_{x}_{y}.pcd"
        write_pcd(folder / "pointcloud_map" / name, points[members])
        corner = (float(x * size), float(y * size))
        entries[name] = [int(value) if value.is_integer() else value for value in corner]
    metadata = yaml.safe_dump(entries, default_flow_style=None, sort_keys=False)
    (folder / METADATA).write_text(metadata, "utf-8")
