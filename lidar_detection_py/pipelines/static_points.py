"""Publishing each cloud without the points in its objects."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detections
from lidar_detection_py.messages import Fields, clouds, geometry
from lidar_detection_py.messages.protocols import PointCloud2
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import STATIC_POINTS
from lidar_detection_py.pipelines.transform_tree import TransformTree

_MOST_WAITING = 10  # clouds for their objects, and objects for their cloud
# What one metre of margin adds to a box. It grows sideways and up, so the ground stays.
_GROWTH = np.array([0, 0, 0.5, 2, 2, 1, 0], np.float32)


class FrameObjects(NamedTuple):
    stamp: int  # nanoseconds
    frame: str
    detections: Detections


class StaticPoints:
    """Pairs clouds and objects by stamp, whichever comes first. A pair drops what is older.

    Args:
        margin: Metres by which each box grows.
    """

    def __init__(
        self, margin: float, frames: TransformTree, outlet: Outlet, health: Health
    ) -> None:
        self.margin = margin
        self._frames = frames
        self._outlet = outlet
        self._health = health
        self._clouds: list[PointCloud2] = []
        self._objects: list[FrameObjects] = []

    def add_objects(self, found: FrameObjects) -> None:
        for index, cloud in reversed(list(enumerate(self._clouds))):
            if geometry.nanoseconds_of(cloud.header) == found.stamp:
                del self._clouds[: index + 1]
                self._objects.clear()
                self.publish(cloud, found)
                return
        self._objects = [*self._objects, found][-_MOST_WAITING:]
        lacks_clouds = len(self._objects) == _MOST_WAITING and self._outlet.wants(STATIC_POINTS)
        problem = "static_points needs a cloud with the tensors' stamp"
        self._health.note("pairing", problem, when=lacks_clouds)

    def add_cloud(self, cloud: PointCloud2) -> None:
        stamp = geometry.nanoseconds_of(cloud.header)
        for index, found in enumerate(self._objects):
            if found.stamp == stamp:
                del self._objects[: index + 1]
                self.publish(cloud, found)
                return
        if self._outlet.wants(STATIC_POINTS):
            self._clouds = [*self._clouds, cloud][-_MOST_WAITING:]

    def publish(self, cloud: PointCloud2, found: FrameObjects) -> None:
        """Publish the points of a PointCloud2 that are finite and in no box."""
        self._health.clear("pairing")
        if not self._outlet.wants(STATIC_POINTS):
            return
        clouds.xyz_of(clouds.cloud_from_message(cloud))  # a broken cloud is refused now, not later
        sensor_frame = geometry.frame_of(cloud.header.frame_id)
        T_boxes_sensor = None
        if sensor_frame != found.frame:
            stamp = geometry.seconds_of(cloud.header)
            T_boxes_sensor = self._frames.lookup(found.frame, sensor_frame, stamp, may_hold=True)
        boxes = found.detections.boxes + self.margin * _GROWTH
        header = geometry.header(found.stamp, sensor_frame)
        build = partial(_static_cloud, cloud, header, boxes, T_boxes_sensor)
        self._outlet.send_later(STATIC_POINTS, build)


def _static_cloud(
    cloud: PointCloud2, header: Fields, boxes: np.ndarray, T_boxes_sensor: np.ndarray | None
) -> Fields:
    points = clouds.xyz_of(clouds.cloud_from_message(cloud))
    if T_boxes_sensor is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            points = transforms.apply(T_boxes_sensor, points).astype(np.float32)
    is_static = ops.points_in_boxes(points, boxes) < 0
    for column in points.T:  # NumPy is slow over rows of three
        is_static &= np.isfinite(column)
    return clouds.some_points(cloud, header, is_static)
