"""The simulated drive as a recording."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE, TF, TF_STATIC, TF_TYPE
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import PERIOD, Record, Recording
from lidar_detection_py.simulation import Drive, Frame


def simulated(
    drive: Drive, scans: int, start: int = 0, on_scan: Callable[[int, Frame], object] | None = None
) -> Recording:
    """Return a drive at 10 Hz, with odometry that drifts. `on_scan` gets each scan's truth."""

    def tf(*link: Any) -> Callable[[], Any]:
        return lambda: types.build(TF_TYPE, {"transforms": [geometry.transform(*link)]})

    def cloud(index: int) -> Any:
        frame = drive.frame(index / 10)
        if on_scan:
            on_scan(index, frame)
        columns = clouds.xyz_columns(frame.points) | {"time": frame.times.astype(np.float32)}
        return types.build(
            CLOUD_TYPE,
            clouds.cloud_fields(geometry.header(start + index * PERIOD, "lidar"), columns),
        )

    def records() -> Iterator[Record]:
        yield Record(start, TF_STATIC, tf(start, "base_link", "lidar", drive.T_base_sensor))
        T_odom_base, slip = np.eye(4), transforms.from_xyz_rpy(0.01, yaw=0.001)
        for index in range(scans):
            time = start + index * PERIOD
            yield Record(time, TF, tf(time, "odom", "base_link", T_odom_base))
            yield Record(time, CLOUD, functools.partial(cloud, index))
            step = transforms.inverse(drive.pose(index / 10)) @ drive.pose((index + 1) / 10)
            T_odom_base = T_odom_base @ step @ slip

    return Recording(records, {CLOUD: scans, TF: scans, TF_STATIC: 1}, "lidar")
