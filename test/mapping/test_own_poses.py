"""Maps from scans alone: odometry, loops, levelling and cleaning."""

import dataclasses

import numpy as np
import pytest
import reference_data
import scenes
from mapped_drives import (
    build,
    cleanliness,
    drive_scans,
    gap_error,
    poses_of,
    recording_of,
    rmse,
    walk,
)
from scenes import at
from scipy.spatial import KDTree

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.localization import Localizer
from lidar_detection_py.localization.odometry import LidarOdometry
from lidar_detection_py.mapping import pose_graph
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.simulation import Drive, Lidar, shapes
from lidar_detection_py.simulation.solids import placed, solid
from lidar_detection_py.simulation.town import LAP

STREET_LIDAR = Lidar(beams=32, columns=400, reach=60)
INDOOR_LIDAR = dataclasses.replace(scenes.INDOOR_LIDAR, columns=240)
PUCK = Lidar(beams=16, columns=450, elevations=(-15, 15), reach=50)


@pytest.fixture(scope="module")
def office():
    return scenes.office()[0]


@pytest.fixture(scope="module")
def lap():
    """A lap at 20 m/s, which starts at speed and ends where it began."""
    drive = Drive(0, STREET_LIDAR, speed=20)
    return drive_scans(drive, np.arange(0, LAP / 20, 0.1))


def test_a_map_of_one_lap_localizes_another(open3d, lap):
    scans, poses, moved = lap
    built = build(scans)
    assert len(built.survey.loops)
    assert gap_error(built.trajectory.poses, poses) < 0.05
    gone, kept = cleanliness(built, scans, moved)
    assert gone > 0.9
    assert kept > 0.98

    # At another speed, so among other traffic. The truth is taken from the nearest mapped pose.
    again = Drive(0, STREET_LIDAR, speed=17)
    localizer = Localizer(built.points, device="cpu")
    errors = []
    for frame in (again.frame(5 + index / 10) for index in range(190)):
        estimate = localizer.update(frame.points, frame.stamp, point_times=frame.times)
        T_town_sensor = frame.T_map_base @ again.T_base_sensor
        nearest = np.linalg.norm(poses[:, :3, 3] - T_town_sensor[:3, 3], axis=1).argmin()
        T_map_town = built.trajectory.poses[nearest] @ transforms.inverse(poses[nearest])
        if estimate.ok:
            errors.append(transforms.separation(estimate.T_map_base, T_map_town @ T_town_sensor)[0])
    assert len(errors) >= 185
    assert np.sqrt(np.mean(np.square(errors))) < 0.03


def test_a_loop_is_searched_for_after_much_drift(open3d, lap, monkeypatch):
    """Odometry's frame is bent a little at far keyframes, as by a badly calibrated lidar."""
    advance = LidarOdometry.advance
    bend = transforms.from_xyz_rpy(yaw=5e-4, pitch=1e-4)

    def advance_and_drift(self, scan, T_previous_current, fit):
        advance(self, scan, T_previous_current, fit)
        keyframes = self.local_map.keyframes
        is_far_side = self.T_local_base[1, 3] > 40
        if is_far_side and keyframes[-1].scan.cloud is scan.prepared.cloud:
            T = self.T_local_base @ bend @ transforms.inverse(self.T_local_base)
            self.T_local_base = T @ self.T_local_base
            for index, keyframe in enumerate(list(keyframes)):
                keyframes[index] = type(keyframe)(keyframe.scan, T @ keyframe.T_local_sensor)

    monkeypatch.setattr(LidarOdometry, "advance", advance_and_drift)
    scans, poses, _ = lap
    assert gap_error(poses_of(scans), poses) < 0.05
    monkeypatch.setattr(pose_graph.PoseGraph, "optimise", lambda graph: None)
    assert gap_error(poses_of(scans), poses) > 0.5


def test_a_long_graph_is_optimised_in_strides(open3d, monkeypatch):
    monkeypatch.setattr(pose_graph, "_MOST_OPTIMISED", 20)
    graph = pose_graph.PoseGraph()
    step = np.array([2, 0, 0, 0, 0, 2 * np.pi / 100])
    for node in range(101):
        graph.add(transforms.exp(node * step * 1.005), drift=0.02 * node)
    graph.loops.append(pose_graph.Loop(1, 100, transforms.exp(-step)))
    graph.optimise()
    assert transforms.separation(graph.map_poses[0], graph.map_poses[100])[0] < 0.05


def test_no_false_loop_among_identical_aisles():
    """Up one aisle, down the next and up a third. Nothing is visited twice."""
    solids = np.array([scenes.wall(0, y, 36, y, 4, 1.0) for y in (-2, 2, 6, 10)])
    posts = [scenes.wall(x, y, x, y, 4, 1.5) for x in range(0, 37, 4) for y in (-2, 2, 6, 10)]
    hall = [scenes.wall(x, -2, x, 10, 4) for x in (-5, 41)]
    solids = np.concatenate([solids, posts, hall])
    legs = [(38, 0), (2 * np.pi, 0.5), (40, 0), (2 * np.pi, -0.5), (38, 0)]  # length, curvature

    def pose_at(stamp):
        T = at(0)
        left = 5 * stamp
        for length, curvature in legs:
            T = T @ transforms.exp(np.array([1, 0, 0, 0, 0, curvature]) * np.clip(left, 0, length))
            left -= length
        return T

    scans, poses = walk(solids, INDOOR_LIDAR, pose_at, np.arange(0, 25, 0.1))
    built = build(scans, keep_moving=True)
    assert built.used.all()
    assert np.abs(built.trajectory.poses - poses)[:, :3, 3].max() < 0.3


def test_the_drive(device, dataset):
    drive = dataset.drive
    found = poses_of(list(zip(drive.stamps, drive.scans, strict=True)), device)
    assert rmse(found, drive.poses) < 0.035


@pytest.mark.parametrize("step", [1, 5])
def test_the_office_walk_at_10_and_2_hz(device, shared, step):
    stamps, scans, poses = zip(
        *reference_data.module("data/unpack.py").office()[::step], strict=True
    )
    assert rmse(poses_of(list(zip(stamps, scans, strict=True)), device), np.array(poses)) < 0.08


def swung(office, view, period, seed):
    rng = np.random.default_rng(seed)
    times = np.arange(0, 9, 0.5)
    yaws = np.radians(np.cumsum(rng.choice([-60, -45, 20, 60], len(times))))
    nods = rng.uniform(-0.12, 0.12, (2, len(times)))

    def pose_at(stamp):
        yaw, roll, pitch = (np.interp(stamp, times, angles) for angles in (yaws, *nods))
        return at(stamp - 5, np.sin(stamp) / 2, yaw=yaw, roll=roll, pitch=pitch)

    lidar = dataclasses.replace(INDOOR_LIDAR, view=view, elevations=(-35, 35), period=period)
    return walk(office, lidar, pose_at, times[:-1])


@pytest.mark.parametrize(
    ("view", "period", "seed", "error"),
    [(360, 0.1, 0, 0.05), (120, 0, 0, 0.05), (120, 0.1, 1, 0.15)],
)
def test_a_sensor_that_is_swung_by_60_degrees(device, office, view, period, seed, error):
    scans, poses = swung(office, view, period, seed)
    assert rmse(poses_of(scans, device), poses) < error


def test_a_sensor_that_is_swung_out_of_its_own_view_is_no_success(office):
    scans, _ = swung(office, 70, 0, 1)
    assert "too fast a turn" in build(scans, keep_moving=True).survey.faults[0]


@pytest.mark.parametrize(("speed", "faults"), [(0, 0), (1, 1)])
def test_a_pause_is_named_unless_the_vehicle_stood(office, speed, faults):
    def pose_at(stamp):
        return at(min(stamp, 1) + speed * np.clip(stamp - 1, 0, 3) + max(stamp - 4, 0) - 6)

    stamps = np.r_[0:1.05:0.1, 4:5:0.1]
    survey = build(walk(office, INDOOR_LIDAR, pose_at, stamps)[0], keep_moving=True).survey
    assert len(survey.faults) == faults
    assert all("scan 11 (4.0 s)" in fault for fault in survey.faults)


def test_a_hallway_with_16_beams():
    scans, poses = walk(
        scenes.hallway()[0], PUCK, lambda t: at(8 + 1.5 * t, z=0.6), np.arange(0, 8, 0.1)
    )
    found = poses_of(scans)
    assert gap_error(found, poses) < 0.15
    assert found[0, 2, 3] == pytest.approx(0.6, abs=0.03)


def test_a_slow_start_under_a_row_of_arches_does_not_leap_to_the_next():
    parts = [scenes.wall(-40, y, 40, y, height=2.4) for y in (-1.9, 1.9)]
    parts.append(solid((0, 0, 2.5), (80, 4, 0.2)))
    for x in np.arange(-39, 40, 2.5):
        parts.append(solid((x, 0, 2.275), (0.15, 3.6, 0.25)))
        parts += [solid((x, y, 1.2), (0.15, 0.15, 2.4)) for y in (-1.72, 1.72)]
    stamps = np.arange(8) / 10
    scans, _ = walk(np.array(parts), PUCK, lambda t: at(0.8 * t - 1, yaw=0.1, z=0.5), stamps)
    assert np.linalg.norm(poses_of(scans)[-1, :2, 3]) < 1


def test_a_bare_corridor_is_no_success():
    scans, _ = walk(scenes.corridor()[0], PUCK, at, np.arange(0, 4, 0.1))
    (fault,) = build(scans).survey.faults
    assert "does not show the motion" in fault


@pytest.mark.parametrize(("roll", "pitch"), [(0, 0.5), (np.pi, 0), (2.8, -0.3)])
@pytest.mark.parametrize("place", ["office", "street"])
def test_the_floor_is_level_at_zero(office, town, place, roll, pitch):
    solids = office if place == "office" else town.scenery

    def pose_at(stamp):
        return at(2 * stamp, z=1.7, roll=roll, pitch=pitch)

    found = poses_of(walk(solids, INDOOR_LIDAR, pose_at, np.arange(0, 1.5, 0.1))[0])
    metres, radians = transforms.separation(found[0], pose_at(0))
    assert metres < 0.03
    assert radians < 0.005


def test_whoever_carries_the_sensor_is_removed(office):
    person = shapes.pedestrian(np.random.default_rng(0)).solids

    def world(stamp):
        return np.concatenate([office, placed(person, 1.2 * stamp - 7.2, 0, 0)])

    scans, _ = walk(world, INDOOR_LIDAR, lambda t: at(1.2 * t - 6), np.arange(0, 6, 0.1))
    built = build(scans, min_range=0.3)

    def in_lane(points):
        return ((points > (2, -0.6, 0.25)) & (points < (8, 0.6, 2.2))).all(axis=1).sum()

    assert in_lane(built.points) < 0.1 * in_lane(built.removed)
    assert np.count_nonzero(np.abs(built.removed[:, 1]) > 0.6) < 0.02 * len(built.points)


@pytest.mark.parametrize("by", ["stamp", "order"])
def test_scans_are_deskewed_by_given_poses(by):
    walls = np.array([scenes.wall(x, -30, x, 30, 6) for x in (-20.1, 30.1)])
    stamps = 1 + np.arange(8) / 10
    scans, poses = walk(walls, STREET_LIDAR, lambda t: at(15 * (t - 1), z=1.8), stamps)
    nanoseconds = np.rint(stamps * 1e9).astype(np.int64) if by == "stamp" else None
    built = build_map(recording_of(scans), Trajectory(nanoseconds, poses))
    x = built.points[built.points[:, 2] > 0.3, 0]
    assert np.abs(np.abs(x - 5) - 25).mean() < 0.01
    np.testing.assert_allclose(built.trajectory.poses, poses, atol=1e-6)


@pytest.mark.parametrize("room", [2**20, 2**14])
def test_the_devices_agree_and_the_gpu_repeats_itself(cupy, monkeypatch, room):
    """The small table is handed to the host many times."""
    monkeypatch.setattr("lidar_detection_py.mapping.fusion.cuda._LEAST_ROOM", room)
    scans, poses, _ = drive_scans(Drive(0, STREET_LIDAR), np.arange(0, 3, 0.1))
    cpu, gpu, again = (
        build_map(recording_of(scans), Trajectory(None, poses), MapOptions(device=device))
        for device in ("cpu", "cuda", "cuda")
    )
    np.testing.assert_array_equal(gpu.points, again.points)
    assert len(cpu.removed) > 100
    for ours, theirs, share in [(gpu.points, cpu.points, 0.995), (gpu.removed, cpu.removed, 0.98)]:
        assert len(ours) == pytest.approx(len(theirs), rel=1 - share)
        assert np.mean(KDTree(theirs).query(ours)[0] < 1e-3) > share


def test_a_map_too_wide_for_its_voxels_is_refused(device):
    scans = [(0.0, np.array([[60.0, 0, 0]]))]
    options = MapOptions(voxel=1e-4, device=device)
    with pytest.raises(InputError, match="too much for voxels"):
        build_map(recording_of(scans), Trajectory(None, np.eye(4)[None]), options)
