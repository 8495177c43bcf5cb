"""The localizer on KITTI's real drive."""

import weakref

import numpy as np
import pytest
import reference_data
import yaml

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, LocalizerConfig, relocation
from lidar_detection_py.localization.maps import tiles


@pytest.fixture
def localizer(device, drive):
    return Localizer(drive.map, device=device)


def play(localizer, drive, indices=range(123)):
    return [localizer.update(drive.scans[i], drive.stamps[i]) for i in indices]


def errors(estimates, drive, indices=range(123)):
    pairs = zip(estimates, indices, strict=True)
    return np.array(
        [
            transforms.separation(e.T_map_base, drive.poses[i])[0] if e.ok else np.nan
            for e, i in pairs
        ]
    )


def test_tracks_and_a_loop_gives_the_same_poses(localizer, drive):
    localizer.set_pose(drive.poses[0])
    first, second = (errors(play(localizer, drive), drive) for _ in range(2))
    assert np.sqrt(np.mean(first**2)) <= 0.022
    assert first.max() <= 0.1
    np.testing.assert_array_equal(first, second)


def test_finds_single_scans_on_the_whole_map(localizer, drive):
    indices, estimates = range(0, 123, 1 if localizer.device == "cuda" else 8), []
    for i in indices:
        localizer.relocalize()
        estimates += play(localizer, drive, [i])
    found = errors(estimates, drive, indices)
    assert np.mean(found <= 0.2) >= 0.95
    assert not (found > 0.2).any()


def test_scans_of_other_places_are_refused(localizer, drive, dataset, pair):
    files = sorted((dataset.objects / "scans").iterdir())
    if dataset.is_real:
        # By chance, one frame was recorded in the same street, driving the other way.
        same_street = localizer.update(reference_data.read_bin(files.pop(11)), 0)
        assert same_street.T_map_base[:2, 3] == pytest.approx((69.3, 10.5), abs=0.2)
    files = files[:: 1 if localizer.device == "cuda" else 9]
    for points in [pair["source"], *map(reference_data.read_bin, files)]:
        localizer.relocalize()
        assert not localizer.update(points, 0).ok
        localizer.set_pose(drive.poses[58])
        estimate = localizer.update(points, 0)
        assert (estimate.ok, estimate.T_map_base) == (False, None)


def test_a_rough_pose_with_any_heading_and_height(device, drive, rng):
    lift = transforms.from_xyz_rpy(z=40)
    x, y = np.indices((400, 400)).reshape(2, -1) / 4
    canopy = np.column_stack([x - 20, y - 50, np.full_like(x, 9)])
    localizer = Localizer(transforms.apply(lift, np.vstack([drive.map, canopy])), device=device)
    for i in (0, 57, 93, 120):
        bearing, heading = rng.uniform(-np.pi, np.pi, 2)
        x, y = drive.poses[i][:2, 3] + 3 * np.array([np.cos(bearing), np.sin(bearing)])
        localizer.set_pose(transforms.from_xyz_rpy(x, y, yaw=heading))
        (estimate,) = play(localizer, drive, [i])
        assert transforms.separation(estimate.T_map_base, lift @ drive.poses[i])[0] < 0.1


@pytest.mark.parametrize(
    "indices", [range(0, 123, 4), range(0, 123, 8), range(0, 123, 20), [*range(20), *range(60, 70)]]
)
def test_with_scans_left_out(localizer, drive, indices):
    localizer.set_pose(drive.poses[0])
    assert (errors(play(localizer, drive, indices), drive, indices) < 0.1).all()


def test_a_far_pose_needs_agreeing_scans(localizer, drive):
    localizer.set_pose(drive.poses[0])
    play(localizer, drive, range(5))
    skipped = drive.stamps[30] - drive.stamps[5]
    carried = [localizer.update(drive.scans[i], drive.stamps[i] - skipped) for i in range(30, 35)]
    assert [estimate.ok for estimate in carried] == [False, False, False, True, True]
    assert np.nanmax(errors(carried, drive, range(30, 35))) < 0.1


def test_a_jump_across_the_map_needs_a_request(device, drive):
    localizer = Localizer(drive.map, LocalizerConfig(search_radius=25), device)
    localizer.set_pose(drive.poses[0])
    play(localizer, drive, range(3))
    assert not any(localizer.update(drive.scans[120], drive.stamps[3] + t).ok for t in range(5))
    localizer.relocalize()
    assert errors(play(localizer, drive, [120]), drive, [120]) < 0.1


def test_bad_input_keeps_the_state(localizer, drive):
    localizer.set_pose(drive.poses[0])
    play(localizer, drive, range(3))
    with pytest.raises(ValueError, match="NaN"):
        localizer.set_pose(np.full((4, 4), np.nan))
    with pytest.raises(ValueError, match="seconds after the stamp"):
        localizer.update(
            drive.scans[3], drive.stamps[3], point_times=np.full(len(drive.scans[3]), 1e9)
        )
    assert "fewer than" in localizer.update(np.zeros((0, 3)), drive.stamps[3]).reason
    assert (errors(play(localizer, drive, [4, 4, 3, 5]), drive, [4, 4, 3, 5]) < 0.1).all()


def test_a_wrong_tentative_pose_gives_way_to_a_search(localizer, drive):
    localizer.set_pose(drive.poses[0], tentative=True)
    estimates = play(localizer, drive, [100, 101])
    assert not estimates[0].ok
    assert errors(estimates, drive, [100, 101])[1] < 0.1


@pytest.fixture
def tiled(drive, tmp_path):
    corners, entries = (
        np.floor(drive.map[:, :2] / 20) * 20,
        {"x_resolution": 20, "y_resolution": 20},
    )
    (tmp_path / "pointcloud_map").mkdir()
    for x, y in np.unique(corners, axis=0).tolist():
        entries[f"{x}_{y}.npy"] = [x, y]
        np.save(
            tmp_path / f"pointcloud_map/{x}_{y}.npy", drive.map[(corners == (x, y)).all(axis=1)]
        )
    (tmp_path / tiles.METADATA).write_text(yaml.safe_dump(entries))
    return tmp_path


@pytest.mark.parametrize(("given", "wait"), [("", True), ("pointcloud_map", False)])
def test_tiles_follow_the_vehicle(device, drive, tiled, given, wait):
    localizer = Localizer(
        tiled / given, LocalizerConfig(map_radius=45), device, wait_for_tiles=wait
    )
    estimates, sizes = [], set()
    for i in range(123):
        estimates += play(localizer, drive, [i])
        sizes.add(len(localizer.map.voxels))
    assert errors(estimates, drive).max() < 0.1
    assert len(sizes) >= 3


def test_a_corrupt_tile_is_named_and_read_again(device, drive, tiled):
    tile = tiled / "pointcloud_map/20.0_20.0.npy"
    whole = tile.read_bytes()
    tile.write_bytes(whole[:200])
    localizer = Localizer(tiled, device=device, wait_for_tiles=True)
    localizer.set_pose(drive.poses[0])
    assert all(estimate.ok for estimate in play(localizer, drive, range(5)))
    assert tile.name in localizer.tiles.problem
    tile.write_bytes(whole)
    play(localizer, drive, range(5, 60))
    assert not localizer.tiles.problem


def test_a_huge_tiled_map_asks_for_a_position(device, drive, tiled, monkeypatch):
    monkeypatch.setattr(tiles, "SEARCHABLE_BYTES", 1000)
    localizer = Localizer(tiled, device=device)
    assert "rough position" in play(localizer, drive, [0])[0].reason
    localizer.set_pose(drive.poses[1])
    assert play(localizer, drive, [1])[0].ok


def test_a_folder_with_one_point_file_is_a_map(drive, tmp_path):
    np.save(tmp_path / "pointcloud_map.npy", drive.map)
    (tmp_path / "map_projector_info.yaml").write_text("projector_type: Local\n")
    assert len(Localizer(tmp_path).map.voxels) == len(Localizer(drive.map).map.voxels)
    np.save(tmp_path / "older.npy", drive.map)
    with pytest.raises(ValueError, match="2 point files; name one"):
        Localizer(tmp_path)


def test_an_empty_map_file_is_named(tmp_path):
    np.save(tmp_path / "empty.npy", np.zeros((0, 3)))
    with pytest.raises(ValueError, match=r"empty\.npy: the map has no points"):
        Localizer(tmp_path / "empty.npy")


def test_a_replaced_map_is_freed(localizer, drive):
    assert play(localizer, drive, [0])[0].ok
    old = weakref.ref(localizer.map)
    localizer.set_map(drive.map)
    assert old() is None


def test_a_rewind_to_soon_after_the_start(localizer, drive):
    localizer.set_pose(drive.poses[0])
    play(localizer, drive, range(0, 60, 2))
    assert (errors(play(localizer, drive, range(24, 30)), drive, range(24, 30))[1:] < 0.1).all()


def test_a_tile_that_becomes_readable_ends_a_search(device, drive, tiled):
    contents = {tile: tile.read_bytes() for tile in tiled.glob("pointcloud_map/*")}
    for tile in contents:
        tile.write_bytes(b"")
    localizer = Localizer(tiled, device=device)
    localizer.set_pose(drive.poses[0])
    assert not any(estimate.ok for estimate in play(localizer, drive, range(3)))
    for tile, content in contents.items():
        tile.write_bytes(content)
    assert (errors(play(localizer, drive, range(3, 20)), drive, range(3, 20))[-3:] < 0.1).all()


@pytest.mark.parametrize("request_", ["set_pose", "relocalize"])
def test_a_request_wins_over_a_far_prediction(localizer, drive, request_):
    def update(i):
        far = transforms.from_xyz_rpy(300) @ drive.poses[i]
        return localizer.update(drive.scans[i], drive.stamps[i], guess=far)

    assert not update(0).ok
    localizer.set_pose(drive.poses[1]) if request_ == "set_pose" else localizer.relocalize()
    assert (errors([update(i) for i in range(1, 6)], drive, range(1, 6)) < 0.1).all()


def test_a_filters_pose_starts_the_localizer_from_metres_away(localizer, drive):
    def update(i):
        guess = drive.poses[i] @ transforms.from_xyz_rpy(3 * (i == 0))
        return localizer.update(drive.scans[i], drive.stamps[i], guess=guess)

    assert (errors([update(i) for i in range(5)], drive, range(5)) < 0.1).all()


def test_a_repeated_scan_is_refused_while_odometry_moves(localizer, drive):
    localizer.set_pose(drive.poses[0])

    def repeat(i, T_odom_base):
        return localizer.update(drive.scans[0], i / 10, T_odom_base=T_odom_base)

    assert all(repeat(i, drive.poses[0]).ok for i in range(3))  # parked
    for i in range(3, 10):
        assert "repeats one scan" in repeat(i, drive.poses[i]).reason


def test_a_slow_search_does_not_call_for_the_next(localizer, drive, monkeypatch):
    """On a busy computer, the scans that arrive during a search are dropped."""
    searches = []
    find_places = relocation.find_places
    monkeypatch.setattr(
        relocation, "find_places", lambda *args: searches.append(1) or find_places(*args)
    )
    localizer.set_pose(drive.poses[0])
    indices, estimates = [0], []
    while indices[-1] < 123:
        before = len(searches)
        estimates += play(localizer, drive, indices[-1:])
        indices.append(indices[-1] + (14 if len(searches) > before else 1))
    assert len(estimates) > 70
    assert (errors(estimates, drive, indices[:-1]) < 0.1).all()
