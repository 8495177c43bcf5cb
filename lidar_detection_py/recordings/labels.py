"""Tables of boxes: labels, and a replay's own objects and tracks."""

import array
import functools
import re
from pathlib import Path

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.objects import Objects, class_key
from lidar_detection_py.evaluation.scans import scan_key
from lidar_detection_py.recordings.tables import METRES, RADIANS, Column, Table, from_text

BOX_COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw")

# Regular expressions for each column's name, the most certain first.
_CENTRE = r"(c|t|(box_)?cent(er|re)|pos|position|location|translation)_?{0}|{0}_cent(er|re)"
_NAMES = {
    "scan": (
        "scan",
        r"file(_?name)?",
        r"(scan|frame)_?(name|index|idx|number)|frame",
        r"(scan|frame)_?id",
        r"(time_?)?stamp",
    ),
    "class": (
        "class",
        r"(class|category|label)_?name",
        "category",
        "label",
        r"(obj(ect)?_)?type",
        "name",
    ),
    "x": ("x", _CENTRE.format("x")),
    "y": ("y", _CENTRE.format("y")),
    "z": ("z", _CENTRE.format("z")),
    "length": ("length", r"l|dx|(size|dim|dimensions|scale)_?x"),
    "width": ("width", r"w|dy|(size|dim|dimensions|scale)_?y"),
    "height": ("height", r"h|dz|(size|dim|dimensions|scale)_?z"),
    "yaw": ("yaw", r"heading(_angle)?|theta|rz|rot(ation)?_?z"),
    "score": ("score", r"conf(idence)?"),
    "id": (
        r"track(ing|let)?(_?(id|uuid))?",
        r"instance(_?(id|token))?",
        r"obj(ect)?_?(id|uuid)",
        "id",
        "uuid",
    ),
}
# As KITTI, spreadsheets, R, NumPy, Python and databases write it.
_NO_ID = {"-1", "-", "#n/a", "n/a", "na", "nan", "<na>", "none", "null"}
_ANY_NAME = re.compile("|".join(pattern for names in _NAMES.values() for pattern in names))


def read_objects(path: Path) -> Objects:
    """Read a table with a row for each box. A row that only names a scan says that it has none.

    Raises:
        InputError: If a column is missing, or a cell is no number.
    """
    table = Table(path, _ANY_NAME.fullmatch)
    scan = _required(table, "scan")
    label = _required(table, "class")
    lengths = [_required(table, name) for name in BOX_COLUMNS[:6]]
    # Argoverse gives a quaternion in place of the yaw.
    quaternion = [column for axis in "xyzw" if (column := table.find(f"q_?{axis}"))]
    has_quaternion = len(quaternion) == 4 and not table.find("yaw")
    turn = quaternion if has_quaternion else [_required(table, "yaw")]
    score = table.find(*_NAMES["score"])
    identity = table.find(*_NAMES["id"])
    columns = lengths + turn + ([score] if score else [])

    # A long run has millions of rows, but few different names.
    scan_of = functools.cache(lambda cell: scan_key(from_text(cell)))
    class_of = functools.cache(lambda cell: class_key(from_text(cell)))
    id_of = functools.cache(_id_key)
    scans, classes, ids, empty_scans = [], [], [], set()
    values = array.array("d")
    for row in table.rows():
        if not row.cells[scan.place]:
            raise table.error(row.line, scan, "", "name the scan in every row")
        if row.cells[label.place]:
            values.extend(table.numbers(row, columns))
            scans.append(scan_of(row.cells[scan.place]))
            classes.append(class_of(row.cells[label.place]))
            if identity:
                ids.append(id_of(row.cells[identity.place]))
        elif any(row.cells[column.place] for column in columns):
            raise table.error(row.line, label, "", "name the class, or remove that line")
        else:
            empty_scans.add(scan_of(row.cells[scan.place]))

    numbers = np.frombuffer(values).reshape(-1, len(columns))
    numbers[:, :6] *= [table.scale(column, METRES) for column in lengths]
    if has_quaternion:
        x, y, z, w = numbers[:, 6:10].T
        numbers[:, 6] = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
    else:
        numbers[:, 6] *= table.scale(turn[0], RADIANS)
    return Objects(
        scans=np.array(scans, object),
        classes=np.array(classes, object),
        boxes=numbers[:, :7],
        scores=numbers[:, -1] if score else np.ones(len(numbers)),
        empty_scans=frozenset(empty_scans),
        ids=np.array(ids, object) if identity else None,
    )


def _id_key(cell: str) -> str:
    """Return the same for 7, 007 and 7.0, and "" for a cell that stands for no id."""
    text = re.sub(r"^(-?)0*(\d+)([.,]0*)?$", r"\1\2", from_text(cell))
    return "" if text.lower() in _NO_ID else text


def _required(table: Table, name: str) -> Column:
    column = table.find(*_NAMES[name])
    if column is None:
        needed = ",".join(("scan", "class", *BOX_COLUMNS))
        raise InputError(f"{table.path} has no column {name!r}; its header needs {needed}")
    return column
