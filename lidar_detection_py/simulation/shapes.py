"""Road users and street furniture of random shape, standing at the origin and facing +x."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from lidar_detection_py.simulation.solids import CYLINDER, ELLIPSOID, solid

CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN = range(5)  # as in DecoderConfig.class_names


class Actor(NamedTuple):
    label: int
    size: tuple[float, float, float]
    solids: np.ndarray


def car(rng: Generator) -> Actor:
    u = rng.uniform
    is_van = rng.random() < 0.2
    if is_van:
        length, width, height = u(4.2, 6.0), u(1.75, 2.05), u(1.75, 2.5)
    else:
        length, width, height = u(3.2, 5.0), u(1.5, 1.95), u(1.3, 1.75)
    floor = u(0.15, 0.3)
    waist = min(height * u(0.52, 0.66), 1.2)  # where the windows start
    hood = length * (u(0.06, 0.2) if is_van else u(0.16, 0.28))
    is_saloon = not is_van and rng.random() < 0.35
    boot = length * (u(0.08, 0.18) if is_saloon else u(0, 0.03))
    cabin_x = (boot - hood) / 2
    cabin_length = length - hood - boot
    rake = min(0.6, (height - waist) * u(0.6, 2.6) / cabin_length)
    slope = (rake * 0.4 if is_van else rake), u(0.08, 0.3)
    paint = rng.beta(0.6, 3)  # its darkness
    nose = u(0.05, 0.25)
    glass = u(0.7, 1) if is_van else u(0.15, 0.9)  # its opacity
    roof = cabin_length * (1 - slope[0]), width * 0.95 * (1 - slope[1]), 0.12
    # The body, its rounded top, the windows, the roof and the seats.
    parts = [
        solid(
            (0, 0, (floor + waist - nose) / 2),
            (length, width, waist - nose - floor),
            taper=(u(0, 0.04), 0),
            chamfer=u(0.05, 0.35),
            darkness=paint,
        ),
        solid(
            (0, 0, waist - nose / 2),
            (length * 0.96, width, nose),
            taper=(u(0.03, 0.2), u(0, 0.1)),
            chamfer=u(0.1, 0.35),
            darkness=paint,
        ),
        solid(
            (cabin_x, 0, (waist + height - 0.05) / 2),
            (cabin_length, width * 0.95, height - 0.05 - waist),
            taper=slope,
            chamfer=u(0.05, 0.3),
            opacity=glass,
            darkness=u(paint, 0.7) if paint < 0.7 else paint,
        ),
        solid((cabin_x, 0, height - 0.06), roof, taper=(0.15, 0.15), darkness=paint),
        solid(
            (cabin_x, 0, waist + 0.12),
            (cabin_length * 0.5, width * 0.7, 0.4),
            opacity=0.6,
            depth=0.4,
        ),
    ]
    return Actor(CAR, (length, width, height), np.array(parts + _wheels(length, width, 0.64)))


def truck(rng: Generator) -> Actor:
    u = rng.uniform
    length, width, height = u(6, 12), u(2.2, 2.6), u(2.7, 3.9)
    cab = u(1.6, 2.2)  # its length
    cab_top = height * u(0.7, 1)
    load_top = height if rng.random() < 0.8 else u(1.5, 2.2)
    parts = [
        solid(
            ((length - cab) / 2, 0, (cab_top + 0.4) / 2),
            (cab, width * 0.95, cab_top - 0.4),
            taper=(0.2, 0.05),
        ),
        solid((-cab / 2 - 0.1, 0, (load_top + 1) / 2), (length - cab - 0.2, width, load_top - 1)),
        solid((0, 0, 0.75), (length * 0.95, width * 0.6, 0.5)),
    ]
    size = length, width, max(cab_top, load_top)
    return Actor(TRUCK, size, np.array(parts + _wheels(length, width, 1.0)))


def bus(rng: Generator) -> Actor:
    length, width, height = rng.uniform(9, 13), rng.uniform(2.4, 2.6), rng.uniform(2.9, 3.5)
    parts = [
        solid((0, 0, 0.85), (length, width, 1.1), chamfer=0.04),
        solid((0, 0, 1.95), (length, width, 1.1), chamfer=0.04, opacity=rng.uniform(0.4, 0.9)),
        solid((0, 0, (height + 2.5) / 2), (length, width, height - 2.5), taper=(0.03, 0.1)),
    ]
    return Actor(BUS, (length, width, height), np.array(parts + _wheels(length, width, 1.0)))


def pedestrian(rng: Generator) -> Actor:
    height = rng.uniform(1.45, 1.95)
    stride = rng.uniform(0, 0.25)
    girth = rng.uniform(0.85, 1.25)
    legs = [
        solid((side * stride, side * 0.1, height / 4), (0.17, 0.17, height / 2), CYLINDER)
        for side in (-1, 1)
    ]
    parts = legs + _upper_body(0, height, girth)
    return Actor(PEDESTRIAN, (0.5 + 2 * stride, 0.6 * girth, height), np.array(parts))


def cyclist(rng: Generator) -> Actor:
    length, height = rng.uniform(1.6, 1.9), rng.uniform(1.6, 1.85)
    parts = [
        solid((end * (length - 0.7) / 2, 0, 0.35), (0.7, 0.08, 0.7), ELLIPSOID, opacity=0.5)
        for end in (-1, 1)
    ]
    parts += [
        solid((0, 0, 0.65), (0.35, 0.4, 0.8), CYLINDER, opacity=0.8),
        solid((0.3, 0, 1.1), (0.5, 0.55, 0.15), opacity=0.5),
    ]
    return Actor(BICYCLE, (length, 0.6, height), np.array(parts + _upper_body(-0.1, height, 1)))


def tree(rng: Generator) -> np.ndarray:
    trunk = rng.uniform(2, 4)
    crown = rng.uniform(2, 6)
    girth = rng.uniform(0.15, 0.6)
    return np.array(
        [
            solid((0, 0, trunk / 2 + 0.5), (girth, girth, trunk + 1), CYLINDER),
            solid((0, 0, trunk + crown / 2), (crown, crown, crown), ELLIPSOID, depth=0.6),
        ]
    )


def pole(rng: Generator) -> np.ndarray:
    height = rng.uniform(2.2, 7)
    girth = rng.uniform(0.06, 0.25)
    sign = rng.uniform((0.05, 0.3, 0.3), (0.3, 1, 0.9))
    return np.array(
        [
            solid((0, 0, height / 2), (girth, girth, height), CYLINDER),
            solid((0, 0, height), tuple(sign)),
        ]
    )


def bush(rng: Generator) -> np.ndarray:
    sizes = rng.uniform((0.6, 0.6, 0.6), (3.5, 2.5, 3), (rng.integers(1, 4), 3))
    depth = rng.uniform(0.05, 0.4)
    return np.array(
        [
            solid((*rng.normal(0, 0.5, 2), size[2] / 4), tuple(size), ELLIPSOID, depth=depth)
            for size in sizes
        ]
    )


def building(rng: Generator, length: float, width: float) -> np.ndarray:
    height = rng.uniform(4, 14)
    parts = [solid((0, 0, height / 2), (length, width, height))]
    for _ in range(rng.integers(4)):  # porches and bays
        x = rng.uniform(-0.4, 0.4) * length
        top = rng.uniform(2, height)
        parts.append(solid((x, 0, top / 2), (rng.uniform(1, 4), width + rng.uniform(0.6, 2), top)))
    return np.array(parts)


def _wheels(length: float, width: float, diameter: float) -> list[list[float]]:
    return [
        solid(
            (x * length, y * (width / 2 - 0.12), diameter / 2),
            (diameter * 0.8, 0.22, diameter),
            darkness=0.3,
        )
        for x in (-0.3, 0.31)
        for y in (-1, 1)
    ]


def _upper_body(x: float, height: float, girth: float) -> list[list[float]]:
    return [
        solid((x, 0, height * 0.66), (0.32 * girth, 0.54 * girth, height * 0.46), ELLIPSOID),
        solid((x, 0, height - 0.12), (0.2, 0.18, 0.25), ELLIPSOID),
    ]
