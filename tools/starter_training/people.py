"""Pedestrians in random poses, and two-wheelers with or without a rider."""

import math

import numpy as np
from numpy.random import Generator

from lidar_detection_py.simulation.shapes import BICYCLE, PEDESTRIAN
from starter_training.layout import CYLINDER, SPHERE
from starter_training.parts import (
    MATT,
    PAINT,
    RUBBER,
    Material,
    Part,
    Shape,
    Vector,
    blob,
    box,
    rod,
    shape,
    wheel,
)

# The lengths are those of someone 1.75 m tall. A street scales them.
_THIGH = 0.44
_SHIN = 0.44
_TRUNK = 0.53  # from the hips to the shoulders
_UPPER_ARM = 0.3
_FOREARM = 0.34  # with the hand


def pedestrian(rng: Generator) -> Shape:
    u = rng.uniform
    girth = u(0.9, 1.45)
    upper_girth = girth * rng.choice([1, u(1, 1.25)])  # in a winter jacket
    is_walking = rng.random() < 0.6
    phase = u(0, 2 * math.pi)
    stride = u(0.25, 0.56) if is_walking else u(0, 0.1)  # the thigh's widest angle
    trousers = _cloth(rng, black_share=0.3)
    jacket = _cloth(rng)

    legs = []
    for side in (-1, 1):
        swing = side * stride * math.sin(phase)
        # The knee bends most as its leg swings forward.
        bend = stride * (0.3 + 1.7 * max(0, side * math.cos(phase + 0.5)) ** 2)
        splay = side * u(-0.03, 0.1)
        hip = np.array([0, side * 0.09, 0])
        knee = hip + _THIGH * _hanging(swing + 0.3 * bend, splay)
        legs.append(np.array([hip, knee, knee + _SHIN * _hanging(swing - 0.7 * bend, splay)]))
    hip_height = 0.06 - min(leg[2, 2] for leg in legs)
    hips = np.array([0, 0, hip_height])
    parts = []
    for leg in legs:
        parts += _leg(*(leg + hips), girth, trousers)

    lean = u(0.2, 0.7) if rng.random() < 0.06 else rng.normal(0.05, 0.06)
    neck = hips - _TRUNK * _hanging(-lean, rng.normal(0, 0.03))
    parts += _trunk(rng, hips, neck, upper_girth, jacket)
    for side in (-1, 1):
        swing = -side * stride * math.sin(phase) * u(0.3, 1.1) + rng.normal(0, 0.08)
        bend = u(1, 2.5) if rng.random() < 0.3 else u(0.1, 0.6)
        if rng.random() < 0.06:  # reaching for a door, or holding a phone
            swing = u(0.4, 1.5)
        spread = u(0.05, 0.25) if rng.random() < 0.75 else u(0.25, 0.55)
        shoulder = neck + np.array([0, side * 0.175 * upper_girth**0.5, -u(0.05, 0.1)])
        elbow = shoulder + _UPPER_ARM * _hanging(swing, side * spread)
        hand = elbow + _FOREARM * _hanging(swing + bend, side * (u(-0.2, 0.2) - spread))
        parts += _arm(shoulder, elbow, hand, upper_girth, jacket)
        if bend < 0.6 and rng.random() < 0.15:  # a bag
            size = u((0.25, 0.1, 0.22), (0.45, 0.2, 0.42))
            parts.append(blob(hand - (0, 0, size[2] / 3), size * 1.15, _cloth(rng)))
    if rng.random() < 0.3:  # a coat or a skirt
        size = 0.33 * girth, 0.41 * girth, u(0.6, 1.1)
        parts.append(blob(hips - (0, 0, 0.08), size, jacket))
    elif rng.random() < 0.3:  # a jacket that hangs straight
        size = 0.25 * upper_girth, 0.36 * upper_girth, u(0.4, 0.7)
        parts.append(box(hips + 0.2 * (neck - hips), size, jacket, kind=CYLINDER))
    if rng.random() < 0.15:  # a bag over the shoulder
        centre = hips + np.array([u(-0.15, 0.1), rng.choice([-0.22, 0.22]) * girth, u(0, 0.25)])
        parts.append(blob(centre, u((0.25, 0.12, 0.25), (0.45, 0.25, 0.45)), _cloth(rng)))
    return shape(parts, PEDESTRIAN)


def cyclist(rng: Generator) -> Shape:
    u = rng.uniform
    if rng.random() < 0.25:
        saddle = u(-0.3, -0.1), 0, u(0.8, 0.92)
        feet = [(u(-0.1, 0.3), side * 0.22, 0.35) for side in (-1, 1)]
        parts = _motorcycle(rng) + _rider(rng, saddle, feet, (0.42, 0.3, 1.05), u(0, 0.5))
    else:
        saddle = -0.24, 0, u(0.92, 1.08)
        crank = u(0, 2 * math.pi)
        pedal = 0.17 * np.array([math.cos(crank), 0, math.sin(crank)])
        feet = [(-0.1, side * 0.13, 0.36) + side * pedal for side in (-1, 1)]
        grip = 0.38, 0.25, u(0.95, 1.15)
        parts = _bicycle(rng) + _rider(rng, saddle, feet, grip, u(0.1, 0.9))
    return shape(parts, BICYCLE)


def parked_cycle(rng: Generator) -> Shape:
    return shape(_motorcycle(rng) if rng.random() < 0.4 else _bicycle(rng), BICYCLE)


def _cloth(rng: Generator, black_share: float = 0.1) -> Material:
    """Return cloth with folds. Black cloth may give no echo, so that a person has no legs."""
    u = rng.uniform
    exponent = u(-2, -1.15) if rng.random() < black_share else u(-1.15, -0.2)
    return Material(reflectivity=10**exponent, depth=u(0.003, 0.018))


def _hanging(forward: float, outward: float) -> np.ndarray:
    """Return the direction of a limb that is swung by these angles from straight down."""
    level = math.cos(outward)
    return np.array([level * math.sin(forward), math.sin(outward), -level * math.cos(forward)])


def _limb(start: np.ndarray, end: np.ndarray, girth: float, cloth: Material) -> list[Part]:
    """Return a limb that is thickest near its start."""
    along = end - start
    bulge = rod(start - 0.25 * along, end - 0.05 * along, girth, cloth, SPHERE)
    return [bulge, rod(start, end, 0.75 * girth, cloth)]


def _leg(
    hip: np.ndarray, knee: np.ndarray, ankle: np.ndarray, girth: float, cloth: Material
) -> list[Part]:
    shoe = blob(np.add(ankle, (0.06, 0, -0.01)), (0.28, 0.11, 0.11), cloth)
    return [*_limb(hip, knee, 0.18 * girth, cloth), *_limb(knee, ankle, 0.135 * girth, cloth), shoe]


def _arm(
    shoulder: np.ndarray, elbow: np.ndarray, hand: np.ndarray, girth: float, cloth: Material
) -> list[Part]:
    return _limb(shoulder, elbow, 0.115 * girth, cloth) + _limb(elbow, hand, 0.095 * girth, cloth)


def _trunk(
    rng: Generator, hips: np.ndarray, neck: np.ndarray, girth: float, cloth: Material
) -> list[Part]:
    """Return the trunk and the head, and at times a rucksack."""
    u = rng.uniform
    spine = neck - hips
    twist = rng.normal(0, 0.15)
    head = neck + 0.2 * spine + (u(0.01, 0.07), 0, 0.07)
    hair = Material(reflectivity=10 ** u(-1.7, -0.3))
    parts = [
        blob(hips + 0.08 * spine, (0.25 * girth, 0.35 * girth, 0.38), cloth),
        blob(hips + 0.42 * spine, (u(0.22, 0.27) * girth, 0.33 * girth, 0.52), cloth, twist),
        blob(hips + 0.7 * spine, (0.25 * girth, 0.36 * girth, 0.4), cloth, twist),
        blob(hips + 0.89 * spine, (0.17 * girth, 0.44 * girth**0.5, 0.18), cloth, twist),
        rod(neck, head, u(0.11, 0.17), cloth),
        blob(head, np.array([0.21, 0.175, 0.24]) * u(0.95, 1.15), hair),
    ]
    if rng.random() < 0.4:  # long hair, a hood or a scarf
        size = u((0.2, 0.2, 0.22), (0.3, 0.3, 0.42))
        parts.append(
            blob(head - (0.04, 0, u(0.03, 0.14)), size, hair if rng.random() < 0.5 else cloth)
        )
    if rng.random() < 0.25:
        size = u((0.16, 0.26, 0.34), (0.3, 0.38, 0.56))
        centre = hips + 0.6 * spine - (0.16 * girth, 0, 0)
        parts.append(box(centre, size, _cloth(rng), kind=rng.choice([SPHERE, CYLINDER])))
    return parts


def _rider(
    rng: Generator, saddle: Vector, feet: list[Vector], left_grip: Vector, lean: float
) -> list[Part]:
    girth = rng.uniform(0.9, 1.3)
    trousers = _cloth(rng)
    jacket = _cloth(rng)
    hips = np.array(saddle)
    neck = hips - _TRUNK * _hanging(-lean, 0)
    parts = _trunk(rng, hips, neck, girth, jacket)
    for side, foot in zip((-1, 1), np.array(feet), strict=True):
        hip = hips + np.array([0, side * 0.1, 0])
        x, _, z = foot - hip
        distance = math.hypot(x, z)
        bend = math.acos(min(1, distance / (_THIGH + _SHIN)))
        knee = hip + _THIGH * _hanging(math.atan2(x, -z) + bend, side * 0.12)
        parts += _leg(hip, knee, foot, girth, trousers)
        shoulder = neck + np.array([0, side * 0.19, -0.05])
        hand = np.multiply(left_grip, (1, side, 1))
        elbow = (shoulder + hand) / 2 + (-0.04, side * 0.04, -0.05)
        parts += _arm(shoulder, elbow, hand, girth, jacket)
    return parts


def _bicycle(rng: Generator) -> list[Part]:
    u = rng.uniform
    base = u(0.5, 0.58)  # half of the wheelbase
    spokes = Material(opacity=u(0.08, 0.35), reflectivity=0.2)
    parts = []
    for x in (-base, base):
        parts.append(wheel(x, 0, 0.66, 0.03, spokes))
        angles = np.linspace(0, 2 * math.pi, 9)
        rim = np.column_stack([x + 0.33 * np.cos(angles), 0 * angles, 0.35 + 0.33 * np.sin(angles)])
        parts += [rod(rim[i], rim[i + 1], 0.05, Material(reflectivity=0.1)) for i in range(8)]
    crank = -0.1, 0, 0.3
    seat = -0.25, 0, 0.92
    stem = 0.36, 0, u(0.92, 1.1)
    rear_hub = -base, 0, 0.35
    tubes = [(crank, seat), (crank, stem), (stem, (base, 0, 0.35)), ((-0.22, 0, 0.75), stem)]
    tubes += [(rear_hub, crank), (rear_hub, seat), ((0.36, -0.29, stem[2]), (0.36, 0.29, stem[2]))]
    parts += [rod(start, end, 0.055) for start, end in tubes]
    parts.append(blob(seat, (0.28, 0.17, 0.09), RUBBER))
    if rng.random() < 0.35:  # a basket or panniers
        parts.append(box((rng.choice([-base, base]), 0, u(0.65, 0.9)), u(0.2, 0.42, 3)))
    return parts


def _motorcycle(rng: Generator) -> list[Part]:
    u = rng.uniform
    base = u(0.62, 0.76)
    diameter = u(0.45, 0.64)
    parts = [wheel(x, 0, diameter, 0.14) for x in (-base, base)]
    parts += [
        blob((-0.1, 0, 0.45), (u(1, 1.4), u(0.35, 0.55), 0.55), MATT),
        blob((-0.4, 0, 0.72), (u(0.9, 1.2), 0.36, 0.3), PAINT),
        blob((0.42, 0, 0.75), (u(0.3, 0.7), u(0.3, 0.55), u(0.5, 0.9)), PAINT),
        rod((base, 0, diameter / 2), (0.4, 0, 1.05), 0.14),
        rod((0.4, -0.36, 1.05), (0.4, 0.36, 1.05), 0.06),
    ]
    if rng.random() < 0.35:  # a top case
        parts.append(box((-base - 0.05, 0, 1.0), (0.38, 0.44, 0.3), PAINT))
    if rng.random() < 0.4:  # a windscreen
        top = u(0.25, 0.4), 0, u(1.25, 1.6)
        parts.append(rod((0.55, 0, 0.8), top, u(0.25, 0.45), Material(u(0.3, 1)), SPHERE))
    parts += [blob((0.36, y, u(1.15, 1.3)), (0.06, 0.15, 0.11)) for y in (-0.32, 0.32)]  # mirrors
    if rng.random() < 0.12:  # under a cover
        parts.append(blob((0, 0, 0.6), (2 * base + 0.6, u(0.5, 0.8), 1.1)))
        parts.append(blob((0.4, 0, 0.8), (0.7, 0.8, u(0.9, 1.2))))
    return parts
