"""Point files: PCD and PLY through Open3D, .npy and KITTI's .bin through NumPy."""

import os
import re
import tokenize
from pathlib import Path

import numpy as np

from lidar_detection_py.core.errors import InputError

SUFFIXES = (".bin", ".npy", ".pcd", ".ply")
MAX_FILE_POINTS = 500_000_000

_HEADER_BYTES = 16_384
_COUNT = re.compile(rb"^(?:POINTS|element vertex)[ \t]+(\d+)", re.MULTILINE)
_BODY = re.compile(rb"^(?:DATA[ \t]+\w+|end_header)[ \t\r]*\n", re.MULTILINE)
_PLY_BYTES = {
    **dict.fromkeys([b"char", b"uchar", b"int8", b"uint8", b"list"], 1),
    **dict.fromkeys([b"short", b"ushort", b"int16", b"uint16"], 2),
    **dict.fromkeys([b"double", b"float64"], 8),
}


def read_points(path: str | os.PathLike[str]) -> np.ndarray:
    """Return the finite (N, 3) points of a file, as float32 unless the file is more precise."""
    points = read_fields(path)["positions"]
    finite = np.isfinite(points).all(axis=1)
    return np.ascontiguousarray(points if finite.all() else points[finite])


def read_fields(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Return every row of a file: "positions" as (N, 3), and each other field as (N,)."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not a point file: it must end in {', '.join(SUFFIXES)}")
    try:
        fields = {".bin": _read_bin, ".npy": _read_npy}.get(suffix, _read_with_open3d)(path)
    except (OSError, EOFError, ValueError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    points = fields["positions"]
    wide = points.dtype.itemsize > 4 or points.dtype.kind != "f"
    return fields | {"positions": points.astype(np.float64 if wide else np.float32, copy=False)}


def write_pcd(path: Path, points: np.ndarray) -> None:
    import open3d

    cloud = open3d.t.geometry.PointCloud(
        open3d.core.Tensor.from_numpy(np.ascontiguousarray(points))
    )
    if not open3d.t.io.write_point_cloud(path, cloud):
        raise OSError(f"cannot write {path}")


def _read_npy(path: Path) -> dict[str, np.ndarray]:
    rows = np.load(path, mmap_mode="r")
    if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "fiu":
        raise InputError("it must hold one array of numbers")
    if rows.ndim != 2 or rows.shape[1] < 3:
        raise InputError(f"its shape must be (N, 3) or wider, not {rows.shape}")
    _check_count(len(rows))
    return _by_column(np.array(rows))


def _read_bin(path: Path) -> dict[str, np.ndarray]:
    """Read KITTI's x, y, z, intensity, or nuScenes' rows, which add the ring."""
    size = path.stat().st_size
    _check_count(size // 16)
    values = np.fromfile(path, "<f4")
    if size and size % 20 == 0:
        rings = values[4::5]
        if ((rings == np.floor(rings)) & (rings >= 0)).all():
            return _by_column(values.reshape(-1, 5))
        if size % 16 == 0 and _roughness(values, 5) < _roughness(values, 4) / 2:
            raise InputError(
                "it seems to have 5 columns, but the fifth is no ring; save it as .npy"
            )
    if size % 16:
        raise InputError(f"its {size} bytes are not rows of float32 x, y, z, intensity[, ring]")
    return _by_column(values.reshape(-1, 4))


def _roughness(values: np.ndarray, columns: int) -> float:
    """Return the spread of the steadiest column. The wrong width mixes every column with x."""
    return float(np.nan_to_num(values.reshape(-1, columns)).std(axis=0, dtype=np.float64).min())


def _by_column(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {"positions": rows[:, :3]} | ({"intensity": rows[:, 3]} if rows.shape[1] > 3 else {})


def _read_with_open3d(path: Path) -> dict[str, np.ndarray]:
    # Open3D raises nothing for a broken file and trusts its count, so the header is read here too.
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    claim, body = _COUNT.search(header), _BODY.search(header)
    if not claim or not body:
        raise InputError("its header is malformed: it lacks the point count or the start of data")
    count = int(claim[1])
    _check_count(count)
    if not count:
        return {"positions": np.zeros((0, 3), np.float32)}
    if b"ascii" in body[0] or b"format ascii" in header[: body.end()]:
        with path.open("rb") as file:
            file.seek(body.end())
            if (lines := sum(1 for line in file if line.strip())) < count:
                raise InputError(f"it is cut short: {lines} of {count} points are there")
    else:
        vertex = header[claim.end() : body.end()].partition(b"element")[0]
        row_bytes = sum(_PLY_BYTES.get(kind, 4) for kind in re.findall(rb"property (\w+)", vertex))
        if path.stat().st_size - body.end() < row_bytes * count:
            raise InputError(f"it is cut short: there is no room for {count} points")

    import open3d

    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        try:
            cloud = open3d.t.io.read_point_cloud(path, format=path.suffix[1:].lower()).point
        except RuntimeError as error:
            raise InputError(f"it is malformed ({error})") from None
    if "positions" not in cloud or len(cloud.positions) != count:
        raise InputError(f"it is malformed or cut short: x, y, z of {count} points are not there")
    fields = {name: tensor.numpy() for name, tensor in cloud.items()}
    singles = {name: field[:, 0] for name, field in fields.items() if field.shape[1:] == (1,)}
    return {"positions": fields["positions"]} | singles


def _check_count(count: int) -> None:
    if count > MAX_FILE_POINTS:
        raise InputError(f"it has {count:,} points, and the limit is {MAX_FILE_POINTS:,}")
