import threading

import numpy as np
import pytest
import sample_bags
from outlets import Recorder
from sample_heads import SMALL, blank, light
from scenes import at

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization import Ndt
from lidar_detection_py.localization.autoware import autoware_scores
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.saved_pose import PoseFile, load_pose
from lidar_detection_py.pipelines.topics import (
    CLOUD_TYPE,
    IMU_TYPE,
    POSE,
    POSE_TYPE,
    STATIC_POINTS,
    TF,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types


def pose(stamp, T, variance=1.0):
    uncertain = {"pose": geometry.pose(T), "covariance": variance * np.eye(6).ravel()}
    return types.build(
        POSE_TYPE, {"header": geometry.header(round(stamp * 1e9), "map"), "pose": uncertain}
    )


@pytest.fixture
def make(drive, tmp_path):
    np.save(tmp_path / "map.npy", drive.map)

    def build(**parameters):
        config = LocalizerNodeConfig.of({"map": tmp_path / "map.npy", "device": "cpu"} | parameters)
        frames, recorder = TransformTree(), Recorder()
        return LocalizationPipeline(config, frames, recorder), frames, recorder.sent

    return build


def problems(pipeline):
    pipeline.health.report()
    return " ".join(text for _, text in pipeline.health.report().values())


def test_frames_interpolate_chain_and_forget_a_loop():
    frames = TransformTree()
    frames.add_message(sample_bags.tf(0, "/base", "lidar", at(1)), is_static=True)
    for stamp, T in [(11, at(2, yaw=-3.1)), (10, at(0, yaw=3.1))]:
        frames.add_message(sample_bags.tf(stamp, "odom", "base", T), is_static=False)
    np.testing.assert_allclose(
        frames.lookup("odom", "lidar", 10.5), at(1, yaw=np.pi) @ at(1), atol=1e-9
    )
    np.testing.assert_allclose(
        frames.lookup("lidar", "odom", 10) @ at(0, yaw=3.1) @ at(1), np.eye(4), atol=1e-9
    )
    for stamp in (1, 1.3, 1.6):
        frames.add_message(sample_bags.tf(stamp, "odom", "base", at(5)), is_static=False)
    for target, stamp in [("odom", 10.5), ("map", 1)]:
        with pytest.raises(InputError, match="TF has no"):
            frames.lookup(target, "lidar", stamp)


def test_a_lookup_waits_for_a_transform_that_is_due():
    frames = TransformTree(patience=20)
    frames.add_message(sample_bags.tf(1, "odom", "base", at(0)), False)
    threading.Timer(
        0.05, frames.add_message, (sample_bags.tf(1.2, "odom", "base", at(2)), False)
    ).start()
    assert frames.lookup("odom", "base", 1.1)[0, 3] == pytest.approx(1)


def test_no_frame_gets_a_second_parent(make, drive):
    pipeline, frames, sent = make(tf_mode="map_base", initial_pose=[0, 0, 0])
    for i in range(4):
        if i == 2:
            frames.add_message(sample_bags.tf(drive.stamps[i], "odom", "base_link", at(0)), False)
        assert pipeline.on_cloud(sample_bags.cloud(drive.stamps[i], drive.scans[i])).ok
    assert (len(sent[TF]), len(sent[POSE])) == (2, 4)
    assert "base_link has the parent odom" in problems(pipeline)


def test_the_saved_pose_is_tried_first_and_checked(make, drive, tmp_path):
    file = tmp_path / "state/pose.yaml"
    first, *_ = make(pose_file=file)
    first.on_cloud(sample_bags.cloud(1, drive.scans[40]))
    first.save()
    assert transforms.separation(load_pose(file), drive.poses[40])[0] < 0.1
    for i, outcomes in [(41, [True, True]), (110, [False, True])]:
        pipeline, *_ = make(pose_file=file)
        assert [
            pipeline.on_cloud(sample_bags.cloud(t, drive.scans[i])).ok for t in (1, 1.1)
        ] == outcomes
    file.write_text("shopping: [milk]")
    with pytest.raises(InputError, match="no saved pose"):
        make(pose_file=file)


def test_the_saved_pose_comes_before_the_initial_pose(make, drive, tmp_path):
    file = PoseFile(str(tmp_path / "pose.yaml"), Health())
    file.remember(drive.poses[100])
    file.save()
    start = [*drive.poses[0][:3, 3], *transforms.quaternion_of(drive.poses[0])]
    for i, outcomes in [(100, [True, True]), (0, [False, True])]:
        pipeline, *_ = make(pose_file=tmp_path / "pose.yaml", initial_pose=start)
        estimates = [pipeline.on_cloud(sample_bags.cloud(t, drive.scans[i])) for t in (1, 1.1)]
        assert [estimate.ok for estimate in estimates] == outcomes


@pytest.mark.parametrize("map_fixes_only", [False, True])
def test_off_the_map_poses_and_tf_flow_unless_a_filter_coasts(make, drive, map_fixes_only):
    pipeline, _, sent = make(tf_mode="map_base", map_fixes_only=map_fixes_only)
    for i in range(10):
        if i == 6:
            pipeline.localizer.set_map(drive.map + 1000)
        pipeline.on_cloud(sample_bags.cloud(drive.stamps[i], drive.scans[i]))
    assert len(sent[POSE]) == len(sent[TF]) == (6 if map_fixes_only else 10)
    assert pipeline.health.values["state"] == "coasting"
    assert "off the map" in problems(pipeline)


def test_a_saved_pose_of_format_1_opens(tmp_path):
    (tmp_path / "pose.yaml").write_text(
        "format: 1\nposition: [1.0, 2.0, 1.2]\norientation: [0, 0, 1, 0]\n"
    )
    np.testing.assert_allclose(load_pose(tmp_path / "pose.yaml"), at(1, 2, np.pi), atol=1e-12)


def test_a_pose_that_cannot_be_saved_is_a_warning_until_it_is(tmp_path):
    health = Health()
    file = PoseFile(str(tmp_path / "state/pose.yaml"), health)
    (tmp_path / "state").touch()
    assert file.load() is None
    file.remember(at(1))
    file.save()
    assert "cannot save the pose" in health.report()["pose_file"].text
    (tmp_path / "state").unlink()
    file.save()
    assert not health.report()
    np.testing.assert_allclose(file.load(), at(1))
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["pose.yaml"]


def test_autowares_align_service(make, drive):
    pipeline, _, sent = make(start_active=False)
    request = pose(9, drive.poses[70] @ transforms.from_xyz_rpy(3, -2, yaw=2.5), variance=4)
    with pytest.raises(InputError, match="no cloud"):
        pipeline.align(request)
    pipeline.on_cloud(sample_bags.cloud(9, drive.scans[70]))
    answer = types.build(POSE_TYPE, pipeline.align(request)["pose_with_covariance"])
    assert (
        transforms.separation(geometry.pose_from_message(answer.pose.pose), drive.poses[70])[0]
        < 0.1
    )
    assert (answer.header, answer.pose.covariance[0]) == (request.header, 4)
    assert not sent[POSE]
    with pytest.raises(InputError, match="fits nowhere"):
        pipeline.align(pose(9, drive.poses[0]))


def test_gnss_and_the_prediction_say_where_to_look(make, drive):
    for give in ("on_gnss", "on_prediction"):
        for truth, is_found in [(100, True), (0, False)]:
            pipeline, *_ = make()
            getattr(pipeline, give)(pose(5, drive.poses[100] @ transforms.from_xyz_rpy(0.5)))
            assert pipeline.on_cloud(sample_bags.cloud(5, drive.scans[truth])).ok == is_found


def test_the_imu_is_turned_into_the_base_frame(make):
    pipeline, frames, _ = make()
    frames.add_message(sample_bags.tf(0, "base_link", "imu", at(0, roll=np.pi)), True)
    pipeline.on_imu(
        types.build(
            IMU_TYPE, {"header": geometry.header(10**9, "imu"), "angular_velocity": {"z": 2.0}}
        )
    )
    assert pipeline.localizer.gyro.mean(0.95, 1.05) == pytest.approx([0, 0, -2])


def test_a_turn_rate_that_would_overflow_the_prediction_is_refused(make):
    pipeline, *_ = make()
    fields = {"header": geometry.header(10**9, "base_link"), "angular_velocity": {"z": 1e300}}
    with pytest.raises(InputError, match="angular velocity"):
        pipeline.on_imu(types.build(IMU_TYPE, fields))


def test_autowares_scores_follow_its_formulas(device, pair):
    grid = Ndt(pair["target"], device=device).map
    points = transforms.apply(pair["T_target_source"], pair["source"][::20])
    cells, owner = np.unique(
        np.floor((pair["target"] - grid.origin) / 2), axis=0, return_inverse=True
    )
    scores = []
    for members in (pair["target"][owner.ravel() == i].astype(float) for i in range(len(cells))):
        if len(members) >= 6:
            values, axes = np.linalg.eigh(np.cov(members.T) + np.eye(3) / (len(members) - 1))
            errors = points - members.mean(axis=0)
            squared = ((errors @ axes) ** 2 / np.maximum(values, 0.01 * values.max())).sum(axis=1)
            scores.append(
                4.196518 * np.exp(-0.248479 * squared / 2) * (np.linalg.norm(errors, axis=1) < 2)
            )
    highest = np.max(scores, axis=0)
    expected = np.sum(scores) / len(points), highest[highest > 0].mean()
    assert autoware_scores(grid, points) == pytest.approx(expected, rel=0.005)


def test_tensors_without_clouds_give_objects_and_a_warning():
    recorder = Recorder()
    pipeline = DetectionPipeline(
        DetectorNodeConfig.of(SMALL.as_parameters()), TransformTree(), recorder
    )
    for stamp in range(12):
        fields = tensor_fields(geometry.header(stamp * 10**9, "lidar"), light(blank(), 5, 5), 0.1)
        assert len(pipeline.on_tensors(types.build(CLOUD_TYPE, fields))) == 1
    assert "static_points needs a cloud" in problems(pipeline)
    pipeline.on_cloud(sample_bags.cloud(11, np.ones((9, 3)), "lidar"))
    assert (problems(pipeline), recorder.sent[STATIC_POINTS][0].width) == ("", 9)
