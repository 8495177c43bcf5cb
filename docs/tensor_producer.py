"""An example node that runs its own network and sends the head's tensors to the detector."""

import contextlib

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2

from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.messages import points_from_message
from lidar_detection_py.ros.conversion import pack_tensors


class TensorProducer(Node):
    def __init__(self) -> None:
        super().__init__("tensor_producer")
        starter = Detector.load("starter")  # your network goes here
        self._pillarize, self._network = Pillarizer(starter.config), starter.network
        self._publisher = self.create_publisher(PointCloud2, "/tensors", 1)
        self.create_subscription(PointCloud2, "/points", self._on_cloud, qos_profile_sensor_data)

    def _on_cloud(self, cloud: PointCloud2) -> None:
        tensors = self._network(self._pillarize(points_from_message(cloud)))
        self._publisher.publish(pack_tensors(tensors, cloud.header, min_score=0.1))


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TensorProducer())
