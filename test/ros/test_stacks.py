"""Both nodes among stand-ins for the nodes of Nav2 and of Autoware."""

import functools
import shutil
import time

import numpy as np
import oracles
import pytest
import tf2_ros
from harness import OBJECTS_TYPE, POSE_TYPE, boxes_of, cloud, exchange, pose, tf, wait_until
from rclpy.time import Time

from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detector
from lidar_detection_py.detection.models import STARTER
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.saved_pose import load_pose
from lidar_detection_py.pipelines.topics import TF_TYPE

ESTIMATOR = "/localization/pose_estimator"
NDT_STATUS = "ndt_scan_matcher: scan_matching_status"
T_FOOTPRINT_LIDAR = transforms.from_xyz_rpy(0.5, 0, 1.73)
T_ODOM_MAP = transforms.from_xyz_rpy(30, -4, 1.7, yaw=1)


def gap(message, T):
    return transforms.separation(geometry.pose_from_message(message.pose.pose), T)[0]


def test_in_the_place_of_amcl(launch, probe, device, drive, kitti_map, pair, tmp_path):
    arguments = {
        "map": kitti_map,
        "base_frame": "base_footprint",
        "pose_file": tmp_path / "pose.yaml",
    }
    launch("nav2", device=device, **arguments)
    costmap = tf2_ros.Buffer()
    _listener = tf2_ros.TransformListener(costmap, probe.node)
    poses, send = probe.inbox("/amcl_pose", POSE_TYPE), probe.sender("/points", reliable=False)
    send_tf, send_static = (
        probe.sender("/tf", TF_TYPE, 2),
        probe.sender("/tf_static", TF_TYPE, 2, latched=True),
    )
    truth = drive.poses @ transforms.inverse(T_FOOTPRINT_LIDAR)
    send(cloud(drive.stamps[0], drive.scans[0], "lidar"))
    probe.status("localizer_node", "for TF from base_footprint to lidar")
    mounting = tf(0, "base_link", "lidar", T_FOOTPRINT_LIDAR)
    mounting.transforms += tf(0, "base_footprint", "base_link", np.eye(4)).transforms
    send_static(mounting)
    probe.sender("/initialpose", POSE_TYPE)(pose(0, transforms.from_xyz_rpy(1, 1, yaw=0.4)))

    for i, (points, stamp) in enumerate(zip(drive.scans[:60], drive.stamps, strict=False)):
        has_odometry = 10 <= i < 40
        if has_odometry:
            for lead in (0, 0.05):
                send_tf(tf(stamp + lead, "odom", "base_footprint", T_ODOM_MAP @ truth[i]))
        if i == 25:  # a scan of another place
            send(cloud(stamp, pair["source"], "lidar"))
            probe.status("localizer_node", "lost", consecutive_rejections="1")
            assert poses.empty()
            continue
        assert (
            gap(
                exchange(functools.partial(send, cloud(stamp, points, "lidar")), poses, stamp),
                truth[i],
            )
            < 0.1
        )
        if has_odometry:
            now = Time(nanoseconds=round((stamp + 0.04) * 1e9))
            wait_until(functools.partial(costmap.can_transform, "map", "base_footprint", now))
            found = costmap.lookup_transform("map", "base_footprint", now).transform.translation
            assert [found.x, found.y] == pytest.approx(truth[i][:2, 3], abs=0.15)
            assert costmap.lookup_transform("map", "odom", now).transform.translation.z == 0
        elif i in (5, 59):
            probe.forget_statuses()
            probe.status("localizer_node", "set tf_mode to map_base")
    link = costmap.lookup_transform("map", "odom", Time()).transform
    assert [link.translation.z, link.rotation.x, link.rotation.y] == pytest.approx([0, 0, 0])
    assert (
        probe.call("/amcl/get_state", "lifecycle_msgs/srv/GetState").current_state.label == "active"
    )
    assert costmap.all_frames_as_string().count("with parent map") == 1
    assert gap(probe.inbox("/amcl_pose", POSE_TYPE, latched=True).next(), truth[59]) < 0.1
    wait_until(lambda: transforms.separation(load_pose(arguments["pose_file"]), truth[59])[0] < 0.1)


class Ekf:
    """Publishes its state at 50 Hz around each stamp, once it has been given a pose."""

    def __init__(self, probe):
        self._send = probe.sender(
            "/localization/pose_twist_fusion_filter/biased_pose_with_covariance", POSE_TYPE
        )
        self.T, self.stamp, self.twist = None, 0, np.zeros(6)

    def update(self, stamp, T):
        if self.T is not None:
            self.twist = transforms.log(transforms.inverse(self.T) @ T) / (stamp - self.stamp)
        self.T, self.stamp = T, stamp

    def predict(self, stamp):
        for time_ in (stamp - 0.013, stamp + 0.007):
            self._send(pose(time_, self.T @ transforms.exp(self.twist * (time_ - self.stamp))))
        time.sleep(0.01)


def test_in_the_place_of_ndt_scan_matcher(launch, probe, device, drive, kitti_map, pair, tmp_path):
    theirs = tmp_path / "ndt_scan_matcher.param.yaml"
    fixed = np.diag([0.0225] * 3 + [0.000625] * 3).ravel().tolist()
    theirs.write_text(
        "/**:\n  ros__parameters:\n"
        "    frame: {base_frame: base_link, ndt_base_frame: ndt_base_link}\n"
        "    ndt: {resolution: 2.0, trans_epsilon: 0.01, max_iterations: 30, num_threads: 4}\n"
        f"    covariance: {{output_pose_covariance: {fixed}}}\n"
    )
    log = launch("autoware", map=kitti_map, ndt_params=theirs, device=device)
    assert "no meaning here: frame.ndt_base_frame, ndt.num_threads" in log.text()
    poses = probe.inbox(f"{ESTIMATOR}/pose_with_covariance", POSE_TYPE)
    plain, broadcasts = (
        probe.inbox(f"{ESTIMATOR}/pose", "geometry_msgs/msg/PoseStamped"),
        probe.inbox("/tf", TF_TYPE),
    )
    send, ekf = probe.sender("/sensing/lidar/concatenated/pointcloud", reliable=False), Ekf(probe)
    send(cloud(drive.stamps[0], drive.scans[0]))
    probe.status("localizer_node", state="inactive")
    gnss = pose(drive.stamps[0], transforms.from_xyz_rpy(5, -4, 30), variance=9)
    probe.sender("/sensing/gnss/pose_with_covariance", POSE_TYPE)(gnss)
    probe.status(NDT_STATUS, "inactive", level=1)
    assert poses.empty()
    assert probe.call(f"{ESTIMATOR}/trigger_node", "std_srvs/srv/SetBool", data=True).success

    for i, (points, stamp) in enumerate(zip(drive.scans[:40], drive.stamps, strict=False)):
        if 5 <= i < 30:  # the filter starts late, and dies
            ekf.predict(stamp)
        if i == 20:
            send(cloud(stamp, pair["source"]))
            probe.status("localizer_node", "lost", consecutive_rejections="1")
            continue
        answer = exchange(functools.partial(send, cloud(stamp, points)), poses, stamp)
        assert gap(answer, drive.poses[i]) < 0.1
        assert (answer.pose.covariance[::7] > 0.999 * np.array(fixed[::7])).all()
        ekf.update(stamp, geometry.pose_from_message(answer.pose.pose))
    probe.status(NDT_STATUS, level=0)
    assert plain.qsize() >= 38
    assert broadcasts.empty()
    probe.forget_statuses()
    for _ in range(3):  # the scores are computed after one report, for the next
        *_, values = probe.status("localizer_node", state="tracking")
    assert float(values["nearest_voxel_transformation_likelihood"]) > 2.3
    assert float(values["transform_probability"]) > 3


def test_in_the_place_of_lidar_centerpoint(launch, probe, device, street, tmp_path):
    model = shutil.copytree(STARTER, tmp_path / "lidar_centerpoint/base").parent
    theirs = tmp_path / "centerpoint_common.param.yaml"
    theirs.write_text(
        "/**:\n  ros__parameters:\n"
        "    trt_precision: fp16\n"
        "    densification_params: {world_frame_id: map, num_past_frames: 1}\n"
    )
    launch("autoware", model=model, centerpoint_params=theirs, device=device)
    objects = probe.inbox("/detector_node/output/objects", OBJECTS_TYPE)
    send, send_tf = (
        probe.sender("/sensing/lidar/concatenated/pointcloud"),
        probe.sender("/tf", TF_TYPE),
    )
    probe.sender("/tf_static", TF_TYPE, latched=True)(tf(0, "base_link", "top", T_FOOTPRINT_LIDAR))
    alone = Detector.load("starter", device, past_sweeps=1, precision="fp16")
    for stamp, x in [(1.0, 0), (1.1, 1)]:
        T_map_base = transforms.from_xyz_rpy(80_000 + x, 40_000)
        points = street[:, :3] - np.float32([x, 0, 0])
        send_tf(tf(stamp, "map", "base_link", T_map_base))
        answer = exchange(functools.partial(send, cloud(stamp, points, "top")), objects, stamp)
        expected = alone.detect(points, stamp, T_map_base @ T_FOOTPRINT_LIDAR, T_FOOTPRINT_LIDAR)
        assert (answer.header.frame_id, len(expected) >= 5) == ("base_link", True)
        oracles.assert_same_boxes(boxes_of(answer), expected.boxes, 0.01, 0.01)
    probe.status("detector_node", provider=alone.network.provider)
