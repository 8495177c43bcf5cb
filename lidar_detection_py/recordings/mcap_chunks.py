"""Reading an uncompressed MCAP file's chunks without copying the large messages in them.

rosbags copies each message twice while it holds Python's lock, which stalls the pipelines for a
millisecond for each cloud. The format is at https://mcap.dev/spec.
"""

import heapq
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from mcap.opcode import Opcode
from rosbags.rosbag2.storage_mcap import ChunkInfo

_RECORD = struct.Struct("<BQ")  # the opcode, and the length of the rest
_CHUNK = struct.Struct("<BQQQQIIQ")  # then first and last time, size, CRC, no compression, size
_MESSAGE = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time
_LARGE = 2**16  # bytes. A smaller message is copied, so that it does not keep its chunk alive.


class McapMessage(NamedTuple):
    time: int
    channel: int
    data: bytes | memoryview


def messages_in(
    file: BinaryIO, chunks: Iterable[ChunkInfo], channels: Collection[int]
) -> Iterator[McapMessage]:
    """Yield these channels' messages by time, and in the file's order where times are equal.

    Raises:
        ValueError, struct.error: A chunk is damaged.
    """
    wanted = [chunk for chunk in chunks if any(map(chunk.channel_count.get, channels))]
    wanted.sort(key=lambda chunk: chunk.chunk_start_offset)
    merged = heapq.merge(*(_stream(file, chunk, channels) for chunk in wanted), key=_time_of)
    return (message for message in merged if isinstance(message, McapMessage))


def _time_of(item: McapMessage | int) -> int:
    return item.time if isinstance(item, McapMessage) else item


def _stream(
    file: BinaryIO, chunk: ChunkInfo, channels: Collection[int]
) -> Iterator[McapMessage | int]:
    """The chunk's first time comes first, so that a merge reads it only when it is due."""
    yield chunk.message_start_time
    file.seek(chunk.chunk_start_offset)
    content = memoryview(file.read(_CHUNK.size + chunk.uncompressed_size))
    *_, checksum, _, size = _CHUNK.unpack_from(content)
    records = content[_CHUNK.size :]
    if len(records) != size or (checksum and checksum != zlib.crc32(records)):
        raise ValueError("a chunk does not match its size or its checksum")

    messages = []
    end = 0
    while end < size:
        opcode, length = _RECORD.unpack_from(records, end)
        start = end + _RECORD.size
        end = start + length
        if end > size:
            raise ValueError("a record is longer than its chunk")
        if opcode == Opcode.MESSAGE:
            channel, _, time, _ = _MESSAGE.unpack_from(records, start)
            if channel in channels:
                data = records[start + _MESSAGE.size : end]
                messages.append(
                    McapMessage(time, channel, data if length >= _LARGE else bytes(data))
                )
    yield from sorted(messages, key=_time_of)
