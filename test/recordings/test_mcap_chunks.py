"""MCAP files from the format's own library, against its own reader."""

import contextlib

import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from lidar_detection_py.recordings.bags import Bag, TruncatedError


@pytest.fixture(params=CompressionType)
def path(tmp_path, rng, request):
    """Its chunks overlap in time, and have messages out of order and with equal times."""
    path = tmp_path / "a.mcap"
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=200_000, compression=request.param)
        writer.start("ros2")
        schema = writer.register_schema("std_msgs/msg/String", "ros2msg", b"string data")
        channels = [writer.register_channel(topic, "cdr", schema) for topic in ("/a", "/b")]
        for number in range(200):
            time = number // 2 + int(rng.integers(8))
            data = rng.bytes(rng.choice([0, 5, 70_001]))
            writer.add_message(channels[rng.integers(2)], time, data, time)
        writer.finish()
    return path


@pytest.mark.parametrize("topics", [["/a"], ["/a", "/b"]])
def test_messages_come_by_time(path, topics):
    with path.open("rb") as file, contextlib.closing(Bag(path)) as bag:
        messages = make_reader(file).iter_messages(topics)
        expected = [(channel.topic, each.log_time, each.data) for _, channel, each in messages]
        entries = list(bag.entries([channel for channel in bag.counts if channel.topic in topics]))
    assert [(entry.channel.topic, entry.time, bytes(entry.data)) for entry in entries] == expected
    assert any(isinstance(entry.data, memoryview) for entry in entries)


def test_a_changed_byte_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with contextlib.closing(Bag(path)) as bag, pytest.raises(TruncatedError, match="checksum"):
        list(bag.entries(bag.counts))
