"""Simulated places that are hard to localize in."""

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.simulation import Lidar, shapes
from lidar_detection_py.simulation.solids import ELLIPSOID, placed, solid
from lidar_detection_py.simulation.town import survey

INDOOR_LIDAR = Lidar(beams=32, columns=512, elevations=(-25, 25), reach=30)


def at(x, y=0.0, yaw=0.0, z=1.2, roll=0.0, pitch=0.0):
    return transforms.from_xyz_rpy(x, y, z, roll, pitch, yaw)


def wall(x1, y1, x2, y2, height=3.0, thickness=0.2):
    size = abs(x2 - x1) + thickness, abs(y2 - y1) + thickness, height
    return solid(((x1 + x2) / 2, (y1 + y2) / 2, height / 2), size)


def corridor():
    """Two walls and a floor, along x."""
    solids = np.array([wall(-200, y, 200, y) for y in (-2, 2.3)])
    return solids, survey(solids, [at(x) for x in range(-60, 100, 4)])


def warehouse():
    """Identical aisles along x, 6 m apart, that go on beyond the map, which ends at y = 30."""
    racks = [
        wall(x, y, x + 7, y, height=5, thickness=1.6)
        for x in range(-90, 90, 11)
        for y in range(-63, 124, 6)
    ]
    solids = np.array(racks)
    points = survey(
        solids, [at(x, y) for x in np.arange(-37.5, 40, 5.5) for y in range(-30, 31, 6)]
    )
    return solids, points[(np.abs(points[:, :2]) < (45, 30)).all(axis=1)]


def office():
    """Furnished rooms under a ceiling, around a free lane along y = 0."""
    rng = np.random.default_rng(1)
    parts = [wall(-14, y, 14, y) for y in (-8, 7)] + [wall(x, -8, x, 7) for x in (-14, 14)]
    parts += [wall(x, 2.5, x, 7) for x in (-8, -1, 9)] + [wall(x, -8, x, -2.5) for x in (-5, 4)]
    parts += [wall(-14, 2.5, -10, 2.5), wall(1, 2.5, 7, 2.5), wall(-3, -2.5, 2, -2.5)]
    parts.append(solid((0, 0, 3.1), (30, 18, 0.2)))
    for _ in range(30):
        size = rng.uniform((0.4, 0.4, 0.7), (2, 1, 2))
        x, y = rng.uniform(-13, 13), rng.choice([-1, 1]) * rng.uniform(3.2, 6.5)
        parts.append(solid((x, y, size[2] / 2), size, yaw=rng.uniform(0, 3)))
    solids = np.array(parts)
    stations = [at(x, y, z=2.2) for x in np.arange(-12.5, 13, 3) for y in (-5, 0, 5)]
    return solids, survey(solids, stations, voxel=0.1)


def changed(scenery, rng):
    """Pull down a fifth of a town, and plant bushes."""
    bushes = [placed(shapes.bush(rng), x, rng.choice([-7, 9]), 0) for x in range(0, 70, 5)]
    return np.concatenate([scenery[rng.random(len(scenery)) > 0.2], *bushes])


def hallway():
    """A corridor of 40 x 2 m under a ceiling, with both ends in view and a few cabinets."""
    parts = [wall(0, y, 40, y) for y in (-1.1, 1.1)] + [wall(x, -1, x, 1) for x in (0, 40)]
    parts.append(solid((20, 0, 2.8), (41, 3, 0.2)))
    for x, side, length in [(3, 1, 1), (11, -1, 2), (16, 1, 0.7), (24, 1, 1.6), (29, -1, 1)]:
        parts.append(solid((x, 0.78 * side, 0.8), (length, 0.45, 1.6)))
    solids = np.array(parts)
    return solids, survey(solids, [at(x) for x in np.arange(1, 40, 1.5)], voxel=0.2)


def car_park():
    """Parked cars under a low ceiling with beams, around a free lane along y = 0."""
    rng = np.random.default_rng(2)
    parts = [wall(-25, y, 25, y) for y in (-10, 10)] + [wall(x, -10, x, 10) for x in (-25, 25)]
    parts.append(solid((0, 0, 2.8), (51, 21, 0.2)))
    for x in np.arange(-22.5, 25, 7.5):
        parts.append(solid((x, 0, 2.5), (0.5, 20, 0.4)))
        parts += [solid((x, y, 1.35), (0.5, 0.5, 2.7)) for y in (-4, 4)]
    for x in np.arange(-21.25, 22, 2.5):
        if rng.random() < 0.6:
            parts.extend(placed(shapes.car(rng).solids, x, rng.choice([-6.5, 6.5]), np.pi / 2))
    return np.array(parts)


def motorway():
    """Two guard rails along x, with a pole every 35 m and scattered trees. Returns no map."""
    rng = np.random.default_rng(0)
    parts = [wall(-200, y, 600, y, height=0.8) for y in (-6, 9)]
    parts += [solid((x, -7, 4), (0.3, 0.3, 8)) for x in range(-200, 600, 35)]
    for x in rng.uniform(-200, 600, 70):
        y = rng.choice([-1, 1]) * rng.uniform(14, 25)
        parts.append(solid((x, y, 3), (5, 5, 6), ELLIPSOID, opacity=0.7, depth=0.4))
    return np.array(parts)


def flat_street(seed):
    """Tall, plain facades along x that step in and out a little, and a few parked cars."""
    rng = np.random.default_rng(seed)
    parts = [
        solid((x, side * rng.uniform(17, 19), 10), (20, 14, 20))
        for x in range(-100, 160, 20)
        for side in (-1, 1)
    ]
    for x in range(-100, 160, 9):
        parts.append(solid((x, rng.choice([-6.5, 6.5]), 0.75), (4.4, 1.8, 1.5)))
    return np.array(parts)
