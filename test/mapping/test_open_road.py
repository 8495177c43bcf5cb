"""Odometry on open roads and in traffic, where NDT alone can stand still."""

import numpy as np
import pytest
import scenes
from mapped_drives import build, gap_error, poses_of, walk
from scenes import at

from lidar_detection_py.simulation import Lidar, shapes
from lidar_detection_py.simulation.solids import placed, solid

ROAD_LIDAR = Lidar(beams=32, columns=900)


def drive_along(solids, metres_at, seconds):
    return walk(solids, ROAD_LIDAR, lambda t: at(metres_at(t), z=1.9), np.arange(0, seconds, 0.1))


def test_a_recording_that_starts_on_a_motorway():
    scans, poses = drive_along(scenes.motorway(), lambda t: 33 * t, 2)
    assert gap_error(poses_of(scans), poses) < 0.15


@pytest.mark.parametrize(
    "metres_at", [lambda t: t, lambda t: 2 * max(t - 1.5, 0) ** 2], ids=["creeps", "pulls away"]
)
def test_a_slow_start_between_guard_rails_does_not_stand_still(device, metres_at):
    scans, poses = drive_along(scenes.motorway(), metres_at, 4)
    assert gap_error(poses_of(scans, device), poses) < 0.3


def test_traffic_that_keeps_pace_is_not_taken_for_the_scenery(device):
    rng = np.random.default_rng(0)
    places = [(-14, 0), (15, 0), (-3, 3.6), (14, 3.6), (4, -3.6), (-13, -3.6)]
    kinds = [shapes.car, shapes.truck] * 3
    traffic = np.concatenate(
        [placed(kind(rng).solids, x, y, 0) for kind, (x, y) in zip(kinds, places, strict=True)]
    )
    motorway = scenes.motorway()

    def world(stamp):
        return np.concatenate([motorway, placed(traffic, 12 * stamp, 0, 0)])

    scans, poses = drive_along(world, lambda t: 12 * t, 3)
    assert gap_error(poses_of(scans, device), poses) < 0.3


def drive_between_lorries(street, since):
    places = [(3, 3.5), (16, -3.5), (-20, 3.5)]
    lorries = np.array([solid((x, y, 2), (14, 2.5, 3.8)) for x, y in places])

    def world(stamp):
        return np.vstack([street, placed(lorries, 10 * stamp, 0, 0)]) if stamp >= since else street

    return drive_along(world, lambda t: 10 * t, 4)


def test_seeming_to_stand_while_the_facades_change_is_no_success():
    scans, _ = drive_between_lorries(scenes.flat_street(0), since=0)
    (fault,) = build(scans, keep_moving=True).survey.faults
    assert "does not show the motion" in fault


def test_lorries_that_keep_pace_do_not_stop_the_vehicle_dead():
    scans, poses = drive_between_lorries(scenes.flat_street(13), since=0.55)
    built = build(scans, keep_moving=True)
    assert built.used.mean() > 0.8
    assert gap_error(built.trajectory.poses, poses[built.used]) < 0.3


def test_a_road_with_nothing_to_align_says_so():
    scans, _ = drive_along(np.array([solid((20, 8, 4), (0.2, 0.2, 8))]), lambda t: 10 * t, 1)
    (fault,) = build(scans, keep_moving=True).survey.faults
    assert "odometry could not start" in fault


def test_the_rings_on_a_tunnel_roof_are_no_skyline():
    walls = [scenes.wall(-200, y, 200, y, height=6) for y in (-8, 11)]
    tunnel = np.array([*walls, solid((0, 1.5, 6.1), (400, 20, 0.2))])
    scans, _ = drive_along(tunnel, lambda t: 12 * t, 3)
    (fault,) = build(scans, keep_moving=True).survey.faults
    assert "does not show the motion" in fault
