"""A node's publishers."""

from collections.abc import Mapping

from rclpy.node import Node
from rclpy.publisher import Publisher

from lidar_detection_py.messages import Fields
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, Output
from lidar_detection_py.ros.conversion import build_cloud, fill, interface
from lidar_detection_py.ros.qos import OVERRIDABLE, qos


class Publishers(Outlet):
    """A pipeline's Outlet under ROS. An output whose message type is not installed is left out."""

    def __init__(self, node: Node, outputs: Mapping[str, Output]) -> None:
        self._publishers: dict[str, Publisher] = {}
        for topic, output in outputs.items():
            if message_class := interface(output.type):
                profile = qos(output.depth, latched=output.latched)
                self._publishers[topic] = node.create_publisher(
                    message_class, topic, profile, qos_overriding_options=OVERRIDABLE
                )

    def wants(self, topic: str) -> bool:
        publisher = self._publishers.get(topic)
        return publisher is not None and publisher.get_subscription_count() > 0

    def send(self, topic: str, message: Fields | bytes) -> None:
        publisher = self._publishers[topic]
        if isinstance(message, bytes):
            publisher.publish(message)
        elif publisher.msg_type is interface(CLOUD_TYPE):
            publisher.publish(build_cloud(message))
        else:
            publisher.publish(fill(publisher.msg_type(), message))
