"""One storage file of a bag: MCAP, SQLite or ROS 1, told by its first bytes."""

import collections
import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import zstandard
from mcap.reader import NonSeekingReader
from rosbags import rosbag1
from rosbags.rosbag2.storage_mcap import McapReader

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings import mcap_chunks

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MCAP_MAGIC = b"\x89MCAP"
_SQLITE_MAGIC = b"SQLite format 3"
_ROS1_MAGIC = b"#ROSBAG"


class Channel(NamedTuple):
    """The messages of one type on one topic, from however many publishers."""

    topic: str
    kind: str  # package/msg/Name


class Entry(NamedTuple):
    """A message that is not yet deserialized."""

    channel: Channel
    time: int  # of recording, in nanoseconds
    data: bytes | memoryview
    is_ros1: bool = False


class BagFile(Protocol):
    counts: collections.Counter[Channel]

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        """Yield these channels' messages by time. Damage raises the storage library's errors."""


def open_bag_file(path: Path, stack: contextlib.ExitStack) -> BagFile:
    """Open a file, which stays open until `stack` closes.

    Raises:
        InputError: It is no bag file, or is too damaged to read any of it.
    """
    try:
        if _first_bytes(path).startswith(ZSTD_MAGIC):
            return _open_storage(_decompressed(path, stack), stack)
        return _open_storage(path, stack)
    except Exception as error:  # each storage library raises whatever the bytes lead to
        raise InputError(f"cannot read {path} as a bag: {error}") from None


def write_ahead_log(path: Path) -> Path:
    """Return where SQLite keeps the newest rows of a database."""
    return path.with_name(f"{path.name}-wal")


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _open_storage(path: Path, stack: contextlib.ExitStack) -> BagFile:
    magic = _first_bytes(path)
    if magic.startswith(_SQLITE_MAGIC):
        return _SqliteFile(path, stack)
    if magic.startswith(_ROS1_MAGIC):
        return _IndexedFile(rosbag1.Reader(path), stack)
    if not magic.startswith(_MCAP_MAGIC):
        raise InputError("it is no MCAP, SQLite or ROS 1 file" if magic else "it is empty")
    # rosbags is the faster reader, but needs the index, and QoS and schemas that it understands.
    with contextlib.suppress(Exception):
        reader = McapReader(path)
        indexed = _IndexedFile(reader, stack)
        if reader.chunks and all(chunk.channel_count for chunk in reader.chunks):
            return _ChunkedMcap(reader, indexed.counts, stack.enter_context(path.open("rb")))
    return _StreamedMcap(path)


def _decompressed(path: Path, stack: contextlib.ExitStack) -> Path:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    plain = Path(folder, "storage")
    with path.open("rb") as source, plain.open("wb") as target:
        reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        shutil.copyfileobj(reader, target)
    return plain


def _channel(topic: str, kind: str) -> Channel:
    """ROS 1 may leave out a topic's first slash, and has no /msg/ in a type."""
    package = kind.partition("/")[0]
    name = kind.rpartition("/")[2]
    return Channel("/" + topic.lstrip("/"), f"{package}/msg/{name}")


class _IndexedFile:
    """A ROS 1 bag or an MCAP file, through its index."""

    def __init__(self, reader: rosbag1.Reader | McapReader, stack: contextlib.ExitStack) -> None:
        reader.open()
        stack.callback(reader.close)
        self._reader = reader
        self._channels = {c.id: _channel(c.topic, c.msgtype) for c in reader.connections}
        self.counts: collections.Counter[Channel] = collections.Counter()
        for connection in reader.connections:
            self.counts[self._channels[connection.id]] += connection.msgcount

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        is_ros1 = isinstance(self._reader, rosbag1.Reader)
        wanted = [c for c in self._reader.connections if self._channels[c.id] in channels]
        if wanted:  # to rosbags, no connections means all
            for connection, time, data in self._reader.messages(wanted):
                yield Entry(self._channels[connection.id], time, data, is_ros1)


class _ChunkedMcap:
    """An MCAP file, through the index of its chunks."""

    def __init__(
        self, reader: McapReader, counts: collections.Counter[Channel], file: BinaryIO
    ) -> None:
        self.counts = counts
        self._chunks = reader.chunks
        self._channels = {c.id: _channel(c.topic, c.msgtype) for c in reader.connections}
        self._file = file

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        wanted = {number for number, channel in self._channels.items() if channel in channels}
        for time, number, data in mcap_chunks.messages_in(self._file, self._chunks, wanted):
            yield Entry(self._channels[number], time, data)


class _StreamedMcap:
    """An MCAP file from its start, as far as it goes. A killed recorder leaves no index."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.counts: collections.Counter[Channel] = collections.Counter()
        self._damage: Exception | None = None
        try:
            for entry in self._stream():
                self.counts[entry.channel] += 1
        except Exception as error:  # `entries` reports it, after the messages that are sound
            self._damage = error
            if not self.counts:
                raise InputError("it is cut short before its first message") from None

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        if any(self.counts[channel] for channel in channels):
            yield from (entry for entry in self._stream() if entry.channel in channels)
        elif self._damage:
            raise self._damage

    def _stream(self) -> Iterator[Entry]:
        with self._path.open("rb") as file:
            reader = NonSeekingReader(file, validate_crcs=True)
            for schema, source, message in reader.iter_messages(log_time_order=False):
                channel = _channel(source.topic, schema.name if schema else "")
                is_ros1 = source.message_encoding == "ros1"
                yield Entry(channel, message.log_time, message.data, is_ros1)


class _SqliteFile:
    """rosbag2's database, by the columns that every distribution has.

    rosbags' reader also parses QoS and message definitions, and fails on some that are valid.
    """

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        # A killed recorder leaves its last messages in a write-ahead log, which `immutable` skips.
        log = write_ahead_log(path)
        access = "mode=ro" if log.is_file() and log.stat().st_size else "immutable=1"
        self._database = sqlite3.connect(
            f"{path.resolve().as_uri()}?{access}",
            uri=True,
            check_same_thread=False,  # replay reads ahead on another thread
        )
        stack.callback(self._database.close)
        topics = self._database.execute("SELECT id, name, type FROM topics")
        self._channels = {number: _channel(topic, kind) for number, topic, kind in topics}
        self.counts: collections.Counter[Channel] = collections.Counter()
        query = "SELECT topic_id, count(*) FROM messages GROUP BY topic_id"
        totals = dict(self._database.execute(query))
        for number, channel in self._channels.items():
            self.counts[channel] += totals.get(number, 0)

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        numbers = [number for number, channel in self._channels.items() if channel in channels]
        if not numbers:
            return
        places = ",".join("?" * len(numbers))
        query = (
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({places}) ORDER BY timestamp"
        )
        for number, time, data in self._database.execute(query, numbers):
            yield Entry(self._channels[number], int(time), data)
