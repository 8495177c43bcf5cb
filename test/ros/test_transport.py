"""Scans from publishers of either reliability, which come and go."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
import small_world
from harness import POSE_TYPE, cloud, exchange, wait_until
from rclpy.qos import ReliabilityPolicy

from lidar_detection_py.messages import geometry
from lidar_detection_py.ros import dds

RELIABLE = ReliabilityPolicy.RELIABLE
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT


def test_the_subscription_follows_the_publishers(launch, probe, yard_map):
    options = {"namespace": "left", "pointcloud": "points", "tf_mode": "none"}
    launch("lidar_detection", 2, map=yard_map, initial_pose="0 0 0", **options)
    poses = probe.inbox("/left/localizer_node/output/pose", POSE_TYPE)

    def readers_are(*policies):
        readers = probe.node.get_subscriptions_info_by_topic("/left/points")
        return sorted(reader.qos_profile.reliability for reader in readers) == sorted(policies)

    def frames_counted():
        probe.forget_statuses()
        probe.status("localizer_node")  # which may have been on its way
        return int(probe.status("localizer_node")[2]["frames"])

    # Both nodes share one subscription, and an untuned publisher's full scans all arrive on it.
    send_reliably = probe.sender("/left/points")
    wait_until(lambda: readers_are(RELIABLE))
    full = cloud(0, small_world.scan(0, 120_000), intensity=np.zeros(120_000, "f4"))
    for index in range(20):
        full.header = cloud(index / 10, np.ones((1, 3))).header
        send_reliably(full)
        assert geometry.seconds_of(poses.next().header) == pytest.approx(index / 10)

    # With one publisher of each kind, a reliable message comes twice and counts once.
    send = probe.sender("/left/points", reliable=False)
    wait_until(lambda: readers_are(RELIABLE, BEST_EFFORT))
    wait_until(lambda: send_reliably.__self__.get_subscription_count() == 2)
    send_reliably(cloud(2, small_world.scan(0)))
    poses.next()
    assert frames_counted() == 21

    probe.node.destroy_publisher(send_reliably.__self__)
    wait_until(lambda: readers_are(BEST_EFFORT))
    small = small_world.scan(0)
    for index in range(21, 60):
        if index % 3:
            exchange(lambda index=index: send(cloud(index / 10, small)), poses, index / 10)
    probe.status("localizer_node", "probe publishes best-effort; make it reliable")

    probe.node.destroy_publisher(send.__self__)
    probe.status("left/localizer_node", "/left/points: it has no publisher", level=2)
    send = probe.sender("/left/points")
    now = time.time()
    exchange(lambda: send(cloud(now, small)), poses, now)


def test_the_nodes_take_both_dds_profiles_unless_the_user_has_chosen(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("PROFILES_FILE", "DDS_URI"))]:
        monkeypatch.delenv(name)
    chosen = dds.large_message_environment()
    assert Path(chosen["FASTRTPS_DEFAULT_PROFILES_FILE"]).is_file()
    assert Path(chosen["CYCLONEDDS_URI"].removeprefix("file://")).is_file()
    monkeypatch.setenv("FASTDDS_DEFAULT_PROFILES_FILE", "mine.xml")
    monkeypatch.setenv("CYCLONEDDS_URI", "<CycloneDDS/>")
    assert dds.large_message_environment() == {}
