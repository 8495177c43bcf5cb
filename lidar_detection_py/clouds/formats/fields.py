"""What every reader takes and gives, and reading binary rows a block at a time."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from lidar_detection_py.core.errors import InputError

AXES = ("x", "y", "z")
BLOCK_BYTES = 2**20  # files are read in blocks, so that only the result takes much memory

Fields = dict[str, np.ndarray]  # "positions" as (N, 3), and each other field as (N,)


@dataclass(frozen=True)
class Request:
    max_points: int
    positions_only: bool
    columns: int | None  # of a .bin file, if the user has stated them

    def check_count(self, count: int) -> None:
        if count > self.max_points:
            raise InputError(f"it has {count:,} points, and the limit is {self.max_points:,}")


def allocate(
    count: int, dtypes: Mapping[str, np.dtype], request: Request
) -> tuple[Fields, dict[str, np.ndarray]]:
    """Return an empty result, and a view into it for each of the file's fields that is wanted.

    Fields of one number are kept, under their names in lower case. The positions are float32,
    unless one of x, y and z is more precise in the file.
    """
    spelling: dict[str, str] = {}
    for name, dtype in dtypes.items():
        if dtype.kind in "fiu":
            spelling.setdefault(name.lower(), name)
    if not all(axis in spelling for axis in AXES):
        raise InputError(f"it needs the fields x, y and z, but has {', '.join(dtypes) or 'none'}")

    axes = [spelling.pop(axis) for axis in AXES]
    is_single = all(dtypes[name].kind == "f" and dtypes[name].itemsize <= 4 for name in axes)
    positions = np.empty((count, 3), np.float32 if is_single else np.float64)
    fields = {"positions": positions}
    views = dict(zip(axes, positions.T, strict=True))
    if not request.positions_only:
        for key, name in spelling.items():
            if key not in fields:
                views[name] = fields[key] = np.empty(count, dtypes[name].newbyteorder("="))
    return fields, views


def dtypes_of(row: np.dtype) -> dict[str, np.dtype]:
    return {name: row[name] for name in row.names or ()}


def gather(blocks: Iterable[np.ndarray], row: np.dtype, count: int, request: Request) -> Fields:
    """Copy the fields out of blocks of structured rows, which must be `count` in all."""
    fields, views = allocate(count, dtypes_of(row), request)
    start = 0
    for block in blocks:
        if start + len(block) > count:
            raise InputError(f"it has more rows than the {count:,} that its header states")
        for name, view in views.items():
            with np.errstate(invalid="ignore", over="ignore"):  # such numbers become NaN or inf
                view[start : start + len(block)] = block[name]
        start += len(block)
    if start < count:
        raise InputError(f"it is cut short: {start:,} of {count:,} points are there")
    return fields


def read_rows(file: BinaryIO, row: np.dtype, count: int, request: Request) -> Fields:
    """Read `count` binary rows from where the file stands."""
    present = bytes_left(file) // row.itemsize
    if present < count:
        raise InputError(f"it is cut short: {present:,} of {count:,} points are there")
    step = max(BLOCK_BYTES // row.itemsize, 1)
    blocks = (np.fromfile(file, row, min(step, count - start)) for start in range(0, count, step))
    return gather(blocks, row, count, request)


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def check_end(file: BinaryIO) -> None:
    """Refuse data that the header does not account for. PCL pads its files with zeros."""
    extra = bytes_left(file)
    if file.read(BLOCK_BYTES).strip(b"\0\r\n"):
        raise InputError(f"its header does not match its data: {extra:,} bytes are left over")


def unnamed_row(dtype: np.dtype, columns: int) -> np.dtype:
    """Return the row of a plain matrix: x, y, z, the intensity, and columns that are skipped."""
    names = [*AXES, "intensity"][:columns]
    return np.dtype(
        {"names": names, "formats": [dtype] * len(names), "itemsize": columns * dtype.itemsize}
    )
