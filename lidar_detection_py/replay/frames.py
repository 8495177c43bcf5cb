"""A frame on its way through a replay: what was read, and what each stage makes of it."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.sampling import at_most
from lidar_detection_py.detection import Detections
from lidar_detection_py.messages import geometry, points_from_message
from lidar_detection_py.messages.protocols import PointCloud2, TFMessage
from lidar_detection_py.pipelines.topics import CLOUD, INPUTS, TENSORS, TF_TYPE
from lidar_detection_py.pipelines.tracking import Tracked
from lidar_detection_py.recordings.recording import Record
from lidar_detection_py.replay.output_bag import Publication
from lidar_detection_py.replay.scheduling import FrameRecords
from lidar_detection_py.replay.transport import Parcel

_MOST_RECORDS = 1000  # that wait for a scan
_SNAPSHOTS = 4
_MOST_SNAPSHOT_POINTS = 75_000


class Snapshot(NamedTuple):
    """A scan's (N, 3) points and its objects, in one frame, and its tracks."""

    scan: str
    points: np.ndarray
    found: Detections | None
    tracked: Tracked | None = None
    on_map: np.ndarray | None = None  # the points as the localizer placed them


class TrackingNote(NamedTuple):
    """What the summary needs of a frame's tracks."""

    frame: str
    last_id: int
    has_relative_velocities: bool


@dataclass
class Frame:
    """A scan with the messages before it. Each stage adds its results, and drops what is used up.

    Attributes:
        records: The messages of other inputs, which the pipelines get first.
        refusals: Why some of those could not be read or used.
        scan: Its file's name, or its number in the bag. Empty if there are only other messages.
        time: When it was recorded, in nanoseconds.
        has_cloud: Whether the recording has a cloud here, sound or not.
        cloud_header: The stamp in nanoseconds and the frame_id of a sound cloud.
        row: Its cells in frames.csv.
        errors: Why it could not be read or processed.
        warnings: The pipelines' problems.
        pose_link: The names of the map's frame and the base frame, if there is a pose.
        rejection: Why the localizer found no pose.
        snapshot: For the few scans that the report shows.
        localizer_publications: Gives those that come before `publications`, the detector's.
        tables: The text to add to the other tables, by their file names.
    """

    records: list[Record] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    scan: str = ""
    time: int = 0
    has_cloud: bool = False
    cloud: PointCloud2 | None = None
    tensors: PointCloud2 | None = None
    cloud_header: tuple[int, str] | None = None
    row: dict[str, str | float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    T_map_base: np.ndarray | None = None
    pose_link: tuple[str, str] | None = None
    rejection: str | None = None
    found: Detections | None = None
    tracked: Tracked | None = None
    tracking: TrackingNote | None = None
    snapshot: Snapshot | None = None
    localizer_publications: Callable[[], list[Publication]] = list
    publications: list[Publication] = field(default_factory=list)
    tables: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def attempt(self, column: str = "") -> Iterator[None]:
        """Note a step's InputError or, if it succeeds, its milliseconds in `column`."""
        began = time.perf_counter()
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))
        else:
            if column:
                self.row[column] = round(1e3 * (time.perf_counter() - began), 3)


def read_frames(
    items: Iterator[Record | FrameRecords], total: int, adapt_tf: Callable[[TFMessage], None]
) -> Iterator[Frame]:
    """Yield frames with all their messages read.

    Args:
        items: As from `schedule`.
        total: The number of scans. The one in the middle of each quarter gets a snapshot.
        adapt_tf: Changes a recorded TFMessage in place, before anything else sees it.
    """
    scans = 0
    snapshots = 0
    frame = Frame()
    for item in items:
        if isinstance(item, Record):
            _read_record(frame, item, adapt_tf)
            if len(frame.records) + len(frame.refusals) < _MOST_RECORDS:
                continue
        else:
            _read_scan(frame, item, scans)
            is_due = scans >= (snapshots + 0.5) * total / _SNAPSHOTS - 0.5
            if is_due and snapshots < _SNAPSHOTS and _take_snapshot(frame):
                snapshots += 1
            scans += 1
        yield frame
        frame = Frame()
    yield frame


def _read_record(frame: Frame, record: Record, adapt_tf: Callable[[TFMessage], None]) -> None:
    try:
        message = record.read()
        if INPUTS[record.role].type == TF_TYPE:
            adapt_tf(message)
    except InputError as error:
        frame.refusals.append(str(error))
    else:
        frame.records.append(Record(record.time, record.role, Parcel(message)))


def _read_scan(frame: Frame, scan: FrameRecords, number: int) -> None:
    records = scan.by_role
    main = records.get(CLOUD) or records[TENSORS]
    frame.scan = main.name or f"{number:06d}"
    frame.time = main.time
    frame.has_cloud = CLOUD in records
    if CLOUD in records:
        with frame.attempt():
            frame.cloud = records[CLOUD].read()
    if TENSORS in records:
        with frame.attempt():
            frame.tensors = records[TENSORS].read()
    if frame.cloud:
        header = frame.cloud.header
        frame.cloud_header = (geometry.nanoseconds_of(header), header.frame_id)
    message = frame.cloud or frame.tensors
    frame.row["scan"] = frame.scan
    frame.row["stamp"] = geometry.seconds_of(message.header) if message else main.time / 1e9


def _take_snapshot(frame: Frame) -> bool:
    """Keep some of the cloud's points, and return whether it has any to give."""
    if frame.cloud:
        with contextlib.suppress(InputError):  # the frame's row has it, and a later scan will do
            points = points_from_message(frame.cloud)
            points = at_most(points, _MOST_SNAPSHOT_POINTS)
            frame.snapshot = Snapshot(frame.scan, points.astype(np.float64), found=None)
    return frame.snapshot is not None
