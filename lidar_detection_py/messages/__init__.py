"""ROS messages to and from arrays, with no ROS.

Readers take rclpy's and rosbags' message objects alike. Writers return `Fields`, nested
dictionaries from which either kind is built, with anything left out at its default.
"""

from lidar_detection_py.messages.clouds import cloud_from_message, points_from_message
from lidar_detection_py.messages.geometry import Fields

__all__ = ["Fields", "cloud_from_message", "points_from_message"]
