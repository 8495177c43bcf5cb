import numpy as np

from lidar_detection_py.clouds.sieve import Sieve, sifter_for
from lidar_detection_py.compute import mirror


def test_views_of_a_buffer_are_read_from_its_one_copy(cupy, rng):
    rows = rng.uniform(1, 9, (1000, 5)).astype(np.float32)
    expected = rows[:, 1:4].copy()
    shared = mirror.Mirror(rows)
    for _ in range(2):
        with shared.in_use():
            sifted = sifter_for("cuda").sift(rows[:, 1:4], None, Sieve(1000))
            assert mirror.address_of(expected.ctypes.data, expected.nbytes) is None
        np.testing.assert_array_equal(sifted.on_host[:, :3], expected)
        rows[:] = 0  # which a second upload would show
    assert mirror.address_of(rows.ctypes.data, rows.nbytes) is None
