import fuzz
import numpy as np
import pytest
import sample_bags
from outlets import Recorder

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detections
from lidar_detection_py.messages import clouds, objects
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.ground import Placement
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.obstacles import ObstacleStage
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.simulation import Lidar
from lidar_detection_py.simulation.solids import solid

CAR = (10, 4, 0.75, 4.4, 1.8, 1.5, 0)
UPRIGHT = transforms.from_xyz_rpy(z=1.8)


def scan(stamp=0, T_base_sensor=UPRIGHT):
    """A parked car, and a box that crosses at 2 m/s. Also returns which points are on them."""
    world = np.array([solid(CAR[:3], CAR[3:6]), solid((7, 2 * stamp - 4, 0.5), (0.6, 0.6, 1))])
    lidar = Lidar(beams=48, columns=1024, elevations=(-25, 25), reach=25)
    points, _, hits = lidar.scan(world, T_base_sensor, np.random.default_rng(0))
    return sample_bags.cloud(1 + stamp, points, "lidar", solid=hits), hits >= 0


def pipeline_with(T_base_sensor=None, **settings):
    recorder = Recorder()
    config = DetectorNodeConfig.of({"obstacles": True} | settings)
    pipeline = DetectionPipeline(config, TransformTree(), recorder)
    if T_base_sensor is not None:
        pipeline.on_tf_static(sample_bags.tf(0, "base_link", "lidar", T_base_sensor))
    return pipeline, recorder.sent


def test_tracks_obstacles_and_publishes_their_points_with_no_tf(device):
    pipeline, sent = pipeline_with(device=device)
    for stamp in np.arange(12) / 10:
        cloud, is_object = scan(stamp)
        pipeline.on_cloud(cloud)
    names = [each.results[0].hypothesis.class_id for each in sent[topics.OBJECTS][-1].detections]
    assert names == ["UNKNOWN", "UNKNOWN"]
    tracks = pipeline.tracking.latest.tracks
    assert sorted(tracks.velocities[:, 1]) == pytest.approx([0, 2], abs=0.4)

    message = sent[topics.OBSTACLE_POINTS][-1]
    assert message.header == cloud.header
    assert (clouds.cloud_from_message(message)["solid"] >= 0).all()
    assert message.width > 0.7 * is_object.sum()
    assert pipeline.health.values["sensor_height"] == pytest.approx(1.8, abs=0.02)


def test_tf_tells_that_a_lidar_hangs_upside_down():
    T_base_sensor = transforms.from_xyz_rpy(z=1.8, roll=np.pi)
    pipeline, _ = pipeline_with(T_base_sensor, target_frame="base_link")
    found = pipeline.on_cloud(scan(0, T_base_sensor)[0])
    assert found.boxes[0] == pytest.approx(CAR, abs=0.3)


@pytest.mark.parametrize("settings", [{}, {"model": "starter", "obstacles": False}])
def test_an_upside_down_lidar_needs_no_tf_outdoors(settings, town):
    if settings:
        pytest.importorskip("onnxruntime")
    points = town.frame(0).points[:, :3]
    pipeline, _ = pipeline_with(track_objects=False, **settings)
    upright = pipeline.on_cloud(sample_bags.cloud(1, points, "lidar"))
    found = pipeline.on_cloud(sample_bags.cloud(2, points * np.float32([1, -1, -1]), "lidar"))
    assert not pipeline.health.report()
    assert found.boxes[0, :3] == pytest.approx(upright.boxes[0, :3] * (1, -1, -1), abs=0.2)


def test_a_lidar_on_its_side_is_reported_until_tf_has_its_mounting():
    T_base_sensor = transforms.from_xyz_rpy(z=1.8, roll=np.pi / 2)
    cloud = scan(0, T_base_sensor)[0]
    pipeline, _ = pipeline_with(track_objects=False)
    pipeline.on_cloud(cloud)
    assert not pipeline.health.report()
    pipeline.on_cloud(cloud)
    assert "no ground is found in most scans" in pipeline.health.report()["ground"].text

    pipeline.on_tf_static(sample_bags.tf(0, "base_link", "lidar", T_base_sensor))
    pipeline.on_cloud(cloud)
    pipeline.health.report()
    pipeline.on_cloud(cloud)
    assert "ground" not in pipeline.health.report()


@pytest.mark.parametrize("has_tf", [False, True])
def test_the_advice_on_a_tilted_lidar_can_be_followed(has_tf):
    T_base_sensor = transforms.from_xyz_rpy(z=1.8, pitch=0.6)
    pipeline, _ = pipeline_with(T_base_sensor if has_tf else None)
    pipeline.on_cloud(scan(0, T_base_sensor)[0])
    advice = pipeline.health.report()["tilt"].text
    assert "set target_frame" in advice
    assert ("publish the lidar's mounting" in advice) != has_tf


def test_an_optical_frame_has_y_down_even_without_tf():
    cloud, _ = scan()
    x, y, z = clouds.points_from_message(cloud).T
    optical = sample_bags.cloud(1, np.column_stack([-y, -z, x]), "depth_optical_frame")
    pipeline, _ = pipeline_with()
    assert len(pipeline.on_cloud(optical)) == 2
    assert "set target_frame" in pipeline.health.report()["tilt"].text


def test_keeps_the_largest_obstacles_within_max_objects():
    found = pipeline_with(max_objects=1)[0].on_cloud(scan()[0])
    assert (len(found), found.overflow) == (1, 1)
    assert found.boxes[0, 3] > 4


def test_adds_only_what_a_network_missed_and_claims_no_velocity_for_it():
    classified = Detections(
        np.array([CAR], np.float32),
        np.array([0.4]),
        np.array([1]),
        ("BUS", "CAR"),
        velocities=np.ones((1, 2)),
        variances=np.ones((1, 9)),
    )
    stage = ObstacleStage(DetectorNodeConfig(), "cpu", Recorder(), Health())
    found = stage.add_to(classified, scan()[0], Placement(UPRIGHT), max_objects=10)
    assert [found.class_names[label] for label in found.labels] == ["CAR", "UNKNOWN"]
    assert found.boxes[1, :2] == pytest.approx((7, -4), abs=0.2)
    for_autoware = objects.autoware_objects({}, found, has_twist=True)["objects"]
    assert ["has_twist" in each["kinematics"] for each in for_autoware] == [True, False]


def test_static_points_keep_the_obstacles_that_are_added_to_a_model(town):
    pytest.importorskip("onnxruntime")
    cloud = sample_bags.cloud(1, town.frame(0).points, "lidar")
    settings = {"model": "starter", "target_frame": "base_link"}
    alone, sent_alone = pipeline_with(town.T_base_sensor, obstacles=False, **settings)
    both, sent = pipeline_with(town.T_base_sensor, **settings)
    classified = alone.on_cloud(cloud)
    found = both.on_cloud(cloud)
    assert len(found) > len(classified) > 0
    assert (found.boxes[: len(classified)] == classified.boxes).all()
    assert found.class_names == both.class_names == (*alone.class_names, "UNKNOWN")
    assert sent[topics.STATIC_POINTS][0].width == sent_alone[topics.STATIC_POINTS][0].width
    assert not sent_alone[topics.OBSTACLE_POINTS]


@pytest.mark.parametrize(
    "points",
    [np.zeros((0, 3)), np.full((50, 3), np.nan), np.linspace(0.1, 0.2, 150).reshape(-1, 3)],
)
def test_a_blind_lidar_is_no_clear_road(points):
    pipeline, sent = pipeline_with()
    with pytest.raises(InputError, match=r"no point|covered"):
        pipeline.on_cloud(sample_bags.cloud(1, points.astype(np.float32)))
    assert not sent


def test_says_what_to_do_about_tensors():
    with pytest.raises(InputError, match="launch with tensors:="):
        pipeline_with()[0].on_tensors(scan()[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_cloud_and_tf_give_a_result_or_an_input_error(device, rng, room):
    pipeline, _ = pipeline_with(device=device)
    refused = 0
    for i in range(fuzz.COUNT // 4):
        pipeline.on_tf(types.build(topics.TF_TYPE, fuzz.tf(rng, i)))
        try:
            pipeline.on_cloud(types.build(topics.CLOUD_TYPE, fuzz.cloud(rng, room[:500], i)))
        except InputError:
            refused += 1
    assert refused < fuzz.COUNT // 4
    assert len(pipeline.on_cloud(sample_bags.cloud(1e6, room))) >= 3
