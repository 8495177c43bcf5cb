import numpy as np
import pytest

from lidar_detection_py.compute.device import to_host
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DetectorConfig, Pillarizer

CONFIG = DetectorConfig(min_range=0)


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


@pytest.mark.parametrize("sampling", ["first", "even"])
@pytest.mark.parametrize("slots", [5, 20, 64, 100])
def test_named_features_and_other_pillar_sizes(device, put, rng, slots, sampling):
    names = ["distance", "z_from_centre", "elongation", "x", "y_from_mean", "intensity", "x"]
    settings = {"point_features": names, "points_per_pillar": slots, "pillar_sampling": sampling}
    settings |= {"intensity_scale": 0.01, "tanh_features": ["intensity"], "max_pillars": 50}
    pillarize = Pillarizer(CONFIG.updated(settings), device)
    pillarize(rng.uniform(-1, 1, (9000, 5)))  # must leave nothing behind
    columns = rng.permutation(np.repeat(np.arange(8), [1, 19, 20, 32, 33, 64, 97, 400]))
    points = rng.uniform(0.01, (0.31, 0.31, 3, 255, 2), (len(columns), 5)).astype("f4")
    points[:, 0] += 0.32 * columns
    pillars = pillarize(put(points))

    features = to_host(pillars.padded)
    assert pillars.count == 8
    assert not features[8:].any()
    order = np.argsort(np.arange(len(points)) * (2654435761 if sampling == "even" else 1) % 2**32)
    for column in range(8):
        kept = points[order[columns[order] == column][:slots]].astype(float)
        x, y, z, intensity, elongation = kept.T
        distance = np.linalg.norm(kept[:, :3], axis=1)
        expected = np.c_[distance, z - 1, elongation, x, y - y.mean(), np.tanh(intensity / 100), x]
        np.testing.assert_allclose(features[7 - column, : len(kept)], expected, atol=1e-5)
        assert not features[7 - column, len(kept) :].any()


def test_the_vehicles_own_points_are_dropped(device):
    pillarize = Pillarizer(DetectorConfig(body_box=(-1, -1, 0, 4, 1, 2)), device)
    T_base_sensor = transforms.from_xyz_rpy(1, 0, 2.2)
    points = np.float32([(0.5, 0, 0.5), (2, 0, -0.5), (3.5, 0, -0.5), (-2.5, 0, -0.5)])
    in_sensor_frame = pillarize(points, T_base_sensor=T_base_sensor)
    assert to_host(in_sensor_frame.features)[:, 0, 0].tolist() == [3.5, -2.5]
    in_base_frame = pillarize(points, T_target_sensor=T_base_sensor)
    assert to_host(in_base_frame.features)[:, 0, 0].tolist() == [4.5, -1.5]
