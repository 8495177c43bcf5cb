"""Opening a recording of either kind."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lidar_detection_py.clouds import files
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.recordings import bag_folders
from lidar_detection_py.recordings.bag_files import write_ahead_log
from lidar_detection_py.recordings.bag_topics import recording_of
from lidar_detection_py.recordings.bags import Bag
from lidar_detection_py.recordings.folders import folder_files, open_folder
from lidar_detection_py.recordings.recording import Recording
from lidar_detection_py.recordings.topic_options import TOPIC_OPTIONS


@contextlib.contextmanager
def open_recording(
    path: Path,
    cloud_topic: str = "",
    *,
    frame: str = "base_link",
    bin_columns: int | None = None,
    tf_namespace: str | None = "",
    **topics: str,
) -> Iterator[Recording]:
    """Open a bag or a folder of scans.

    Args:
        path: A bag's file, folder or metadata.yaml, or a folder of scans.
        cloud_topic: The lidar's topic, if the bag has several.
        frame: The frame that a folder's scans are in.
        bin_columns: The floats in each row of a folder's .bin scans, if the user stated them.
        tf_namespace: Whose TF to read. Empty: that of the cloud's robot. None: no TF.
        **topics: The topics of other inputs, such as `imu_topic`. See `TOPIC_OPTIONS`.

    Raises:
        InputError: The recording cannot be read, or leaves the choice of a topic open.
    """
    if unknown := topics.keys() - TOPIC_OPTIONS.keys():
        raise TypeError(f"there is no option {min(unknown)}")
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.is_file() and path.suffix.lower() in files.SUFFIXES:
        raise InputError(f"{path} is one point file; give the folder that holds the scans")
    if path.name == bag_folders.METADATA:
        path = path.parent
    if path.is_dir() and not bag_folders.is_bag_folder(path):
        yield open_folder(path, frame, bin_columns)
    else:
        with contextlib.closing(Bag(path)) as bag:
            yield recording_of(bag, {"cloud_topic": cloud_topic, **topics}, tf_namespace)


def recording_files(path: Path) -> list[Path]:
    """Return every file that `open_recording` may read. Some of them need not exist."""
    if path.name == bag_folders.METADATA:
        path = path.parent
    if not path.is_dir():
        return [path, write_ahead_log(path)]
    if not bag_folders.is_bag_folder(path):
        return folder_files(path)
    storage = bag_folders.contents_of(path).files
    return [path / bag_folders.METADATA, *storage, *map(write_ahead_log, storage)]
