import dataclasses

import labelled_scans
import numpy as np
import pytest

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detector, DetectorConfig
from lidar_detection_py.simulation import Lidar, render_head

CONFIG = DetectorConfig(point_cloud_range=(-16, -16, -9, 16, 16, 9), voxel_size=(0.5, 0.5, 18))
CAR = np.array([8, 3, 0.75, 4, 1.8, 1.5, 0.5])  # in the level frame


class Network:
    """Keeps the points that it is given, and always finds one moving car."""

    def __call__(self, pillars):
        rows = np.asarray(pillars.features)[..., :3].reshape(-1, 3)
        self.points = rows[rows.any(axis=1)]
        head = render_head(CAR[None], np.array([0]), CONFIG)
        head["vel"][0] = 2
        return head


def detector(**settings):
    return Detector(Network(), dataclasses.replace(CONFIG, **settings), "cpu")


def ground_seen_from(T_ground_sensor, rng):
    ground = np.pad(rng.uniform(-12, 12, (3000, 2)), ((0, 0), (0, 1)))
    return transforms.apply(transforms.inverse(T_ground_sensor), ground).astype(np.float32)


@pytest.mark.parametrize(
    "T_target_sensor", [np.eye(4), transforms.from_xyz_rpy(1, 0.5, 2, roll=np.pi, yaw=1)]
)
def test_the_network_sees_level_ground_and_boxes_come_in_the_target_frame(T_target_sensor, rng):
    T_ground_target = transforms.from_xyz_rpy(z=6, pitch=0.3)
    levelled = detector(level_ground=True)
    points = ground_seen_from(T_ground_target @ T_target_sensor, rng)
    found = levelled.detect(points, T_target_sensor=T_target_sensor)

    assert np.abs(levelled.network.points[:, 2]).max() < 0.01
    (box,) = found.boxes
    np.testing.assert_allclose(transforms.apply(T_ground_target, box[:3]), CAR[:3], atol=0.01)
    assert box[6] == pytest.approx(np.arctan2(np.sin(0.5), np.cos(0.5) * np.cos(0.3)), abs=1e-3)
    np.testing.assert_allclose(found.velocities, [[2 * np.cos(0.3), 0]], atol=1e-3)


@pytest.mark.parametrize("turn", [{"roll": np.pi}, {"pitch": 1.2}])
def test_the_mounting_tells_which_way_is_up(turn, rng):
    T_base_sensor = transforms.from_xyz_rpy(z=2, **turn)
    levelled = detector(level_ground=True)
    points = ground_seen_from(transforms.from_xyz_rpy(z=0.3) @ T_base_sensor, rng)
    (box,) = levelled.detect(points, T_base_sensor=T_base_sensor).boxes
    assert np.abs(levelled.network.points[:, 2]).max() < 0.01
    assert transforms.apply(T_base_sensor, box[:3])[2] == pytest.approx(CAR[2] - 0.3, abs=0.01)


def test_a_cloud_without_ground_stands_on_the_base_frame(rng):
    levelled = detector(level_ground=True)
    wall = rng.uniform((5, -4, 0), (5, 4, 1), (500, 3))
    levelled.detect(wall, T_base_sensor=transforms.from_xyz_rpy(z=3, roll=np.pi))
    assert levelled.ground is None
    np.testing.assert_allclose(levelled.network.points[:, 2], 2.5, atol=0.5)


@pytest.mark.parametrize("level_ground", [False, True])
def test_transposed_points_are_refused(level_ground):
    with pytest.raises(InputError, match="transpose the array"):
        detector(level_ground=level_ground).detect(np.ones((4, 1000)))


def test_other_models_get_the_cloud_as_it_is(rng):
    plain = detector()
    found = plain.detect(ground_seen_from(transforms.from_xyz_rpy(z=2), rng))
    np.testing.assert_allclose(plain.network.points[:, 2], -2)
    np.testing.assert_allclose(found.boxes, [CAR], atol=1e-5)


def test_a_cloud_without_ground_stays_as_it_is(rng):
    wall = rng.uniform((5, -4, -1), (5, 4, 1), (500, 3))
    levelled = detector(level_ground=True)
    np.testing.assert_allclose(levelled.detect(wall).boxes, [CAR], atol=1e-5)
    np.testing.assert_allclose(levelled.network.points[:, 0], 5)


def test_the_body_box_stays_in_the_target_frame(rng):
    levelled = detector(level_ground=True, body_box=(1, -1, -0.5, 3, 1, 0.5))
    ground = ground_seen_from(transforms.from_xyz_rpy(z=2), rng)
    levelled.detect(np.vstack([ground, (2, 0, 0), (5, 0, 0)]))
    above = levelled.network.points[levelled.network.points[:, 2] > 1]
    np.testing.assert_allclose(above, [(5, 0, 2)], atol=0.01)


@pytest.mark.parametrize(
    ("lidar", "T_base_sensor"),
    [
        (Lidar(period=0), transforms.from_xyz_rpy(z=6, pitch=0.17)),
        (Lidar(beams=16, elevations=(-15, 15), period=0), transforms.from_xyz_rpy(z=1.8)),
    ],
    ids=["tilted on a pole", "16 beams"],
)
def test_the_starter_needs_no_setting_for_its_mounting(device, lidar, T_base_sensor):
    pytest.importorskip("onnxruntime")
    scans = labelled_scans.simulated(lidar, T_base_sensor, 3)
    cars = labelled_scans.Scores(Detector.load("starter", device), scans).of("CAR")
    assert cars.labelled > 15
    assert cars.ap > 0.8
