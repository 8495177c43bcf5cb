"""The bag of a replay's outputs."""

import collections
import contextlib
import copy
import functools
import struct
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import yaml

from lidar_detection_py.messages import Fields
from lidar_detection_py.pipelines.outlet import Builder
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, Message, Output
from lidar_detection_py.recordings import types
from lidar_detection_py.replay import results
from lidar_detection_py.replay.hashed_file import Piece
from lidar_detection_py.replay.mcap_file import LIBRARY, McapFile

_MOST_PENDING = 6  # frames
_BUILDERS = 2  # threads
_VERSION = 8  # of rosbag2's metadata

Content: TypeAlias = "Message | Fields | bytes | Builder | list[Piece]"


class Publication(NamedTuple):
    topic: str
    output: Output
    message: Content
    time: int | None  # in nanoseconds; None: that of the next frame


class OutputBag:
    """An MCAP bag that is written out of sight, and moved into a result's folder once whole.

    Other threads build and write a frame's messages while the pipelines work on the next frames.

    Attributes:
        digest: That of the MCAP file, once the bag is in place.
    """

    def __init__(self, folder: Path) -> None:
        self.digest: str | None = None
        self._folder = folder
        (folder / results.DRAFT_BAG).mkdir(parents=True)
        self._file = McapFile(folder / results.DRAFT_BAG / results.BAG_DATA)
        self._channels: dict[str, tuple[int, Output]] = {}  # by topic
        self._builders = ThreadPoolExecutor(_BUILDERS, "messages")
        self._writer = ThreadPoolExecutor(1, "bag")
        self._pending = collections.deque[Future[None]]()
        self._largest_frame = 0  # bytes

    @property
    def backlog(self) -> int:
        """About the most bytes that have been added, but are not on the disk yet."""
        return (_MOST_PENDING + 1) * self._largest_frame + self._file.backlog

    def add(self, publications: Sequence[Publication], frame_time: int) -> None:
        """Take one frame's messages. Raises the OSError of an earlier frame, if there was one."""
        frame = []
        for each in publications:
            if each.output.type == CLOUD_TYPE and callable(each.message):  # NumPy runs side by side
                each = each._replace(message=self._builders.submit(each.message).result)
            frame.append(each)
        self._pending.append(self._writer.submit(self._write, frame, frame_time))
        self._wait(_MOST_PENDING)

    def close(self) -> None:
        """Move the bag into place, or delete it and raise if a write has failed."""
        try:
            self._wait(0)
            digest = self._file.finish()
            metadata = self._folder / results.DRAFT_BAG / results.BAG_METADATA
            metadata.write_text(yaml.safe_dump(self._metadata()), "utf-8")
            (self._folder / results.BAG).mkdir(exist_ok=True)
            for draft, name in zip(results.DRAFT_BAG_FILES, results.BAG_FILES, strict=True):
                (self._folder / draft).replace(self._folder / name)
            self.digest = digest
        finally:
            self._writer.shutdown(cancel_futures=True)
            self._builders.shutdown(cancel_futures=True)
            with contextlib.suppress(OSError):
                self._file.close()
            remove_draft(self._folder)

    def _wait(self, most_pending: int) -> None:
        while len(self._pending) > most_pending:
            self._pending[0].result()  # a failed frame stays, so that `close` meets it too
            self._pending.popleft()

    def _write(self, frame: Sequence[Publication], frame_time: int) -> None:
        size = 0
        for topic, output, message, time in frame:
            pieces = serialized(message, output.type)
            self._file.add_message(self._channel(topic, output), time or frame_time, pieces)
            size += 0 if output.latched else sum(map(len, pieces))
        self._largest_frame = max(self._largest_frame, size)

    def _channel(self, topic: str, output: Output) -> int:
        if topic not in self._channels:
            definition, _ = _description(output.type)
            about = {"offered_qos_profiles": _qos(output.latched)}
            number = self._file.add_channel(topic, output.type, definition, about)
            self._channels[topic] = number, output
        return self._channels[topic][0]

    def _metadata(self) -> dict[str, object]:
        """Return the content of metadata.yaml."""
        first, last = self._file.span
        extent = {
            "starting_time": {"nanoseconds_since_epoch": first},
            "duration": {"nanoseconds": last - first},
            "message_count": self._file.counts.total(),
        }
        topics = []
        for topic, (number, output) in self._channels.items():
            about = {
                "name": topic,
                "type": output.type,
                "type_description_hash": _description(output.type)[1],
                "serialization_format": "cdr",
                "offered_qos_profiles": _qos(output.latched),
            }
            topics.append({"topic_metadata": about, "message_count": self._file.counts[number]})
        bag = {
            "version": _VERSION,
            "ros_distro": LIBRARY,
            "storage_identifier": "mcap",
            "compression_format": "",
            "compression_mode": "",
            "custom_data": None,
            "relative_file_paths": [results.BAG_DATA],
            "files": [{"path": results.BAG_DATA} | copy.deepcopy(extent)],  # or YAML makes aliases
            "topics_with_message_count": topics,
        }
        return {"rosbag2_bagfile_information": bag | extent}


def remove_draft(folder: Path) -> None:
    for draft in results.DRAFT_BAG_FILES:
        (folder / draft).unlink(missing_ok=True)
    remove_empty_bag_folders(folder)


def remove_empty_bag_folders(folder: Path) -> None:
    draft = folder / results.DRAFT_BAG
    for path in (folder / results.BAG, draft, draft.parent):
        with contextlib.suppress(OSError):  # it is absent, or holds something
            path.rmdir()


def serialized(content: Content, kind: str) -> list[Piece]:
    """Return a message's CDR in pieces, of which a cloud's points are one, as they lie."""
    if isinstance(content, list):
        return content
    message = content() if callable(content) else content
    if isinstance(message, bytes):
        return [message]
    if kind == CLOUD_TYPE and isinstance(message, dict):
        # It ends in the data's length, the data, and the one byte of is_dense.
        empty = types.ros2().serialize_cdr(types.build(kind, message | {"data": []}), kind)
        data = memoryview(message["data"])
        return [empty[:-5], struct.pack("=I", len(data)), data, empty[-1:]]
    built = types.build(kind, message) if isinstance(message, dict) else message
    return [types.ros2().serialize_cdr(built, kind)]


@functools.cache
def _description(kind: str) -> tuple[str, str]:
    """Return a type's .msg text, with those of the types in it, and its hash."""
    definition, _ = types.ros2().generate_msgdef(kind, ros_version=2)
    return definition, types.ros2().hash_rihs01(kind)


@functools.cache
def _qos(is_latched: bool) -> str:
    """Return a publisher's QoS as rosbag2 stores it, with the numbers of rmw's policies."""
    profile = {
        "history": 1,  # keep last
        "depth": 10,
        "reliability": 1,  # reliable
        "durability": 1 if is_latched else 2,  # transient local, or volatile
        "liveliness": 1,  # automatic
        "avoid_ros_namespace_conventions": False,
    }
    durations = ("deadline", "lifespan", "liveliness_lease_duration")
    return yaml.safe_dump([profile | {name: {"sec": 0, "nsec": 0} for name in durations}])
