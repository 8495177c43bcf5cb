"""A launch_testing test: replay.launch.py plays a bag, which it writes in the working folder."""

import time
import unittest
from pathlib import Path

import launch_testing
import numpy as np
import rclpy
import sample_bags
import small_world
from ament_index_python.packages import get_package_share_directory
from geometry_msgs.msg import PoseStamped
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import geometry

SCANS = 20
PATIENCE = 600  # seconds, since the first start compiles the kernels


def generate_test_description():
    np.save("yard.npy", small_world.yard(20_000))
    messages = [small_world.tf("/tf_static", "base_link", "lidar")]
    messages += [small_world.cloud(index, "/os_cloud/points") for index in range(SCANS)]
    arguments = {
        "bag": str(sample_bags.write_bag(Path("bag").absolute(), messages)),
        "map": "yard.npy",
        "initial_pose": "[0, 0, 0]",
        "tf_mode": "map_base",
        "loop": "true",
    }
    file = Path(get_package_share_directory("lidar_detection_py"), "launch", "replay.launch.py")
    source = PythonLaunchDescriptionSource(str(file))
    replay = IncludeLaunchDescription(source, launch_arguments=list(arguments.items()))
    return LaunchDescription([replay, launch_testing.actions.ReadyToTest()])


class TestReplay(unittest.TestCase):
    def test_the_poses_are_right(self):
        rclpy.init()
        self.addCleanup(rclpy.shutdown)
        node = rclpy.create_node("checker")
        poses = []
        topic = "/localizer_node/output/pose_stamped"
        node.create_subscription(PoseStamped, topic, poses.append, 100)
        deadline = time.monotonic() + PATIENCE
        while len(poses) < SCANS // 2:
            assert time.monotonic() < deadline
            rclpy.spin_once(node, timeout_sec=0.1)
        for pose in poses:
            index = (geometry.nanoseconds_of(pose.header) - small_world.START) / small_world.PERIOD
            found = geometry.pose_from_message(pose.pose)
            assert transforms.separation(found, small_world.pose(index))[0] < 0.05


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_every_process_ends_cleanly(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info)
