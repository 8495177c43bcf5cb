"""The messages of ROS 2 and ROS 1 bags, whole or cut short."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.tables import natural_order

SUFFIXES = (".bag", ".db3", ".mcap")


class TruncatedError(InputError):
    """The recording ends early. What came before is sound."""


class Entry(NamedTuple):
    topic: str
    kind: str
    time: int
    data: Any
    is_ros1: bool = False

    def message(self) -> Any:
        try:
            if self.is_ros1:
                return types.ros1().deserialize_ros1(self.data, self.kind)
            return types.ros2().deserialize_cdr(self.data, self.kind)
        except Exception as error:  # the generated readers raise whatever the bytes lead to
            raise InputError(f"a message on {self.topic} is no {self.kind}: {error}") from None


class Bag:
    def __init__(self, path: Path) -> None:
        self._stack = contextlib.ExitStack()
        self.topics: dict[str, tuple[str, int]] = {}  # each one's type and count
        try:
            self._parts = [self._open(path)]
        except ValueError:
            # A recorder that was killed leaves no metadata, and its last file without an end.
            files = sorted(
                (f for f in path.glob("*") if f.suffix.lower() in SUFFIXES), key=natural_order
            )
            if not files:
                raise
            self._parts = [self._open(file) for file in files]

    def close(self) -> None:
        self._stack.close()

    def entries(self, topics: Collection[str]) -> Iterator[Entry]:
        try:
            for part in self._parts:
                if isinstance(part, Path):
                    yield from (entry for entry in _stream(part) if entry.topic in topics)
                elif wanted := [c for c in part.connections if c.topic in topics]:
                    is_ros1 = isinstance(part, rosbag1.Reader)
                    for connection, time, data in part.messages(wanted):
                        yield Entry(connection.topic, connection.msgtype, time, data, is_ros1)
        except Exception as error:  # each storage and compression raises its own
            raise TruncatedError(f"the bag is cut short or damaged ({error!r})") from None

    def _open(self, path: Path) -> Any:
        """Return a reader, or the path of an MCAP file that can only be streamed."""
        suffix = "" if path.is_dir() else path.suffix.lower()
        readers = {".bag": rosbag1.Reader, ".mcap": McapReader, ".db3": Sqlite3Reader}
        try:
            reader: Any = readers.get(suffix, rosbag2.Reader)(path)
            reader.open()
        except Exception as error:
            counted = 0
            with contextlib.suppress(Exception):
                for entry in _stream(path) if suffix == ".mcap" else ():
                    self._count(entry.topic, entry.kind, 1)
                    counted += 1
            if not counted and not (suffix == ".mcap" and self.topics):
                raise InputError(
                    f"cannot read {path} as a bag; it may be cut short: {error}"
                ) from None
            return path
        self._stack.callback(reader.close)
        for connection in reader.connections:
            self._count(connection.topic, connection.msgtype, connection.msgcount)
        return reader

    def _count(self, topic: str, kind: str, more: int) -> None:
        self.topics[topic] = kind, self.topics.get(topic, (kind, 0))[1] + more


def _stream(path: Path) -> Iterator[Entry]:
    from mcap.reader import NonSeekingReader

    with path.open("rb") as file:
        for schema, channel, message in NonSeekingReader(file).iter_messages(log_time_order=False):
            yield Entry(
                channel.topic, schema.name if schema else "", message.log_time, message.data
            )
