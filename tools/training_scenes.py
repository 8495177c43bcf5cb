"""Random streets, seen by random lidars, with the targets that a CenterPoint head learns."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DetectorConfig
from lidar_detection_py.simulation import Lidar, shapes
from lidar_detection_py.simulation.solids import CYLINDER, ELLIPSOID, placed, solid

FEWEST_POINTS = 5  # on an object that must be found
VEHICLES = [shapes.car] * 22 + [shapes.truck, shapes.truck, shapes.bus]


class RoadUser(NamedTuple):
    actor: shapes.Actor
    x: float
    y: float
    yaw: float


def clutter(rng: np.random.Generator) -> np.ndarray:
    """Return something that is no road user, though it may be about the size of one."""
    u = rng.uniform
    kind = rng.integers(11)
    if kind < 6:
        return (shapes.tree, shapes.pole, shapes.bush)[kind // 2](rng)
    size, look = [
        (u((0.3, 0.3, 0.4), (1.5, 1.2, 1.6)), {"kind": rng.choice([0, CYLINDER])}),  # bins
        (u((2, 0.1, 0.4), (14, 0.5, 2.2)), {"opacity": min(1, u(0.2, 1.6))}),  # walls, fences
        (u((2, 0.6, 0.6), (12, 2, 2.5)), {"depth": u(0.05, 0.3), "taper": u(0, 0.3, 2)}),  # hedges
        (u((2, 1.5, 1), (6, 4, 3.2)), {}),  # sheds, skips
        (u((1, 0.5, 0.5), (5, 2, 1.4)), {"opacity": u(0.1, 0.6), "depth": 0.5}),  # bicycle racks
    ][kind - 6]
    return np.array([solid((0, 0, size[2] / 2), size, **look)])


def vehicle(rng: np.random.Generator) -> shapes.Actor:
    return VEHICLES[rng.integers(len(VEHICLES))](rng)


def roadside(rng: np.random.Generator, side: int, edge: float, walk: float) -> list[np.ndarray]:
    """Return the scenery beyond the road's edge, on the side of y's sign. `walk` is a width."""
    u = rng.uniform
    kerb = u(0.03, 0.18)
    parts = [solid((0, side * (edge + 2.2 + walk / 2), kerb / 2), (130, walk, kerb))]
    building_line = edge + 2.2 + walk
    if rng.random() < 0.2:  # a guard rail
        parts.append(solid((0, side * (edge + 2.3), 0.6), (130, 0.15, u(0.25, 0.8))))
    for _ in range(rng.poisson(1)):  # banks and rough grass
        size = u((10, 5, 0.4), (70, 16, 6))
        centre = u(-50, 50), side * (building_line + size[1] / 2), 0
        parts.append(solid(centre, size, ELLIPSOID, depth=u(0, 0.3)))
    scenery = [np.array(parts)]

    x = -60.0
    gap = rng.choice([2, 10, 60])
    while x < 60:
        length, width = u(6, 25), u(6, 14)
        y = side * (building_line + width / 2 + rng.exponential(4))
        building = shapes.building(rng, length, width)
        scenery.append(placed(building, x + length / 2, y, u(-0.1, 0.1)))
        x += length + rng.exponential(gap)

    for _ in range(rng.integers(5, 70)):
        yaw = rng.choice([0, math.pi / 2, u(0, math.pi)])
        y = side * (edge + 2.4 + rng.exponential(7))
        scenery.append(placed(clutter(rng), u(-52, 52), y, yaw))
    return scenery


def parked_vehicles(rng: np.random.Generator, side: int, edge: float) -> list[RoadUser]:
    users = []
    gap = rng.choice([0.7, 4, 15, 60])
    angle = rng.choice([0, 0, 0, 1.57, 0.9])
    x = -55.0
    while (x := x + 0.4 + rng.exponential(gap)) < 55:
        actor = vehicle(rng)
        room = actor.size[0] if angle == 0 else actor.size[1] * 1.3
        y = side * (edge + rng.uniform(0.6, 1.6) + 1.5 * math.sin(angle))
        yaw = angle + rng.normal(0, 0.05) + math.pi * rng.integers(2)
        users.append(RoadUser(actor, x + room / 2, y, yaw))
        x += room
    return users


def street(rng: np.random.Generator) -> tuple[list[np.ndarray], list[RoadUser]]:
    """Return the scenery and the road users along a road in x. They may overlap."""
    u = rng.uniform
    scenery = []
    users = []
    edges = u(2.5, 10, 2)
    for side, edge in zip((-1, 1), edges, strict=True):
        walk = u(1.5, 5)
        scenery += roadside(rng, side, edge, walk)
        users += parked_vehicles(rng, side, edge)
        for _ in range(rng.poisson(4)):
            y = side * (edge + u(-1, 2.2 + walk))
            maker = shapes.pedestrian if rng.random() < 0.7 else shapes.cyclist
            users.append(RoadUser(maker(rng), rng.normal(0, 20), y, u(-math.pi, math.pi)))
    for _ in range(rng.integers(16)):
        if rng.random() < 0.6:  # driving along the road
            y = u(-edges[0] + 1, edges[1] - 1)
            yaw = rng.normal(0, 0.1) + math.pi * rng.integers(2)
        else:
            y = rng.normal(0, 20)
            yaw = u(-math.pi, math.pi)
        users.append(RoadUser(vehicle(rng), u(-50, 50), y, yaw))
    return scenery, users


def random_lidar(rng: np.random.Generator) -> Lidar:
    u = rng.uniform
    beams = rng.choice([16, 32, 40, 64, 80, 128], p=[0.06, 0.16, 0.1, 0.43, 0.15, 0.1])
    view = 360 if rng.random() < 0.6 else u(70, 180)
    return Lidar(
        beams=beams,
        columns=int(u(700, min(2100, 130_000 / beams)) * view / 360),
        elevations=(u(-28, -15), rng.choice([u(1, 4), u(4, 16)])),
        view=view,
        reach=72,
        noise=u(0.005, 0.04),
        dropped=rng.beta(1, 10),
    )


def scan(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return points over ground at z = 0, and each road user's box, label and point count."""
    u = rng.uniform
    scenery, users = street(rng)

    # Of road users that overlap, the first stays. Our own vehicle comes before them all.
    own_box = (0, 0, 1, 5, 2.2, 2, 0)
    user_boxes = [(x, y, actor.size[2] / 2, *actor.size, yaw) for actor, x, y, yaw in users]
    boxes = np.array([own_box, *user_boxes])
    kept = ops.nms_rotated(boxes, -np.arange(len(boxes)), 0)[1:]
    users = [users[i - 1] for i in kept]
    boxes = boxes[kept]

    # Scenery gives way to road users, unless it is above them or as flat as a kerb.
    fixed = np.concatenate(scenery)
    overlaps = (ops.overlap_bev(fixed[:, :7], boxes) > 0.2).any(axis=1)
    is_low = fixed[:, 2] - fixed[:, 5] / 2 < 1.5
    is_in_the_way = overlaps & is_low & (fixed[:, 5] > 0.2)
    parts = [fixed[~is_in_the_way]]
    parts += [placed(actor.solids, *pose) for actor, *pose in users]

    lidar = random_lidar(rng)
    height = u(1.2, 2.4)
    heading = u(-math.pi, math.pi)
    if rng.random() >= 0.5:
        heading = 0
    T_ground_sensor = transforms.from_xyz_rpy(0, 0, height, *rng.normal(0, 0.01, 2), heading)
    seen = lidar.scan(np.concatenate(parts), T_ground_sensor, rng)
    points = transforms.apply(T_ground_sensor, seen.points)

    # Asphalt returns little at a grazing angle.
    ranges = np.hypot(points[:, 0], points[:, 1])
    is_lost = (seen.hits < 0) & (ranges * u(0.5, 1.5, len(points)) > u(25, 120))
    own_body_count = rng.integers(2) * rng.integers(60)  # none in half of the scans
    own_body = rng.normal((0, 0, height - 0.6), (1.2, 0.6, 0.2), (own_body_count, 3))
    points = np.vstack([points[~is_lost], own_body])
    points += rng.standard_normal(points.shape, np.float32) * u(0, 0.02)

    part_of_solid = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    counts = np.bincount(part_of_solid[seen.hits[seen.hits >= 0]], minlength=len(parts))[1:]
    labels = np.array([user.actor.label for user in users], int)
    return points, boxes, labels, counts


def origin_height(rng: np.random.Generator) -> float:
    """Return the height of a frame's origin: on the ground, anywhere, or at a roof's lidar."""
    if rng.random() < 0.3:
        return 0
    if rng.random() < 0.3:
        return rng.uniform(0, 2.4)
    return rng.uniform(1.4, 2.2)


def vary(
    rng: np.random.Generator, points: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mirror and turn a scene, bend its ground, and put the origin anywhere up to the sensor."""
    turn = rng.uniform(-math.pi, math.pi)
    mirror = rng.choice([-1, 1])
    R = transforms.from_xyz_rpy(yaw=turn)[:3, :3] * (1, mirror, 1)
    points = (points @ R.T).astype(np.float32)
    boxes = boxes.copy()
    boxes[:, :3] = boxes[:, :3] @ R.T
    boxes[:, 6] = mirror * boxes[:, 6] + turn

    # The ground is a slope plus three waves, which are zero at the origin.
    origin = origin_height(rng)
    slope = rng.normal(0, 0.012, 2)
    wave_vectors = rng.normal(0, (0.03, 0.1, 0.6), (2, 3))
    amplitudes = rng.normal(0, (0.3, 0.08, 0.015))
    phases = rng.uniform(0, 7, 3)
    for rows in (points, boxes):
        angles = (rows[:, :2] @ wave_vectors + phases).astype(np.float32)
        waves = (np.sin(angles) - np.sin(phases)) @ amplitudes
        rows[:, 2] += waves + rows[:, :2] @ slope - origin
    return points, boxes


def targets(
    boxes: np.ndarray, labels: np.ndarray, counts: np.ndarray, config: DetectorConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the heatmap, an Autoware head's 8 box channels, and each cell's weight in those."""
    rows, columns = config.grid
    heat = np.zeros((len(config.class_names), rows, columns), np.float16)
    values = np.zeros((8, rows, columns), np.float16)
    weights = np.zeros((rows, columns), np.float16)
    for box, label, count in zip(boxes, labels, counts, strict=True):
        x, y, z, length, width, height, yaw = box
        centre = (np.array([x, y]) - config.point_cloud_range[:2]) / config.cell_size
        column, row = np.floor(centre).astype(int)
        if not (count and 0 <= row < rows and 0 <= column < columns):
            continue
        ys, xs = np.mgrid[
            max(row - 3, 0) : min(row + 4, rows), max(column - 3, 0) : min(column + 4, columns)
        ]
        spread = 1.0 if width < 1 else 2.0
        blob = np.exp(-((xs - column) ** 2 + (ys - row) ** 2) / spread)
        if count < FEWEST_POINTS:  # what is barely seen is neither demanded nor punished
            heat[label, ys, xs] = np.maximum(heat[label, ys, xs], 0.95 * blob)
            continue
        heat[label, ys, xs] = np.maximum(heat[label, ys, xs], blob)

        # A cell learns the box whose blob is highest there.
        is_own = (blob > weights[ys, xs]) & (blob > 0.1)
        ys, xs = ys[is_own], xs[is_own]
        weights[ys, xs] = blob[is_own]
        values[:2, ys, xs] = centre[0] - xs, centre[1] - ys
        angle = -yaw - math.pi / 2
        shape = z, *np.log([width, length, height]), math.sin(angle), math.cos(angle)
        values[2:, ys, xs] = np.array(shape)[:, None]
    return heat, values, weights
