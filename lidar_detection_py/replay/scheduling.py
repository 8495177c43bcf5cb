"""The order in which a replay hands a recording's messages to the pipelines.

A live node waits a little for the TF that follows a cloud. Replay reads ahead instead: frames are
held back while the small messages after them are delivered.
"""

import collections
import contextlib
import itertools
from collections.abc import Collection, Generator, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lidar_detection_py.compute.device import pinned_copy
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD, INPUTS, Delivery
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Record, Recording

_LOOK_AHEAD = 25 * 10**7  # nanoseconds
_MOST_HELD = 16  # frames
_READ_AHEAD = 3  # frames
_ALIGNMENT = 4  # bytes, of a float32
_LONGEST_BATCH = 1000  # messages between two frames


@dataclass
class FrameRecords:
    """A cloud, the tensors with its stamp, or both."""

    by_role: dict[str, Record]

    @property
    def time(self) -> int:
        return min(record.time for record in self.by_role.values())


def schedule(recording: Recording, frame_roles: Collection[str]) -> Iterator[Record | FrameRecords]:
    """Yield frames, and the records of other inputs, in the order in which to handle them.

    Args:
        recording: What to play.
        frame_roles: The roles that make up a frame. Frame inputs that are not listed are skipped.

    Raises:
        TruncatedError: After the last frame of a bag that is not whole.
    """
    held: dict[Hashable, Record | FrameRecords] = {}  # oldest first

    def is_due(item: Record | FrameRecords, now: int) -> bool:
        if isinstance(item, Record) or len(held) > _MOST_HELD:
            return True
        return len(item.by_role) == len(frame_roles) and now - item.time > _LOOK_AHEAD

    try:
        for record in recording.records():
            delivery = INPUTS[record.role].delivery
            if delivery is Delivery.AT_ONCE:
                yield record
            elif delivery is Delivery.QUEUED:  # it must not overtake the frames before it
                held[object()] = record
            elif record.role in frame_roles:
                _hold_frame(held, record, is_paired=len(frame_roles) > 1)
            while held and is_due(held[oldest := next(iter(held))], record.time):
                yield held.pop(oldest)
    except TruncatedError:
        yield from held.values()
        raise
    yield from held.values()


def read_ahead(
    items: Iterator[Record | FrameRecords], devices: Collection[str]
) -> Generator[Record | FrameRecords, None, None]:
    """Yield the same items, while another thread reads the next frames. Close it when done.

    Args:
        items: As from `schedule`.
        devices: "cuda", "cpu" or both, on which this process will work on the clouds.
    """

    def up_to_next_frame() -> list[Record | FrameRecords]:
        batch: list[Record | FrameRecords] = []
        for item in itertools.islice(items, _LONGEST_BATCH):
            batch.append(item)
            if isinstance(item, FrameRecords):
                for role, record in item.by_role.items():
                    item.by_role[role] = _ready(record, devices)
                break
        return batch

    with ThreadPoolExecutor(1, "read") as reader:
        pending = collections.deque(reader.submit(up_to_next_frame) for _ in range(_READ_AHEAD))
        while batch := pending.popleft().result():
            pending.append(reader.submit(up_to_next_frame))
            yield from batch


def _ready(record: Record, devices: Collection[str]) -> Record:
    """Return the record with its message read, and its data where the device reads it fastest."""
    record = _read(record)
    with contextlib.suppress(InputError):
        message = record.read()
        if "cuda" in devices and record.role == CLOUD:
            message.data = pinned_copy(message.data)
        elif devices and message.data.ctypes.data % _ALIGNMENT:
            message.data = message.data.copy()
    return record


def _read(record: Record) -> Record:
    """Return the record with its message read. A broken one is reported in its turn."""
    try:
        message = record.read()
    except InputError:
        return record
    return record._replace(read=lambda: message)


def _hold_frame(
    held: dict[Hashable, Record | FrameRecords], record: Record, is_paired: bool
) -> None:
    """Add a record to the held frame with its stamp, or as a new frame."""
    key: Hashable = object()
    if is_paired:
        record = _read(record)
        with contextlib.suppress(InputError):
            key = geometry.nanoseconds_of(record.read().header)
    partner = held.get(key)
    if isinstance(partner, FrameRecords) and record.role not in partner.by_role:
        partner.by_role[record.role] = record
    else:
        held[object() if partner else key] = FrameRecords({record.role: record})
