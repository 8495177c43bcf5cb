import numpy as np
import pytest

from lidar_detection_py.compute.device import to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DetectorConfig, Pillarizer

CONFIG = DetectorConfig()


def plain_features(rows, count):
    """Return Autoware's features of one pillar's rows of x, y, z, intensity, lag."""
    xyz = rows[:, :3]
    centre = [*(np.floor((xyz[0, :2] + 76.8) / 0.32) + 0.5) * 0.32 - 76.8, 1]
    own = rows if count == 11 else rows[:, [0, 1, 2, 4]]
    return np.hstack([own, xyz - xyz.mean(axis=0), xyz - centre])[:, :count]


@pytest.mark.parametrize("count", [9, 10, 11])
def test_features_follow_autowares_contract(device, put, rng, count):
    pillarize = Pillarizer(CONFIG.updated({"point_features": count}), device)
    pillarize(rng.uniform(-70, 70, (30_000, 4)) * (1, 1, 0.01, 1))  # must leave nothing behind
    cells = np.vstack([rng.integers(200, 240, (9000, 2)), np.tile([7, 470], (700, 1))])
    xy = (cells + rng.uniform(0.01, 0.99, cells.shape)) * 0.32 - 76.8
    points = np.column_stack([xy, rng.uniform(-4, 6, len(xy)), np.arange(len(xy))]).astype("f4")
    junk = [(0, 0, 0, 1), (np.nan, 1, 1, 1), (1, 1, 6, 1), (76.8, 1, 1, 1), (1, -np.inf, 1, 1)]
    pillars = pillarize(put(np.vstack([points, np.float32(junk)])))

    features, index_of_cell = to_host(pillars.padded), to_host(pillars.index_of_cell)
    assert pillars.count == len(np.unique(cells, axis=0)) == (index_of_cell >= 0).sum()
    assert not features[pillars.count :].any()
    order = np.argsort(np.arange(len(points)) * 2654435761 % 2**32)
    for x, y in np.unique(cells, axis=0):
        kept = points[order[(cells[order] == (x, y)).all(axis=1)][:32]]
        expected = np.zeros((32, count))
        expected[: len(kept)] = plain_features(np.pad(kept, ((0, 0), (0, 1))).astype(float), count)
        np.testing.assert_allclose(features[index_of_cell[y, x]], expected, atol=5e-5)


def test_the_last_column_holds_the_edge(device):
    pillars = Pillarizer(CONFIG, device)(np.float32([(76.799995, -16.133558, 5.022423)]))
    assert np.argwhere(to_host(pillars.index_of_cell) == 0).tolist() == [[189, 479]]


def test_the_cap_keeps_what_is_ahead_and_the_scatter_puts_it_back(device):
    pillarize = Pillarizer(CONFIG.updated({"max_pillars": 3}), device)
    for _ in range(2):
        pillars = pillarize(np.float32([(x, 0.1, 1) for x in (5, -9, 20, 1, 30)]))
        assert (pillars.count, pillars.dropped) == (3, 2)
        canvas = to_host(pillars.scatter(pillars.features[:, :1, :2]))
        assert canvas.shape == (1, 2, 480, 480)
        assert np.argwhere(canvas[0, 0]).tolist() == [[240, 255], [240, 302], [240, 333]]
        assert canvas[0, 0, 240, [255, 302, 333]].tolist() == [5, 20, 30]


def test_past_sweeps_stay_put_in_the_world(device):
    pillarize, mounting = Pillarizer(CONFIG, device), transforms.from_xyz_rpy(1, 0, 2)
    pole = np.array([[388106.1, 3948999.1, 0]])
    for stamp, x, lags in [(10.0, 0, [0]), (10.1, 1, [0, 0.1]), (10.3, 3, [0, 0.2]), (2.0, 0, [0])]:
        T = transforms.from_xyz_rpy(388096 + x, 3948996, 0, yaw=0.1 * x)
        seen = transforms.apply(transforms.inverse(T), pole)
        pillars = pillarize(seen, stamp, T, mounting)
        rows = to_host(pillars.features)[0, : len(lags), :4]
        assert pillars.count == 1
        expected = [[*transforms.apply(mounting, seen)[0], lag] for lag in lags]
        np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_limits_and_an_empty_cloud(device):
    pillarize = Pillarizer(CONFIG.updated({"cloud_capacity": 10, "point_features": 11}), device)
    assert pillarize(np.zeros((0, 3))).count == 0
    for points, cause in [(np.ones((11, 4)), "cloud_capacity"), (np.ones((5, 3)), "intensity")]:
        with pytest.raises(ValueError, match=cause):
            pillarize(points)
