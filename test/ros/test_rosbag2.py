"""rosbag2's own player, where it is installed: into the nodes, and of a bag that replay wrote."""

import subprocess
import sys

import harness
import numpy as np
import pytest
import sample_bags
import small_world
import tf2_ros
from harness import POSE_TYPE
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from lidar_detection_py.messages import geometry, points_from_message
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.ros.qos import qos

pytest.importorskip("ros2bag")

SCANS = 5


@pytest.fixture
def bag(tmp_path):
    """As a converter writes it: with no QoS, so that nothing says to latch /tf_static."""
    mounting = small_world.tf("/tf_static", "base_link", "lidar")
    messages = [mounting]
    for index in range(SCANS):
        time = small_world.START + index * small_world.PERIOD
        link = geometry.transform(time, "odom", "base_link", small_world.pose(index))
        messages += [("/tf", TF_TYPE, time, {"transforms": [link]}), small_world.cloud(index)]
    return sample_bags.write_bag(tmp_path / "my bag", messages)


def test_the_replay_launch_file_plays_with_rosbag2(launch, probe, bag, yard_map):
    launched = launch("replay", 3, bag=bag, map=yard_map, initial_pose="0 0 0", rate=0.2)
    ticks = []
    odometry = probe.inbox("/localizer_node/output/odometry", "nav_msgs/msg/Odometry")
    probe.node.create_subscription(Clock, "/clock", ticks.append, qos(1, reliable=False))
    assert launched.process.wait(harness.PATIENCE) == 0
    assert "Playing with: ros2 bag play" in launched.text()
    assert ticks[-1].clock.sec == small_world.START // 10**9
    last = odometry.drain()[-1]
    assert last.child_frame_id == "base_link"
    found = geometry.pose_from_message(last.pose.pose)
    np.testing.assert_allclose(found, small_world.pose(SCANS - 1), atol=0.05)


def test_rosbag2_plays_the_bag_that_replay_wrote(probe, bag, yard_map, tmp_path):
    replay = [sys.executable, "-m", "lidar_detection_py.cli", "replay", bag, "--map", yard_map]
    options = ["--model", "starter", "--initial-pose", "0 0 0", "--out", tmp_path / "out"]
    subprocess.run([*replay, *options], check=True)
    play = ["ros2", "bag", "play", tmp_path / "out/bag", "--loop", "--delay", "1"]
    with subprocess.Popen(play, stdin=subprocess.DEVNULL) as player:
        try:
            pose = probe.inbox("/localizer_node/output/pose", POSE_TYPE).next()
            objects = probe.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE).next()
            shown = probe.inbox("/localizer_node/output/map", CLOUD_TYPE, latched=True).next()
            tree = tf2_ros.Buffer()
            tf2_ros.TransformListener(tree, probe.node)
            frames = pose.header.frame_id, objects.header.frame_id
            harness.wait_until(lambda: tree.can_transform(*frames, Time()))
        finally:
            player.terminate()
    assert len(points_from_message(shown)) > 100
