"""Stamps in tables and file names, as whole nanoseconds."""

import datetime
import itertools
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.scans import bare_name
from lidar_detection_py.recordings.tables import NANOSECONDS, Column, Table, is_number

LATEST = 2**31  # seconds: what a ROS stamp can hold

_SECONDS = r"sec(ond)?s?"
# A message's own stamp goes before the time at which it was recorded.
_HEADER_STAMP = r"(?P<owner>.*_)?header_stamp"
_NAMES = (
    _HEADER_STAMP,
    r"(time_?)?stamps?",
    r"(ros|unix|epoch|gps|sim|lidar)?_?(time|times|timestamp)|t|ts|u_?time|date_?time",
    _SECONDS,
)
_NANOSECONDS = r"n(ano)?_?sec(ond)?s?|ns"
_DATE = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)([.,]\d+)?\s?(Z|[-+]\d\d:\d\d)?")
_EPOCH_SECONDS = 10**9  # a clock past this counts from 1970 or 1980
# The most seconds between rows, on a clock that starts near zero, for each unit to be believed.
_LONGEST_STEP = {"s": 30, "ms": 4, "us": 4}
_LONGEST_POSE_STEP = 3  # seconds; slower poses may be in a finer unit
_FASTEST = 60  # metres per second
# The end of names like cloud_1700000000_103326000, 1700000000.103326 and 1700000000103326.pcd.
_STAMP_IN_NAME = re.compile(
    r"((?<!\d)(?P<seconds>1\d{9})[_-](?P<rest>\d{1,9})|(?P<number>\d+(\.\d+)?))[^\d]*$"
)
_LARGEST_STRIDE = 10**4  # of scans' numbers; names that step by more are stamps
_SHORTEST_PERIOD = 10**6  # nanoseconds between scans; a date like 20240131120000 seems faster


def is_stamp_name(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in (*_NAMES, _NANOSECONDS))


def find_stamp(table: Table, within: str = "") -> list[Column]:
    """Return a table's stamp column, or those of seconds and nanoseconds, or none.

    `within` is the name of a column of the same message, for a table of several topics.
    """
    for pattern in _NAMES:
        if pattern != _HEADER_STAMP and (rest := table.find(_NANOSECONDS)):
            seconds = table.find(_SECONDS, *_NAMES[1:])
            return [seconds, rest] if seconds else [rest._replace(unit="ns")]
        for seconds, rest in itertools.permutations(
            [column for column in table.columns if re.fullmatch(pattern, column.name)], 2
        ):
            # stamp.sec and stamp.nanosec are one name in two units.
            is_pair = seconds.name == rest.name and (seconds.unit, rest.unit) == ("s", "ns")
            if is_pair and within.startswith(seconds.name.rpartition("header_stamp")[0]):
                return [seconds, rest]
        if column := table.find(pattern, within=within):
            return [column]
    return []


def stamps_of(
    table: Table,
    columns: Sequence[Column],
    cells: Sequence[Sequence[str]],
    lines: Sequence[int],
    positions: np.ndarray | None = None,
) -> np.ndarray:
    """Return int64 nanoseconds.

    Args:
        table: The table that they are from.
        columns: One column in any unit, or those of seconds and nanoseconds.
        cells: The cells of each of those columns.
        lines: The line of each row, for messages.
        positions: (N, 3) in metres, if the rows are poses. They help to tell the unit.
    """
    parts = []
    for column, texts in zip(columns, cells, strict=True):
        values = []
        for line, text in zip(lines, texts, strict=True):
            value = billionths(text)
            if value is None:
                raise table.error(line, column, text, "write a plain number, or remove that line")
            values.append(value)
        parts.append(values)

    if len(columns) == 2 and parts[1] and min(parts[1]) >= 10**18:
        stamps = [value // 10**9 for value in parts[1]]  # the same stamp in two units
    elif len(columns) == 2:
        # Some tools write the whole stamp, and its nanoseconds once more beside it.
        stamps = [s // 10**9 * 10**9 + ns // 10**9 for s, ns in zip(*parts, strict=True)]
        for line, text, value in zip(lines, cells[1], parts[1], strict=True):
            if not 0 <= value < 10**18:
                raise table.error(line, columns[1], text, "it must be less than a second")
    else:
        if columns[0].unit:
            unit = int(table.scale(columns[0], NANOSECONDS))
        else:
            unit = unit_of(parts[0], has_decimals=any(not t.isdecimal() for t in cells[0]))
            if unit == NANOSECONDS["s"]:
                unit = _unit_by_pace(parts[0], positions)
        stamps = [value * unit // 10**9 for value in parts[0]]
    for line, text, stamp in zip(lines, cells[0], stamps, strict=True):
        if abs(stamp) >= LATEST * 10**9:
            raise table.error(line, columns[0], text, f"a stamp must be below {LATEST} seconds")
    return np.array(stamps, np.int64)


def billionths(text: str) -> int | None:
    """Return a number times 10^9, exactly, or a date's nanoseconds. None if it is neither."""
    try:
        if date := _DATE.fullmatch(text):
            zone = (date[3] or "Z").replace("Z", "+00:00")
            seconds = int(datetime.datetime.fromisoformat(date[1] + zone).timestamp())
            return seconds * 10**9 + (billionths(date[2] or "0") or 0)
        value = Decimal(text.replace(",", "."))
        return int(value * 10**9) if value.adjusted() < 20 else None
    except (ValueError, OverflowError, InvalidOperation):
        return None


def unit_of(values: Sequence[int], has_decimals: bool) -> int:
    """Return the nanoseconds in the unit of stamps that state none, from their `billionths`.

    A date since 1970 shows its unit by its size. A clock that starts near zero shows it by the
    step between rows.
    """
    numbers = np.unique(np.array(values, float)) / 1e9
    largest = np.abs(numbers).max(initial=0)
    step = np.median(np.diff(numbers)) if len(numbers) > 1 else 0
    if has_decimals and largest < LATEST:
        return NANOSECONDS["s"]
    for unit, longest_step in _LONGEST_STEP.items():
        seconds = NANOSECONDS[unit] / 1e9
        is_date = largest * seconds >= _EPOCH_SECONDS
        if largest * seconds < LATEST and step * seconds <= (3600 if is_date else longest_step):
            return NANOSECONDS[unit]
    return NANOSECONDS["ns"]


def _unit_by_pace(values: Sequence[int], positions: np.ndarray | None) -> int:
    """Return a finer unit for stamps from near zero that would be too slow as seconds.

    Poses 20 apart are at 50 Hz, unless the sensor would then outrun any vehicle. Scans have only
    their step to go by.
    """
    numbers, rows = np.unique(np.array(values, float) / 1e9, return_index=True)
    if len(numbers) < 3 or numbers[-1] >= _EPOCH_SECONDS:
        return NANOSECONDS["s"]
    steps = np.diff(numbers)
    longest_step = _LONGEST_STEP["s"] if positions is None else _LONGEST_POSE_STEP
    speed = 0.0
    if positions is not None:
        distances = np.linalg.norm(np.diff(positions[rows], axis=0), axis=1)
        speed = float(np.percentile(distances / steps, 90))
    unit = NANOSECONDS["s"]
    step = np.median(steps)
    while unit > 1 and step > longest_step and speed * 1000 < _FASTEST:
        unit //= 1000
        step /= 1000
        speed *= 1000
    return unit


def is_seconds_and_nanoseconds(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell two nameless columns of seconds and nanoseconds from an index and a stamp."""
    if (first % 1).any() or (second % 1).any() or (second >= 1e9).any():
        return False
    both_rise = (np.diff(first) > 0).all() and (np.diff(second) > 0).all()
    return bool(first[0] >= _EPOCH_SECONDS or not both_rise)


def read_times(path: Path) -> list[int]:
    """Return the nanoseconds of a file with a row for each scan: numbers, or KITTI's dates."""
    table = Table(path, is_stamp_name)
    rows = list(table.rows())
    if not rows:
        return []
    columns = find_stamp(table)
    if not columns:
        columns = [column for column in table.columns if is_number(rows[0].cells[column.place])]
        if len(columns) == 2:
            first, second = np.array([table.numbers(row, columns) for row in rows]).T
            if not is_seconds_and_nanoseconds(first, second):
                columns = without_index(columns, first, second)
        elif len(columns) != 1:
            raise InputError(f"{path} has several columns; name that of the stamps 'time'")
    cells = [[row.cells[column.place] for row in rows] for column in columns]
    stamps = stamps_of(table, columns, cells, [row.line for row in rows]).tolist()
    for row, text, stamp in zip(rows, cells[0], stamps, strict=True):
        if stamp < 0:
            raise table.error(row.line, columns[0], text, "a scan's time cannot be negative")
    return stamps


def without_index(columns: Sequence[Column], first: np.ndarray, second: np.ndarray) -> list[Column]:
    """Return the one of two nameless columns that is the stamp, where the other counts rows."""
    if (first % 1).any() or (first[0] >= _EPOCH_SECONDS > second[0]):
        return [columns[0]]
    return [columns[1]]


def stamps_in_names(files: Sequence[Path]) -> list[int] | None:
    """Return the nanoseconds that files are named by. None if their names only number them."""
    matches = [_STAMP_IN_NAME.search(bare_name(file.stem)) for file in files]
    found = [match for match in matches if match]
    if len(found) <= len(files) / 2:
        return None
    texts = _numbers_in(found)
    values = [billionths(text) or 0 for text in texts]
    has_decimals = any("." in text for text in texts)
    unit = unit_of(values, has_decimals)
    stamps = [value * unit // 10**9 for value in values]

    numbers = np.sort(np.array(values, float)) / 1e9
    step = np.median(np.diff(numbers)) if len(numbers) > 1 else np.nan
    if numbers[0] < _EPOCH_SECONDS:
        # A small number may count scans, or be the seconds of a time of day like 12-00-59.9.
        beginnings = {match.string[: match.start()] for match in found}
        if len(beginnings) > 1 or not (has_decimals or step >= _LARGEST_STRIDE):
            return None
    if step * unit < _SHORTEST_PERIOD or max(stamps) >= LATEST * 10**9:
        return None
    if None in matches:
        stranger = files[matches.index(None)]
        raise InputError(f"{stranger} is not named by a stamp, as the other scans are; move it")
    return stamps


def _numbers_in(matches: Sequence[re.Match[str]]) -> list[str]:
    # In seconds_nanoseconds, the second part may lack its leading zeros.
    is_padded = len({len(match["rest"] or "") for match in matches}) == 1
    texts = []
    for match in matches:
        if match["rest"]:
            rest = match["rest"] if is_padded else match["rest"].zfill(9)
            texts.append(f"{match['seconds']}.{rest}")
        else:
            texts.append(match["number"])
    return texts
