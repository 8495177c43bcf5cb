"""Boxes with no class: a wall's visible part gets no velocity, and what really moves does."""

import numpy as np
import pytest

from lidar_detection_py.core import transforms
from lidar_detection_py.detection import ObstacleDetector
from lidar_detection_py.simulation import Drive, Lidar
from lidar_detection_py.tracking import ObjectTracker

FIXED = np.eye(4)
POLES = [(x, -6, 1, 0.2, 0.2, 2, 0) for x in (5, 10, 15)]


def follow(boxes_at, seconds=3, T_world_frame=FIXED):
    tracker = ObjectTracker(["UNKNOWN"])
    for stamp in np.arange(seconds * 10) / 10:
        boxes = boxes_at(stamp)
        yield tracker.update(boxes, [0.9] * len(boxes), [0] * len(boxes), stamp, T_world_frame)


def sliding_piece(stamp):
    """Both its ends lie at the edges of shadows, which sweep along the wall."""
    start = 10 + 1.5 * stamp + 0.6 * np.sin(9 * stamp)
    end = 14 + 1.5 * stamp + 0.9 * np.sin(7 * stamp)
    return ((start + end) / 2, 9, 2, end - start, 0.1, 4, 0)


@pytest.mark.parametrize("T_world_frame", [FIXED, None], ids=["fixed frame", "standing sensor"])
def test_a_sliding_piece_of_wall_stands(T_world_frame):
    *_, tracks = follow(lambda stamp: [*POLES, sliding_piece(stamp)], 3, T_world_frame)
    piece = tracks.boxes[:, 1].argmax()
    assert tracks.boxes[piece, 1] == pytest.approx(9, abs=0.1)
    assert not tracks.velocities[piece].any()
    assert tracks.is_stationary[piece]
    assert tracks.covariances[piece, 2, 2] > 0.5  # it may move after all


def test_a_wall_keeps_its_velocity_relative_to_a_moving_sensor():
    def boxes_at(stamp):
        return np.array([*POLES, sliding_piece(stamp)]) - np.eye(7)[0] * 6 * stamp

    late = list(follow(boxes_at, 3, None))[10:]
    speeds = [tracks.velocities[tracks.boxes[:, 1].argmax(), 0] for tracks in late]
    assert np.mean(speeds) == pytest.approx(-4.5, abs=1.5)


@pytest.mark.parametrize(
    ("size", "speed"),
    [((4.4, 1.8, 1.5), 1), ((0.3, 1.8, 1.5), 30), ((12, 0.1, 3.8), 8), ((0.1, 2.5, 4), -1.5)],
    ids=["creeping car", "motorway", "a lorry's side", "a lorry's back"],
)
def test_a_vehicle_gets_its_velocity(size, speed, rng):
    def boxes_at(stamp):
        return [(20 + speed * stamp + rng.normal(0, 0.02), 4, 1, *size, 0)]

    *_, tracks = follow(boxes_at, 2)
    assert tracks.ids.tolist() == [1]
    assert tracks.velocities[0] == pytest.approx((speed, 0), abs=0.2)


def test_a_person_who_starts_to_walk_gets_a_velocity_within_a_second():
    def boxes_at(stamp):
        walked = max(stamp - 2, 0)
        stride = 0.3 + 0.5 * abs(np.sin(5.5 * walked))
        return [(5 + 1.3 * walked, 2, 0.85, stride, 0.5, 1.7, 0)]

    *_, tracks = follow(boxes_at)
    assert tracks.velocities[0] == pytest.approx((1.3, 0), abs=0.25)


def test_a_jump_of_the_frame_is_no_travel():
    tracker = ObjectTracker(["UNKNOWN"])
    for frame in range(25):
        T_world_frame = transforms.from_xyz_rpy(x=30 if frame >= 20 else 0)
        boxes = [*POLES, sliding_piece(frame / 10)]
        tracks = tracker.update(boxes, [0.9] * 4, [0] * 4, frame / 10, T_world_frame)
    assert len(tracks) == 4
    assert np.abs(tracks.velocities).max() < 0.1


def test_hardly_an_obstacle_moves_in_a_town_without_traffic():
    drive = Drive(lidar=Lidar(beams=24, columns=720), traffic=0)
    detector = ObstacleDetector(device="cpu")
    tracker = ObjectTracker(detector.class_names)
    speeds = []
    for frame in drive.frames(30):
        found = detector.detect(frame.points, T_target_sensor=drive.T_base_sensor)
        tracks = tracker.update(
            found.boxes, found.scores, found.labels, frame.stamp, frame.T_map_base
        )
        speeds.extend(np.hypot(*tracks.velocities.T))
    assert len(speeds) > 1000
    assert np.mean(np.array(speeds) > 0.5) < 0.01
