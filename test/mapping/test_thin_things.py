"""Cleaning keeps what lies between two beams in most scans, and still removes what left."""

import numpy as np
import pytest
import scenes
from mapped_drives import recording_of, walk

from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.simulation import Lidar
from lidar_detection_py.simulation.solids import solid

# A centre and a size for each.
WALLS = [((0, y, 2), (30, 0.2, 4)) for y in (-8, 8)]
WALLS += [((x, 0, 2), (0.2, 16, 4)) for x in (-15, 15)]
THIN = {
    "rail": ((0, 3, 1), (8, 0.05, 0.05)),
    "table": ((-6, -2.5, 0.75), (1.6, 0.8, 0.03)),
    "pole": ((3, -2, 1), (0.03, 0.03, 2)),
    "shelf": ((2, -4.5, 1.5), (4, 0.6, 0.04)),
}
CAR = ((-3, -5.5, 0.8), (4.4, 1.8, 1.3))
CAR_LEAVES = 7.0  # seconds
LIDARS = {
    "16 beams": (Lidar(beams=16, columns=600, elevations=(-15, 15)), 0.5),
    "not repeating": (Lidar(beams=20, columns=500, elevations=(-7, 52), repeats=False), 0.4),
}


def count_in(points, centre, size):
    is_inside = (np.abs(points - centre) < np.array(size) / 2 + 0.06).all(axis=1)
    return np.count_nonzero(is_inside & (points[:, 2] > 0.1))


@pytest.mark.parametrize("name", LIDARS)
def test_rails_tables_poles_and_shelves_stay_and_a_car_that_left_goes(device, name):
    lidar, height = LIDARS[name]

    def world(stamp):
        things = [*WALLS, *THIN.values(), *([CAR] if stamp < CAR_LEAVES else [])]
        return np.array([solid(*thing) for thing in things])

    def pose_at(stamp):
        return scenes.at(stamp - 10, np.sin(stamp / 2), 0.3 * np.sin(stamp), z=height)

    scans, poses = walk(world, lidar, pose_at, np.arange(0, 20, 0.3))
    built = build_map(recording_of(scans), Trajectory(None, poses), MapOptions(device=device))

    def kept(box):
        count = count_in(built.points, *box)
        return count / (count + count_in(built.removed, *box))

    shares = {name: kept(box) for name, box in THIN.items()}
    assert min(shares.values()) > 0.75, shares
    assert kept(CAR) < 0.1
