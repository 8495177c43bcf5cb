"""Reading an MCAP file's chunks on several threads, without copying the large messages in them.

rosbags copies each message twice while it holds Python's lock, and unpacks one chunk at a time.
That takes longer than the pipelines do on a GPU. The format is at https://mcap.dev/spec.
"""

import functools
import heapq
import os
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import lz4.frame
import numpy as np
import zstandard
from mcap.opcode import Opcode
from rosbags.rosbag2.storage_mcap import ChunkInfo

from lidar_detection_py.compute.threads import ahead

_RECORD = struct.Struct("<BQ")  # the opcode, and the length of the rest
_CHUNK = struct.Struct("<BQQQQI")  # then the first and last time, the size and the CRC
_LENGTHS = 12  # bytes: those of the compression's name and of the records, which follow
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
        Exception: A chunk is damaged. Each compression raises its own.
    """
    wanted = [chunk for chunk in chunks if any(map(chunk.channel_count.get, channels))]
    wanted.sort(key=lambda chunk: chunk.chunk_start_offset)
    as_merged = sorted(wanted, key=lambda chunk: chunk.message_start_time)
    contents = ahead(functools.partial(_messages_of, file.fileno(), channels), as_merged)
    merged = heapq.merge(*(_stream(chunk, contents) for chunk in wanted), key=_time_of)
    return (message for message in merged if isinstance(message, McapMessage))


def _time_of(item: McapMessage | int) -> int:
    return item.time if isinstance(item, McapMessage) else item


def _stream(chunk: ChunkInfo, contents: Iterator[list[McapMessage]]) -> Iterator[McapMessage | int]:
    """The chunk's first time comes first, so that a merge takes its content only when it is due."""
    yield chunk.message_start_time
    yield from next(contents)


def _records_of(descriptor: int, chunk: ChunkInfo) -> memoryview:
    start = _CHUNK.size + _LENGTHS + len(chunk.compression)
    content = os.pread(descriptor, start + chunk.compressed_size, chunk.chunk_start_offset)
    *_, size, checksum = _CHUNK.unpack_from(content)
    records = memoryview(content)[start:]
    if chunk.compression == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(records, read_across_frames=True)
        room = np.empty(size + 1, np.uint8).data  # one more, to notice a longer chunk
        records = room[: reader.readinto(room)]
    elif chunk.compression == "lz4":
        records = memoryview(lz4.frame.decompress(records))
    elif chunk.compression:
        raise ValueError(f"a chunk has the unknown compression {chunk.compression!r}")
    if len(records) != size or (checksum and checksum != zlib.crc32(records)):
        raise ValueError("a chunk does not match its size or its checksum")
    return records


def _messages_of(descriptor: int, channels: Collection[int], chunk: ChunkInfo) -> list[McapMessage]:
    records = _records_of(descriptor, chunk)
    size = len(records)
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
    return sorted(messages, key=_time_of)
