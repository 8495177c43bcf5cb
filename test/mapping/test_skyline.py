"""The shift between two scans' tall things."""

import numpy as np
import pytest

from lidar_detection_py.mapping.skyline import has_changed, shift_onto, skyline_of


def poles(places, rng):
    """Return ten points on each pole's upper part, at other heights in every call."""
    xy = np.repeat(places, 10, axis=0)
    return np.column_stack([xy + rng.normal(0, 0.05, xy.shape), rng.uniform(5, 7, len(xy))])


@pytest.mark.parametrize("seed", range(5))
def test_scattered_poles_give_the_shift(seed):
    rng = np.random.default_rng(seed)
    places = rng.uniform(-40, 40, (8, 2))
    moved = rng.uniform(2, 5, 2)
    shift = shift_onto(poles(places - moved, rng), poles(places, rng))
    np.testing.assert_allclose(shift.xy, moved, atol=0.05)
    assert shift.unshifted_share < 0.3


@pytest.mark.parametrize(
    "places",
    [[(x, 7) for x in range(-40, 40, 4)], [(10, 0), (12, 1), (15, -1)]],
    ids=["a row fits at every post", "one crane may be moving"],
)
def test_a_skyline_that_proves_nothing_gives_no_shift(places):
    rng = np.random.default_rng(0)
    assert shift_onto(poles(np.subtract(places, (1, 0)), rng), poles(places, rng)) is None


def test_a_lorry_is_under_the_skyline():
    heights = np.repeat([-1.9, 2.1, 4.0], [800, 160, 40])  # the road, the lorry's roof and a lamp
    points = np.column_stack([np.zeros((1000, 2)), heights])
    assert skyline_of(points)[:, 2].tolist() == [4.0] * 40


def test_a_ceiling_gives_no_shift():
    ceiling = np.random.default_rng(0).uniform((-9, -9, 6), (9, 9, 6.02), (1500, 3))
    assert shift_onto(ceiling - (1, 0, 0), ceiling) is None


def test_a_skyline_has_changed_only_if_things_both_came_and_went():
    rng = np.random.default_rng(0)
    road = rng.uniform((-40, -40, -0.1), (40, 40, 0), (2000, 3))
    here, there = (poles(rng.uniform(-40, 40, (8, 2)), rng) for _ in range(2))
    assert has_changed(np.vstack([road, here]), np.vstack([road, there]))
    assert not has_changed(np.vstack([road, here]), np.vstack([road, here[:20]]))
    assert not has_changed(road, np.vstack([road, there]))
