"""The node that runs beside RViz, and gives it a TF tree, and then the scans and the markers.

RViz reads with one fixed reliability, so it could not follow every driver. See pipelines/view.py
for why it gets a tree of its own.
"""

import contextlib
import functools
from typing import Any

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, cdr, geometry
from lidar_detection_py.messages.markers import header_of_markers
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.topics import INPUTS, Delivery, Input, Message, Output
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.pipelines.view import Backlog, ViewTree
from lidar_detection_py.ros.feeds import Feeds
from lidar_detection_py.ros.node import WorkerNode
from lidar_detection_py.ros.outputs import Publishers
from lidar_detection_py.ros.process import run

_OUTPUTS = {
    topics.VIEW_SCAN: Output(topics.CLOUD_TYPE, depth=2),
    topics.VIEW_TF: Output(topics.TF_TYPE, depth=100),
    **{output: topics.DETECTOR.outputs[output] for output in topics.VIEW_MARKERS.values()},
}


class ViewNode(WorkerNode):
    """Takes the arguments of rclpy's Node. Its parameter `map_frame` is RViz's fixed frame."""

    def __init__(self, node_name: str = topics.VIEW_NODE, **options: Any) -> None:
        super().__init__(node_name, **options)
        frames = TransformTree()
        self._tree = ViewTree(self.declare_parameter("map_frame", "map").value, frames)
        self._outlet = Publishers(self, _OUTPUTS)
        drawn = (topics.VIEW_SCAN, *topics.VIEW_MARKERS.values())
        self._backlogs = {output: Backlog(self._tree) for output in drawn}
        self._has_scans = False
        feeds = Feeds()
        for entry in (INPUTS[topics.TF], INPUTS[topics.TF_STATIC]):
            feeds.add(self, entry, functools.partial(frames.add_message, is_static=entry.latched))
        feeds.add(self, INPUTS[topics.CLOUD], self._on_scan)
        for name, output in topics.VIEW_MARKERS.items():
            entry = _input(name, _OUTPUTS[output])
            feeds.add(self, entry, functools.partial(self._on_markers, output), raw=True)
        odometry = _input(topics.VIEW_ODOMETRY, topics.LOCALIZER.outputs[topics.ODOMETRY])
        feeds.add(self, odometry, self._on_odometry)
        feeds.start(self)

    def _on_scan(self, scan: bytes) -> None:
        self._has_scans = True
        try:
            stamp, frame = cdr.header_of(scan)
        except InputError:  # the other nodes report it
            return
        self._backlogs[topics.VIEW_SCAN].add(stamp, scan)
        self._send(self._tree.at_scan(stamp, frame))

    def _on_markers(self, output: str, markers: bytes) -> None:
        stamp, frame = header_of_markers(markers)
        self._backlogs[output].add(stamp, markers)
        are_from_tensors = output == topics.MARKERS and not self._has_scans
        self._send(self._tree.at_scan(stamp, frame) if are_from_tensors else None)

    def _on_odometry(self, message: Message) -> None:
        stamp = geometry.nanoseconds_of(message.header)
        with contextlib.suppress(InputError):  # such a pose cannot be drawn
            T_map_vehicle = geometry.pose_from_message(message.pose.pose)
            self._send(self._tree.at_pose(stamp, message.child_frame_id, T_map_vehicle))

    def _send(self, transforms: Fields | None) -> None:
        """Send any new tree, and then what waited for it."""
        if transforms:
            self._outlet.send(topics.VIEW_TF, transforms)
        for output, backlog in self._backlogs.items():
            if message := backlog.release():
                self._outlet.send(output, message)


def _input(topic: str, source: Output) -> Input:
    return Input(topic, topic, source.type, "", Delivery.AT_ONCE, depth=5, reliable=True)


def main() -> None:
    run(ViewNode)


if __name__ == "__main__":
    main()
