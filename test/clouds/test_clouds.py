import numpy as np
import pytest

from lidar_detection_py.clouds import Sieve
from lidar_detection_py.clouds.sieve import sifter_for


@pytest.fixture
def sifter(device):
    return sifter_for(device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_first_point_of_each_voxel_in_range_passes(sifter, rng, dtype):
    body = np.array([[1 / 4, 0, 0, 0], [0, 1 / 3, 0, 0], [0, 0, 1, 0]])
    sieve = Sieve(most=200_000, voxel=0.5, min_range=2, max_range=12, body=body)
    for count in (90_000, 0, 7, 150_000):
        rows = rng.normal(0, 5, (count, 4)).astype(dtype)
        rows[::11], rows[1::13, 1], rows[2::17, 2] = 0, np.nan, np.inf
        points, times = rows[:, :3], rows[:, 3].astype(np.float32)
        kept = sifter.sift(points, times, sieve).on_host
        ranges = np.linalg.norm(points.astype(float), axis=1)
        rows = rows[(ranges >= 2) & (ranges <= 12) & (np.abs(points) > (4, 3, 1)).any(axis=1)]
        firsts = np.unique(np.floor(rows[:, :3] * 2), axis=0, return_index=True)[1]
        np.testing.assert_array_equal(kept, rows[np.sort(firsts)].astype(np.float32))


def test_a_sample_covers_the_scan_and_every_beam(sifter):
    points = np.column_stack([np.arange(1, 64_001) / 10, np.arange(64_000) % 64, np.ones(64_000)])
    kept = sifter.sift(points, None, Sieve(most=1000)).on_host
    np.testing.assert_array_equal((np.round(kept[:, 0] * 10) - 1) // 64, np.arange(1000))
    assert len(set(kept[:, 1])) == 64


def test_unaligned_and_reversed_views(sifter, rng):
    rows = np.zeros(100, [("ring", "u2"), ("xyz", "f4", 3)])
    rows["xyz"] = rng.normal(size=(100, 3))
    for points in (rows["xyz"], rows["xyz"].copy()[::-1], np.asfortranarray(rows["xyz"])):
        kept = sifter.sift(points, None, Sieve(most=100)).on_host
        np.testing.assert_array_equal(kept[:, :3], points)
