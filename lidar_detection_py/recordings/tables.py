"""The one reader of text tables, as data sets, SLAM tools and spreadsheets save them.

A `Table` finds the header, the separator and the decimal mark in a file's first lines, and then
streams the rows. What the columns mean is up to its callers.
"""

import csv
import itertools
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lidar_detection_py.core.errors import InputError

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_UNIT_SPELLINGS = {
    "m": "met(er|re)s?",
    "cm": "centimet(er|re)s?",
    "mm": "millimet(er|re)s?",
    "km": "kilomet(er|re)s?",
    "ft": "feet",
    "rad": "radians?",
    "deg": "°|degs|degrees?",
    "s": "secs?|seconds?",
    "ms": "msecs?|millis|millisec(ond)?s?",
    "us": "μs|usecs?|micros|microsec(ond)?s?",
    "ns": "nsecs?|nanos|nanosec(ond)?s?",
}
_HEAD_LINES = 500  # in which the header and the first row must be
_SAMPLE_ROWS = 500  # that show the decimal mark
_FORMULA = re.compile(r"^(?='*[=+\-@#\t\r])")
_BLANK = re.compile(r'[\s,;"]*$|```')
_SPREADSHEET_ERROR = re.compile(r"(#N/A|#(DIV/0|NAME|NULL|NUM|REF|VALUE)[!?])[,;\s]|#{3,}[,;\t]")
_BRACKETS = re.compile(r"\s*[\[(]([^\])]*)[\])]")
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(e[-+]?\d+)?|\d{4}-\d\d-\d\d[ T].*", re.IGNORECASE)
# The cells of a table that has no one separator. A date and its time of day are one cell.
_WORDS = r'"[^"]*"|\d{4}-\d\d-\d\d \d\d:[^\s%s]+|[^\s%s]+'
_WORDS_BETWEEN_COMMAS = re.compile(_WORDS % (";,", ";,"))
_WORDS_WITH_COMMAS = re.compile(_WORDS % (";", ";"))


class Column(NamedTuple):
    place: int  # from 0
    title: str  # as it is written, for messages
    name: str  # in lower case, without its unit: "Pose.Position.X [m]" is "pose_position_x"
    unit: str  # "" if the table does not say


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """A text table, with or without a header.

    Args:
        path: A UTF-8 file.
        is_known: Whether the caller has a use for a column of this name. The header is the line
            with the most such names, which tells it from titles and comments.

    Attributes:
        columns: Those of the header, or nameless ones for each cell of the first row.
        has_header: Whether the columns have names.
        header_is_comment: Whether those names come from a line that starts with #.
        preamble: The text above the first row.
    """

    def __init__(self, path: Path, is_known: Callable[[str], object]) -> None:
        self.path = path
        head = list(itertools.islice(self._lines(), _HEAD_LINES))
        self._word_pattern = _word_pattern(text for _, text in head if not _is_comment(text))
        self._separator = ""  # any run of spaces, commas and semicolons
        self._first_line = next((line for line, text in head if self._is_data(text)), sys.maxsize)
        self.columns: list[Column] = []
        self.has_header = False
        self.header_is_comment = False
        self._find_header(head, is_known)
        self.preamble = "".join(text for line, text in head if line < self._first_line)

        sample = list(itertools.islice(self._unchecked_rows(), _SAMPLE_ROWS))
        if sample and not self.has_header:
            places = range(len(sample[0].cells))
            self.columns = [Column(i, f"column {i + 1}", "", "") for i in places]
        if sample and self.has_header:
            self._take_units(sample[0])
        numbers = "".join(cell for row in sample for cell in row.cells if is_number(cell))
        self._has_decimal_comma = numbers.count(",") > numbers.count(".")

    def rows(self) -> Iterator[Row]:
        """Yield each row, with one cell for each column."""
        width = len(self.columns)
        titles = [column.title for column in self.columns]
        for row in self._unchecked_rows():
            if len(row.cells) < width or any(row.cells[width:]):
                raise InputError(
                    f"line {row.line} of {self.path} has {len(row.cells)} cells, not {width}; "
                    "complete or remove that line"
                )
            if row.cells != titles:  # files that were joined repeat the header
                yield row

    def numbers(self, row: Row, columns: Sequence[Column]) -> list[float]:
        """Return these cells of a row as finite numbers, in the columns' own units."""
        if not self._has_decimal_comma:
            try:
                values = [float(row.cells[column.place]) for column in columns]
                if math.isfinite(sum(values)):
                    return values
            except ValueError:
                pass  # the slower way below reads it, or names the cell
        return [self._number(row, column) for column in columns]

    def find(self, *patterns: str, within: str = "") -> Column | None:
        """Return the column whose name matches the earliest of these regular expressions.

        A pattern may start with a group `owner`, such as a topic. With `within`, that must be
        how this other name starts, and the longest owner wins.
        """
        for pattern in patterns:
            by_owner: dict[int, list[Column]] = {}
            for column in self.columns:
                if match := re.fullmatch(pattern, column.name):
                    owner = (match.groupdict().get("owner") or "") if within else ""
                    if within.startswith(owner):
                        by_owner.setdefault(len(owner), []).append(column)
            if by_owner:
                first, *others = by_owner[max(by_owner)]
                if others:
                    raise InputError(
                        f"{self.path} has both {first.title!r} and {others[0].title!r}; "
                        "keep only the one that is meant"
                    )
                return first
        return None

    def scale(self, column: Column, units: Mapping[str, float]) -> float:
        """Return the factor from a column's unit to that of `units`; 1 if it states none."""
        if column.unit and column.unit not in units:
            raise InputError(
                f"{self.path} gives {column.title!r} in {column.unit}; "
                f"it must be in {' or '.join(units)}"
            )
        return units.get(column.unit, 1)

    def error(self, line: int, column: Column, value: object, fix: str) -> InputError:
        """Return the error for one cell."""
        return InputError(f"line {line} of {self.path}: {column.title} is {value!r}; {fix}")

    def _number(self, row: Row, column: Column) -> float:
        cell = row.cells[column.place]
        mark, other_mark = ",." if self._has_decimal_comma else ".,"
        if other_mark in cell and is_number(cell):
            fix = f"write it with {mark!r} for decimals, as the others, and no thousands separator"
            raise self.error(row.line, column, cell, fix)
        try:
            value = float(cell.replace(mark, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(row.line, column, cell, "write a plain number, or remove that line")
        return value

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                for line, text in enumerate(file, start=1):
                    if not _BLANK.match(text):
                        yield line, text
        except UnicodeError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as that") from None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    def _unchecked_rows(self) -> Iterator[Row]:
        line = 0

        def texts() -> Iterator[str]:
            nonlocal line
            for line, text in self._lines():
                if line >= self._first_line and not _is_comment(text):
                    yield text.partition(" #")[0] if self.header_is_comment else text

        try:
            for cells in self._cells(texts(), self._separator):
                yield Row(line, cells)
        except csv.Error as error:
            raise InputError(f"line {line} of {self.path} has a stray quote: {error}") from None

    def _cells(self, texts: Iterable[str], separator: str) -> Iterator[list[str]]:
        if not separator:
            return map(self._words, texts)
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
        return ([cell.strip() for cell in cells] for cells in reader)

    def _words(self, text: str) -> list[str]:
        if not _SPREADSHEET_ERROR.match(text):
            text = text.partition("#")[0]
        return [word.strip('"') for word in self._word_pattern.findall(text)]

    def _is_data(self, text: str) -> bool:
        """Tell rows from titles, which may hold a number or two."""
        words = self._words(text)
        if len(words) >= 3 and words == [str(place) for place in range(len(words))]:
            return False  # the header that pandas gives a plain array
        count = sum(map(is_number, words))
        return count > 0 and count >= len(words) / 2 and (count >= 3 or is_number(words[0]))

    def _find_header(self, head: list[tuple[int, str]], is_known: Callable[[str], object]) -> None:
        best = None
        for index, (line, text) in enumerate(head):
            if line >= self._first_line:
                break
            columns, separator = _header_of(text)
            known = sum(bool(is_known(column.name)) for column in columns)
            if known and (best is None or known >= best[0]):
                best = known, index, columns, separator
        if best is None:
            return
        known, index, columns, separator = best
        line, text = head[index]
        is_comment = _is_comment(text)
        if is_comment or known < 4:
            # It may be prose that happens to say "time". A header is as wide as the rows.
            first = next((text for line, text in head if line == self._first_line), "")
            if separator not in first or separator == "\t":  # tabs are often mixed with spaces
                separator = ""
            cells = (
                first.partition(" #")[0].strip().split(separator)
                if separator
                else self._words(first)
            )
            if first and (len(cells) < len(columns) or any(cells[len(columns) :])):
                return
        self.columns = columns
        self.has_header = True
        self.header_is_comment = is_comment
        self._separator = separator
        if not is_comment:
            self._first_line = line + 1

    def _take_units(self, row: Row) -> None:
        """Take the row below the header as its units, if it is one."""
        units = [_unit_of(cell.strip("[]()")) for cell in row.cells]
        are_units = not any(units) or any(unit in _UNIT_SPELLINGS for unit in units)
        if not are_units or any(map(is_number, row.cells)):
            return
        for column, unit in zip(list(self.columns), units, strict=False):
            self.columns[column.place] = column._replace(unit=column.unit or unit)
        self._first_line = row.line + 1


def read_table(path: Path, needed: Sequence[str]) -> list[dict[str, str]]:
    """Return each row of a table of our own as text, by the columns' titles in lower case."""
    table = Table(path, {_column_of(0, title).name for title in needed}.__contains__)
    titles = [column.title.lower() for column in table.columns]
    for title in needed:
        if title not in titles:
            raise InputError(f"{path} has no column {title!r}; it needs {','.join(needed)}")
    return [dict(zip(titles, map(from_text, row.cells), strict=False)) for row in table.rows()]


def as_text(cell: str) -> str:
    """Keep a cell from being taken for a formula or a comment. `from_text` undoes it."""
    return _FORMULA.sub("'", cell)


def from_text(cell: str) -> str:
    """Return a text cell as it was meant. Equal ones share their memory."""
    if cell.startswith("'") and _FORMULA.match(cell):
        cell = cell[1:]
    return sys.intern(cell)


def is_number(cell: str) -> bool:
    """Return whether a cell looks like a number or a date, in whichever notation."""
    return bool(_NUMBER.fullmatch(cell))


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts 9.bin before 10.bin, and 1.25.pcd before 1.5.pcd."""
    parts = re.split(r"([0-9]+)(\.[0-9]+)?", path.stem)
    return [int(part) if i % 3 == 1 else part or "" for i, part in enumerate(parts)]


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not _SPREADSHEET_ERROR.match(text)


def _word_pattern(texts: Iterable[str]) -> re.Pattern[str]:
    """Choose whether commas separate cells, as in `1,5,2` and `1, 5`, or are in `1,5;2,5`."""
    for text in texts:
        unquoted = re.sub(r'"[^"]*"', "q", text.partition("#")[0])
        if "," in unquoted and is_number(_WORDS_BETWEEN_COMMAS.findall(text)[0].strip('"')):
            separates = ";" not in unquoted and re.search(r"\.|\D,|,\D|,\d+,", unquoted)
            return _WORDS_BETWEEN_COMMAS if separates else _WORDS_WITH_COMMAS
    return _WORDS_BETWEEN_COMMAS


def _header_of(text: str) -> tuple[list[Column], str]:
    """Return the columns that a line would name as a header, and their separator."""
    if _is_comment(text):
        text = re.sub(r"^[#\s]*([\w ]+:)?\s*", "", text)  # as in "# format: time x y z"
    text = text.rstrip()
    separator = max(";\t,", key=text.count)
    if separator in text:
        try:
            titles = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            titles = []
    else:
        separator = ""
        titles = re.findall(r'"[^"]*"|[^\s\[(%]+(?:\s*[\[(][^\])]*[\])])?', text)
    while titles and not titles[-1].strip():
        titles.pop()
    return [_column_of(place, title) for place, title in enumerate(titles)], separator


def _column_of(place: int, title: str) -> Column:
    title = title.strip().strip('"')
    plain = unicodedata.normalize("NFKC", title).lower()
    brackets = _BRACKETS.search(plain)
    words = re.findall(r"[^\W_]+", _BRACKETS.sub("", plain))
    unit = _unit_of(brackets[1]) if brackets else ""
    if len(words) > 1 and not unit and _unit_of(words[-1]) in _UNIT_SPELLINGS:
        unit = _unit_of(words.pop())
    return Column(place, title or f"column {place + 1}", "_".join(words), unit)


def _unit_of(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip(" -").lower()
    for unit, spellings in _UNIT_SPELLINGS.items():
        if re.fullmatch(spellings, text):
            return unit
    return text
