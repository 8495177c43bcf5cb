"""Writing an indexed MCAP file without holding Python's lock over its large messages.

The writers of rosbags and mcap copy each message four times while they hold Python's lock. For a
cloud that takes longer than both pipelines do on a GPU. The format is at https://mcap.dev/spec.
"""

import collections
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from lidar_detection_py.replay.hashed_file import HashedFile, Piece

LIBRARY = "lidar_detection_py"

_MAGIC = b"\x89MCAP0\r\n"
_CHUNK_BYTES = 2**20
_LARGE = 2**16  # bytes, from which a piece is kept as it lies
# Each starts with the opcode and the length of the rest.
_MESSAGE = struct.Struct("<BQHIQQ")  # channel, sequence, log time, publish time
_CHUNK = struct.Struct("<BQQQQIIQ")  # first and last time, size, CRC, no compression, size
_PREFIX = 9  # bytes of the opcode and the length


class McapFile:
    """A new file of ROS 2 messages. For one thread at a time.

    Attributes:
        counts: The messages of each channel.
        span: The first and last message's time, in nanoseconds, once the file is finished.
    """

    def __init__(self, path: Path) -> None:
        self.counts: collections.Counter[int] = collections.Counter()
        self.span = (0, 0)
        self._file = HashedFile(path)
        self._schemas: dict[str, records.Schema] = {}
        self._channels: list[records.Channel] = []
        self._chunk_indexes: list[records.ChunkIndex] = []
        self._start_chunk()
        self._file.append([_MAGIC, _bytes_of(records.Header(profile="ros2", library=LIBRARY))])

    @property
    def backlog(self) -> int:
        """The bytes of whole chunks that are not in the file yet."""
        return self._file.backlog

    def add_channel(self, topic: str, kind: str, definition: str, about: Mapping[str, str]) -> int:
        """Return the id of a new channel, whose type `kind` has this .msg text."""
        if kind not in self._schemas:
            self._schemas[kind] = records.Schema(
                id=len(self._schemas) + 1, name=kind, encoding="ros2msg", data=definition.encode()
            )
            self._add_to_chunk(_bytes_of(self._schemas[kind]))
        channel = records.Channel(
            id=len(self._channels) + 1,
            topic=topic,
            message_encoding="cdr",
            metadata=dict(about),
            schema_id=self._schemas[kind].id,
        )
        self._channels.append(channel)
        self._add_to_chunk(_bytes_of(channel))
        return channel.id

    def add_message(self, channel: int, time: int, pieces: Sequence[Piece]) -> None:
        """Add the message that these pieces make up. They must not change afterwards."""
        self.counts[channel] += 1
        self._offsets[channel].append((time, self._chunk_size))
        length = _MESSAGE.size - _PREFIX + sum(map(len, pieces))
        self._add_to_chunk(_MESSAGE.pack(Opcode.MESSAGE, length, channel, 0, time, time))
        for piece in pieces:
            self._add_to_chunk(piece)
        if self._chunk_size >= _CHUNK_BYTES:
            self._end_chunk()

    def finish(self) -> str:
        """Write the index, and return the file's digest."""
        self._end_chunk()
        self._file.append([_bytes_of(records.DataEnd(data_section_crc=0))])
        groups: dict[Opcode, Sequence[records.McapRecord]] = {
            Opcode.SCHEMA: list(self._schemas.values()),
            Opcode.CHANNEL: self._channels,
            Opcode.STATISTICS: [self._statistics()],
            Opcode.CHUNK_INDEX: self._chunk_indexes,
        }
        summary_start = self._file.size
        offsets = []
        for opcode, group in groups.items():
            start = self._file.size
            self._file.append([_bytes_of(*group)])
            offsets.append(records.SummaryOffset(opcode, start, self._file.size - start))
        footer = records.Footer(summary_start, summary_offset_start=self._file.size, summary_crc=0)
        self._file.append([_bytes_of(*offsets, footer), _MAGIC])
        return self._file.finish()

    def close(self) -> None:
        self._file.close()

    def _start_chunk(self) -> None:
        self._pieces: list[Piece] = []
        self._small = bytearray()  # what came after the last of the pieces
        self._chunk_size = 0
        # By channel: each message's time, and where it is in the chunk.
        self._offsets: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)

    def _add_to_chunk(self, piece: Piece) -> None:
        self._chunk_size += len(piece)
        if len(piece) < _LARGE:
            self._small += piece
        else:
            self._pieces += [self._small, piece]
            self._small = bytearray()

    def _end_chunk(self) -> None:
        times = [time for entries in self._offsets.values() for time, _ in entries]
        if not times:
            return
        size = self._chunk_size
        length = _CHUNK.size + size
        head = _CHUNK.pack(Opcode.CHUNK, length - _PREFIX, min(times), max(times), size, 0, 0, size)
        indexes = RecordBuilder()
        index_offsets = {}
        for channel, entries in self._offsets.items():
            index_offsets[channel] = self._file.size + length + indexes.count
            records.MessageIndex(channel, entries).write(indexes)
        self._chunk_indexes.append(
            records.ChunkIndex(
                message_start_time=min(times),
                message_end_time=max(times),
                chunk_start_offset=self._file.size,
                chunk_length=length,
                message_index_offsets=index_offsets,
                message_index_length=indexes.count,
                compression="",
                compressed_size=size,
                uncompressed_size=size,
            )
        )
        self._file.append([head, *self._pieces, self._small + indexes.end()])
        self._start_chunk()

    def _statistics(self) -> records.Statistics:
        chunks = self._chunk_indexes
        first = min((chunk.message_start_time for chunk in chunks), default=0)
        last = max((chunk.message_end_time for chunk in chunks), default=0)
        self.span = (first, last)
        return records.Statistics(
            message_count=self.counts.total(),
            schema_count=len(self._schemas),
            channel_count=len(self._channels),
            attachment_count=0,
            metadata_count=0,
            chunk_count=len(chunks),
            message_start_time=first,
            message_end_time=last,
            channel_message_counts=dict(self.counts),
        )


def _bytes_of(*group: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in group:
        record.write(builder)
    return bytes(builder.end())
