"""A recording: one stream of the pipelines' inputs, in the order of time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.topics import Message

PERIOD = 10**8  # nanoseconds between scans that have no times


class Record(NamedTuple):
    """One message, which is read only when it is asked for."""

    time: int  # of recording, in nanoseconds
    role: str  # the input that it feeds: a key of `topics.INPUTS`
    read: Callable[[], Message]  # raises InputError for a broken message
    name: str = ""  # of a scan's file


@dataclass(frozen=True)
class Recording:
    """A bag, a folder of scans or a simulated drive.

    Attributes:
        records: Starts a pass over the messages. Static transforms come first. If part of a bag
            is missing, the pass ends in `bags.TruncatedError`.
        counts: The number of records of each role that the recording has.
        cloud_frame: The frame of the clouds, or empty if that is unknown.
        is_timed: False for a folder with no times, whose stamps are made up.
        has_real_frames: False for a folder, whose frame is made up.
        tf_links: Starts a pass over the parent and child frames of the recorded transforms.
        plain_topics: The role of each topic of a bag that is whole and needs no conversion.
    """

    records: Callable[[], Iterator[Record]]
    counts: dict[str, int]
    cloud_frame: str
    is_timed: bool = True
    has_real_frames: bool = True
    tf_links: Callable[[], Iterable[tuple[str, str]]] = tuple
    plain_topics: Mapping[str, str] = field(default_factory=dict)


def drop_children_of(parent: str, message: TFMessage) -> None:
    """Take a recorded localizer's transforms out of a TFMessage, since ours takes its place."""
    message.transforms = [
        transform
        for transform in message.transforms
        if geometry.frame_of(transform.header.frame_id) != parent
    ]
