"""The rows of PCL's PLY files, which its own headers do not always describe.

It declares an unsigned `rgb` as three colours but writes one number, and declares double normals
as floats. In a binary file it leaves out padding, and misplaces the fields after that.
"""

import io
import itertools
import logging
import re
from typing import BinaryIO

import numpy as np
import plyfile

from lidar_detection_py.clouds.formats.fields import AXES, bytes_left
from lidar_detection_py.core.errors import InputError

_LOG = logging.getLogger(__name__)
_PADDING = re.compile(r"^(property .* )_$", re.MULTILINE)
_PADDING_NAME = "_padding_"
_OFTEN_MISDECLARED = ("red", "nx")


def with_unique_padding(header: str) -> str:
    """Number the properties called `_`, since plyfile refuses a name that comes twice."""
    return _PADDING.sub(lambda match: f"{match[1]}{_PADDING_NAME}{match.start()}", header)


def is_padding(member: plyfile.PlyProperty) -> bool:
    return member.name.startswith(_PADDING_NAME)


def text_layout(vertex: plyfile.PlyElement, first_row: str) -> dict[str, int]:
    """Return the number of columns that each property takes in an ASCII file."""
    cells = first_row.split()
    declared = _widths(list(vertex.properties), cells)
    packed = _widths([p for p in vertex.properties if p.name not in ("green", "blue")], cells)
    if "red" in packed and sum(declared.values()) != sum(packed.values()) == len(cells):
        return {"rgb" if name == "red" else name: width for name, width in packed.items()}
    return declared


def _widths(members: list[plyfile.PlyProperty], cells: list[str]) -> dict[str, int]:
    widths = {}
    place = 0
    for member in members:
        width = 1
        is_list = isinstance(member, plyfile.PlyListProperty)
        if is_list and place < len(cells) and re.fullmatch(r"\d{1,6}", cells[place]):
            width += int(cells[place])
        widths[member.name] = width
        place += width
    return widths


def misdeclared_row(
    file: BinaryIO, header: plyfile.PlyData, counts: dict[str, int]
) -> np.dtype | None:
    """Return a binary row's true size and its leading fields, if the header is wrong about it."""
    size = _true_row_size(file, header, counts)
    vertex = header["vertex"]
    has_padding = any(map(is_padding, vertex.properties))
    if not size or (size == vertex.dtype().itemsize and not has_padding):
        return None
    trusted = list(itertools.takewhile(_is_trusted, vertex.properties))
    names = [member.name for member in trusted]
    formats = [np.dtype(member.dtype(header.byte_order)) for member in trusted]
    if not set(AXES) <= set(names) or sum(each.itemsize for each in formats) > size:
        raise InputError("its header does not match its data, as PCL writes some fields wrongly")
    if lost := [p.name for p in vertex.properties[len(trusted) :] if not is_padding(p)]:
        _LOG.warning("%s: left out, since PCL misplaced them: %s", file.name, ", ".join(lost))
    return np.dtype({"names": names, "formats": formats, "itemsize": size})


def _is_trusted(member: plyfile.PlyProperty) -> bool:
    return not is_padding(member) and member.name not in _OFTEN_MISDECLARED


def _true_row_size(file: BinaryIO, header: plyfile.PlyData, counts: dict[str, int]) -> int:
    """Return the bytes of each vertex, or 0 unless PCL's camera shows that the file is whole.

    The camera follows the vertices, and its viewport is the cloud's width and height.
    """
    count = counts["vertex"]
    if [(name, n) for name, n in counts.items() if n] != [("vertex", count), ("camera", 1)]:
        return 0
    camera = header["camera"].dtype(header.byte_order)
    if camera.hasobject or not {"viewportx", "viewporty"} <= set(camera.names):
        return 0
    size, rest = divmod(bytes_left(file) - camera.itemsize, count)
    if rest or size <= 0:
        return 0
    start = file.tell()
    file.seek(-camera.itemsize, io.SEEK_END)
    [view] = np.frombuffer(file.read(), camera)
    file.seek(start)
    return size if float(view["viewportx"]) * float(view["viewporty"]) == count else 0
