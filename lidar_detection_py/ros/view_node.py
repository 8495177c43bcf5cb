"""The node that runs beside RViz, and gives it the scans and a TF tree that joins them to the map.

RViz reads with one fixed reliability, so it could not follow every driver. See pipelines/view.py
for why it gets a tree of its own.
"""

import contextlib
import functools
from typing import Any

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, cdr, geometry
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.topics import INPUTS, Delivery, Input, Message, Output
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.pipelines.view import ViewTree
from lidar_detection_py.ros.feeds import Feeds
from lidar_detection_py.ros.node import WorkerNode
from lidar_detection_py.ros.outputs import Publishers
from lidar_detection_py.ros.process import run

_OUTPUTS = {
    topics.VIEW_SCAN: Output(topics.CLOUD_TYPE, depth=2),
    topics.VIEW_TF: Output(topics.TF_TYPE, depth=100),
}


class ViewNode(WorkerNode):
    """Takes the arguments of rclpy's Node. Its parameter `map_frame` is RViz's fixed frame."""

    def __init__(self, node_name: str = topics.VIEW_NODE, **options: Any) -> None:
        super().__init__(node_name, **options)
        frames = TransformTree()
        self._tree = ViewTree(self.declare_parameter("map_frame", "map").value, frames)
        self._outlet = Publishers(self, _OUTPUTS)
        self._has_scans = False
        feeds = Feeds()
        for entry in (INPUTS[topics.TF], INPUTS[topics.TF_STATIC]):
            feeds.add(self, entry, functools.partial(frames.add_message, is_static=entry.latched))
        feeds.add(self, INPUTS[topics.CLOUD], self._on_scan, raw=True)
        objects = _input(topics.VIEW_OBJECTS, topics.DETECTOR.outputs[topics.OBJECTS])
        feeds.add(self, objects, self._on_objects, raw=True)
        odometry = _input(topics.VIEW_ODOMETRY, topics.LOCALIZER.outputs[topics.ODOMETRY])
        feeds.add(self, odometry, self._on_odometry)
        feeds.start(self)

    def _on_scan(self, scan: bytes) -> None:
        self._has_scans = True
        self._place(scan)
        self._outlet.send(topics.VIEW_SCAN, scan)

    def _on_objects(self, objects: bytes) -> None:
        if not self._has_scans:  # they come from tensors
            self._place(objects)

    def _place(self, message: bytes) -> None:
        self._send(self._tree.at_scan(*cdr.header_of(message)))

    def _on_odometry(self, message: Message) -> None:
        stamp = geometry.nanoseconds_of(message.header)
        with contextlib.suppress(InputError):  # such a pose cannot be drawn
            T_map_vehicle = geometry.pose_from_message(message.pose.pose)
            self._send(self._tree.at_pose(stamp, message.child_frame_id, T_map_vehicle))

    def _send(self, transforms: Fields | None) -> None:
        if transforms:
            self._outlet.send(topics.VIEW_TF, transforms)


def _input(topic: str, source: Output) -> Input:
    return Input(topic, topic, source.type, "", Delivery.AT_ONCE, depth=5, reliable=True)


def main() -> None:
    run(ViewNode)


if __name__ == "__main__":
    main()
