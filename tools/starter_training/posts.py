"""Slim scenery, which is most easily taken for a person."""

import numpy as np
from numpy.random import Generator

from starter_training.layout import BOX, CYLINDER, SPHERE
from starter_training.parts import MATT, REFLECTOR, Part, Shape, blob, box, post, rod, shape
from starter_training.scenery import clumps, foliage, tapered


def pole(rng: Generator) -> Shape:
    """Return a lamp, a sign or a traffic light."""
    u = rng.uniform
    height = u(1.2, 3) if rng.random() < 0.5 else u(3, 8)
    girth = u(0.05, 0.13) if height < 3 else u(0.08, 0.35)
    parts = [post(0, 0, girth, height)]
    for _ in range(rng.integers(3)):
        size = u(0.03, 0.06) if rng.random() < 0.7 else u(0.2, 0.4), *u(0.25, 0.9, 2)
        centre = girth / 2, rng.normal(0, 0.1), min(height, u(1.2, 4)) - size[2] / 3
        kind = rng.choice([BOX, SPHERE])
        parts.append(box(centre, size, REFLECTOR, rng.choice([0, u(0, 3)]), kind))
    if rng.random() < 0.2:  # a litter bin or a switch box
        parts.append(box((0.2, 0, u(0.7, 1.2)), u(0.2, 0.55, 3), kind=rng.choice([BOX, CYLINDER])))
    if rng.random() < 0.25:
        parts.append(post(0, 0, girth * u(1.3, 2.2), u(0.4, 1.4)))
    return shape(parts)


def bollard(rng: Generator) -> Shape:
    """Return a bollard, a hydrant, a parking meter, a marker or a cone."""
    u = rng.uniform
    height = u(0.5, 1.5)
    girth = u(0.07, 0.35)
    kind = rng.integers(4)
    if kind == 0:
        return shape(tapered((0.35, 0.35), (0.05, 0.05), u(0.45, 1)))
    parts = [post(0, 0, girth, height)]
    if kind == 1:
        parts.append(blob((0, 0, height), u(0.15, 0.42, 3)))
    if kind == 2:
        parts.append(box((0, 0, height - 0.2), u((0.05, 0.15, 0.3), (0.3, 0.4, 0.9)), REFLECTOR))
    return shape(parts)


def upright(rng: Generator) -> Shape:
    """Return something of about a person's size that stands alone."""
    makers = [_beacon, _pillar, _trunk, _signpost, _meter, _machine, _hydrant, _shrub, _parasol]
    shares = np.array([4, 4, 4, 4, 3, 2, 1, 2, 1])
    parts = makers[rng.choice(len(makers), p=shares / shares.sum())](rng)
    if rng.random() < 0.3:  # a foot or a tuft of grass
        parts.append(blob((0, 0, 0), rng.uniform((0.3, 0.3, 0.2), (0.9, 0.9, 0.7))))
    return shape(parts)


def hanging(rng: Generator) -> Shape:
    """Return something at the height of a head: a low branch, a basket, a lamp or a mirror."""
    u = rng.uniform
    centre = 0, 0, u(1.3, 2.6)
    size = u((0.1, 0.2, 0.2), (0.6, 0.7, 0.8))
    if rng.random() < 0.5:
        return shape(clumps(rng, centre, 1.6 * size, foliage(rng, u(0.05, 0.5))))
    return shape([box(centre, size, kind=rng.choice([BOX, CYLINDER]))])


def _beacon(rng: Generator) -> list[Part]:
    """Return a striped board or drum, as at roadworks or on a traffic island."""
    u = rng.uniform
    width, bottom, height = u((0.18, 0, 0.7), (0.45, 0.5, 1.4))
    top = bottom + height
    centre = 0, 0, bottom + height / 2
    parts = [post(0, 0, 0.06, top)]
    if rng.random() < 0.7:
        parts.append(box(centre, (u(0.03, 0.12), width, height), REFLECTOR))
    else:
        parts.append(box(centre, (width, width, height), REFLECTOR, kind=CYLINDER))
    if rng.random() < 0.5:  # a lamp or a round sign
        parts.append(_disc(top + 0.12, u(0.2, 0.65), u(0.02, 0.12)))
    return parts


def _pillar(rng: Generator) -> list[Part]:
    """Return a marker post, a stump or a gatepost."""
    u = rng.uniform
    size = np.array([*u(0.12, 0.5, 2), u(0.8, 2.2)])
    kind = rng.choice([BOX, CYLINDER])
    if kind == CYLINDER:
        size[1] = size[0]
    material = REFLECTOR if rng.random() < 0.3 else MATT
    parts = [box((0, 0, size[2] / 2), size, material, kind=kind)]
    if rng.random() < 0.3:  # a cap
        cap = *size[:2] * u(0.6, 1.3), u(0.08, 0.3)
        parts.append(box((0, 0, size[2]), cap, kind=rng.choice([kind, SPHERE])))
    return parts


def _trunk(rng: Generator) -> list[Part]:
    """Return a crooked trunk or a mast, whose top a lidar may not see."""
    u = rng.uniform
    girth = u(0.12, 0.55)
    bark = MATT._replace(depth=u(0, 0.018))
    bend = np.array([*rng.normal(0, 0.08, 2), u(0.7, 1.8)])
    parts = [rod((0, 0, -0.1), bend, girth, bark), blob(bend, [girth] * 3, bark)]
    for _ in range(rng.choice([1, 2, 3], p=(0.7, 0.2, 0.1))):
        top = bend + u(1, 4) * np.array([*rng.normal(0, 0.12, 2), 1])
        parts.append(rod(bend, top, girth * u(0.6, 1), bark))
    return parts


def _signpost(rng: Generator) -> list[Part]:
    """Return a post with signs and boxes at the height of a chest or a head."""
    u = rng.uniform
    parts = [post(0, 0, u(0.05, 0.28), u(1.3, 4.5))]
    for _ in range(rng.integers(1, 3)):
        height = u(0.7, 2)
        if rng.random() < 0.25:
            parts.append(_disc(height, u(0.3, 0.75), 0.03))
            continue
        is_sign = rng.random() < 0.5
        size = 0.03 if is_sign else u(0.15, 0.4), *u(0.22, 0.75, 2)
        centre = u(0, 0.2), rng.normal(0, 0.06), height
        kind = BOX if is_sign else rng.choice([BOX, CYLINDER])
        parts.append(box(centre, size, REFLECTOR if is_sign else MATT, kind=kind))
    return parts


def _meter(rng: Generator) -> list[Part]:
    """Return a parking meter with one head or two, or a letter box on a post."""
    u = rng.uniform
    height = u(1.1, 1.7)
    size = u((0.12, 0.16, 0.25), (0.35, 0.35, 0.6))
    parts = [post(0, 0, u(0.06, 0.16), height - size[2] / 2)]
    kind = rng.choice([BOX, CYLINDER])
    offsets = [0] if rng.random() < 0.6 else [-0.55 * size[1], 0.55 * size[1]]
    for y in offsets:
        parts.append(box((0, y, height - size[2] / 2), size, kind=kind))
        parts.append(blob((0, y, height), (*size[:2], 0.2)))
    return parts


def _machine(rng: Generator) -> list[Part]:
    """Return a ticket machine, a pump or a charger."""
    u = rng.uniform
    size = u((0.2, 0.28, 0.5), (0.5, 0.6, 1.2))
    height = u(1.25, 2)
    kind = rng.choice([BOX, CYLINDER], p=(0.75, 0.25))
    parts = [box((0, 0, height - size[2] / 2), size, kind=kind)]
    parts.append(box((0, 0, height / 2), (*size[:2] * u(0.3, 1), height), kind=kind))
    if rng.random() < 0.4:  # a solar panel or a sign
        parts.append(post(0, 0, 0.05, height + 0.2))
        parts.append(box((0, 0, height + 0.2), u((0.05, 0.25, 0.05), (0.4, 0.45, 0.35))))
    return parts


def _hydrant(rng: Generator) -> list[Part]:
    u = rng.uniform
    girth = u(0.16, 0.3)
    height = u(0.6, 1.1)
    outlets = rod((0, -girth, 0.7 * height), (0, girth, 0.7 * height), 0.13)
    return [post(0, 0, girth, height), blob((0, 0, height), [1.15 * girth] * 3), outlets]


def _shrub(rng: Generator) -> list[Part]:
    """Return a clipped shrub or a sapling."""
    u = rng.uniform
    size = u((0.4, 0.4, 0.6), (1, 1, 1.8))
    middle = max(size[2], u(1.1, 2.5)) - size[2] / 2
    leaves = foliage(rng, u(0.08, 0.4))
    parts = [post(0, 0, u(0.04, 0.12), middle), *clumps(rng, (0, 0, middle), size, leaves)]
    if rng.random() < 0.4:
        parts.append(blob((0, 0, middle), size, leaves))
    return parts


def _parasol(rng: Generator) -> list[Part]:
    """Return a folded parasol or a banner."""
    u = rng.uniform
    height = u(2, 3.2)
    size = *u(0.08, 0.5, 2), u(1.2, 2)
    return [post(0, 0, 0.05, height), blob((0, 0, height - size[2] / 2), size)]


def _disc(height: float, diameter: float, thickness: float) -> Part:
    """Return a round sign that faces along x."""
    return rod((0.04, 0, height), (0.04 + thickness, 0, height), diameter, REFLECTOR)
