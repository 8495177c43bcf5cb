"""With Autoware's own interface packages and Nav2's own commander, where those are installed."""

import subprocess
import sys

import numpy as np
import pytest
import small_world
from harness import POSE_TYPE, cloud, exchange, wait_until

from lidar_detection_py.messages import geometry

ESTIMATOR = "/localization/pose_estimator"
CENTERPOINT = "/perception/object_recognition/detection/centerpoint"
ALIGN_TYPE = "autoware_internal_localization_msgs/srv/PoseWithCovarianceStamped"
DEBUG = "autoware_internal_debug_msgs/msg"


def test_autowares_initializer_and_its_debug_topics(launch, probe, drive, kitti_map):
    for package in ("internal_localization", "internal_debug", "perception"):
        pytest.importorskip(f"autoware_{package}_msgs")
    launch("autoware", 2, map=kitti_map, model="starter", device="cpu", pointcloud="/points")
    poses = probe.inbox(f"{ESTIMATOR}/pose_with_covariance", POSE_TYPE)
    objects = probe.inbox(f"{CENTERPOINT}/objects", "autoware_perception_msgs/msg/DetectedObjects")
    kinds = {
        f"{ESTIMATOR}/exe_time_ms": "Float32Stamped",
        f"{ESTIMATOR}/iteration_num": "Int32Stamped",
        f"{ESTIMATOR}/transform_probability": "Float32Stamped",
        f"{ESTIMATOR}/nearest_voxel_transformation_likelihood": "Float32Stamped",
        f"{CENTERPOINT}/lidar_centerpoint/debug/processing_time_ms": "Float64Stamped",
    }
    figures = [probe.inbox(topic, f"{DEBUG}/{kind}") for topic, kind in kinds.items()]
    send = probe.sender("/points")
    assert (
        exchange(lambda: send(cloud(1, drive.scans[0])), objects, 1).header.frame_id == "base_link"
    )

    # As pose_initializer does: off, align, on.
    assert probe.call(f"{ESTIMATOR}/trigger_node", "std_srvs/srv/SetBool", data=False).success
    rough = {"header": geometry.header(10**9, "map"), "pose": {"pose": geometry.pose(np.eye(4))}}
    rough["pose"]["pose"]["position"]["x"] = 2.0
    answer = probe.call(f"{ESTIMATOR}/ndt_align_srv", ALIGN_TYPE, pose_with_covariance=rough)
    assert (answer.success, answer.reliable) == (True, True)
    found = geometry.pose_from_message(answer.pose_with_covariance.pose.pose)
    np.testing.assert_allclose(found, drive.poses[0], atol=0.1)
    assert probe.call(f"{ESTIMATOR}/trigger_node", "std_srvs/srv/SetBool", data=True).success
    exchange(lambda: send(cloud(1.1, drive.scans[1])), poses, 1.1)
    assert all(inbox.next().data > 0 for inbox in figures)


def test_nav2s_commander_finds_the_localizer_active(launch, probe, yard_map):
    pytest.importorskip("nav2_simple_commander")
    launch("nav2", map=yard_map, namespace="r1")
    # There is no bt_navigator here, so the localizer is asked twice.
    script = (
        "import rclpy; from nav2_simple_commander.robot_navigator import BasicNavigator; "
        "rclpy.init(args=['--ros-args', '-r', '__ns:=/r1']); "
        "BasicNavigator().waitUntilNav2Active(navigator='amcl')"
    )
    send = probe.sender("/points")
    scan = cloud(1, small_world.scan(0))
    with subprocess.Popen([sys.executable, "-c", script]) as commander:
        try:
            wait_until(lambda: send(scan) or commander.poll() is not None, 90)
        finally:
            commander.kill()
    assert commander.returncode == 0
