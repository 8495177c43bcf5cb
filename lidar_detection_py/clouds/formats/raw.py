"""Headerless .bin files: rows of floats that start with x, y, z.

KITTI's 4 columns and nuScenes' 5 are recognised. Any other number must be stated, since a wrong
one scrambles the points without any error.
"""

import re
from pathlib import Path

import numpy as np
from scipy.special import xlogy

from lidar_detection_py.clouds.formats.fields import Fields, Request, read_rows, unnamed_row
from lidar_detection_py.core.errors import InputError

_KITTI, _NUSCENES = 4, 5  # x, y, z, intensity; nuScenes adds the ring
_MAX_COLUMNS = 1024
_COLUMNS_IN_NAME = re.compile(r"\.([0-9]{1,9})columns\.bin$", re.IGNORECASE)
# 1 stands for columns that are all alike. 8, 10 and 12 are left to _rows_are_alike.
_RIVAL_WIDTHS = (1, 3, 4, 5, 6, 7, 9, 11, 13)
_PIECES = 7
_PIECE_BYTES = 4096
_SAMPLE_PLACES = np.sort(np.random.default_rng(0).random(4096))


def read(path: Path, request: Request) -> Fields:
    columns = request.columns
    if in_name := _COLUMNS_IN_NAME.search(path.name):
        columns = int(in_name[1])
    if columns is not None and not 3 <= columns <= _MAX_COLUMNS:
        raise InputError(f"its columns must be from 3 to {_MAX_COLUMNS}, not {columns}")

    size = path.stat().st_size
    if not size:
        return {"positions": np.zeros((0, 3), np.float32)}
    if size % 4:
        raise InputError(f"it is cut short, or is not floats: it has {size:,} bytes")
    if columns is None:
        request.check_count(size // (4 * _KITTI))

    dtype = _float_type(path, size)
    if columns is None:
        columns = _recognised_columns(np.memmap(path, dtype, "r"), path)
    row = unnamed_row(dtype, columns)
    if size % row.itemsize:
        raise InputError(
            f"it is cut short: its {size:,} bytes are not rows of {columns} {dtype.name}"
        )
    request.check_count(size // row.itemsize)
    with path.open("rb") as file:
        return read_rows(file, row, size // row.itemsize, request)


def _sample(count: int) -> np.ndarray:
    """Return indices below `count` from all over the range, and in step with no period."""
    if count <= len(_SAMPLE_PLACES):
        return np.arange(count)
    return (_SAMPLE_PLACES * count).astype(np.int64)


def _pieces(path: Path, size: int) -> bytes:
    """Return some bytes from all over a file, in pieces that start at multiples of 8."""
    step = max(size // _PIECES // 8 * 8, _PIECE_BYTES)
    pieces = []
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, step):
            file.seek(start)
            pieces.append(file.read(_PIECE_BYTES))
    return b"".join(pieces)


def _float_type(path: Path, size: int) -> np.dtype:
    """Tell float64 by its low halves: read as float32, they are all zero or of absurd sizes."""
    if size % 8 == 0:
        halves = np.frombuffer(_pieces(path, size), "<f4").reshape(-1, 2)
        low, high = halves[np.isfinite(halves[:, 1]) & (halves[:, 1] != 0)].T
        is_ordinary = (np.abs(low) > 1e-9) & (np.abs(low) < 1e9) & (np.abs(low) != 2)
        # The high half of any float64 from 1e-9 to 1e19 reads as a float32 from 0.1 to 1000.
        could_be_high = (np.abs(high) > 0.1) & (np.abs(high) < 1000)
        if len(low) and is_ordinary.mean() < 0.45 and could_be_high.mean() > 0.9:
            return np.dtype("<f8")
    return np.dtype("<f4")


def _recognised_columns(values: np.ndarray, path: Path) -> int:
    width = _likeliest_width(values)
    if width == 1:
        width = _width_by_attributes(values)
    if width == _KITTI and _rows_are_alike(values, _KITTI):
        return _KITTI
    if width == _NUSCENES and _has_rings(values) and _rows_are_alike(values, _NUSCENES):
        return _NUSCENES
    seeming = f" (it seems to have {width} columns)" if width not in (1, _KITTI) else ""
    raise InputError(
        f"it has no header, and is not clearly KITTI's or nuScenes' layout{seeming}. State its N "
        f"columns: name it {path.stem}.Ncolumns.bin, or pass --bin-columns N for a folder of "
        "scans, or columns=N to read_points"
    )


def _likeliest_width(values: np.ndarray) -> int:
    """Return the width whose columns best predict the sign and the size of their values.

    The right width keeps x, y, z and the intensity apart, and a wrong one mixes them. The order
    of the rows plays no part. Widths are compared by Akaike's information criterion.
    """
    indices = _sample(len(values))
    with np.errstate(invalid="ignore", over="ignore"):
        signs_and_exponents = values[indices].astype(np.float32).view(np.uint32) >> 24
    kinds, kind_of = np.unique(signs_and_exponents, return_inverse=True)

    def merit(width: int) -> float:
        cells = indices % width * len(kinds) + kind_of
        counts = np.bincount(cells, minlength=width * len(kinds)).reshape(width, -1)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return xlogy(counts, shares).sum() - counts.size

    return max(_RIVAL_WIDTHS, key=merit)


def _width_by_attributes(values: np.ndarray) -> int:
    """Decide for a file of few points, or whose columns all look alike. 1 means unknown."""
    if len(values) % _NUSCENES == 0 and _has_rings(values):
        return _NUSCENES
    if len(values) % _KITTI:
        return 1
    fourth = _rows(values, _KITTI)[:, 3]
    has_intensity = (fourth >= 0).all() and (fourth <= 1).all()
    could_be_bare_xyz = len(values) % 3 == 0
    return _KITTI if has_intensity or not could_be_bare_xyz else 1


def _rows(values: np.ndarray, width: int) -> np.ndarray:
    count = len(values) // width
    return np.asarray(values)[: count * width].reshape(count, width).take(_sample(count), axis=0)


def _has_rings(values: np.ndarray) -> bool:
    rings = _rows(values, _NUSCENES)[:, 4]
    return bool(((rings == np.floor(rings)) & (rings >= 0)).all())


def _rows_are_alike(values: np.ndarray, width: int) -> bool:
    """Return False if each two or three rows are one wider row, whose later values are no x, y.

    The test is loose, since many lidars take turns between a steep beam and a level one.
    """
    for period in (2, 3):
        wide = _rows(values, period * width)
        for axis in (0, 1):
            columns = [c[np.isfinite(c) & (c != 0)] for c in wide[:, axis::width].T]
            fewest, most = min(map(len, columns)), max(map(len, columns))
            if most >= 50 and not fewest:
                return False
            if fewest < 50:
                continue
            negative_shares = [np.mean(column < 0) for column in columns]
            sizes = [np.sort(np.abs(column))[len(column) * 9 // 10] for column in columns]
            if np.ptp(negative_shares) > 0.35 or max(sizes) > 10 * min(sizes):
                return False
    return True
