"""A recording: one stream of the nodes' inputs, in the order of time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import (
    CLOUD,
    CLOUD_TYPE,
    IMU,
    IMU_TYPE,
    TENSORS,
    TF,
    TF_STATIC,
    TF_TYPE,
)

KINDS = {CLOUD: CLOUD_TYPE, TENSORS: CLOUD_TYPE, IMU: IMU_TYPE, TF: TF_TYPE, TF_STATIC: TF_TYPE}
PERIOD = 10**8  # nanoseconds between scans that have no times


class Record(NamedTuple):
    time: int  # of recording, in nanoseconds
    role: str  # a key of KINDS
    read: Callable[[], Any]  # returns the message, or raises ValueError for a broken one
    name: str = ""  # of a scan's file


@dataclass(frozen=True)
class Recording:
    records: Callable[[], Iterator[Record]]  # static transforms come first
    counts: dict[str, int]  # by role
    cloud_frame: str
    is_timed: bool = True  # False for a folder with no times, whose stamps are made up

    @property
    def has_tf(self) -> bool:
        return TF in self.counts or TF_STATIC in self.counts


def drop_children_of(parent: str, message: Any) -> None:
    """Take a recorded localizer's transforms out of a TFMessage, since ours takes its place."""
    message.transforms = [
        t for t in message.transforms if geometry.frame_of(t.header.frame_id) != parent
    ]
