"""PCL's PCD files: a header that gives the row's dtype, then text, rows or compressed columns."""

import functools
import logging
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lidar_detection_py.clouds.formats import lzf, text
from lidar_detection_py.clouds.formats.fields import (
    BLOCK_BYTES,
    Fields,
    Request,
    allocate,
    bytes_left,
    check_end,
    dtypes_of,
    gather,
    read_rows,
)
from lidar_detection_py.core.errors import InputError

_log = logging.getLogger(__name__)

_MAX_HEADER_BYTES = 65_536
_LINE = re.compile(rb"[^\r\n]*(\r*\n|\r|$)")
_SIZES = {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8), "B": (1,)}  # B is PCL's bool
_PADDING = "_"


class _Field(NamedTuple):
    name: str  # unique in the file
    dtype: np.dtype  # of one number
    length: int  # PCD's COUNT
    is_padding: bool


@dataclass(frozen=True)
class _Header:
    fields: list[_Field]
    count: int
    encoding: str
    is_at_origin: bool  # VIEWPOINT is the identity

    @property
    def without_padding(self) -> list[_Field]:
        return [field for field in self.fields if not field.is_padding]


def read(path: Path, request: Request) -> Fields:
    with path.open("rb") as file:
        header = _read_header(file)
        request.check_count(header.count)
        fields = _BODY_READERS[header.encoding](file, header, request)
    if not header.is_at_origin:
        _warn_of_viewpoint(path.with_name(re.sub(r"\d+", "*", path.name)))
    return fields


def write(file: BinaryIO, points: np.ndarray) -> None:
    """Write contiguous, little-endian (N, 3) floats."""
    size = points.itemsize
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n"
        f"FIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\n"
        "DATA binary\n"
    )
    file.write(header.encode())
    file.write(points.data)


@functools.lru_cache(maxsize=1)  # once for a series of numbered scans or tiles
def _warn_of_viewpoint(pattern: Path) -> None:
    _log.warning(
        "%s has a VIEWPOINT that is not the identity. As in PCL's loader, the points are taken as "
        "they are stored; pcl_viewer would draw them moved by it.",
        pattern,
    )


def _read_header(file: BinaryIO) -> _Header:
    entries: dict[str, list[str]] = {}
    for line in _LINE.finditer(file.read(_MAX_HEADER_BYTES)):
        words = line[0].decode("utf-8-sig", errors="replace").partition("#")[0].split()
        if words:
            entries[words[0].upper()] = words[1:]
        if "DATA" in entries:
            file.seek(line.end())
            break
    else:
        raise InputError("its header is malformed or cut short: it has no DATA line")

    encoding = " ".join(entries["DATA"]).lower()
    if encoding not in _BODY_READERS:
        raise InputError(f"its header is malformed: DATA must be {', '.join(_BODY_READERS)}")
    return _Header(_fields(entries), _count(entries), encoding, _is_at_origin(entries))


def _integers(entries: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    """Return a header line's numbers, which must be as many as the default's."""
    words = entries.get(key)
    if words is None:
        return default
    if len(words) != len(default) or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise InputError(f"its header is malformed: {key} must be {len(default)} whole number(s)")
    return [int(word) for word in words]


def _fields(entries: dict[str, list[str]]) -> list[_Field]:
    """As in PCL, old headers mean float32, and a field of COUNT 0 is not there."""
    names = entries.get("FIELDS") or entries.get("COLUMNS")
    if not names:
        raise InputError("its header is malformed: it has no FIELDS")
    sizes = _integers(entries, "SIZE", [4] * len(names))
    lengths = _integers(entries, "COUNT", [1] * len(names))
    kinds = [kind.upper() for kind in entries.get("TYPE", ["F"] * len(names))]
    if len(kinds) != len(names):
        raise InputError(f"its header is malformed: TYPE must be {len(names)} letters")

    fields: dict[str, _Field] = {}
    for name, kind, size, length in zip(names, kinds, sizes, lengths, strict=True):
        if not length:
            continue
        if size not in _SIZES.get(kind, ()):
            raise InputError(f"its header is malformed: {name} has TYPE {kind} and SIZE {size}")
        dtype = np.dtype(f"<{'u' if kind == 'B' else kind.lower()}{size}")
        unique = f"{name} {len(fields)}" if name in fields else name
        fields[unique] = _Field(unique, dtype, length, name == _PADDING)
    row_bytes = sum(field.dtype.itemsize * field.length for field in fields.values())
    if not 0 < row_bytes <= BLOCK_BYTES:
        raise InputError(f"its header is malformed: a point would take {row_bytes:,} bytes")
    return list(fields.values())


def _count(entries: dict[str, list[str]]) -> int:
    if "POINTS" not in entries and "WIDTH" not in entries:
        raise InputError("its header is malformed: it has neither POINTS nor WIDTH")
    (width,) = _integers(entries, "WIDTH", [0])
    (height,) = _integers(entries, "HEIGHT", [1])
    # Where the two disagree, the length of the data shows whether POINTS is right.
    (count,) = _integers(entries, "POINTS", [width * height])
    return count


def _is_at_origin(entries: dict[str, list[str]]) -> bool:
    try:
        numbers = [float(word) for word in entries.get("VIEWPOINT", [])]
    except ValueError:
        raise InputError("its header is malformed: VIEWPOINT must be 7 numbers") from None
    return not any(numbers[:3] + numbers[4:])  # x y z qw qx qy qz


def _row(fields: list[_Field]) -> np.dtype:
    """Return the dtype of a point. Padding is raw bytes, and so is never returned."""
    members = []
    for name, dtype, length, is_padding in fields:
        is_number = length == 1 and not is_padding
        members.append((name, dtype if is_number else np.dtype(f"V{dtype.itemsize * length}")))
    return np.dtype(members)


def _read_binary(file: BinaryIO, header: _Header, request: Request) -> Fields:
    fields = read_rows(file, _row(header.fields), header.count, request)
    check_end(file)
    return fields


def _read_ascii(file: BinaryIO, header: _Header, request: Request) -> Fields:
    text.check_room(file, header.count)
    # Some writers give the padding its columns, and others leave it out.
    layouts = [
        {field.name: field.length for field in fields}
        for fields in (header.fields, header.without_padding)
    ]
    with text.as_text(file) as lines:
        blocks = (text.as_rows(m, layouts) for m in text.matrices(text.data_lines(lines)))
        return gather(blocks, _row(header.fields), header.count, request)


def _read_compressed(file: BinaryIO, header: _Header, request: Request) -> Fields:
    """The data is two sizes, then LZF of all the first field's values, all the second's, ..."""
    row = _row(header.fields)
    if not header.count:
        return allocate(0, dtypes_of(row), request)[0]
    sizes = file.read(8)
    if len(sizes) < 8:
        raise InputError("it is cut short after its header")
    packed, unpacked = struct.unpack("<II", sizes)
    if packed > bytes_left(file):
        raise InputError(f"it is cut short: {bytes_left(file):,} of {packed:,} bytes are there")
    if unpacked != header.count * row.itemsize:
        row = _row(header.without_padding)  # PCL does not compress the padding
    if unpacked != header.count * row.itemsize or unpacked > packed * lzf.MAX_RATIO:
        raise InputError("its header does not match the size of its compressed data")

    dtypes = dtypes_of(row)
    fields, views = allocate(header.count, dtypes, request)
    stream = lzf.LzfReader(file, packed)
    for name, dtype in dtypes.items():
        step = BLOCK_BYTES // dtype.itemsize
        for start in range(0, header.count, step):
            block = stream.read(min(step, header.count - start) * dtype.itemsize)
            if name in views:
                with np.errstate(invalid="ignore"):  # from widening a signalling NaN
                    views[name][start : start + step] = block.view(dtype)
    stream.check_end()
    return fields


_BODY_READERS = {
    "ascii": _read_ascii,
    "binary": _read_binary,
    "binary_compressed": _read_compressed,
}
