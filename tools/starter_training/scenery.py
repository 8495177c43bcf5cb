"""What stands by a road and is no road user, though much of it has the size of one."""

import math

import numpy as np
from numpy.random import Generator

from starter_training.layout import BOX, CYLINDER, SPHERE
from starter_training.parts import (
    MATT,
    Material,
    Part,
    Shape,
    Vector,
    blob,
    box,
    post,
    rod,
    shape,
    skin,
    wheel,
)


def tree(rng: Generator) -> Shape:
    u = rng.uniform
    is_young = rng.random() < 0.35
    girth = u(0.06, 0.22) if is_young else u(0.2, 0.8)
    crown = u(0.8, 2.8) if is_young else u(2.5, 8)
    fork = np.array([*rng.normal(0, 0.15, 2), u(1.2, 2.6) if is_young else u(1.6, 4)])
    parts = [rod((0, 0, -0.1), fork, girth)]
    for _ in range(rng.integers(2, 6)):
        tip = fork + crown * u((-0.35, -0.35, 0.2), (0.35, 0.35, 0.7))
        parts.append(rod(fork, tip, girth * u(0.3, 0.7)))
    leaves = foliage(rng, u(0.2, 2))
    parts += clumps(rng, fork + np.array([0, 0, crown * 0.42]), (crown, crown, crown), leaves)
    if is_young and rng.random() < 0.4:  # stakes
        parts += [post(*rng.normal(0, 0.25, 2), 0.08, u(1.2, 2)) for _ in range(3)]
    if rng.random() < 0.2:  # shoots or ivy
        size = u((0.4, 0.4, 0.6), (1.2, 1.2, 2.4))
        parts += clumps(rng, (0, 0, size[2] / 2), size, foliage(rng, 0.2))
    return shape(parts)


def bush(rng: Generator) -> Shape:
    u = rng.uniform
    kind = rng.integers(4)
    if kind == 0:  # as slim and tall as a person
        size = u((0.4, 0.4, 0.9), (1.1, 1.1, 2.6))
    elif kind == 1:  # as large as a car
        size = u((2.5, 1.3, 0.9), (5, 2.4, 2.2))
    else:
        size = u((0.5, 0.5, 0.4), (3, 2.5, 3))
    leaves = foliage(rng, 10 ** u(-1.4, -0.2))
    centre = 0, 0, size[2] * u(0.3, 0.5)
    parts = clumps(rng, centre, size, leaves)
    if rng.random() < 0.5:
        parts.append(blob(centre, size * u(0.7, 1), leaves))
    if kind == 0 and rng.random() < 0.3:  # a pot
        parts.append(post(0, 0, u(0.35, 0.7), u(0.3, 0.7)))
    return shape(parts)


def weeds(rng: Generator) -> Shape:
    u = rng.uniform
    parts = []
    for _ in range(rng.integers(6, 24)):
        size = *u(0.2, 1.8, 2), 2 * (0.1 + rng.exponential(0.3))
        parts.append(blob((*rng.normal(0, 1.6, 2), 0), size, foliage(rng, u(0.1, 1))))
    return shape(parts)


def furniture(rng: Generator) -> Shape:
    """Return something that is put on a pavement."""
    u = rng.uniform
    kind = rng.integers(8)
    if kind == 0:  # wheeled bins
        size = u((0.45, 0.5, 0.9), (0.8, 0.75, 1.25))
        centres = [
            (i * (size[0] + 0.08), u(0, 0.2), size[2] / 2) for i in range(rng.integers(1, 5))
        ]
        return shape([box(centre, size, yaw=rng.normal(0, 0.1)) for centre in centres])
    if kind == 1:  # a cabinet, a ticket machine or a gatepost
        size = u((0.3, 0.25, 0.7), (1.3, 0.7, 2.3))
        return shape([box((0, 0, size[2] / 2), size)])
    if kind == 2:  # a barrel or a column
        return shape([post(0, 0, u(0.35, 1.2), rng.choice([u(0.7, 1.3), u(1.3, 4)]))])
    if kind == 3:  # a bench or a table
        length, width, height = u((0.5, 0.4, 0.4), (2.2, 0.9, 0.8))
        parts = [box((0, 0, height), (length, width, 0.07))]
        parts += [box((x * length, 0, height / 2), (0.07, width, height)) for x in (-0.4, 0.4)]
        parts.append(box((0, width / 2, height + 0.25), (length, 0.06, u(0.05, 0.5))))
        return shape(parts)
    if kind == 4:  # a board on legs
        width, bottom, height = u((0.5, 0.1, 0.5), (2.5, 1.4, 1.6))
        parts = [post(x * width, 0, 0.07, bottom + height) for x in (-0.45, 0.45)]
        return shape([*parts, box((0, 0, bottom + height / 2), (width, u(0.04, 0.25), height))])
    if kind == 5:  # a folding sign
        width = u(0.5, 0.9)
        return shape(tapered((width, u(0.4, 0.7)), (width, 0.04), u(0.8, 1.4)))
    # Anything else, as a heap of random solids.
    extent = u((0.3, 0.3, 0.6), (1.6, 1.2, 2.2))
    parts = []
    for _ in range(rng.integers(2, 8)):
        centre = extent * u((-0.4, -0.4, 0.1), (0.4, 0.4, 0.9))
        if rng.random() < 0.4:
            parts.append(rod((*centre[:2], 0), centre + rng.normal(0, 0.2, 3), u(0.04, 0.12)))
        else:
            size = extent * u(0.1, 0.8, 3)
            parts.append(box(centre, size, yaw=u(0, 3), kind=rng.choice([BOX, BOX, CYLINDER])))
    return shape(parts)


def luggage(rng: Generator) -> Shape:
    """Return what a person pushes, pulls or leads: a pram, a suitcase or a dog."""
    u = rng.uniform
    kind = rng.integers(3)
    if kind == 0:
        parts = [blob((0, 0, 0.65), u((0.6, 0.4, 0.4), (0.9, 0.55, 0.8)))]
        parts += [rod((0.35, y, 0.1), (-0.45, y, 1.03), 0.04) for y in (-0.22, 0.22)]
        parts += [wheel(x, y, 0.24, 0.05) for x in (-0.3, 0.3) for y in (-0.25, 0.25)]
    elif kind == 1:
        size = u((0.22, 0.35, 0.5), (0.35, 0.5, 0.8))
        parts = [box((0, 0, size[2] / 2), size), rod((0, 0, size[2]), (0.25, 0, 0.95), 0.04)]
    else:
        back = u(0.25, 0.6)
        parts = [blob((0, 0, back), (1.5 * back, 0.25, 0.3))]
        parts.append(blob((0.8 * back, 0, 1.3 * back), (0.25, 0.16, 0.2)))
        parts += [post(x * back, y, 0.06, back) for x in (-0.5, 0.5) for y in (-0.07, 0.07)]
    return shape(parts)


def bulky(rng: Generator) -> Shape:
    """Return something of about a vehicle's size."""
    u = rng.uniform
    kind = rng.integers(6)
    length, width, height = u((1.5, 1, 0.8), (6, 2.6, 2.8))
    if kind == 0:  # a skip, or a heap
        flare = rng.choice([u(1, 1.3), u(0.2, 0.8)])
        return shape(tapered((length, width), (length * flare, width * flare), height * 0.7))
    if kind == 1:  # a shelter
        glass = Material(opacity=u(0.05, 0.9))
        parts = [box((0, 0, 2.4), (length, width, 0.15)), box((0, 0, 0.45), (length / 2, 0.4, 0.1))]
        parts.append(box((0, width / 2, 1.3), (length, 0.04, 2.1), glass))
        parts.append(box((length / 2, 0, 1.3), (0.12, width, 2.1)))
        parts += [post(x * length, y * width, 0.1, 2.4) for x in (-0.5, 0.5) for y in (-0.5, 0.5)]
        return shape(parts)
    if kind == 2:  # steps
        tops = np.arange(0.17, height * 0.7, 0.17)
        return shape([box((0, -top, top / 2), (length, 3.5 - top, top)) for top in tops])
    if kind == 3:  # rocks or stacked goods
        solid = rng.choice([BOX, SPHERE])
        sizes = u(0.3, 1, (rng.integers(2, 7), 3)) * (length / 2, width, height)
        return shape(
            [box((u(0, length), u(0, 0.6), size[2] * 0.4), size, kind=solid) for size in sizes]
        )
    parts = [box((0, 0, height / 2), (length, width, height))]  # a shed or a planter
    if kind == 4:
        parts = [box((0, 0, 0.3), (length, width, 0.6))]
        parts += clumps(rng, (0, 0, 0.8), (length, width, height / 2), foliage(rng, 0.2))
    return shape(parts)


def boundary(rng: Generator) -> Shape:
    """Return a length of wall, hedge, fence or guard rail."""
    u = rng.uniform
    length = u(2, 14)
    height = u(0.5, 2.2)
    kind = rng.integers(5)
    posts = np.linspace(-length / 2, length / 2, 2 + int(length / u(1.5, 3.5)))
    if kind == 0:
        parts = [box((0, 0, height / 2), (length, u(0.15, 0.5), height))]
        if rng.random() < 0.5:
            size = 0.45, 0.55, height + u(0.1, 0.8)
            parts += [box((x, 0, size[2] / 2), size) for x in posts]
    elif kind == 1:
        size = length, u(0.5, 1.8), height
        leaves = foliage(rng, u(0.04, 0.3))
        parts = [box((0, 0, height / 2), size, leaves)]
        parts += clumps(rng, (0, 0, height * 0.6), size, leaves)
    elif kind == 2:
        girth = rng.choice([u(0.05, 0.12), u(0.2, 0.45)], p=(0.7, 0.3))
        parts = [box((x, 0, height / 2), (girth, girth, height + 0.1)) for x in posts]
        parts.append(box((0, 0, height / 2), (length, 0.04, height), Material(u(0.05, 0.8))))
        parts.append(box((0, 0, 0), (length, 0.25, u(0.1, 1.4))))
    elif kind == 3:
        height = u(0.8, 1.2)
        parts = [post(x, 0, 0.06, height) for x in posts]
        rails = np.linspace(height, 0.2, rng.integers(1, 4))
        parts += [box((0, 0, z), (length, 0.05, u(0.05, 0.2))) for z in rails]
    else:
        parts = [post(x, 0.1, 0.11, 0.7) for x in posts]
        parts.append(box((0, 0, 0.6), (length, 0.1, 0.32)))
    return shape(parts)


def building(rng: Generator) -> Shape:
    """Return a building whose two long fronts have piers, windows and doors."""
    u = rng.uniform
    length, width, height = u((6, 6, 3), (24, 12, 9))
    recess = rng.choice([u(0.1, 0.4), u(0.5, 3)])
    recess = min(recess, width / 3)
    inside = Material(reflectivity=10 ** u(-2.5, -0.4))
    parts = [box((0, 0, height / 2), (length - 0.2, width - 2 * recess, height), inside)]
    lintel = u(2, 2.8)
    parts.append(box((0, 0, (lintel + height) / 2), (length, width, height - lintel)))
    parts += [box((x * length, 0, height / 2), (0.3, width, height)) for x in (-0.5, 0.5)]
    piers = np.linspace(-length / 2, length / 2, 2 + int(length / u(2, 5)))
    pier = u(0.25, 1.8), u(0.2, 0.6), lintel
    for side in (-1, 1):
        y = side * (width - pier[1]) / 2
        parts += [box((x, y + side * 0.03, lintel / 2), pier) for x in piers]
        if rng.random() < 0.7:
            parts.append(box((0, y, 0), (length, pier[1], 2 * u(0.3, 1.3))))
        if rng.random() < 0.5:
            parts.append(box((0, y, lintel / 2), (length, 0.03, lintel), Material(u(0.05, 1))))
        for _ in range(rng.integers(4)):  # porches, pipes, awnings and signs
            size = u((0.1, 0.2, 0.3), (3, 1.6, 3)) * rng.choice([0.3, 1])
            centre = u(-0.5, 0.5) * length, y, rng.choice([size[2] / 2, u(1, 3.5)])
            parts.append(box(centre, size))
        if recess > 0.8:  # goods, shelves and lamps behind the windows
            for _ in range(rng.integers(12)):
                size = u(0.15, (0.9, 0.6, 1.9))
                bottom = rng.choice([0, u(0, 2)])
                centre = u(-0.5, 0.5) * length, y - side * u(0.3, recess), bottom + size[2] / 2
                parts.append(box(centre, size, kind=rng.choice([BOX, BOX, CYLINDER])))
    return shape(parts)


def overhead(rng: Generator) -> Shape:
    """Return something that people walk under: an awning, a balcony, a sign or a branch."""
    u = rng.uniform
    kind = rng.integers(4)
    clearance = u(2.05, 3.3)
    if kind == 0:  # a roof that slopes, with a valance
        length, width, rise = u((1.5, 0.8, 0.1), (8, 3, 0.9))
        levels = [(width, clearance), (width, clearance + 0.2), (0.1, clearance + 0.2 + rise)]
        corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2
        rings = [np.column_stack([corners * (length, y), np.full(4, z)]) for y, z in levels]
        return shape(skin(np.array(rings), MATT))
    if kind == 1:
        size = u((0.05, 0.5, 0.2), (rng.choice([0.3, 5]), 2, 1.2))
        return shape([box((0, 0, clearance + size[2] / 2), size)])
    size = u((1, 1, 0.8), (5, 4, 2.5))
    return shape(clumps(rng, (0, 0, clearance + size[2] / 2), size, foliage(rng, u(0.1, 1.5))))


def bank(rng: Generator) -> Shape:
    """Return a rise of rough ground."""
    u = rng.uniform
    grass = Material(depth=u(0, 0.4), gloss=0.2)
    size = u((8, 4, 0.4), (50, 14, 6))
    return shape([blob((0, 0, -size[2] * u(0, 0.3)), size, grass)])


def pavement(rng: Generator) -> Shape:
    """Return a slab of 1 m each way, for a street to stretch."""
    surface = Material(depth=rng.choice([0, rng.uniform(0, 0.3)]), reflectivity=0.25, gloss=0.3)
    return shape([box((0, 0, 0), (1, 1, 2), surface)])


def own_vehicle(rng: Generator) -> Shape:
    """Return the bits of a roof and its racks that a lidar sees below itself."""
    u = rng.uniform
    sparse = Material(opacity=u(0.05, 1))
    centres = u((-1.8, -0.8, 0.75), (1.8, 0.8, 0.95), (rng.integers(1, 6), 3))
    return shape([blob(centre, u(0.05, (0.8, 0.6, 0.2)), sparse) for centre in centres])


def foliage(rng: Generator, depth: float) -> Material:
    return Material(depth=depth, reflectivity=rng.uniform(0.15, 0.5), gloss=0)


def clumps(rng: Generator, centre: Vector, size: Vector, leaves: Material) -> list[Part]:
    """Return clumps of leaves that roughly fill an ellipsoid."""
    count = rng.integers(4, 16)
    centres = centre + rng.uniform(-0.3, 0.3, (count, 3)) * size
    sizes = rng.uniform(0.2, 0.6, (count, 3)) * size
    return [blob(*clump, leaves) for clump in zip(centres, sizes, strict=True)]


def tapered(foot: Vector, top: Vector, height: float) -> list[Part]:
    """Return a solid between two rectangles of these lengths and widths."""
    angles = math.pi / 4 + np.arange(4) * math.pi / 2
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / math.sqrt(2)
    levels = [(foot, 0), (top, height), ((0, 0), height)]
    rings = [np.column_stack([corners * size, np.full(4, z)]) for size, z in levels]
    return skin(np.array(rings), MATT)
