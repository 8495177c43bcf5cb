"""Both nodes, on a drive's scans."""

import functools

import numpy as np
import oracles
import pytest
import reference_data
from harness import OBJECTS_TYPE, POSE_TYPE, ROOT, boxes_of, cloud, exchange, pose, tf, wait_until
from rclpy.parameter import Parameter

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.localization import Localizer
from lidar_detection_py.messages import cloud_from_message, geometry, points_from_message
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.ros.conversion import interface, pack_tensors
from lidar_detection_py.simulation import render_head

LABELS = {"Car": 0, "Van": 0, "Truck": 1, "Cyclist": 3, "Pedestrian": 4}
CAR = np.array([[10, 2, 0, 4, 2, 1.5, 0.3]])


def test_the_drive_through_both_nodes(launch, probe, device, drive, kitti_map):
    start = [*drive.poses[0][:3, 3].tolist(), *transforms.quaternion_of(drive.poses[0]).tolist()]
    config = ROOT / "config/lidar_detection.yaml"
    launch(
        "lidar_detection",
        2,
        map=kitti_map,
        initial_pose=start,
        device=device,
        tf_mode="map_base",
        config=config,
        tensors="/tensors",
    )
    poses = probe.inbox("/localizer_node/output/pose", POSE_TYPE)
    objects = probe.inbox("/detector_node/output/objects", OBJECTS_TYPE)
    broadcasts = probe.inbox("/tf", TF_TYPE)
    send_cloud, send_tensors = (
        probe.sender("/points", reliable=False),
        probe.sender("/tensors"),
    )
    labelled, found = reference_data.labelled_boxes(drive.folder / "boxes.csv"), []
    for name, points, stamp in zip(drive.names, drive.scans, drive.stamps, strict=True):
        scan, (classes, boxes) = cloud(stamp, points), labelled.get(name, ([], np.zeros((0, 7))))
        found.append(
            geometry.pose_from_message(
                exchange(functools.partial(send_cloud, scan), poses, stamp).pose.pose
            )
        )

        labels = [LABELS[name] for name in classes]
        head = pack_tensors(render_head(boxes, labels, DecoderConfig()), scan.header, 0.1)
        answer = exchange(functools.partial(send_tensors, head), objects, stamp)
        assert (answer.header, len(answer.detections)) == (scan.header, len(boxes))
        detected = boxes_of(answer)
        order = [np.linalg.norm(detected[:, :2] - box[:2], axis=1).argmin() for box in boxes]
        oracles.assert_same_boxes(detected[order], boxes, 0.01, np.radians(0.5))
        names = [answer.detections[j].results[0].hypothesis.class_id for j in order]
        assert names == [DecoderConfig.class_names[label] for label in labels]

    errors = drive.errors(found)
    print(f"RMSE {np.sqrt(np.mean(errors**2)):.4f} m, worst {errors.max():.4f} m")
    assert np.sqrt(np.mean(errors**2)) <= 0.025
    assert errors.max() <= 0.1
    alone = Localizer(drive.map, device=device)
    alone.set_pose(drive.poses[0])
    expected = [
        alone.update(*scan).T_map_base for scan in zip(drive.scans, drive.stamps, strict=True)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    link = broadcasts.next().transforms[0]
    assert (link.header.frame_id, link.child_frame_id) == ("map", "base_link")
    probe.status("detector_node", device=device)
    *_, values = probe.status("localizer_node", device=device, state="tracking")
    assert float(values["score"]) > 0.6


def test_clouds_alone_give_the_labelled_cars(launch, probe, device, dataset):
    launch("detector", model="starter", device=device)
    objects, send = (
        probe.inbox("/detector_node/output/objects", OBJECTS_TYPE),
        probe.sender("/points"),
    )
    gaps = []
    for stamp, (scan, (classes, boxes)) in enumerate(
        reference_data.labelled_boxes(dataset.objects / "boxes.csv").items()
    ):
        message = cloud(
            stamp, reference_data.read_bin(dataset.objects / f"scans/{scan}.bin"), "velodyne"
        )
        answer = exchange(functools.partial(send, message), objects, stamp)
        cars = boxes_of(answer)[
            [d.results[0].hypothesis.class_id == "CAR" for d in answer.detections]
        ]
        near = boxes[np.isin(classes, ["Car", "Van"]) & (np.hypot(*boxes[:, :2].T) < 40)]
        gaps += [np.linalg.norm(cars[:, :2] - box[:2], axis=1).min(initial=9) for box in near]
    assert np.mean(np.array(gaps) < 1) > 0.8


def test_dense_tensors_with_reliability_overridden(launch, probe, device, tmp_path):
    config = tmp_path / "saved on Windows.yaml"
    lines = [
        "\ufeff/**:",
        "  ros__parameters:",
        "    qos_overrides: {/tensors: {subscription: {reliability: reliable}}}",
        "    point_cloud_range: [-76.8, -76.8, -4, 76.8, 76.8, 6]  # whole numbers among others",
        "    circle_nms_distance: 1",
    ]
    config.write_bytes("\r\n".join(lines).encode())
    launch("detector", device=device, config=config, tensors="/tensors")
    objects, send = (
        probe.inbox("/detector_node/output/objects", OBJECTS_TYPE),
        probe.sender("/tensors"),
    )
    send(pack_tensors(render_head(CAR, [0], DecoderConfig()), cloud(1, CAR[:, :3]).header, None))
    oracles.assert_same_boxes(boxes_of(objects.next()), CAR)


def test_markers_static_points_and_live_thresholds(launch, probe, rng):
    launch("detector", namespace="front", tensors="/tensors")
    objects = probe.inbox("/front/detector_node/output/objects", OBJECTS_TYPE)
    markers = probe.inbox(
        "/front/detector_node/output/markers", "visualization_msgs/msg/MarkerArray"
    )
    static = probe.inbox("/front/detector_node/output/static_points", CLOUD_TYPE)
    send_cloud, send_tensors = probe.sender("/points"), probe.sender("/tensors")
    points, head = (
        rng.uniform(-1, 13, (2000, 3)).astype("f4") * (1, 0.3, 0.1),
        render_head(CAR, [0], DecoderConfig()),
    )
    head["vel"][0] = 5
    for stamp, step in [(1, 1), (2, -1)]:
        scan = cloud(stamp, points, ring=np.arange(2000, dtype="u2"))
        for send, message in [(send_cloud, scan), (send_tensors, pack_tensors(head, scan.header))][
            ::step
        ]:
            send(message)
        outside = np.flatnonzero(ops.points_in_boxes(points, boxes_of(objects.next())) < 0)
        assert 1000 < len(outside) < 2000
        np.testing.assert_array_equal(cloud_from_message(static.next())["ring"], outside)
        clear, box, label, arrow, heading = markers.next().markers
        assert (clear.action, box.type, label.type, arrow.type) == (
            box.DELETEALL,
            box.CUBE,
            box.TEXT_VIEW_FACING,
            box.ARROW,
        )
        assert (heading.type, heading.points[1].x) == (box.LINE_STRIP, pytest.approx(2))
        assert (label.text, box.scale.x, box.lifetime.sec) == ("CAR 0.90", pytest.approx(4), 1)

    client = probe.node.create_client(
        interface("rcl_interfaces/srv/SetParameters"), "/front/detector_node/set_parameters"
    )
    assert client.wait_for_service(30)
    for name, value, is_taken in [
        ("score_threshold", 7.0, False),
        ("device", "cpu", False),
        ("score_threshold", 1, True),
    ]:
        future = client.call_async(
            client.srv_type.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        )
        wait_until(future.done)
        assert future.result().results[0].successful == is_taken
    send_tensors(pack_tensors(head, scan.header))
    assert not objects.next().detections
    assert len(markers.next().markers) == 1


def test_the_localizer_on_the_detectors_static_points(launch, probe, dataset, drive, kitti_map):
    launch("static_points", 2, map=kitti_map, model="starter", tf_mode="none")
    poses, send = probe.inbox("/localizer_node/output/pose", POSE_TYPE), probe.sender("/points")
    for i in range(5):
        answer = exchange(
            functools.partial(send, cloud(drive.stamps[i], drive.scans[i])), poses, drive.stamps[i]
        )
        assert (
            transforms.separation(geometry.pose_from_message(answer.pose.pose), drive.poses[i])[0]
            < 0.1
        )
    *_, values = probe.status("localizer_node", state="tracking")
    sizes = [len(scan) for scan in drive.scans[:5]]  # the simulated ones differ by a quarter
    assert 0.8 * sizes[0] < int(values["points"]) < (min(sizes) if dataset.is_real else max(sizes))
    assert int(values["points"]) not in sizes


def test_a_bag_is_played_with_its_clock(launch, probe, drive, kitti_map, tmp_path):
    import sample_bags

    sample_bags.write_bag(tmp_path / "my bag", sample_bags.kitti_messages(drive, 15, mounted=True))
    launch("replay", 3, bag=tmp_path / "my bag", map=kitti_map, tf_mode="map_base", loop="true")
    poses = probe.inbox("/localizer_node/output/pose", POSE_TYPE)
    for _ in range(20):  # into the second pass
        answer = poses.next(60)
        i = np.abs(drive.stamps - geometry.seconds_of(answer.header)).argmin()
        T_map_lidar = geometry.pose_from_message(answer.pose.pose) @ sample_bags.MOUNTING
        assert transforms.separation(T_map_lidar, drive.poses[i])[0] < 0.1
    probe.forget_statuses()
    assert abs(float(probe.status("localizer_node", state="tracking")[2]["delay_s"])) < 3


def test_a_rough_pose_in_another_frame_and_relocalizing(launch, probe, drive, kitti_map):
    launch("localizer", map=kitti_map, tf_mode="none", initial_pose="[500, 0, 0]")
    shown = points_from_message(
        probe.inbox("/localizer_node/output/map", CLOUD_TYPE, latched=True).next()
    )
    assert 1000 < len(shown) < len(drive.map)
    poses, send = probe.inbox("/localizer_node/output/pose", POSE_TYPE), probe.sender("/points")
    send_pose, T_map_site = (
        probe.sender("/initialpose", POSE_TYPE),
        transforms.from_xyz_rpy(100, 0, yaw=1),
    )
    send(cloud(1, drive.scans[30]))
    probe.status("localizer_node", "fits nowhere within")
    broken = pose(1, np.eye(4))
    broken.pose.pose.orientation.w = 0.0
    for message, cause in [(broken, "quaternion is zero"), (pose(1, np.eye(4), "site"), "'site'")]:
        send_pose(message)
        probe.status("localizer_node", cause)
    probe.sender("/tf_static", TF_TYPE, latched=True)(tf(0, "map", "site", T_map_site))
    rough = drive.poses[30] @ transforms.from_xyz_rpy(2, 2, 9, yaw=2)
    probe.status("localizer_node")
    send_pose(pose(1, transforms.inverse(T_map_site) @ rough, "site"))
    for stamp, i in [(2, 30), (2.1, 120)]:
        answer = exchange(functools.partial(send, cloud(stamp, drive.scans[i])), poses, stamp)
        assert (
            transforms.separation(geometry.pose_from_message(answer.pose.pose), drive.poses[i])[0]
            < 0.1
        )
        assert probe.call("/localizer_node/relocalize", "std_srvs/srv/Trigger").success
