"""Opening a recording of either kind."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.pipelines.topics import CLOUD, IMU, TENSORS
from lidar_detection_py.recordings import bags
from lidar_detection_py.recordings.bag_topics import recording_of
from lidar_detection_py.recordings.folders import open_folder
from lidar_detection_py.recordings.recording import Recording


@contextlib.contextmanager
def open_recording(
    path: Path,
    cloud_topic: str = "",
    tensor_topic: str = "",
    imu_topic: str = "",
    frame: str = "base_link",
    bin_columns: int | None = None,
) -> Iterator[Recording]:
    """Open a bag, or a folder of scans, which are then in `frame`."""
    if not path.exists():
        raise InputError(f"there is no {path}")
    suffixes = {file.suffix.lower() for file in path.glob("*")}
    if path.is_dir() and not (suffixes & set(bags.SUFFIXES) or (path / "metadata.yaml").exists()):
        yield open_folder(path, frame, bin_columns)
    else:
        with contextlib.closing(bags.Bag(path)) as bag:
            yield recording_of(bag, {CLOUD: cloud_topic, TENSORS: tensor_topic, IMU: imu_topic})
