"""The bag of a replay's outputs."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from lidar_detection_py.pipelines.topics import Message, Output
from lidar_detection_py.recordings import types
from lidar_detection_py.replay import results


class Publication(NamedTuple):
    topic: str
    output: Output
    message: Message | bytes  # an object, or its CDR
    time: int | None  # in nanoseconds; None: that of the next frame


class OutputBag:
    """An MCAP bag that is written out of sight, and moved into a result's folder once whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._connections: dict[str, interfaces.Connection] = {}
        self._writer = Writer(
            folder / results.DRAFT_BAG, version=8, storage_plugin=StoragePlugin.MCAP
        )
        self._writer.open()
        self._is_sound = True

    def add(self, publication: Publication, frame_time: int) -> None:
        topic, output, message, time = publication
        if not isinstance(message, bytes):
            message = types.ros2().serialize_cdr(message, output.type)
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, output.type, typestore=types.ros2(), offered_qos_profiles=[_qos(output)]
            )
        try:
            self._writer.write(self._connections[topic], time or frame_time, message)
        except OSError:
            self._is_sound = False
            raise

    def close(self) -> None:
        """Move the bag into place, or delete it if a write has failed."""
        try:
            if self._is_sound:
                self._writer.close()
                (self._folder / results.BAG).mkdir(exist_ok=True)
                for draft, name in zip(results.DRAFT_BAG_FILES, results.BAG_FILES, strict=True):
                    (self._folder / draft).replace(self._folder / name)
        finally:
            with contextlib.suppress(OSError):
                self._writer.abort()
            for draft in results.DRAFT_BAG_FILES:
                (self._folder / draft).unlink(missing_ok=True)
            remove_empty_bag_folders(self._folder)


def remove_empty_bag_folders(folder: Path) -> None:
    draft = folder / results.DRAFT_BAG
    for path in (folder / results.BAG, draft, draft.parent):
        with contextlib.suppress(OSError):  # it is absent, or holds something
            path.rmdir()


def _qos(output: Output) -> interfaces.Qos:
    durability = interfaces.QosDurability
    unlimited = interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=10,
        reliability=interfaces.QosReliability.RELIABLE,
        durability=durability.TRANSIENT_LOCAL if output.latched else durability.VOLATILE,
        deadline=unlimited,
        lifespan=unlimited,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unlimited,
        avoid_ros_namespace_conventions=False,
    )
