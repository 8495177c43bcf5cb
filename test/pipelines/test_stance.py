"""Which way up a lidar with no TF is, indoors."""

import numpy as np
import pytest
import sample_bags
import scenes
import sweep
from outlets import Recorder

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.stance import Stance
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.simulation import Lidar
from lidar_detection_py.simulation.solids import solid

ROLLED_OVER = np.float32([1, -1, -1])
SIXTEEN_BEAMS = Lidar(beams=16, columns=900, elevations=(-15, 15))
UPWARD = Lidar(beams=40, columns=500, elevations=(-7, 52), repeats=False)


def stance_of(scans):
    stance = Stance()
    for points in scans:
        stance.add(points)
    return stance


def scans_in(solids, lidar, rng, **pose):
    return [lidar.scan(solids, scenes.at(x, **pose), rng).points for x in np.arange(5) / 3]


def obstacle_pipeline(**settings):
    config = DetectorNodeConfig.of({"obstacles": True, "track_objects": False} | settings)
    return DetectionPipeline(config, TransformTree(), Recorder())


@pytest.mark.parametrize("roll", [0, np.pi])
@pytest.mark.parametrize("lidar", [SIXTEEN_BEAMS, UPWARD, scenes.INDOOR_LIDAR])
def test_parked_cars_show_the_floor_in_spite_of_the_beams_above(lidar, roll, rng):
    stance = stance_of(scans_in(scenes.car_park(), lidar, rng, z=0.9, roll=roll))
    assert stance.is_upturned == bool(roll)
    assert bool(stance.doubt) == bool(roll)


def test_a_lidar_high_on_a_truck_in_a_bare_tunnel_is_upright(rng):
    tunnel = [scenes.wall(-80, y, 80, y, height=5) for y in (-4, 4)]
    tunnel.append(solid((0, 0, 4.9), (160, 9, 0.2)))
    stance = stance_of(scans_in(np.array(tunnel), scenes.INDOOR_LIDAR, rng, z=3.3))
    assert not stance.is_upturned
    assert not stance.doubt


def test_a_few_odd_scans_do_not_turn_a_lidar_over(rng):
    scans = scans_in(scenes.car_park(), scenes.INDOOR_LIDAR, rng, z=0.9)
    assert not stance_of([*scans, scans[0] * ROLLED_OVER, scans[1] * ROLLED_OVER]).is_upturned


@pytest.mark.parametrize("value", [0, 1, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("count", [0, 1, 5000])
def test_points_without_a_shape_change_nothing(count, value, rng):
    junk = np.full((count, 3), value, np.float32)
    scans = scans_in(scenes.car_park(), SIXTEEN_BEAMS, rng, z=0.9, roll=np.pi)
    assert not stance_of([junk]).is_upturned
    assert stance_of([np.vstack([points, junk]) for points in scans]).is_upturned


@pytest.mark.parametrize("start", [0, 100, 200])
def test_the_real_office_has_the_same_obstacles_either_way_up(shared, device, start):
    upright = obstacle_pipeline(device=device)
    upturned = obstacle_pipeline(device=device)
    for stamp, points in enumerate(sweep.office().scans[start : start + 12]):
        expected = upright.on_cloud(sample_bags.cloud(stamp, points, "lidar"))
        found = upturned.on_cloud(sample_bags.cloud(stamp, points * ROLLED_OVER, "lidar"))
        np.testing.assert_allclose(
            found.boxes[:, :3] * ROLLED_OVER, expected.boxes[:, :3], atol=1e-3
        )
    assert not upright.health.report()


def test_the_verdict_is_reported_until_tf_has_the_mounting(rng):
    T_base_sensor = scenes.at(0, z=0.9, roll=np.pi)
    points = scenes.INDOOR_LIDAR.scan(scenes.car_park(), T_base_sensor, rng).points
    pipeline = obstacle_pipeline()
    pipeline.on_cloud(sample_bags.cloud(1, points, "lidar"))
    [problem] = pipeline.health.report().values()
    assert "is taken to hang upside down" in problem.text
    assert pipeline.health.values["sensor_height"] == pytest.approx(0.9, abs=0.03)

    pipeline.on_tf_static(sample_bags.tf(0, "base_link", "lidar", T_base_sensor))
    pipeline.on_cloud(sample_bags.cloud(2, points, "lidar"))
    assert not pipeline.health.report()


def test_a_body_box_in_the_clouds_frame_holds_for_an_upturned_lidar(rng):
    mast = solid((1.5, 0.8, 0.75), (0.4, 0.4, 1.5))
    solids = np.vstack([scenes.car_park(), mast])
    points = scenes.INDOOR_LIDAR.scan(solids, scenes.at(0, z=0.9, roll=np.pi), rng).points
    cloud = sample_bags.cloud(1, points, "lidar")

    def nearest_box(**settings):
        pipeline = obstacle_pipeline(**settings)
        boxes = pipeline.on_cloud(cloud).boxes
        assert pipeline.health.values["sensor_height"] == pytest.approx(0.9, abs=0.03)
        return np.hypot(boxes[:, 0], boxes[:, 1]).min()

    assert nearest_box() < 2
    assert nearest_box(body_box=[1.0, -1.2, -1.0, 2.0, -0.4, 1.0]) > 3
