"""The nodes' peer: an rclpy node that answers each cloud with its header, and does nothing else.

Its argument is "reliable" or "best_effort". It has the nodes' DDS profile and malloc settings.
"""

import contextlib
import os
import sys

import rclpy
from geometry_msgs.msg import PoseStamped
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import PointCloud2

from lidar_detection_py.ros import dds
from lidar_detection_py.ros.qos import qos


def main():
    os.environ.update(dds.large_message_environment())
    rclpy.init()
    node = rclpy.create_node("echo")
    answers = node.create_publisher(PoseStamped, "/echo/output", 10)
    node.create_subscription(
        PointCloud2,
        "/echo/input",
        lambda cloud: answers.publish(PoseStamped(header=cloud.header)),
        qos(5, reliable=sys.argv[1] == "reliable"),
    )
    node.get_logger().info("Ready")
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main()
