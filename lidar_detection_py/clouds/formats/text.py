"""Lines of numbers, as in XYZ files and in the ASCII forms of PCD and PLY."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from lidar_detection_py.clouds.formats.fields import bytes_left
from lidar_detection_py.core.errors import InputError

_BLOCK_LINES = 16_384
_BLANK = ' \t\r\n,;"\0\x1a'  # spreadsheets save an empty row as its separators
_DECIMAL_COMMA = re.compile(r"\d,\d")


@dataclass(frozen=True)
class Dialect:
    separator: str | None  # None: any run of spaces and tabs
    has_decimal_comma: bool

    @classmethod
    def of(cls, lines: Sequence[str]) -> "Dialect":
        """Tell the dialect from some rows of numbers."""
        sample = "\n".join(line.partition("#")[0].strip() for line in lines)
        first = sample.partition("\n")[0]
        has_decimal_comma = "." not in sample and bool(_DECIMAL_COMMA.search(sample))
        if ";" in first:
            return cls(";", has_decimal_comma)
        words = first.split()
        is_spaced = len(words) >= 3 and not any(w[0] == "," or w[-1] == "," for w in words)
        if "," in first and not (is_spaced and has_decimal_comma):
            return cls(",", has_decimal_comma and '"' in first)
        # An empty cell between two tabs must keep its place.
        return cls("\t" if "\t" in first and " " not in first else None, has_decimal_comma)

    def cells(self, line: str) -> list[str]:
        if self.separator == ",":
            cells = re.split(r',(?=(?:[^"]*"[^"]*")*[^"]*$)', line)  # not within quotes
        else:
            cells = line.split(self.separator)
        while cells and is_blank(cells[-1]):
            cells.pop()
        return [cell.strip().strip('"') for cell in cells]

    def parse(self, lines: list[str], columns: Sequence[int] | None) -> np.ndarray:
        """Return a matrix of the given columns, or of all. Raises ValueError for any bad row."""
        if self.has_decimal_comma:
            lines = [";".join(self.cells(line)).replace(",", ".") for line in lines]
            return np.loadtxt(lines, delimiter=";", usecols=columns, ndmin=2)
        if self.separator and columns is None:
            lines = [line.rstrip().rstrip(self.separator) for line in lines]
        return np.loadtxt(lines, delimiter=self.separator, usecols=columns, quotechar='"', ndmin=2)


def is_blank(line: str) -> bool:
    return not line.strip(_BLANK)


def data_lines(lines: Iterable[str]) -> Iterator[str]:
    """Leave out empty rows and comments."""
    return (line for line in lines if line.lstrip(_BLANK)[:1] not in "#")


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, "utf-8-sig", errors="replace")


def check_room(file: BinaryIO, count: int) -> None:
    """Refuse a header that states more points than the rest of the file could hold."""
    if bytes_left(file) < count * len("0 0 0"):
        raise InputError(f"it is cut short: there is no room for {count:,} points")


def as_rows(matrix: np.ndarray, layouts: Sequence[dict[str, int]]) -> np.ndarray:
    """View a matrix as structured rows, by the layout that has its width.

    A layout gives the number of columns that each field takes.
    """
    for layout in layouts:
        if sum(layout.values()) == matrix.shape[1]:
            fields = [(name, "f8", () if n == 1 else (n,)) for name, n in layout.items()]
            return matrix.view(fields)[:, 0]
    raise InputError(
        f"its rows have {matrix.shape[1]} numbers, but its header states {sum(layouts[0].values())}"
    )


def matrices(lines: Iterator[str], columns: Sequence[int] | None = None) -> Iterator[np.ndarray]:
    """Parse data lines a block at a time, into float64 matrices of the given columns or of all."""
    block = list(itertools.islice(lines, _BLOCK_LINES))
    if not block:
        return
    dialect = Dialect.of(block[:100])
    width = len(columns or dialect.cells(block[0].partition("#")[0]))
    start = 0
    while block:
        matrix = _parsed(block, dialect, columns, width)
        if matrix is None:
            bad = next(
                i for i, row in enumerate(block) if _parsed([row], dialect, columns, width) is None
            )
            raise InputError(
                f"point {start + bad + 1:,} is cut short or malformed: "
                f"{block[bad].strip()[:80]!r} does not hold {width} numbers"
            )
        _check_last_number(block, dialect)
        yield matrix
        start += len(block)
        block = list(itertools.islice(lines, _BLOCK_LINES))


def _parsed(
    lines: list[str], dialect: Dialect, columns: Sequence[int] | None, width: int
) -> np.ndarray | None:
    try:
        matrix = dialect.parse(lines, columns)
    except ValueError:
        return None
    return matrix if matrix.shape == (len(lines), width) else None


def _check_last_number(lines: list[str], dialect: Dialect) -> None:
    """Refuse a file that ends with no line end, in a number with fewer decimals than the rest."""
    if lines[-1][-1].isspace() or len(lines) < 10:
        return
    numbers = [dialect.cells(line)[-1].replace(",", ".") for line in lines[-1000:]]
    *usual, last = (len(number.partition(".")[2]) for number in numbers)
    if last < min(usual) and numbers[-1][-1:] in "0123456789.":
        raise InputError(
            f"it seems cut short in its last number, {numbers[-1]}; if not, add a line end"
        )
