"""Lidars with no mounting and no IMU that are upside down, or see no floor."""

import numpy as np
import pytest
import scenes
import sweep
from mapped_drives import recording_of, walk

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer
from lidar_detection_py.localization.levelling import find_floor
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.simulation import Lidar

UPWARD = Lidar(beams=20, columns=400, elevations=(-7, 52), repeats=False)  # as a Mid-360
DOME = Lidar(beams=32, columns=300, elevations=(2, 88))
FLAT = Lidar(beams=16, columns=600, elevations=(-5, 5))


@pytest.fixture(scope="module")
def solids():
    return scenes.office()[0]


@pytest.mark.parametrize(("lidar", "roll"), [(UPWARD, 0), (UPWARD, np.pi), (DOME, 0)])
def test_a_map_is_the_right_way_up(solids, lidar, roll):
    def pose_at(stamp):
        return scenes.at(stamp - 8, z=1.2, roll=roll, pitch=0.05)

    scans, poses = walk(solids, lidar, pose_at, np.arange(5) / 10)
    first = build_map(recording_of(scans)).trajectory.poses[0]
    np.testing.assert_allclose(first[2, :3], poses[0][2, :3], atol=0.01)


@pytest.mark.parametrize("roll", [0, np.pi])
def test_a_ceilings_beams_are_not_taken_for_furniture(roll):
    def pose_at(stamp):
        return scenes.at(stamp, z=1.0, roll=roll)

    scans, poses = walk(scenes.car_park(), scenes.INDOOR_LIDAR, pose_at, np.arange(5) / 10)
    first = build_map(recording_of(scans)).trajectory.poses[0]
    np.testing.assert_allclose(first[2], poses[0][2], atol=0.03)


def test_neither_a_wall_nor_the_edge_of_the_view_is_a_floor(solids, rng):
    assert find_floor(FLAT.scan(solids, scenes.at(0, z=1.6), rng).points, None) is None


@pytest.mark.parametrize("roll", [0, np.pi])
def test_the_real_offices_floor_is_found_either_way_up(shared, roll):
    office = sweep.office()
    T = transforms.from_xyz_rpy(roll=roll)
    scans = [(office.stamps[i], transforms.apply(T, office.scans[i])) for i in range(0, 100, 2)]
    first = build_map(recording_of(scans), options=MapOptions(keep_moving=True)).trajectory.poses[0]
    assert first[2, 3] == pytest.approx(1, abs=0.1)
    assert first[2, 2] == pytest.approx(np.cos(roll), abs=0.01)


@pytest.mark.parametrize("has_hint", [False, True])
@pytest.mark.parametrize(("lidar", "roll"), [(scenes.INDOOR_LIDAR, np.pi), (DOME, 0)])
def test_one_scan_is_found_on_the_lidars_own_map(device, solids, rng, lidar, roll, has_hint):
    poses = [scenes.at(x, 0.3, x / 3, z=1.2, roll=roll) for x in np.arange(-10, 11, 2.5)]
    scans = [lidar.scan(solids, T, rng).points for T in poses]
    localizer = Localizer(sweep.map_of(scans, poses), device=device)
    if has_hint:
        localizer.set_pose(scenes.at(-2, z=0))
    estimate = localizer.update(scans[3], 0.0)
    assert estimate.ok, estimate.reason
    assert max(transforms.separation(estimate.T_map_base, poses[3])) < 0.05
