"""The pipelines among a robot's late, missing and rival transforms, and with a covered lidar."""

import numpy as np
import pytest
import sample_bags
import small_world
from outlets import Recorder

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.blindness import refuse_if_covered
from lidar_detection_py.pipelines.health import ERROR, WARN
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import MAP, ODOMETRY, POSE, POSE_TYPE, TF, VIEW_TARGET
from lidar_detection_py.pipelines.transform_tree import MissingTransformError, TransformTree
from lidar_detection_py.pipelines.view import Backlog, ViewTree
from lidar_detection_py.recordings import types

at = transforms.from_xyz_rpy
T_MAP_ODOM = at(3, -2, 0.7, yaw=1)


@pytest.fixture
def make(tmp_path):
    np.save(tmp_path / "yard.npy", small_world.yard(20_000))

    def build(tf_patience=None, **settings):
        config = LocalizerNodeConfig(
            map=tmp_path / "yard.npy", device="cpu", initial_pose=(0, 0, 0), **settings
        )
        recorder = Recorder()
        # A lookup that waited would hang the test.
        frames = TransformTree(patience=3600)
        pipeline = LocalizationPipeline(config, frames, recorder, tf_patience=tf_patience)
        return pipeline, recorder.sent

    return build


def scan(index, frame="base_link"):
    return sample_bags.cloud(100 + index / 10, small_world.scan(index), frame)


def odometry(index):
    T_odom_base = transforms.inverse(T_MAP_ODOM) @ small_world.pose(index)
    return sample_bags.tf(100 + index / 10, "odom", "base_link", T_odom_base)


def lasting_problems(pipeline):
    pipeline.health.report()
    return pipeline.health.report()


@pytest.mark.parametrize("lag", [0, 1, 10])
def test_late_odometry_delays_only_map_to_odom(make, lag):
    pipeline, sent = make()
    for index in range(15):
        pipeline.on_tf(odometry(index - lag))
        pipeline.on_cloud(scan(index))
        assert len(sent[POSE]) == index + 1
    assert len(sent[TF]) == 15 - lag
    link = sent[TF][-1].transforms[-1]
    assert transforms.separation(geometry.transform_from_message(link), T_MAP_ODOM)[0] < 0.05
    assert geometry.seconds_of(link.header) > 102.3
    assert "odometry" not in lasting_problems(pipeline)


def test_a_planar_map_to_odom_keeps_the_odometrys_heights(make):
    pipeline, sent = make(planar_tf=True)
    pipeline.on_tf(odometry(0))
    pipeline.on_cloud(scan(0))
    T = geometry.transform_from_message(sent[TF][0].transforms[0])
    np.testing.assert_allclose(T[2], [0, 0, 1, 0], atol=1e-12)
    np.testing.assert_allclose(T, at(3, -2, yaw=1), atol=0.03)


def test_a_static_map_to_odom_is_an_error_that_lasts(make):
    pipeline, _ = make()
    pipeline.on_tf_static(sample_bags.tf(0, "map", "odom", np.eye(4)))
    pipeline.on_cloud(scan(0))
    assert lasting_problems(pipeline)["static_rival"].level == ERROR


def test_a_lidar_with_no_vehicle_is_its_own_base_until_one_comes(make):
    pipeline, sent = make(tf_patience=0, tf_mode="map_base")
    pipeline.on_tf_static(sample_bags.tf(0, "os_sensor", "os_lidar", at(yaw=np.pi)))
    assert pipeline.on_cloud(scan(0, "os_lidar")).ok
    assert (sent[ODOMETRY][-1].child_frame_id, len(sent[TF])) == ("os_lidar", 0)
    warning = lasting_problems(pipeline)["mounting"].text
    assert "poses are those of os_lidar" in warning
    assert "base_frame:=os_sensor and tf_mode:=map_base" in warning
    pipeline.on_tf_static(sample_bags.tf(0, "base_link", "os_sensor", at(yaw=np.pi)))
    assert pipeline.on_cloud(scan(1, "os_lidar")).ok
    assert (sent[ODOMETRY][-1].child_frame_id, len(sent[TF])) == ("base_link", 1)


def test_a_mounting_that_may_be_on_its_way_is_no_error(make):
    pipeline, sent = make(tf_patience=3600)
    assert pipeline.on_cloud(scan(0, "lidar")) is None
    assert (pipeline.is_starting, len(sent[POSE])) == (True, 0)
    assert [problem.level for problem in lasting_problems(pipeline).values()] == [WARN]
    pipeline.on_tf_static(sample_bags.tf(0, "base_link", "lidar", np.eye(4)))
    assert pipeline.on_cloud(scan(0, "lidar")).ok
    assert not pipeline.is_starting
    assert "start" not in lasting_problems(pipeline)


@pytest.mark.parametrize(
    ("settings", "parent"),
    [({"base_frame": "cab"}, "a"), ({"stands_in_for": "amcl"}, "a"), ({}, "r1/base_footprint")],
)
def test_a_vehicles_lidar_is_never_taken_for_its_base(make, settings, parent):
    pipeline, _ = make(tf_patience=0, **settings)
    pipeline.on_tf_static(sample_bags.tf(0, parent, "wheel", np.eye(4)))
    with pytest.raises(InputError, match="publish it, or set base_frame"):
        pipeline.on_cloud(scan(0, "lidar"))


def test_autowares_running_filter_wakes_only_a_node_that_was_never_triggered(make):
    fields = small_world.hint("", small_world.START, np.eye(4))[3]
    pipeline, _ = make(stands_in_for="ndt_scan_matcher", start_active=False)
    assert "inactive" in lasting_problems(pipeline)["pose"].text
    pipeline.on_prediction(types.build(POSE_TYPE, fields))
    assert pipeline.on_cloud(scan(0)).ok
    pipeline.trigger(False)
    pipeline.on_prediction(types.build(POSE_TYPE, fields))
    assert (pipeline.on_cloud(scan(1)), pipeline.has_result) == (None, False)


def test_the_map_is_sent_again_after_a_rewind(make):
    pipeline, sent = make()
    for index, maps in [(0, 1), (20, 1), (0, 2)]:
        pipeline.on_cloud(scan(index))
        pipeline.tick()
        assert len(sent[MAP]) == maps


@pytest.mark.parametrize("stray", [0, 97, 90])
def test_a_stray_old_transform_leaves_the_history(stray):
    frames = TransformTree()
    for stamp in (100, 100.5, stray, stray, stray, 101, stray):
        frames.add_message(sample_bags.tf(stamp, "odom", "base", at(stamp)), is_static=False)
    assert frames.lookup("odom", "base", 100.2)[0, 3] == pytest.approx(100.2)
    assert frames.parents_of("base", 101) == ["odom"]


def test_a_lookup_does_not_wait_for_what_cannot_come_in_time():
    frames = TransformTree(patience=3600)
    for stamp in (1, 1.02):
        frames.add_message(sample_bags.tf(stamp, "odom", "base", at(stamp)), is_static=False)
    with pytest.raises(MissingTransformError):
        frames.lookup("odom", "base", 3700)


@pytest.mark.parametrize("sensor", [(0, 0, 0), (1.2, 0, 2)])
def test_a_covered_lidar_is_refused(rng, sensor):
    rays = rng.normal(size=(20_000, 3))
    points = 0.3 * rays / np.linalg.norm(rays, axis=1, keepdims=True) + sensor
    points[::7] = np.nan
    with pytest.raises(InputError, match="covered"):
        refuse_if_covered(points)
    points[:2000] = small_world.yard(2000)
    refuse_if_covered(points)


def placed(message):
    links = types.build("tf2_msgs/msg/TFMessage", message).transforms
    assert {link.header.frame_id for link in links} == {"map"}
    return {link.child_frame_id: link.transform.translation.x for link in links}


def test_rvizs_tree_joins_every_frame_to_the_map():
    frames = TransformTree()
    tree = ViewTree("map", frames)
    second = 10**9
    assert placed(tree.at_scan(second, "lidar")) == {"lidar": 0, VIEW_TARGET: 0}
    frames.add_message(sample_bags.tf(0, "base_link", "lidar", at(1)), is_static=True)
    frames.add_message(sample_bags.tf(1, "odom", "base_link", at(2)), is_static=False)
    expected = {"base_link": 5, "lidar": 6, "odom": 3, VIEW_TARGET: 5}
    assert placed(tree.at_pose(2 * second, "base_link", at(5))) == expected
    assert tree.at_scan(2 * second + 10**8, "lidar") is None
    assert placed(tree.at_scan(9 * second, "lidar")) == expected


def test_rviz_gets_a_scan_only_after_the_tree_that_places_it():
    tree = ViewTree("map", TransformTree())
    backlog = Backlog(tree)
    tenth = 10**8
    tree.at_pose(10 * tenth, "lidar", at(1))
    for index in (11, 12, 13):
        backlog.add(index * tenth, bytes([index]))
        assert (tree.at_scan(index * tenth, "lidar"), backlog.release()) == (None, None)
    tree.at_pose(12 * tenth, "lidar", at(2))
    assert [backlog.release(), backlog.release()] == [bytes([12]), None]
    backlog.add(40 * tenth, b"lost")
    assert tree.at_scan(40 * tenth, "lidar")
    assert backlog.release() == b"lost"
