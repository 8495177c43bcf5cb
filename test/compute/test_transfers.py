"""Copying on several cores, and the uploads that use it."""

import concurrent.futures

import numpy as np
import pytest

from lidar_detection_py.clouds.sieve import Sieve, sifter_for
from lidar_detection_py.compute.copying import Copy, copier
from lidar_detection_py.compute.device import pinned_copy, to_host
from lidar_detection_py.compute.intrinsics import CACHE_LINE
from lidar_detection_py.detection import DetectorConfig, Pillarizer


def test_copies_from_many_threads_are_whole_and_stay_within_their_targets():
    def copy_all(seed):
        rng = np.random.default_rng(seed)
        for size in [0, 1, 63, 64, 2**16, 2**16 + 1, 1_000_003] * 3:
            source = rng.integers(0, 255, size + 3, np.uint8)[3:]
            room = np.full(size + 2 * CACHE_LINE, 255, np.uint8)
            target = room[-room.ctypes.data % CACHE_LINE :]
            copy = Copy(target.ctypes.data, source.ctypes.data, size, (source, room))
            copier().start(copy)
            copier().finish(copy)
            assert np.array_equal(target[:size], source)
            assert (room == 255).sum() == 2 * CACHE_LINE

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(copy_all, range(3)))


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, np.float64, pinned_copy])
def test_cuda_reads_each_large_cloud_as_it_was_at_its_call(cupy, rng, store):
    sifter = sifter_for("cuda")
    clouds = [rng.uniform(1, 9, (n, 4)).astype("f4") for n in (60_001, 60_001, 200_003, 900)]
    sifted = []
    for cloud in clouds:  # nothing waits for the GPU between these
        given = store(cloud.copy())
        sifted.append((sifter.sift(given[:, :3], None, Sieve(len(cloud))), given))
        if store is not pinned_copy:  # which the GPU reads in place
            given[:] = 0
    for cloud, (found, _) in zip(clouds, sifted, strict=True):
        np.testing.assert_array_equal(found.on_host[:, :3], cloud[:, :3])


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, np.flipud])
def test_cuda_finds_attributes_inside_and_beside_a_large_cloud(cupy, rng, store):
    features = ["x", "y", "z", "intensity", "elongation"]
    config = DetectorConfig().updated({"point_features": features})
    on_gpu, on_cpu = Pillarizer(config, "cuda"), Pillarizer(config, "cpu")
    rows = store(rng.uniform(-3, 5, (50_000, 5)).astype("f4"))
    beside = rng.random(len(rows))
    for cloud, intensity in [(rows, None), (rows, beside), (rows[:, :3], rows[:, 4])]:
        expected = on_cpu(cloud, intensity=intensity).features
        with pytest.raises(ValueError, match="stamp must be finite"):  # after the upload began
            on_gpu(-cloud, np.nan, np.eye(4), intensity=intensity)
        found = to_host(on_gpu(cloud, intensity=intensity).features)
        np.testing.assert_array_equal(found, expected)
