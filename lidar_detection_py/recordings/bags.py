"""A ROS 2 or ROS 1 bag of one or many files, as one stream of messages."""

import collections
import contextlib
import heapq
from collections.abc import Collection, Iterator
from pathlib import Path

import zstandard

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import livox
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE, Message
from lidar_detection_py.recordings import bag_folders, types
from lidar_detection_py.recordings.bag_files import (
    ZSTD_MAGIC,
    BagFile,
    Channel,
    Entry,
    open_bag_file,
)


class TruncatedError(InputError):
    """Part of the recording is missing or damaged. The messages that were read are sound."""


def standard_type(kind: str) -> str:
    """Return the type that `deserialize` gives for a recorded one."""
    if livox.is_custom_msg(kind):
        return CLOUD_TYPE
    return TF_TYPE if kind == types.OLD_TF_TYPE else kind


def deserialize(entry: Entry) -> Message:
    """Return an entry's message. Livox's CustomMsg comes as a PointCloud2.

    Raises:
        InputError: The bytes are no message of the entry's type.
    """
    topic, kind = entry.channel
    data = entry.data
    try:
        if not entry.is_ros1 and data[:4] == ZSTD_MAGIC:  # rosbag2's compression of each message
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        if livox.is_custom_msg(kind):
            return types.build(CLOUD_TYPE, livox.cloud_fields(data, entry.is_ros1))
        if entry.is_ros1:
            return types.ros1().deserialize_ros1(data, kind)
        return types.ros2().deserialize_cdr(data, kind)
    except Exception as error:  # the generated readers raise whatever the bytes lead to
        raise InputError(f"a message on {topic} is no {kind}: {error}") from None


class Bag:
    """A bag file, or a folder of them.

    Attributes:
        counts: The messages of each channel that has any, as the files themselves tell.
        problems: What is known to be missing from the bag, in words.

    Raises:
        InputError: No file of the bag can be read.
    """

    def __init__(self, path: Path) -> None:
        self.counts: collections.Counter[Channel] = collections.Counter()
        self.problems: list[str] = []
        self._files: dict[Path, BagFile] = {}
        self._stack = contextlib.ExitStack()
        if path.is_dir():
            contents = bag_folders.contents_of(path)
        else:
            contents = bag_folders.Contents([path], missing=[], promised={})
        if contents.missing:
            self.problems.append(f"the bag lacks {', '.join(contents.missing[:5])}")
        for file in contents.files:
            try:
                self._files[file] = open_bag_file(file, self._stack)
            except InputError as error:
                self.problems.append(str(error))
            else:
                self.counts += self._files[file].counts
        if not self._files:
            self.close()
            raise InputError("; ".join(self.problems))
        if not self.problems:
            self._check_counts(contents.promised)

    def close(self) -> None:
        self._stack.close()

    def entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        """Yield these channels' messages from all files, merged by time.

        Raises:
            TruncatedError: After the last message that can be read, if the bag is not whole.
        """
        problems = list(self.problems)
        streams = [self._entries_of(path, channels, problems) for path in self._files]
        # Recorders that ran side by side may both have caught a message, such as one of /tf.
        at_this_time: list[tuple[Path, Entry]] = []
        for path, entry in heapq.merge(*streams, key=lambda item: item[1].time):
            if at_this_time and at_this_time[0][1].time != entry.time:
                at_this_time.clear()
            if not any(source != path and seen == entry for source, seen in at_this_time):
                at_this_time = [*at_this_time[-100:], (path, entry)]
                yield entry
        if problems:
            raise TruncatedError("; ".join(problems))

    def sound_entries(self, channels: Collection[Channel]) -> Iterator[Entry]:
        """Yield what `entries` does, for a look ahead that need not report damage."""
        with contextlib.suppress(TruncatedError):
            yield from self.entries(channels)

    def sound_messages(self, channels: Collection[Channel]) -> Iterator[Message]:
        """Yield these channels' messages, without those that are broken."""
        for entry in self.sound_entries(channels):
            with contextlib.suppress(InputError):
                yield deserialize(entry)

    def _entries_of(
        self, path: Path, channels: Collection[Channel], problems: list[str]
    ) -> Iterator[tuple[Path, Entry]]:
        """Yield one file's messages up to any damage, which is added to `problems`."""
        file = self._files[path]
        unread = sum(file.counts[channel] for channel in channels)
        try:
            for entry in file.entries(channels):
                unread -= 1
                yield path, entry
        except Exception as error:  # each storage and compression raises its own
            problems.append(f"the bag's file {path.name} is cut short or damaged ({error!r})")
        else:
            if unread > 0:
                problems.append(f"the bag's file {path.name} lacks {unread} of its messages")

    def _check_counts(self, promised: dict[str, int]) -> None:
        """Totals are compared, since people rename topics in the metadata."""
        if self.counts.total() >= sum(promised.values()):
            return
        found: collections.Counter[str] = collections.Counter()
        for channel, count in self.counts.items():
            found[channel.topic] += count
        for topic, count in promised.items():
            if (held := found["/" + topic.lstrip("/")]) < count:
                self.problems.append(
                    f"the bag holds {held} of the {count} messages on {topic} in its metadata"
                )
