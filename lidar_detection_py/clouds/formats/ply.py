"""The vertices of PLY files, through plyfile."""

import io
import itertools
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import plyfile

from lidar_detection_py.clouds.formats import text
from lidar_detection_py.clouds.formats.fields import (
    AXES,
    Fields,
    Request,
    bytes_left,
    check_end,
    gather,
    read_rows,
)
from lidar_detection_py.core.errors import InputError

_MAX_HEADER_BYTES = 65_536
_HEADER_END = re.compile(rb"^end_header[ \t]*\r?\n", re.MULTILINE)
_ELEMENT = re.compile(r"^(\s*element\s+(\S+)\s+)(\d{1,18})\s*?$", re.MULTILINE)


def read(path: Path, request: Request) -> Fields:
    with path.open("rb") as file:
        header, counts = _read_header(file)
        request.check_count(counts["vertex"])
        vertex = header["vertex"]
        if _has_lists(vertex) or header.elements[0] is not vertex:
            fields = _read_every_element(file, counts, request)
        else:
            fields = _read_leading_vertices(file, header, counts, request)
    # CloudCompare puts this before the name of each field.
    return {name.removeprefix("scalar_"): field for name, field in fields.items()}


def write(file: BinaryIO, points: np.ndarray) -> None:
    """Write contiguous, little-endian (N, 3) floats."""
    vertices = points.view([(axis, points.dtype) for axis in AXES])[:, 0]
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], byte_order="<").write(file)


def _read_header(file: BinaryIO) -> tuple[plyfile.PlyData, dict[str, int]]:
    """Return the elements with no rows, and the number of rows that each has in the file."""
    start = file.read(_MAX_HEADER_BYTES)
    end = _HEADER_END.search(start)
    if not end:
        raise InputError("its header is malformed or cut short: it has no end_header line")
    file.seek(end.end())
    lines = start[: end.end()].decode("ascii", errors="ignore").splitlines()
    header = "".join(f"{line.strip()}\n" for line in lines)
    counts = {name: int(count) for _, name, count in _ELEMENT.findall(header)}
    if "vertex" not in counts:
        raise InputError("its header is malformed: it has no element vertex")
    # plyfile has no call for the header alone, so it is given one that states no rows.
    return _parse(io.BytesIO(_ELEMENT.sub(r"\g<1>0", header).encode())), counts


def _has_lists(element: plyfile.PlyElement) -> bool:
    return any(isinstance(member, plyfile.PlyListProperty) for member in element.properties)


def _parse(file: BinaryIO) -> plyfile.PlyData:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, of an empty list in an ASCII file
            return plyfile.PlyData.read(file)
    except (plyfile.PlyParseError, ValueError, OverflowError) as error:
        raise InputError(f"it is malformed or cut short: {error}") from None


def _read_leading_vertices(
    file: BinaryIO, header: plyfile.PlyData, counts: dict[str, int], request: Request
) -> Fields:
    """The usual case. It skips a mesh's faces, which plyfile would parse one by one."""
    row = header["vertex"].dtype(header.byte_order)
    count = counts["vertex"]
    later = [element for element in header.elements[1:] if counts.get(element.name)]
    if not row.itemsize:
        raise InputError("its header is malformed: a vertex has no properties")
    if not header.text:
        fields = read_rows(file, row, count, request)
        if not any(map(_has_lists, later)):
            # PCL adds a camera, and for some fields writes rows that its header does not describe.
            size = sum(counts[element.name] * element.dtype().itemsize for element in later)
            if size > bytes_left(file):
                raise InputError("it is cut short, or its header does not match its data")
            file.seek(size, io.SEEK_CUR)
            check_end(file)
        return fields

    text.check_room(file, count)
    layouts = [dict.fromkeys(row.names, 1)]
    with text.as_text(file) as lines:
        vertices = itertools.islice(text.data_lines(lines), count if later else None)
        blocks = (text.as_rows(matrix, layouts) for matrix in text.matrices(vertices))
        return gather(blocks, row, count, request)


def _read_every_element(file: BinaryIO, counts: dict[str, int], request: Request) -> Fields:
    if sum(counts.values()) > bytes_left(file):
        raise InputError("it is cut short: there is no room for what its header states")
    file.seek(0)
    data = _parse(file)
    if not data.text:
        check_end(file)
    vertices = data["vertex"].data
    return gather([vertices], vertices.dtype, len(vertices), request)
