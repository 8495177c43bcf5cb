"""Text with a point on each line, as CloudCompare, scanners and spreadsheets save it."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lidar_detection_py.clouds.formats import text
from lidar_detection_py.clouds.formats.fields import AXES, Fields, Request, gather
from lidar_detection_py.core.errors import InputError

_MAX_TITLE_LINES = 100
_MAX_LINE = 65_536
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COUNT_LINE = re.compile(r"\s*\d{1,18}\s*")
_UNIT = re.compile(r"\s*[(\[](.*)[)\]]")
_DEGREES = re.compile(r"\b(lat|latitude)\b", re.IGNORECASE)
_METRES = ("m", "meter", "meters", "metre", "metres")
_NO_AXIS = re.compile(r"time|stamp|^(t|id|idx|index)$")
# Regular expressions for the columns' names, the most certain first. Ouster's first return is
# x1, ParaView has points:0, and pandas numbers the columns that have no name.
_AXIS = r"((pos|position|point|p)[_.]?)?{}(1|_m)?"
_SPELLINGS = {
    "x": ("x", "easting|east", r"points(_m_xyz)?:0", _AXIS.format("x"), "0"),
    "y": ("y", "northing|north", r"points(_m_xyz)?:1", _AXIS.format("y"), "1"),
    "z": ("z", "elevation", "height", r"points(_m_xyz)?:2", _AXIS.format("z"), "2"),
    "intensity": ("intensity",),
}


def read(path: Path, request: Request) -> Fields:
    is_pts = path.suffix.lower() == ".pts"
    with text.as_text(path.open("rb")) as file:
        titles, sample = _start_of(iter(lambda: file.readline(_MAX_LINE), ""))
        columns = _columns(titles, sample)
        if request.positions_only:
            columns.pop("intensity", None)

        def body() -> Iterator[str]:
            file.seek(0)
            return text.data_lines(itertools.islice(file, len(titles), None))

        count = _count_pts(titles, body(), request) if is_pts else _count(body(), request)
        points = itertools.filterfalse(_COUNT_LINE.fullmatch, body()) if is_pts else body()
        row = np.dtype([(name, "f8") for name in columns])
        matrices = text.matrices(points, list(columns.values()))
        return gather((matrix.view(row)[:, 0] for matrix in matrices), row, count, request)


def _count(lines: Iterable[str], request: Request) -> int:
    count = sum(1 for _ in itertools.islice(lines, request.max_points + 1))
    if count > request.max_points:
        raise InputError(f"it has too many points: the limit is {request.max_points:,}")
    return count


def _count_pts(titles: list[str], lines: Iterable[str], request: Request) -> int:
    """In a .pts file, each scan may start with its number of points."""
    stated = [int(title) for title in titles if _COUNT_LINE.fullmatch(title)]

    def points() -> Iterator[str]:
        for line in lines:
            if _COUNT_LINE.fullmatch(line):
                stated.append(int(line))
            else:
                yield line

    count = _count(points(), request)
    if stated and sum(stated) != count:
        raise InputError(
            f"it is cut short or malformed: it has {count:,} of {sum(stated):,} points"
        )
    return count


def _start_of(lines: Iterator[str]) -> tuple[list[str], list[str]]:
    """Return the lines before the first point, and the first few points."""
    titles: list[str] = []
    for line in itertools.islice(lines, _MAX_TITLE_LINES):
        cells = text.Dialect.of([line]).cells(line)
        is_comment = line.lstrip().startswith(("#", "//"))
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        if not is_comment and numbers >= max(3, len(cells) / 2):
            following = list(text.data_lines(itertools.islice(lines, 100)))
            if _numbers_the_columns(line) and "." in "".join(following[:1]):
                return [*titles, line], following
            return titles, [line, *following]
        titles.append(line)
    raise InputError("it has no lines of x, y and z in UTF-8 or ASCII text")


def _numbers_the_columns(line: str) -> bool:
    """Tell the header that pandas gives a plain array, `0,1,2` or `,0,1,2`."""
    cells = line.strip().removeprefix(",").split(",")
    return cells == [str(place) for place in range(len(cells))]


def _columns(titles: list[str], sample: list[str]) -> dict[str, int]:
    """Return the column of each field: by name if there is a header, or else the first three."""
    dialect = text.Dialect.of(sample)
    rows = [dialect.cells(line) for line in sample]
    for title in reversed(titles):
        header = _header_of(title, dialect)
        columns = _named_columns(header)
        if columns and len(header) < len(rows[0]):
            raise InputError(f"its header has {len(header)} columns, and its rows {len(rows[0])}")
        if columns:
            return columns

    last_title = next(text.data_lines(reversed(titles)), "")
    header = _header_of(last_title, dialect)
    if sum(bool(_NUMBER.fullmatch(cell)) for cell in header) >= 2:
        raise InputError(f"its first point is malformed: {last_title.strip()[:80]!r}")
    # Between spaces, a title of three words cannot be told from a header.
    if len(header) == len(rows[0]) and (dialect.separator or _DEGREES.search(last_title)):
        raise InputError(f"it needs the columns x, y and z in metres, but has {', '.join(header)}")
    names = _header_of(titles[-1], dialect) if titles else []
    if len(names) == len(rows[0]) > 3 and _NO_AXIS.search(_UNIT.sub("", names[0])):
        raise InputError(f"it needs the columns x, y and z in metres, but has {', '.join(names)}")
    if len(rows[0]) > 3 and _counts_up([row[0] for row in rows]):
        raise InputError("its first column seems to be an index; add a header, such as id,x,y,z")
    return {axis: column for column, axis in enumerate(AXES)}


def _header_of(title: str, dialect: text.Dialect) -> list[str]:
    """Split a line such as `//X,Y,Z` or `# x [m] y [m] z [m]` into names."""
    title = re.sub(r" +(?=[(\[])", "", title.lstrip(" #/"))
    return dialect.cells(title.lower())


def _named_columns(header: list[str]) -> dict[str, int]:
    """Return the column of each field, or nothing unless x, y and z are all named."""
    names = [_UNIT.sub("", cell) for cell in header]
    columns = {}
    for field, spellings in _SPELLINGS.items():
        found = [
            place
            for spelling in spellings
            for place, name in enumerate(names)
            if re.fullmatch(spelling, name)
        ]
        if found:
            columns[field] = found[0]
    if not all(axis in columns for axis in AXES):
        return {}
    for axis in AXES:
        unit = _UNIT.search(header[columns[axis]])
        if unit and unit[1] not in _METRES:
            raise InputError(f"its {axis} is in {unit[1]}, and must be in metres")
    return columns


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < 3 or not all(_COUNT_LINE.fullmatch(cell) for cell in cells):
        return False
    return bool((np.diff([int(cell) for cell in cells]) == 1).all())
