import importlib

import numpy as np
import pytest

from lidar_detection_py.clouds import Sieve, read_points, write_pcd


@pytest.fixture
def sifter(device):
    return importlib.import_module(f"lidar_detection_py.clouds.{device}").Sifter()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_first_point_of_each_voxel_in_range_passes(sifter, rng, dtype):
    body = np.array([[1 / 4, 0, 0, 0], [0, 1 / 3, 0, 0], [0, 0, 1, 0]])
    sieve = Sieve(most=200_000, voxel=0.5, min_range=2, max_range=12, body=body)
    for count in (90_000, 0, 7, 150_000):
        rows = rng.normal(0, 5, (count, 4)).astype(dtype)
        rows[::11], rows[1::13, 1], rows[2::17, 2] = 0, np.nan, np.inf
        points, times = rows[:, :3], rows[:, 3].astype(np.float32)
        sifter.sift(points, times, sieve)
        ranges = np.linalg.norm(points.astype(float), axis=1)
        rows = rows[(ranges >= 2) & (ranges <= 12) & (np.abs(points) > (4, 3, 1)).any(axis=1)]
        firsts = np.unique(np.floor(rows[:, :3] * 2), axis=0, return_index=True)[1]
        np.testing.assert_array_equal(sifter.kept(), rows[np.sort(firsts)].astype(np.float32))


def test_a_sample_covers_the_scan_and_every_beam(sifter):
    points = np.column_stack([np.arange(1, 64_001) / 10, np.arange(64_000) % 64, np.ones(64_000)])
    sifter.sift(points, None, Sieve(most=1000))
    kept = sifter.kept()
    np.testing.assert_array_equal((np.round(kept[:, 0] * 10) - 1) // 64, np.arange(1000))
    assert len(set(kept[:, 1])) == 64


def test_unaligned_and_reversed_views(sifter, rng):
    rows = np.zeros(100, [("ring", "u2"), ("xyz", "f4", 3)])
    rows["xyz"] = rng.normal(size=(100, 3))
    for points in (rows["xyz"], rows["xyz"].copy()[::-1], np.asfortranarray(rows["xyz"])):
        sifter.sift(points, None, Sieve(most=100))
        np.testing.assert_array_equal(sifter.kept()[:, :3], points)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("autoware_layout", 14_831),
        ("compressed_ring_time", 8572),
        ("old_header_ascii", 397),
        ("rgb_normals", 1000),
        ("street_ascii", 9311),
        ("multi_count", 8),
        ("padding_field", 213),
        ("no_points", 0),
    ],
)
def test_files_as_users_have_them(open3d, shared, name, count):
    assert read_points(shared / f"data/files/{name}.pcd").shape == (count, 3)


def test_eight_byte_coordinates_stay_so(open3d, tmp_path, rng):
    points = rng.normal(4e6, 50, (100, 3))
    for name in ("carte à jour.pcd", "map.ply"):
        write_pcd(tmp_path / name, points)
        shouted = (tmp_path / name).rename(tmp_path / name.upper())
        np.testing.assert_array_equal(read_points(shouted), points)


@pytest.mark.parametrize("suffix", [".pcd", ".ply", ".npy", ".bin"])
def test_a_cut_file_is_refused(open3d, tmp_path, rng, suffix):
    path, rows = tmp_path / f"cut{suffix}", rng.normal(size=(1000, 4)).astype(np.float32)
    if suffix == ".bin":
        rows.tofile(path)
    else:
        {".npy": np.save}.get(suffix, write_pcd)(path, rows[:, :3])
    np.testing.assert_array_equal(read_points(path), rows[:, :3])
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(ValueError, match=f"cut{suffix}"):
        read_points(path)


def test_cut_text_and_a_bad_header_are_refused(open3d, shared, tmp_path):
    cut = tmp_path / "cut.pcd"
    cut.write_bytes((shared / "data/files/street_ascii.pcd").read_bytes()[:-5000])
    for path, cause in [(cut, "cut short"), (shared / "data/files/bad_header.pcd", "malformed")]:
        with pytest.raises(ValueError, match=f"{path.name}.*{cause}"):
            read_points(path)


def test_five_columns_are_never_read_as_four(tmp_path, rng):
    path, rows = tmp_path / "scan.bin", rng.normal(0, 20, (4000, 5)).astype(np.float32)
    rows[:, 3:] = rng.integers(0, (255, 32), (4000, 2))
    rows.tofile(path)
    np.testing.assert_array_equal(read_points(path), rows[:, :3])
    rows[:, :4].tofile(path)
    np.testing.assert_array_equal(read_points(path), rows[:, :3])
    rows[:, 4] = rng.uniform(0, 0.5, 4000)
    rows.tofile(path)
    with pytest.raises(ValueError, match="5 columns"):
        read_points(path)
