"""The vertices of PLY files, through plyfile."""

import io
import itertools
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import plyfile

from lidar_detection_py.clouds.formats import pcl_ply, text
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
        if not vertex.properties:
            raise InputError("its header is malformed: a vertex has no properties")
        # The usual cases skip a mesh's faces, which plyfile would parse one by one.
        if _has_lists(vertex) or header.elements[0] is not vertex:
            fields = _read_every_element(file, counts, request)
        elif header.text:
            fields = _read_text_vertices(file, header, counts, request)
        else:
            fields = _read_binary_vertices(file, header, counts, request)
    for padding in filter(pcl_ply.is_padding, vertex.properties):
        fields.pop(padding.name, None)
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
    header = pcl_ply.with_unique_padding("".join(f"{line.strip()}\n" for line in lines))
    counts = {name: int(count) for _, name, count in _ELEMENT.findall(header)}
    if "vertex" not in counts:
        raise InputError("its header is malformed: it has no element vertex")
    # plyfile has no call for the header alone, so it is given one that states no rows.
    return _parse(io.BytesIO(_ELEMENT.sub(r"\g<1>0", header).encode())), counts


def _has_lists(element: plyfile.PlyElement) -> bool:
    members = itertools.filterfalse(pcl_ply.is_padding, element.properties)
    return any(isinstance(member, plyfile.PlyListProperty) for member in members)


def _parse(file: BinaryIO) -> plyfile.PlyData:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, of an empty list in an ASCII file
            return plyfile.PlyData.read(file)
    except (plyfile.PlyParseError, ValueError, OverflowError) as error:
        raise InputError(f"it is malformed or cut short: {error}") from None


def _read_binary_vertices(
    file: BinaryIO, header: plyfile.PlyData, counts: dict[str, int], request: Request
) -> Fields:
    count = counts["vertex"]
    row = pcl_ply.misdeclared_row(file, header, counts)
    if row is not None:
        return read_rows(file, row, count, request)
    row = header["vertex"].dtype(header.byte_order)
    if row.hasobject:
        raise InputError("it is cut short or malformed, as PCL leaves it if the cloud has padding")
    fields = read_rows(file, row, count, request)
    later = [element for element in header.elements[1:] if counts.get(element.name)]
    if not any(element.dtype().hasobject for element in later):
        size = sum(counts[element.name] * element.dtype().itemsize for element in later)
        if size > bytes_left(file):
            raise InputError("it is cut short, or its header does not match its data")
        file.seek(size, io.SEEK_CUR)
        check_end(file)
    return fields


def _read_text_vertices(
    file: BinaryIO, header: plyfile.PlyData, counts: dict[str, int], request: Request
) -> Fields:
    count = counts["vertex"]
    vertex = header["vertex"]
    text.check_room(file, count)
    is_last = sum(counts.values()) == count
    with text.as_text(file) as lines:
        rows = itertools.islice(text.data_lines(lines), None if is_last else count)
        first = list(itertools.islice(rows, 1))
        layout = pcl_ply.text_layout(vertex, "".join(first))
        members = itertools.filterfalse(pcl_ply.is_padding, vertex.properties)
        row = np.dtype([(each.name, each.dtype()) for each in members if each.name in layout])
        matrices = text.matrices(itertools.chain(first, rows))
        return gather((text.as_rows(matrix, [layout]) for matrix in matrices), row, count, request)


def _read_every_element(file: BinaryIO, counts: dict[str, int], request: Request) -> Fields:
    if sum(counts.values()) > bytes_left(file):
        raise InputError("it is cut short: there is no room for what its header states")
    file.seek(0)
    data = _parse(file)
    if not data.text:
        check_end(file)
    vertices = data["vertex"].data
    return gather([vertices], vertices.dtype, len(vertices), request)
