"""The detector node's tracks, as rclpy reads them."""

import functools

import numpy as np
import pytest
from harness import OBJECTS_TYPE, exchange, tf, wait_until
from sensor_msgs_py import point_cloud2

from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.ros.conversion import build, pack_tensors
from lidar_detection_py.simulation import render_head


def test_a_car_ahead_gets_an_id_a_velocity_and_a_trail(launch, probe):
    launch("detector", device="cpu", tensors="/tensors")
    output = "/detector_node/output"
    objects = probe.inbox(f"{output}/objects", OBJECTS_TYPE)
    tracks = probe.inbox(f"{output}/tracks", OBJECTS_TYPE)
    velocities = probe.inbox(f"{output}/track_velocities", CLOUD_TYPE)
    markers = probe.inbox(f"{output}/track_markers", "visualization_msgs/msg/MarkerArray")
    send_tf = probe.sender("/tf", TF_TYPE)
    send_tensors = probe.sender("/tensors")
    head = render_head(np.array([[10, 2, 0, 4, 2, 1.5, 0]]), [0], DecoderConfig())
    stamps = 1 + np.arange(15) / 10
    for stamp in stamps:
        send_tf(tf(stamp, "odom", "base_link", transforms.from_xyz_rpy(6 * stamp)))
    for stamp in stamps:
        header = build("std_msgs/msg/Header", geometry.header(round(stamp * 1e9), "base_link"))
        exchange(functools.partial(send_tensors, pack_tensors(head, header)), objects, stamp)

    wait_until(lambda: min(tracks.qsize(), velocities.qsize(), markers.qsize()) >= 10)
    message = tracks.drain()[-1]
    assert (message.header.frame_id, [each.id for each in message.detections]) == ("odom", ["1"])
    [point] = point_cloud2.read_points(velocities.drain()[-1])
    assert (point["id"], point["vx"], point["vy"]) == pytest.approx((1, 6, 0), abs=0.2)
    assert {"labels", "velocities", "trails"} <= {each.ns for each in markers.drain()[-1].markers}


def test_a_uuid_is_filled_like_autowares():
    message = build("unique_identifier_msgs/msg/UUID", {"uuid": np.arange(16, dtype=np.uint8)})
    assert message.uuid.tolist() == list(range(16))
