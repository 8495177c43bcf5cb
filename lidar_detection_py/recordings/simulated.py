"""The simulated drive as a recording."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.messages.protocols import PointCloud2, TFMessage
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE, TF, TF_STATIC, TF_TYPE
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import PERIOD, Record, Recording
from lidar_detection_py.simulation import Drive, Frame

_RATE = 10**9 / PERIOD  # scans a second
_MOUNTING = ("base_link", "lidar")
_ODOMETRY = ("odom", "base_link")


def simulated(
    drive: Drive, scans: int, start: int = 0, on_scan: Callable[[int, Frame], object] | None = None
) -> Recording:
    """Return a drive at 10 Hz, with odometry that drifts.

    Args:
        drive: The town, the route and the sensor.
        scans: How many scans to record.
        start: The first scan's time, in nanoseconds.
        on_scan: Gets each scan's number and ground truth, when the scan is read.
    """

    def cloud(index: int) -> PointCloud2:
        frame = drive.frame(index / _RATE)
        if on_scan:
            on_scan(index, frame)
        header = geometry.header(start + index * PERIOD, "lidar")
        columns = clouds.xyz_columns(frame.points) | {"time": frame.times.astype(np.float32)}
        return types.build(CLOUD_TYPE, clouds.cloud_fields(header, columns))

    def records() -> Iterator[Record]:
        yield Record(
            start, TF_STATIC, functools.partial(_tf, start, _MOUNTING, drive.T_base_sensor)
        )
        T_odom_base = np.eye(4)
        drift = transforms.from_xyz_rpy(0.01, yaw=0.001)
        for index in range(scans):
            time = start + index * PERIOD
            yield Record(time, TF, functools.partial(_tf, time, _ODOMETRY, T_odom_base))
            yield Record(time, CLOUD, functools.partial(cloud, index))
            step = transforms.inverse(drive.pose(index / _RATE)) @ drive.pose((index + 1) / _RATE)
            T_odom_base = T_odom_base @ step @ drift

    counts = {CLOUD: scans, TF: scans, TF_STATIC: 1}
    return Recording(records, counts, "lidar", tf_links=lambda: [_MOUNTING, _ODOMETRY])


def _tf(time: int, link: tuple[str, str], T_parent_child: np.ndarray) -> TFMessage:
    return types.build(TF_TYPE, {"transforms": [geometry.transform(time, *link, T_parent_child)]})
