"""Reading and writing point files. The formats themselves are in `formats`."""

import importlib
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from lidar_detection_py.clouds.formats import lzf
from lidar_detection_py.clouds.formats.fields import Fields, Request
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import written_whole

MAX_FILE_POINTS = 500_000_000

_FORMATS = {
    ".bin": "raw",
    ".las": "las",
    ".laz": "las",
    ".npy": "npy",
    ".pcd": "pcd",
    ".ply": "ply",
    ".pts": "xyz",
    ".xyz": "xyz",
    ".xyzn": "xyz",
    ".xyzrgb": "xyz",
    ".asc": "xyz",
    ".csv": "xyz",
    ".txt": "xyz",
}
# What counts as points in a folder. Plain text there is more often times, poses or labels.
SUFFIXES = tuple(suffix for suffix in _FORMATS if suffix not in (".asc", ".csv", ".txt"))

_BLOCK_POINTS = 65_536


def read_points(
    path: str | os.PathLike[str], columns: int | None = None, max_points: int = MAX_FILE_POINTS
) -> np.ndarray:
    """Read the points of a PCD, PLY, LAS, LAZ, XYZ text, .npy or .bin file.

    Args:
        path: The file. Its suffix gives the format.
        columns: The floats in each row of a .bin file that is neither KITTI's nor nuScenes'.
            A name such as map.6columns.bin states them too, and comes first.
        max_points: A file with more is refused before it is read.

    Returns:
        The finite points as (N, 3): float32, unless the file is more precise.

    Raises:
        InputError: The file is missing, malformed, cut short or ambiguous.
    """
    request = Request(max_points, positions_only=True, columns=columns)
    return _finite_rows(_read(Path(path), request)["positions"])


def read_fields(
    path: str | os.PathLike[str], columns: int | None = None, max_points: int = MAX_FILE_POINTS
) -> Fields:
    """Read every row of a point file, finite or not. The arguments are those of `read_points`.

    Returns:
        "positions" as (N, 3), and each other field of one number as (N,), named in lower case.
    """
    return _read(Path(path), Request(max_points, positions_only=False, columns=columns))


def write_pcd(path: str | os.PathLike[str], points: np.ndarray) -> None:
    """Write a binary .pcd or .ply file, whole or not at all.

    Args:
        path: The file. Its suffix gives the format.
        points: (N, 3). They are stored as float32 if they are that, and otherwise as float64.

    Raises:
        OSError: The file cannot be written, as on a full disk. `path` is then as it was.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".pcd", ".ply"):
        raise InputError(f"{path} must end in .pcd or .ply")
    points = to_host(points)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"the points' shape must be (N, 3), not {points.shape}")
    points = np.ascontiguousarray(points, "<f4" if points.dtype == np.float32 else "<f8")
    with written_whole(path) as draft, draft.open("wb") as file:
        _format(suffix).write(file, points)


def warm_up() -> None:
    """Compile what reading may need, for a program that opens files while it must keep time."""
    lzf.warm_up()


def _format(suffix: str) -> ModuleType:
    """Import a format when it is needed, since laspy and pyproj are slow to load."""
    return importlib.import_module(f"lidar_detection_py.clouds.formats.{_FORMATS[suffix]}")


def _read(path: Path, request: Request) -> Fields:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"{path} is not a point file: it must end in {', '.join(_FORMATS)}")
    reader = _format(suffix)
    try:
        return reader.read(path, request)
    except (OSError, InputError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _finite_rows(points: np.ndarray) -> np.ndarray:
    """Move the finite rows to the front, so that a large map is not copied, and return them."""
    kept = 0
    for start in range(0, len(points), _BLOCK_POINTS):
        block = points[start : start + _BLOCK_POINTS]
        finite = np.isfinite(block)
        if not finite.all():
            block = block[finite[:, 0] & finite[:, 1] & finite[:, 2]]
        points[kept : kept + len(block)] = block
        kept += len(block)
    return points[:kept]
