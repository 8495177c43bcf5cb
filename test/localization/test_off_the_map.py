"""Where the map ends, is thin or has changed: carry on, and never give a wrong pose."""

import numpy as np
import pytest
import scenes
import sweep
from scenes import at
from scipy.stats import chi2

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, LocalizerConfig
from lidar_detection_py.simulation import Drive, Lidar

SIXTEEN_BEAMS = Lidar(beams=16, columns=600, elevations=(-15, 15), reach=45)


def follow(localizer, walk, part=slice(None), wheels=False, has_start=True):
    """Return the estimates, none of which may be wrong."""
    poses = walk.poses[part]
    if has_start:
        localizer.set_pose(poses[0])
    estimates = [
        localizer.update(scan, stamp, T_odom_base=T if wheels else None)
        for scan, stamp, T in zip(walk.scans[part], walk.stamps[part], poses, strict=True)
    ]
    pairs = zip(estimates, poses, strict=True)
    assert not any(sweep.is_wrong(estimate, T) for estimate, T in pairs if estimate.ok)
    return estimates


def deviation(estimate):
    return np.sqrt(estimate.covariance[:3, :3].trace())


def error(estimate, T_true):
    return transforms.separation(estimate.T_map_base, T_true)[0]


@pytest.fixture(scope="module")
def office(shared):
    return sweep.office()


@pytest.mark.parametrize("place", ["town", "rooms", "kitti", "office"])
def test_a_part_of_the_sweep(device, place, request):
    if place == "office":
        request.getfixturevalue("shared")
    tallies = [sweep.run(getattr(sweep, place), seed, device, scans=30) for seed in range(2, 8)]
    assert [tally for tally in tallies if tally.wrong] == []
    assert sum(tally.right for tally in tallies) >= 100


def test_coasting_through_a_hole_in_the_map_and_locking_on_again(device):
    walk = sweep.town()
    ends = walk.poses[[0, -1], :2, 3]
    is_mapped = np.linalg.norm(walk.map[:, None, :2] - ends, axis=2).min(axis=1) < 22
    config = LocalizerConfig(max_range=30)
    estimates = follow(Localizer(walk.map[is_mapped], config, device), walk)
    coasting = [estimate for estimate in estimates if not estimate.on_map]
    assert np.mean([estimate.ok for estimate in estimates]) >= 0.95
    assert len(coasting) > 60
    assert deviation(coasting[-1]) > 5 * deviation(coasting[0])
    assert estimates[-1].on_map
    assert error(estimates[-1], walk.poses[-1]) < 0.05
    assert deviation(estimates[-1]) < 0.1


def test_past_max_drift_the_vehicle_is_lost(device):
    walk = sweep.town()
    localizer = Localizer(walk.map, LocalizerConfig(max_drift=0.2), device)
    follow(localizer, walk, slice(10))
    localizer.set_map(walk.map + 1000)
    estimates = follow(localizer, walk, slice(10, 50), has_start=False)
    assert (estimates[0].ok, estimates[-1].ok) == (True, False)
    assert any("drifted by over 0.2 m" in estimate.reason for estimate in estimates)
    localizer.set_map(walk.map)
    assert follow(localizer, walk, slice(50, 60), has_start=False)[-1].on_map


@pytest.mark.parametrize("edge", [4, 7])
def test_the_real_office_whose_map_ends(device, office, edge):
    localizer = Localizer(office.map[office.map[:, 1] < edge], device=device)
    assert all(estimate.ok for estimate in follow(localizer, office, slice(180, 260)))


@pytest.mark.parametrize("first", [230, 280])
def test_a_narrow_view_of_an_unmapped_room_gives_no_pose(device, office, first):
    narrow = office._replace(scans=[sweep.narrowed(scan, 70) for scan in office.scans])
    localizer = Localizer(office.map[office.map[:, 1] < 3], device=device)
    estimates = follow(localizer, narrow, slice(first, first + 12), has_start=False)
    assert not any(estimate.ok for estimate in estimates)


def test_one_scan_starts_on_a_map_of_few_keyframes(device, office):
    localizer = Localizer(sweep.map_of(office.scans[::40], office.poses[::40]), device=device)
    for i in (27, 152, 227, 252):
        localizer.relocalize()
        assert error(localizer.update(office.scans[i], office.stamps[i]), office.poses[i]) < 0.3


@pytest.mark.parametrize("place", ["kitti", "office"])
def test_the_covariance_fits_real_errors(device, shared, place):
    walk = getattr(sweep, place)()
    estimates = follow(Localizer(walk.map, device=device), walk)
    errors = np.array([estimate.T_map_base for estimate in estimates]) - walk.poses
    distances = [
        gap @ np.linalg.solve(estimate.covariance[:3, :3], gap)
        for gap, estimate in zip(errors[:, :3, 3], estimates, strict=True)
    ]
    rmse = np.sqrt(np.mean(np.sum(errors[:, :3, 3] ** 2, axis=1)))
    assert np.mean(np.array(distances) < chi2.ppf(0.95, 3)) >= 0.85
    assert np.median([deviation(estimate) for estimate in estimates]) < max(3 * rmse, 0.03)


def test_beside_the_mapped_path(device, town, rng):
    """The map was made from the road, and thins out behind the houses."""
    lidar = Lidar(beams=32, columns=512)
    poses = [at(-0.8 * i, z=1.8) for i in range(38)]
    walk = sweep.walk_through(town.scenery, town.map, poses, lidar)
    estimates = follow(Localizer(town.map, device=device), walk)
    assert all(error(*pair) < 0.1 for pair in zip(estimates, poses, strict=True))


def test_a_hallway_with_both_ends_in_view(device):
    poses = [at(14 + 0.1 * min(i, 30), z=0.6) for i in range(60)]
    walk = sweep.walk_through(*scenes.hallway(), poses, SIXTEEN_BEAMS)
    estimates = follow(Localizer(walk.map, device=device), walk, has_start=False)
    for estimate, T in zip(estimates[10:], poses[10:], strict=True):
        assert not estimate.fit.degenerate
        assert error(estimate, T) < 0.1
    assert deviation(estimates[-1]) < 0.1


@pytest.mark.parametrize("wheels", [False, True])
def test_uncertainty_grows_along_an_endless_corridor_and_not_while_parked(device, wheels):
    poses = [at(0.1 * min(i, 30)) for i in range(45)]
    walk = sweep.walk_through(*scenes.corridor(), poses, SIXTEEN_BEAMS)
    estimates = follow(Localizer(walk.map, device=device), walk, wheels=wheels)
    along, across = np.sqrt([estimate.covariance.diagonal()[:2] for estimate in estimates]).T
    assert along[30] > along[2] + 0.1
    assert (across[2:] < 0.05).all()
    if wheels:  # without them, standing and driving look the same here
        assert along[-1] == pytest.approx(along[32], abs=0.01)


@pytest.mark.parametrize("view", [120, 360])
def test_walking_into_a_displaced_half_of_the_map(device, view):
    walk = sweep.rooms()
    walk = walk._replace(scans=[sweep.narrowed(scan, view) for scan in walk.scans])
    points = walk.map.copy()
    is_moved = points[:, 0] > 0
    points[is_moved] = transforms.apply(
        transforms.from_xyz_rpy(0.4, 0.3, yaw=0.12), points[is_moved]
    )
    estimates = follow(Localizer(points, device=device), walk)
    assert np.mean([estimate.ok for estimate in estimates]) >= 0.95


@pytest.mark.parametrize(
    ("place", "seed", "right"),
    [
        pytest.param(sweep.town, 406, 50, id="a turned map is metres off"),
        pytest.param(sweep.town, 551, 50, id="a bend while coasting"),
        pytest.param(sweep.rooms, 799, 0, id="a corner like a mapped one"),
        pytest.param(sweep.rooms, 5041, 0, id="the same from many viewpoints"),
        pytest.param(sweep.rooms, 9378, 50, id="a jump before the speed is known"),
        pytest.param(sweep.town, 40040, 30, id="odometry misses the first motion"),
        pytest.param(sweep.rooms, 60082, 50, id="a start beside the given pose, among look-alikes"),
        pytest.param(sweep.rooms, 1031, 50, id="a displaced part comes into view bit by bit"),
    ],
)
def test_maps_that_fit_well_in_the_wrong_place(device, place, seed, right):
    tally = sweep.run(place, seed, device)
    assert tally.wrong == 0
    assert tally.right >= right


@pytest.mark.parametrize(("cut", "view", "index"), [(1, 120, 173), (7, 70, 163), (9, 70, 180)])
def test_one_narrow_scan_of_a_corner_that_the_map_lacks(device, cut, view, index):
    """Each fits a mapped corner's voxels, with a score of 0.8 or more."""
    walk = sweep.rooms()
    scan = sweep.narrowed(walk.scans[index], view)
    part = sweep.damaged(walk.map, "cut", walk.poses, scan, np.random.default_rng([cut, 7]))
    assert not Localizer(part, device=device).update(scan, 0.0).ok


@pytest.mark.parametrize("seed", [9206, 9471], ids=["among swings", "at the given start"])
def test_a_hand_held_lidar_that_jumps_onto_a_displaced_part(device, shared, seed):
    assert sweep.run(sweep.office, seed, device)[1:] == (50, 0, 0)


def test_a_vehicle_that_drives_into_the_map_is_found_there(device, shared):
    """Joined with the earlier ones, its scans would still lie mostly outside."""
    walk = sweep.kitti()
    localizer = Localizer(walk.map[walk.map[:, 0] > 25], device=device)
    for scan, stamp in zip(walk.scans[60:110:2], walk.stamps[60:110:2], strict=True):
        estimate = localizer.update(scan, stamp)
    assert estimate.on_map
    assert not sweep.is_wrong(estimate, walk.poses[108])


def test_one_scan_from_the_unmapped_end_of_a_building_that_is_alike_at_both(device):
    """Turned round, the walls fit at the other end with a score of 0.53, but little else does."""
    walk = sweep.rooms()
    part = walk.map[(walk.map[:, :2] - (10.89, -0.4)) @ (0.31, -0.95) <= 0]
    localizer = Localizer(part, device=device)
    for index in (152, 153, 154):
        localizer.relocalize()
        estimate = localizer.update(walk.scans[index], float(index))
        assert not estimate.ok or not sweep.is_wrong(estimate, walk.poses[index])


def test_a_search_finds_the_true_corner_of_a_room_that_is_half_mapped(device, office):
    """The best guesses lead to a corner that is turned by a right angle."""
    localizer = Localizer(sweep.map_of(office.scans[150::5], office.poses[150::5]), device=device)
    assert "fits several places" in localizer.update(office.scans[27], 0.0).reason


def squared_distances(estimates, poses):
    """Return the squared Mahalanobis distance of the truth from each pose that was given."""
    distances = []
    for estimate, T_true in zip(estimates, poses, strict=True):
        if estimate.ok:
            gap = transforms.difference(estimate.T_map_base, T_true)
            distances.append(gap @ np.linalg.solve(estimate.covariance, gap))
    return np.array(distances)


@pytest.mark.parametrize(
    ("lidar", "accumulate", "has_times"),
    [
        (Lidar(beams=32, columns=512), 1, False),
        (Lidar(elevations=(-25, 25), view=70, repeats=False, columns=200), 1, False),
        (Lidar(elevations=(-25, 25), view=70, repeats=False, columns=30), 4, True),
    ],
    ids=["spinning", "solid state", "accumulated"],
)
def test_the_covariance_covers_skew_into_a_bend(device, town, lidar, accumulate, has_times):
    drive = Drive(lidar=lidar, traffic=0)
    frames = [drive.frame(7.5 + i / 10) for i in range(30)]
    localizer = Localizer(town.map, LocalizerConfig(accumulate_scans=accumulate), device)
    localizer.set_pose(frames[0].T_map_base)
    estimates = [
        localizer.update(
            f.points, f.stamp, drive.T_base_sensor, None, f.times if has_times else None
        )
        for f in frames
    ]
    distances = squared_distances(estimates[2:], [frame.T_map_base for frame in frames[2:]])
    assert len(distances) >= 10
    assert np.mean(distances < chi2.ppf(0.95, 6)) >= 0.85
    assert distances.max() < 50


def test_two_lidars_on_one_topic(device, town, rng):
    lidar = Lidar(beams=32, columns=256, view=170)
    mountings = [at(2, z=1.5), at(-1, yaw=np.pi, z=1.0)]
    localizer = Localizer(town.map, LocalizerConfig(accumulate_scans=2), device)
    localizer.set_pose(at(20, z=0))
    for i in range(14):
        T, mounting = at(20 + 0.1 * i, z=0), mountings[i % 2]
        points = lidar.scan(town.scenery, T @ mounting, rng).points
        estimate = localizer.update(points, i / 20, mounting)
        assert error(estimate, T) < (0.1 if i < 4 else 0.03)


def test_rings_on_a_bare_corridors_corners_do_not_freeze_odometry(device):
    poses = [at(0.1 * i, z=0.5) for i in range(40)]
    walk = sweep.walk_through(*scenes.corridor(), poses, SIXTEEN_BEAMS)
    localizer = Localizer(walk.map, device=device)
    follow(localizer, walk, slice(3), wheels=True)
    localizer.set_map(walk.map + 1000)
    estimates = follow(localizer, walk, slice(3, None), wheels=True, has_start=False)
    assert error(estimates[-1], poses[-1]) < 0.2


def test_along_a_tunnel_a_filters_pose_is_kept(device):
    poses = [at(1.5 * i - 50) for i in range(90)]
    walk = sweep.walk_through(*scenes.corridor(), poses, SIXTEEN_BEAMS)
    localizer = Localizer(walk.map, device=device)
    for scan, stamp, T in zip(walk.scans, walk.stamps, poses, strict=True):
        assert error(localizer.update(scan, stamp, guess=T), T) < 0.1
