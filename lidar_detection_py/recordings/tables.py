"""Text files as people save them: trajectories, times and tables of boxes."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.metrics import Objects, Trajectory

BOX_COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw")
_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts 9.bin before 10.bin, and 1.25.pcd before 1.5.pcd."""
    parts = re.split(r"([0-9]+)(\.[0-9]+)?", path.stem)
    return [int(part) if i % 3 == 1 else part or "" for i, part in enumerate(parts)]


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `read_table` undoes it."""
    return _FORMULA.sub("'", cell)


def scan_key(name: str) -> str:
    """Return the same for 000012, 12, 12.0 and 000012.bin."""
    return re.sub(r"^0+(?=\d)|(\.0|\.bin|\.pcd|\.ply|\.npy)$", "", name, flags=re.IGNORECASE)


def rows_of_scans(names: list[str], rows: int) -> list[int]:
    """Return each scan's row in a trajectory with no stamps: in order, or by its number."""
    if rows == len(names):
        return list(range(rows))
    keys = [scan_key(name) for name in names]
    if rows > len(names) and all(key.isdecimal() and int(key) < rows for key in keys):
        return [int(key) for key in keys]
    raise InputError(f"the trajectory has {rows} poses with no stamps, for {len(names)} scans")


def read_numbers(path: Path, widths: tuple[int, ...]) -> np.ndarray:
    rows: list[list[float]] = []
    for number, line in _lines(path):
        try:
            row = [float(word) for word in line.partition("#")[0].replace(",", " ").split()]
        except ValueError:
            row = []
        allowed = (len(rows[0]),) if rows else widths
        if len(row) not in allowed or not np.isfinite(row).all():
            needed = " or ".join(map(str, allowed))
            raise InputError(f"line {number} of {path} must hold {needed} finite numbers")
        rows.append(row)
    return np.array(rows).reshape(len(rows), len(rows[0]) if rows else widths[0])


def read_times(path: Path) -> list[int]:
    """Return nanoseconds, from seconds or from KITTI's dates."""
    lines = [line for _, line in _lines(path)]
    if lines and re.match(r"\d{4}-\d\d-\d\d[ T]", lines[0]):
        return np.array(lines, "datetime64[ns]").astype(np.int64).tolist()
    seconds = read_numbers(path, (1,))[:, 0]
    if ((seconds < 0) | (seconds >= 2**31)).any():
        raise InputError(f"{path} must hold seconds, from 0 to {2**31}")
    return [round(value * 1e6) * 1000 for value in seconds.tolist()]


def read_trajectory(path: Path) -> Trajectory:
    """Read TUM rows, or KITTI's 3 x 4 matrices, whose stamps are then NaN."""
    rows = read_numbers(path, (8, 12))
    try:
        if rows.shape[1] == 8:
            poses = [transforms.from_position_quaternion(row[1:4], row[4:]) for row in rows]
            return Trajectory(
                rows[:, 0], transforms.checked(np.reshape(poses, (-1, 4, 4)), "a row", True)
            )
        matrices = np.hstack([rows, np.tile([0, 0, 0, 1], (len(rows), 1))]).reshape(-1, 4, 4)
        return Trajectory(np.full(len(rows), np.nan), transforms.checked(matrices, "a row", True))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def tum_line(nanoseconds: int, T: np.ndarray) -> str:
    position = " ".join(f"{value:.6f}" for value in T[:3, 3])
    quaternion = " ".join(f"{value:.9f}" for value in transforms.quaternion_of(T))
    return f"{nanoseconds // 10**9}.{nanoseconds % 10**9:09d} {position} {quaternion}\n"


def read_table(path: Path, needed: tuple[str, ...]) -> list[dict[str, str]]:
    numbered = list(_lines(path))
    try:
        header, *rows = list(csv.reader((line for _, line in numbered), skipinitialspace=True)) or [
            []
        ]
    except csv.Error as error:
        raise InputError(f"{path} is no CSV table: {error}") from None
    names = [name.strip().lower() for name in header]
    if missing := [name for name in needed if name not in names]:
        raise InputError(f"{path} has no column {missing[0]!r}; it needs {','.join(needed)}")
    table = []
    for (number, _), row in zip(numbered[1:], rows, strict=False):
        if len(row) != len(names):
            raise InputError(f"line {number} of {path} has {len(row)} cells, not {len(names)}")
        cells = (
            cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
            for cell in map(str.strip, row)
        )
        table.append(dict(zip(names, cells, strict=True)))
    return table


def read_objects(path: Path) -> Objects:
    table = read_table(path, ("scan", "class", *BOX_COLUMNS))
    try:
        numbers = np.array(
            [[*(row[name] for name in BOX_COLUMNS), row.get("score", 1)] for row in table], float
        )
    except ValueError as error:
        raise InputError(f"{path} holds a box that is not all numbers: {error}") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"{path} holds NaN or infinity")
    numbers = numbers.reshape(-1, 8)
    scans, classes = (
        [scan_key(row["scan"]) for row in table],
        [row["class"].upper() for row in table],
    )
    return Objects(
        np.array(scans, object), np.array(classes, object), numbers[:, :7], numbers[:, 7]
    )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are neither blank nor comments."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text: {error}") from None
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.strip(",") and not line.startswith("#"):
            yield number, line
