"""Random streets, seen by random lidars, with the targets that a CenterPoint head learns."""

import math

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DetectorConfig
from lidar_detection_py.simulation import Lidar, shapes
from lidar_detection_py.simulation.solids import CYLINDER, ELLIPSOID, placed, solid

FEWEST_POINTS = 5  # on an object that must be found
VEHICLES = [shapes.car] * 22 + [shapes.truck, shapes.truck, shapes.bus]


def clutter(rng: np.random.Generator) -> np.ndarray:
    """Return something that is no road user, though it may be about the size of one."""
    u, kind = rng.uniform, rng.integers(11)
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


def street(rng: np.random.Generator) -> tuple[list[np.ndarray], list[tuple]]:
    """Return the scenery, and road users with their x, y and yaw, along a road in x."""
    u, scenery, actors = rng.uniform, [], []
    edges = u(2.5, 10, 2)
    for side, edge in zip((-1, 1), edges, strict=True):
        walk, kerb = u(1.5, 5), u(0.03, 0.18)
        parts = [solid((0, side * (edge + 2.2 + walk / 2), kerb / 2), (130, walk, kerb))]
        line = edge + 2.2 + walk
        if rng.random() < 0.2:  # a guard rail
            parts.append(solid((0, side * (edge + 2.3), 0.6), (130, 0.15, u(0.25, 0.8))))
        for _ in range(rng.poisson(1)):  # banks and rough grass
            size = u((10, 5, 0.4), (70, 16, 6))
            centre = u(-50, 50), side * (line + size[1] / 2), 0
            parts.append(solid(centre, size, ELLIPSOID, depth=u(0, 0.3)))
        scenery.append(np.array(parts))
        x, gap = -60.0, rng.choice([2, 10, 60])
        while x < 60:
            length, width = u(6, 25), u(6, 14)
            y = side * (line + width / 2 + rng.exponential(4))
            scenery.append(
                placed(shapes.building(rng, length, width), x + length / 2, y, u(-0.1, 0.1))
            )
            x += length + rng.exponential(gap)
        for _ in range(rng.integers(5, 70)):
            yaw = rng.choice([0, math.pi / 2, u(0, math.pi)])
            y = side * (edge + 2.4 + rng.exponential(7))
            scenery.append(placed(clutter(rng), u(-52, 52), y, yaw))

        x, gap, angle = -55.0, rng.choice([0.7, 4, 15, 60]), rng.choice([0, 0, 0, 1.57, 0.9])
        while (x := x + 0.4 + rng.exponential(gap)) < 55:  # parked
            actor = VEHICLES[rng.integers(len(VEHICLES))](rng)
            room = actor.size[0] if angle == 0 else actor.size[1] * 1.3
            y = side * (edge + u(0.6, 1.6) + 1.5 * math.sin(angle))
            actors.append(
                (actor, x + room / 2, y, angle + rng.normal(0, 0.05) + math.pi * rng.integers(2))
            )
            x += room
        for _ in range(rng.poisson(4)):
            y = side * (edge + u(-1, 2.2 + walk))
            maker = shapes.pedestrian if rng.random() < 0.7 else shapes.cyclist
            actors.append((maker(rng), rng.normal(0, 20), y, u(-math.pi, math.pi)))
    for _ in range(rng.integers(16)):
        on_road = rng.random() < 0.6
        y = u(-edges[0] + 1, edges[1] - 1) if on_road else rng.normal(0, 20)
        yaw = rng.normal(0, 0.1) + math.pi * rng.integers(2) if on_road else u(-math.pi, math.pi)
        actors.append((VEHICLES[rng.integers(len(VEHICLES))](rng), u(-50, 50), y, yaw))
    return scenery, actors


def scan(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return points over ground at z = 0, and each road user's box, label and point count."""
    u, (scenery, actors) = rng.uniform, street(rng)
    boxes = np.array(
        [(0, 0, 1, 5, 2.2, 2, 0)] + [(x, y, a.size[2] / 2, *a.size, yaw) for a, x, y, yaw in actors]
    )
    kept = ops.nms_rotated(boxes, -np.arange(len(boxes)), 0)[1:]  # the first is our own vehicle
    actors, boxes = [actors[i - 1] for i in kept], boxes[kept]
    fixed = np.concatenate(scenery)
    blocks = (ops.overlap_bev(fixed[:, :7], boxes) > 0.2).any(axis=1) if len(boxes) else False
    low = fixed[:, 2] - fixed[:, 5] / 2 < 1.5
    parts = [fixed[~(blocks & low & (fixed[:, 5] > 0.2))]]
    parts += [placed(actor.solids, *pose) for actor, *pose in actors]

    beams = rng.choice([16, 32, 40, 64, 80, 128], p=[0.06, 0.16, 0.1, 0.43, 0.15, 0.1])
    view = 360 if rng.random() < 0.6 else u(70, 180)
    lidar = Lidar(
        beams=beams,
        columns=int(u(700, min(2100, 130_000 / beams)) * view / 360),
        elevations=(u(-28, -15), rng.choice([u(1, 4), u(4, 16)])),
        view=view,
        reach=72,
        noise=u(0.005, 0.04),
        dropped=rng.beta(1, 10),
    )
    height, heading = u(1.2, 2.4), u(-math.pi, math.pi) * (rng.random() < 0.5)
    T = transforms.from_xyz_rpy(0, 0, height, *rng.normal(0, 0.01, 2), heading)
    seen = lidar.scan(np.concatenate(parts), T, rng)
    points = transforms.apply(T, seen.points)
    # Asphalt returns little at a grazing angle.
    lost = (seen.hits < 0) & (np.hypot(*points[:, :2].T) * u(0.5, 1.5, len(points)) > u(25, 120))
    own_body = rng.normal(
        (0, 0, height - 0.6), (1.2, 0.6, 0.2), (rng.integers(2) * rng.integers(60), 3)
    )
    points = np.vstack([points[~lost], own_body])
    points += rng.standard_normal(points.shape, np.float32) * u(0, 0.02)
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    counts = np.bincount(owners[seen.hits[seen.hits >= 0]], minlength=len(parts))[1:]
    return points, boxes, np.array([actor.label for actor, *_ in actors], int), counts


def vary(
    rng: np.random.Generator, points: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mirror and turn a scene, bend its ground, and put the origin anywhere up to the sensor."""
    turn, mirror = rng.uniform(-math.pi, math.pi), rng.choice([-1, 1])
    R = transforms.from_xyz_rpy(yaw=turn)[:3, :3] * (1, mirror, 1)
    points, boxes = (points @ R.T).astype(np.float32), boxes.copy()
    boxes[:, :3], boxes[:, 6] = boxes[:, :3] @ R.T, mirror * boxes[:, 6] + turn
    origin = (
        0
        if rng.random() < 0.3
        else rng.uniform(0, 2.4)
        if rng.random() < 0.3
        else rng.uniform(1.4, 2.2)
    )
    slope, waves = rng.normal(0, 0.012, 2), rng.normal(0, (0.03, 0.1, 0.6), (2, 3))
    heights, phases = rng.normal(0, (0.3, 0.08, 0.015)), rng.uniform(0, 7, 3)
    for rows in (points, boxes):
        ground = (
            np.sin((rows[:, :2] @ waves + phases).astype(np.float32)) - np.sin(phases)
        ) @ heights
        rows[:, 2] += ground + rows[:, :2] @ slope - origin
    return points, boxes


def targets(
    boxes: np.ndarray, labels: np.ndarray, counts: np.ndarray, config: DetectorConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the heatmap, an Autoware head's 8 box channels, and each cell's weight in those."""
    rows, columns = config.grid
    heat = np.zeros((len(config.class_names), rows, columns), np.float16)
    values, weights = (
        np.zeros((8, rows, columns), np.float16),
        np.zeros((rows, columns), np.float16),
    )
    for (x, y, z, length, width, height, yaw), label, count in zip(
        boxes, labels, counts, strict=True
    ):
        at = (np.array([x, y]) - config.point_cloud_range[:2]) / config.cell_size
        column, row = np.floor(at).astype(int)
        if not (count and 0 <= row < rows and 0 <= column < columns):
            continue
        ys, xs = np.mgrid[
            max(row - 3, 0) : min(row + 4, rows), max(column - 3, 0) : min(column + 4, columns)
        ]
        blob = np.exp(-((xs - column) ** 2 + (ys - row) ** 2) / (1.0 if width < 1 else 2.0))
        # What is barely seen is neither demanded nor punished.
        heat[label, ys, xs] = np.maximum(
            heat[label, ys, xs], blob * (1 if count >= FEWEST_POINTS else 0.95)
        )
        own = (blob > weights[ys, xs]) & (blob > 0.1) & (count >= FEWEST_POINTS)
        ys, xs, angle = ys[own], xs[own], -yaw - math.pi / 2
        weights[ys, xs], values[:2, ys, xs] = blob[own], (at[0] - xs, at[1] - ys)
        shape = z, *np.log([width, length, height]), math.sin(angle), math.cos(angle)
        values[2:, ys, xs] = np.array(shape)[:, None]
    return heat, values, weights
