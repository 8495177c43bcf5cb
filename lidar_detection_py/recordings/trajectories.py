"""Tables of poses: by their columns' names, or else in TUM's, KITTI's and kindred orders."""

import array
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.messages.geometry import frame_of
from lidar_detection_py.recordings import stamps
from lidar_detection_py.recordings.tables import METRES, RADIANS, Column, Row, Table, is_number

# Regular expressions for the columns' names. An axis takes the place of {}.
_POSITION = (
    r"(?P<owner>.*_)?(position|translation|pos|trans|location)_?{}",
    r"(p|t|pose|p_[a-z]+_[a-z])?_?{}",  # EuRoC has p_RS_R_x
)
_QUATERNION = (
    r"(?P<owner>.*_)?(orientation|rotation|quaternion|quat|ori|rot)_?q?{}",
    r"(q|o|q_[a-z]+)_?{}",  # EuRoC has q_RS_w
)
_ANGLE = r"(?P<owner>.*?_)??(orientation_|rotation_)?{}"
_ANGLES = ("roll", "pitch", "yaw")
_MATRIX_ENTRY = r"[rmtp]_?(\d)_?(\d)"
_SCAN = ("scan", r"file(_?name)?", r"frame_?(index|idx|number)", "frame", "index|idx", "id")
_ANY_NAME = re.compile(
    "|".join(
        [
            *(pattern.format("[xyzw]") for pattern in _POSITION + _QUATERNION),
            *(_ANGLE.format(angle) for angle in _ANGLES),
            _MATRIX_ENTRY,
            *_SCAN,
        ]
    ).replace("?P<owner>", "")
)
_W_FIRST = re.compile(r"q_?w\W+q_?x|\bw\W*x\W*y\W*z\b|q_?0\W+q_?1", re.IGNORECASE)
_FRAME_COMMENT = re.compile(r"#\s*child_frame_id:[ \t]*(\S+)")
_ADVICE = "name the columns in a first line, such as 'time x y z qx qy qz qw' in their order"
# `ros2 topic echo --csv` of PoseWithCovarianceStamped and of Odometry: the pose comes first.
_ROS_WIDTHS = (45, 87)


@dataclass
class _Layout:
    """Which columns hold what."""

    position: list[Column]
    rotation: list[Column]  # roll pitch yaw, a quaternion x y z w, or a matrix row by row
    stamp: list[Column] = field(default_factory=list)
    scan: Column | None = None


def read_trajectory(path: Path) -> Trajectory:
    """Read a table of poses. docs/replay.md lists the forms.

    Raises:
        InputError: If a cell is no number, a row is no pose, or the columns are ambiguous.
    """
    table = Table(path, lambda name: _ANY_NAME.fullmatch(name) or stamps.is_stamp_name(name))
    sample = list(itertools.islice(table.rows(), 200))
    if not sample:
        return Trajectory(np.zeros(0, np.int64), np.zeros((0, 4, 4)))
    named = _named_layout(table)
    layout = named or _nameless_layout(table, sample)

    pose_columns = layout.position + layout.rotation
    child_frames = [c for c in table.columns if c.name.endswith("child_frame_id")]
    text_columns = [*layout.stamp, layout.scan, *child_frames]
    texts: dict[Column, list[str]] = {column: [] for column in text_columns if column}
    values = array.array("d")
    lines = array.array("q")
    for row in table.rows():
        # PlotJuggler gives each message a row, and leaves the other topics' cells empty.
        if any(row.cells[column.place] for column in pose_columns):
            values.extend(table.numbers(row, pose_columns))
            lines.append(row.line)
            for column, cells in texts.items():
                cells.append(row.cells[column.place])
    stated = [cell for column in child_frames for cell in texts[column]]
    frames = sorted(set(stated or _FRAME_COMMENT.findall(table.preamble)))
    if len(frames) > 1:
        raise InputError(f"{path} has poses of {frames[0]!r} and {frames[1]!r}; keep one's")

    numbers = np.frombuffer(values).reshape(-1, len(pose_columns))
    poses = _poses(table, layout, numbers, lines)
    if not named and len(layout.rotation) == 4:
        _refuse_w_first(table, numbers[:, 3:])
    nanoseconds = None
    if layout.stamp:
        stamp_cells = [texts[column] for column in layout.stamp]
        nanoseconds = stamps.stamps_of(table, layout.stamp, stamp_cells, lines, poses[:, :3, 3])
    scans = texts[layout.scan] if layout.scan else None
    return Trajectory(nanoseconds, poses, scans, frame_of(frames[0]) if frames else "")


def frame_comment(frame: str) -> str:
    """Return the line that tells `read_trajectory` whose poses a file holds, if one can."""
    return f"# child_frame_id: {frame}\n" if frame.split() == [frame] else ""


def tum_line(nanoseconds: int, T: np.ndarray) -> str:
    """Return a pose as a line of a TUM file."""
    return f"{nanoseconds // 10**9}.{nanoseconds % 10**9:09d} {pose_text(T)}\n"


def pose_text(T: np.ndarray) -> str:
    """Return a pose as x y z qx qy qz qw."""
    position = " ".join(f"{value:.6f}" for value in T[:3, 3])
    quaternion = " ".join(f"{value:.9f}" for value in transforms.quaternion_of(T))
    return f"{position} {quaternion}"


def _named_layout(table: Table) -> _Layout | None:
    """Return the layout that the header gives. None if there is none, or it is only a remark."""
    if not table.has_header:
        return None
    x = table.find(*(pattern.format("x") for pattern in _POSITION))
    within = x.name if x else ""

    def find_all(patterns: tuple[str, ...], axes: str | tuple[str, ...]) -> list[Column]:
        found = [table.find(*(p.format(axis) for p in patterns), within=within) for axis in axes]
        return [column for column in found if column] if all(found) else []

    entries = {}
    for column in table.columns:
        if match := re.fullmatch(_MATRIX_ENTRY, column.name):
            entries[int(match[1]), int(match[2])] = column
    axes = range(3) if (0, 0) in entries else range(1, 4)
    matrix = [entries[i, j] for i in axes for j in axes if (i, j) in entries]
    last_column = [entries[i, axes.stop] for i in axes if (i, axes.stop) in entries]

    position = find_all(_POSITION, "xyz") or last_column
    rotation = find_all(_QUATERNION, "xyzw") or find_all((_ANGLE,), _ANGLES)
    if not rotation and len(matrix) == 9:
        rotation = matrix
    if len(position) == 3 and rotation:
        layout = _Layout(position, rotation, stamps.find_stamp(table, within), table.find(*_SCAN))
        first = table.columns[0]
        if layout.stamp or layout.scan or first in position + rotation or not first.name:
            return layout
        if table.header_is_comment or re.search("time|stamp", first.name):
            layout.stamp = [first]
            return layout
        lacking = f"stamp; if that is {first.title!r}, name it 'time'"
    elif len(position) == 3:
        lacking = "orientation; it needs qx, qy, qz and qw, or roll, pitch and yaw"
    else:
        lacking = "position; it needs x, y and z"
    if table.header_is_comment and not rotation:
        return None
    raise InputError(f"the header of {table.path} names no {lacking}")


def _nameless_layout(table: Table, sample: list[Row]) -> _Layout:
    """Return the layout that the count of numbers implies: an index or stamps, then the pose."""
    # Text, such as a frame's name, is passed over.
    columns = [c for c in table.columns if any(is_number(row.cells[c.place]) for row in sample)]
    if len(columns) in _ROS_WIDTHS:
        columns = columns[:9]
    count = len(columns)

    def values(wanted: list[Column]) -> np.ndarray:
        return np.array([table.numbers(row, wanted) for row in sample])

    layout = None
    leading: list[Column] = []
    if 7 <= count <= 10:
        leading = columns[:-7]
        layout = _Layout(columns[-7:-4], columns[-4:])
    elif 12 <= count <= 14:
        leading = columns[:-12]
        layout = _matrix_layout(np.arange(count - 12, count).reshape(3, 4), columns)
    elif 16 <= count <= 18:
        leading = columns[:-16]
        places = np.arange(count - 16, count).reshape(4, 4)
        for by_row in (places, places.T):  # Eigen stores a matrix column by column
            if not layout and np.allclose(values([columns[i] for i in by_row[3]]), (0, 0, 0, 1)):
                layout = _matrix_layout(by_row, columns)
    # Only a stamp has decimals. More such columns mean that the pose is elsewhere in the row.
    with_decimals = (values(leading) % 1).any(axis=0).sum() if len(leading) > 1 else 0
    if not layout or with_decimals > (1 if len(leading) == 2 else 0):
        raise InputError(
            f"line {sample[0].line} of {table.path} has {count} numbers, "
            f"which are neither TUM's 8 nor a matrix of 12 or 16; {_ADVICE}"
        )

    if len(leading) == 3:  # a counter, seconds and nanoseconds
        layout.stamp = leading[1:]
    elif len(leading) == 2:
        first, second = values(leading).T
        if stamps.is_seconds_and_nanoseconds(first, second):
            layout.stamp = leading
        else:
            layout.stamp = stamps.without_index(leading, first, second)
            layout.scan = next(column for column in leading if column not in layout.stamp)
            if (np.diff(values([layout.scan])[:, 0]) <= 0).any():
                raise InputError(
                    f"{table.path} has {count} numbers in a row, but neither of the first two "
                    f"counts the rows; {_ADVICE}"
                )
    elif leading and len(layout.rotation) == 9 and _is_index(sample, leading[0]):
        layout.scan = leading[0]  # as in KITTI-360
    else:
        layout.stamp = leading
    return layout


def _matrix_layout(places: np.ndarray, columns: list[Column]) -> _Layout:
    return _Layout([columns[i] for i in places[:3, 3]], [columns[i] for i in places[:3, :3].flat])


def _is_index(sample: list[Row], column: Column) -> bool:
    """Return whether a column holds small whole numbers, some of which follow each other."""
    values = np.array([stamps.billionths(row.cells[column.place]) or 0 for row in sample], float)
    numbers = values / 1e9
    return not (numbers % 1).any() and numbers[0] < 1e7 and np.diff(numbers).min(initial=10) < 10


def _poses(table: Table, layout: _Layout, numbers: np.ndarray, lines: array.array) -> np.ndarray:
    """Return (N, 4, 4) from rows of a position and a rotation."""

    def require(is_right: np.ndarray, fault: str) -> None:
        if not is_right.all():
            row = int(is_right.argmin())
            cells = " ".join(f"{value:g}" for value in numbers[row])
            raise InputError(f"line {lines[row]} of {table.path} gives the pose {cells}: {fault}")

    poses = np.zeros((len(numbers), 4, 4))
    if not len(numbers):
        return poses
    require((np.abs(numbers) < 1e11).all(axis=1), "that is too large")
    poses[:, 3, 3] = 1
    poses[:, :3, 3] = numbers[:, :3] * [table.scale(column, METRES) for column in layout.position]
    rotations = numbers[:, 3:]
    advice = "correct that line" if table.has_header else f"correct that line, or {_ADVICE}"
    if len(layout.rotation) == 3:
        is_stated = [bool(column.unit) for column in layout.rotation]
        require(
            ((np.abs(rotations) < 2 * np.pi + 0.01) | is_stated).all(axis=1),
            "an angle is past 2 pi; name the columns roll_deg, pitch_deg and yaw_deg, or _rad",
        )
        # Where only one angle states degrees, the others are not in radians.
        scales = {table.scale(column, RADIANS) for column in layout.rotation}
        if len(scales) > 1:
            raise InputError(f"{table.path} must give roll, pitch and yaw in the same unit")
        poses[:, :3, :3] = Rotation.from_euler("xyz", rotations * scales.pop()).as_matrix()
    elif len(layout.rotation) == 4:
        lengths = np.linalg.norm(rotations, axis=1)
        require(np.abs(lengths - 1) < 0.02, f"its quaternion's length is not 1; {advice}")
        poses[:, :3, :3] = Rotation.from_quat(rotations).as_matrix()
    else:
        R = rotations.reshape(-1, 3, 3)
        stretch = np.abs(R.swapaxes(1, 2) @ R - np.eye(3)).max(axis=(1, 2))
        require((stretch < 0.01) & (np.linalg.det(R) > 0), f"it has no rotation matrix; {advice}")
        poses[:, :3, :3] = Rotation.from_matrix(R).as_matrix()
    return poses


def _refuse_w_first(table: Table, quaternions: np.ndarray) -> None:
    """Refuse nameless quaternions where a remark or the values say that w is not last."""
    a, b, c, _ = quaternions.T
    # The cosine of the angle between the sensor's z axis and the map's, in each reading.
    upright_as_xyzw = 1 - 2 * (a**2 + b**2)
    upright_as_wxyz = 1 - 2 * (b**2 + c**2)
    is_suspect = upright_as_wxyz.min() > 0.85 and upright_as_xyzw.min() < 0
    if _W_FIRST.search(table.preamble) or (is_suspect and table.path.suffix.lower() != ".tum"):
        raise InputError(
            f"the quaternions of {table.path} may be w x y z, where TUM has x y z w; {_ADVICE}"
        )
