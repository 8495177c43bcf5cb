"""Unrelated clusters in a row make no fast track, and a real fast car still gets its velocity."""

import numpy as np
import pytest

from lidar_detection_py.tracking import ObjectTracker

CLASSES = ["UNKNOWN", "CAR", "PEDESTRIAN"]
UNKNOWN, CAR, PEDESTRIAN = range(3)


def follow(frames):
    """Each frame is a list of x, length, width and label, for boxes beside the road."""
    tracker = ObjectTracker(CLASSES)
    for index, frame in enumerate(frames):
        boxes = [(x, 6, 1, length, width, 1.5, 0) for x, length, width, _ in frame]
        labels = [label for *_, label in frame]
        yield tracker.update(boxes, [0.9] * len(boxes), labels, index / 10, np.eye(4))


def top_speed(all_tracks):
    return max(np.hypot(*tracks.velocities.T).max(initial=0) for tracks in all_tracks)


def pieces_of_a_hedge():
    """They happen to come into view one after the other, 4 m apart."""
    lengths = [2.5, 4.5, 1.5, 4, 0.4, 2.4, 0.8, 3.5, 1, 3, 0.5, 4]
    return [[(4 * index, length, 0.4, UNKNOWN)] for index, length in enumerate(lengths)]


def test_pieces_of_a_hedge_get_no_velocity():
    assert top_speed(follow(pieces_of_a_hedge())) < 1


@pytest.mark.parametrize("pieces", [3, 12])
@pytest.mark.parametrize(
    "standing", [(4.4, 1.8, CAR), (0.6, 0.6, PEDESTRIAN)], ids=["car", "pedestrian"]
)
def test_a_chain_takes_over_no_classified_object(pieces, standing):
    frames = pieces_of_a_hedge()[:pieces] + [[(4 * pieces, *standing)]] * 5
    all_tracks = list(follow(frames))
    assert top_speed(all_tracks) < 1
    assert all_tracks[-1].labels.tolist() == [standing[-1]]


def test_a_row_of_like_things_that_stood_there_gets_no_velocity():
    """A second cluster shows on each of them in turn."""
    row = [(3 * index, 1.4, 0.4, UNKNOWN) for index in range(12)]
    frames = [row] * 5 + [[*row, (x + 0.1, *rest)] for x, *rest in row]
    assert top_speed(follow(frames)) < 1


def test_a_fast_car_gets_its_velocity_and_keeps_its_id_when_it_is_classified(rng):
    frames = [
        [(3 * index + rng.normal(0, 0.1), rng.uniform(3.8, 4.4), 1.8, UNKNOWN)]
        for index in range(10)
    ]
    *_, unclassified, classified = follow([*frames, [(30, 4.4, 1.8, CAR)]])
    assert unclassified.velocities[0] == pytest.approx((30, 0), abs=1)
    assert classified.ids.tolist() == [1]
    assert classified.labels.tolist() == [CAR]
