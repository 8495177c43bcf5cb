"""The localizer in simulation, where the truth is exact."""

import dataclasses

import numpy as np
import pytest
import scenes
from scenes import INDOOR_LIDAR, at
from scipy.stats import chi2

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, LocalizerConfig
from lidar_detection_py.simulation import Drive, Lidar
from lidar_detection_py.simulation.town import roadside

corridor, warehouse, office = (
    pytest.fixture(build, scope="module")
    for build in (scenes.corridor, scenes.warehouse, scenes.office)
)


def walk(localizer, solids, poses, stamps, lidar=INDOOR_LIDAR, odometry=False):
    """Return the position's error at each pose, or NaN where none is given, and the estimates."""
    rng, estimates = np.random.default_rng(0), []
    for T, stamp in zip(poses, stamps, strict=True):
        points = lidar.scan(solids, T, rng).points
        estimates.append(localizer.update(points, stamp, T_odom_base=T if odometry else None))
    return misses(estimates, poses), estimates


def misses(estimates, poses):
    print([(i, estimate.reason) for i, estimate in enumerate(estimates) if not estimate.ok])
    gaps = [
        transforms.separation(estimate.T_map_base, T) if estimate.ok else (np.nan, np.nan)
        for estimate, T in zip(estimates, poses, strict=True)
    ]
    return np.array(gaps) @ (1, 2)


def ride(localizer, drive, stamps, timed=True):
    frames = [drive.frame(stamp) for stamp in stamps]
    localizer.set_pose(frames[0].T_map_base)
    estimates = [
        localizer.update(
            f.points, f.stamp, drive.T_base_sensor, point_times=f.times if timed else None
        )
        for f in frames
    ]
    return misses(estimates, [frame.T_map_base for frame in frames]), estimates


def test_the_covariance_is_honest_and_tight(device, town):
    stamps = np.arange(150) / 10
    _, estimates = ride(Localizer(town.map, device=device), town, stamps)
    errors = [(e.T_map_base - town.pose(t))[:3, 3] for e, t in zip(estimates, stamps, strict=True)]
    covariances = np.array([estimate.covariance[:3, :3] for estimate in estimates])
    squared = [
        error @ np.linalg.solve(C, error) for error, C in zip(errors, covariances, strict=True)
    ]
    assert np.mean(np.array(squared) < chi2.ppf(0.95, 3)) >= 0.9
    assert np.median(np.sqrt(covariances[:, 0, 0])) < 0.02


def test_deskewing_removes_the_error_of_speed(device, town):
    stamps = np.arange(50) / 10
    timed, _ = ride(Localizer(town.map, device=device), Drive(speed=20), stamps)
    untimed, _ = ride(Localizer(town.map, device=device), town, stamps, timed=False)
    assert np.median(timed) < 0.01 < 0.05 < np.nanmedian(untimed)


def test_a_corridor_keeps_the_prediction_and_says_so(device, corridor):
    solids, points = corridor
    localizer = Localizer(points, device=device)
    localizer.set_pose(at(1, 0.3, yaw=0.1))
    poses = [at(0.5 * i) for i in range(10)]
    _, estimates = walk(localizer, solids, poses, range(10), odometry=True)
    for estimate, T in zip(estimates, poses, strict=True):
        x, y, z = estimate.T_map_base[:3, 3] - T[:3, 3]
        assert (x, y, z) == pytest.approx((1, 0, 0), abs=0.06)
        assert estimate.covariance[0, 0] >= 0.99
        assert estimate.covariance[1, 1] < 0.02
    assert estimates[-1].covariance[0, 0] > estimates[0].covariance[0, 0]
    localizer.relocalize()
    assert "several places" in walk(localizer, solids, [at(0)], [10])[1][0].reason


def test_identical_aisles_are_never_mixed_up(device, warehouse):
    solids, points = warehouse
    localizer = Localizer(points, device=device)
    assert np.isnan(walk(localizer, solids, [at(-2)], [0])[0]).all()
    localizer.set_pose(at(-2.3, 0.4))
    assert (
        walk(localizer, solids, [at(-2, 0.3 * i) for i in range(9)], np.arange(1, 10) / 5)[0] < 0.1
    ).all()
    # Unseen for five seconds, it may be in any aisle.
    assert np.isnan(walk(localizer, solids, [at(-2, 12)] * 3, [7, 7.1, 7.2])[0]).all()


@pytest.mark.parametrize("odometry", [False, True])
def test_driving_off_the_map_among_identical_aisles(device, warehouse, odometry):
    solids, points = warehouse
    localizer, ys = Localizer(points, device=device), np.arange(18, 50, 0.8)
    localizer.set_pose(at(-2, 18))
    errors, estimates = walk(localizer, solids, [at(-2, y) for y in ys], ys / 4, odometry=odometry)
    on_map = np.array([estimate.on_map for estimate in estimates])
    assert (errors[ys < 25] < 0.1).all()
    assert (errors < 0.3).all()
    assert on_map[ys < 30].all()
    assert not on_map[ys > 46].any()


def test_a_changed_town_in_heavy_traffic(device, town, rng):
    busy = Drive(traffic=4)
    busy.scenery = scenes.changed(busy.scenery, rng)
    errors, _ = ride(Localizer(town.map, device=device), busy, np.arange(80) / 10)
    assert (errors[3:] < 0.1).all()


@pytest.mark.parametrize("rate", [1, 2])
@pytest.mark.parametrize("indoors", [False, True])
def test_a_hand_carried_sensor(device, town, office, rng, rate, indoors):
    solids, points = office if indoors else (town.scenery, town.map)
    yaws = np.cumsum(rng.choice([-1, 0, 1], 14)) * np.radians(60)
    xs = 1.5 * np.array([0, 1, 2, 3, 4, 5, 6, 5, 4, 5, 6, 7, 8, 9]) - 7 * indoors
    poses = [at(x, 0, yaw, 1.5, *rng.normal(0, 0.08, 2)) for x, yaw in zip(xs, yaws, strict=True)]
    localizer = Localizer(points, device=device)
    lidar = dataclasses.replace(INDOOR_LIDAR, reach=60)
    assert (walk(localizer, solids, poses, np.arange(14) / rate, lidar)[0] < 0.1).all()


@pytest.mark.parametrize("has_gyro", [False, True])
def test_a_sudden_turn(device, town, rng, has_gyro):
    localizer, T, found = Localizer(town.map, device=device), at(20, z=1.8), []
    localizer.set_pose(T)
    for i in range(12):
        twist = np.array([0.5, 0, 0, 0, 0, np.pi / 2 * (i >= 5)])
        for sample in range(20 * has_gyro):
            localizer.gyro.add((i + (sample + 0.5) / 20) / 10, twist[3:])
        scan = town.lidar.scan(town.scenery, T, rng, twist)
        found += list(misses([localizer.update(scan.points, i / 10, point_times=scan.times)], [T]))
        T = T @ transforms.exp(twist / 10)
    assert max(found[2:]) < (0.04 if has_gyro else 0.2)
    assert found[-1] < 0.02


@pytest.mark.parametrize(
    ("lidar", "mounting", "accumulate"),
    [
        (Lidar(beams=16, elevations=(-15, 15)), at(0.5, 0.2, 2, 1.5, 0.1, 0.5), 1),
        (Lidar(elevations=(-52, 7), repeats=False, columns=400), at(0, roll=np.pi, z=1), 1),
        (Lidar(elevations=(-25, 25), view=70, repeats=False, columns=200), at(2, z=1.8), 1),
        (Lidar(elevations=(-25, 25), view=70, repeats=False, columns=15), at(2, z=1.8), 4),
    ],
    ids=["tilted", "upside down", "narrow", "sparse"],
)
def test_other_sensors_and_mountings(device, town, lidar, mounting, accumulate):
    drive = Drive(lidar=lidar, speed=4, traffic=0, T_base_sensor=mounting)
    localizer = Localizer(town.map, LocalizerConfig(accumulate_scans=accumulate), device)
    errors, estimates = ride(localizer, drive, 15 + np.arange(50) / 10)
    assert (errors[5:] < 0.1 * accumulate).all()
    assert estimates[-1].fit.points > 300 * accumulate


def test_the_robots_own_body_is_cropped(device, town, rng):
    T = at(*roadside(30), z=0)
    points = town.lidar.scan(town.scenery, T @ town.T_base_sensor, rng).points
    trailer = rng.uniform((-9, -2, -1.5), (-1, 2, 1.5), (5000, 3))
    scores = []
    for scan, box in [(points, ()), (np.vstack([trailer, points]), (-9.1, -2.1, 0.2, 0, 2.1, 3.4))]:
        localizer = Localizer(town.map, LocalizerConfig(body_box=box), device)
        localizer.set_pose(T)
        scores.append(localizer.update(scan, 0, town.T_base_sensor).fit.score)
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
