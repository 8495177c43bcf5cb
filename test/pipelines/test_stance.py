"""Which way up a lidar with no TF is, indoors."""

import numpy as np
import pytest
import sample_bags
import scenes
import small_world
import sweep
from outlets import Recorder

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.stance import Stance
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings.trajectories import read_trajectory
from lidar_detection_py.replay.results import Result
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


@pytest.mark.parametrize("height", [0.5, 1.2, 1.7])
def test_what_hangs_low_in_a_greenhouse_does_not_turn_a_lidar_over(height, rng):
    places = rng.uniform(-12, 12, (300, 2))
    depths = rng.uniform(0.3, 0.7, 300)
    parts = [
        solid((x, y, 2.2 - d / 2), (0.3, 0.3, d)) for (x, y), d in zip(places, depths, strict=True)
    ]
    parts.append(solid((0, 0, 2.25), (60, 60, 0.1)))
    assert not stance_of(scans_in(np.array(parts), scenes.INDOOR_LIDAR, rng, z=height)).is_upturned


@pytest.mark.parametrize(("ceiling", "bottom"), [(3.6, 2.1), (8, 6.3)], ids=["lintels", "trusses"])
def test_deep_beams_that_leave_headroom_do_not_turn_a_lidar_over(ceiling, bottom, rng):
    parts = [scenes.wall(-30, y, 30, y, height=ceiling) for y in (-8, 8)]
    parts.append(solid((0, 0, ceiling + 0.1), (60, 17, 0.2)))
    for x in range(-27, 30, 6):
        parts.append(solid((x, 0, (bottom + ceiling) / 2), (0.2, 16, ceiling - bottom)))
    lidar = Lidar(beams=64, columns=400, elevations=(-45, 45))
    stance = stance_of(scans_in(np.array(parts), lidar, rng, z=1.3))
    assert not stance.is_upturned
    assert not stance.doubt


def test_a_cloud_in_the_vehicles_frame_is_upright(rng):
    scans = scans_in(scenes.car_park(), scenes.INDOOR_LIDAR, rng, z=2.0)
    stance = stance_of([points + np.float32([0, 0, 2.0]) for points in scans])
    assert not stance.is_upturned
    assert not stance.doubt


@pytest.mark.parametrize(("way_up", "height"), [("upright", 1.8), ("upside_down", 0.9)])
def test_the_users_word_is_final_and_gives_no_warning(way_up, height, rng):
    [points, *_] = scans_in(scenes.car_park(), scenes.INDOOR_LIDAR, rng, z=0.9, roll=np.pi)
    pipeline = obstacle_pipeline(way_up=way_up)
    pipeline.on_cloud(sample_bags.cloud(1, points, "lidar"))
    assert pipeline.health.values["sensor_height"] == pytest.approx(height, abs=0.03)
    assert not pipeline.health.report()


def write_folder(folder, scans):
    folder.mkdir()
    for number, points in enumerate(scans):
        np.save(folder / f"{number}.npy", points)
    return str(folder)


def test_a_folder_of_upturned_scans_replays_as_the_upright_one(tmp_path, rng):
    scans = scans_in(scenes.car_park(), scenes.INDOOR_LIDAR, rng, z=0.9)

    def centres(name, signs, *options):
        folder = write_folder(tmp_path / name, [points * signs for points in scans])
        assert (
            small_world.run("replay", folder, "--no-bag", "--out", f"{folder}.out", *options) == 0
        )
        return Result.read(tmp_path / f"{name}.out").objects.boxes[:, :3] * signs

    upright = centres("upright", np.float32(1))
    np.testing.assert_allclose(centres("upturned", ROLLED_OVER), upright, atol=0.01)
    stated = centres("stated", ROLLED_OVER, "--way-up", "upside_down")
    np.testing.assert_allclose(stated, upright, atol=0.01)


def test_a_map_of_a_bare_room_follows_the_users_word(tmp_path, rng, capsys):
    room = [scenes.wall(-4, y, 5, y) for y in (-3, 4)] + [scenes.wall(x, -3, x, 4) for x in (-4, 5)]
    room.append(solid((0, 0, 3.1), (12, 12, 0.2)))
    poses = [scenes.at(x, z=1.2, roll=np.pi) for x in (0, 0.1, 0.2)]
    folder = write_folder(
        tmp_path / "scans", [UPWARD.scan(np.array(room), T, rng).points for T in poses]
    )

    assert small_world.run("build-map", folder, "--out", f"{tmp_path}/a.pcd") == 0
    assert "give --way-up upside_down" in capsys.readouterr().out
    assert (
        small_world.run(
            "build-map", folder, "--out", f"{tmp_path}/b.pcd", "--way-up", "upside_down"
        )
        == 0
    )
    first = read_trajectory(tmp_path / "b.tum").poses[0]
    np.testing.assert_allclose(first[2], poses[0][2], atol=0.03)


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
