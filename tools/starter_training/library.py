"""Thousands of shapes, made once, which the streets then place and stretch."""

import multiprocessing
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from lidar_detection_py.simulation import shapes, solids
from starter_training import people, posts, scenery, vehicles
from starter_training.layout import CYLINDER, SCENERY, SPHERE, THING
from starter_training.parts import Material, Part, Shape, box, shape, skin

Maker = Callable[[Generator], Shape]


def town_car(rng: Generator) -> Shape:
    """Return one of the plain cars of the simulated town, or at times a truck or a bus."""
    actor = rng.choice([shapes.car, shapes.truck, shapes.bus], p=(0.9, 0.05, 0.05))(rng)
    return _from_solids(actor.solids, actor.label)


def town_person(rng: Generator) -> Shape:
    actor = rng.choice([shapes.pedestrian, shapes.cyclist], p=(0.75, 0.25))(rng)
    return _from_solids(actor.solids, actor.label)


def town_clutter(rng: Generator) -> Shape:
    return _from_solids(rng.choice([shapes.tree, shapes.pole, shapes.bush])(rng), SCENERY)


# How many shapes each one makes.
COUNTS: dict[Maker, int] = {
    vehicles.car: 2400,
    vehicles.truck: 300,
    vehicles.bus: 100,
    people.pedestrian: 5000,
    people.cyclist: 500,
    people.parked_cycle: 400,
    scenery.tree: 1000,
    scenery.bush: 2000,
    scenery.weeds: 300,
    posts.pole: 1200,
    posts.bollard: 600,
    posts.upright: 5000,
    posts.hanging: 600,
    scenery.luggage: 200,
    scenery.furniture: 2400,
    scenery.bulky: 900,
    scenery.boundary: 1000,
    scenery.building: 600,
    scenery.overhead: 600,
    scenery.bank: 200,
    scenery.pavement: 100,
    scenery.own_vehicle: 100,
    town_car: 600,
    town_person: 200,
    town_clutter: 300,
}


class Library:
    """All the shapes' parts in one array, and each shape as a thing at the origin.

    Args:
        seed: Decides the shapes.
        share: Of the usual number of shapes, for a quick trial.
    """

    def __init__(self, seed: int, share: float = 1) -> None:
        makers = [maker for maker, count in COUNTS.items() for _ in range(int(count * share) or 1)]
        with multiprocessing.get_context("fork").Pool() as pool:
            made = pool.starmap(_make, [(maker, seed, i) for i, maker in enumerate(makers)], 50)
        self.parts = np.concatenate([each.parts for each in made])

        things = np.zeros(len(made), THING)
        things["centre"][:, 2] = [each.centre[2] for each in made]
        things["size"] = [each.size for each in made]
        things["scale"] = 1
        things["label"] = [each.label for each in made]
        things["parts"] = [len(each.parts) for each in made]
        things["first_part"] = np.cumsum(things["parts"]) - things["parts"]
        self._things = things
        self._rows = {maker: (makers.index(maker), makers.count(maker)) for maker in COUNTS}

    def draw(self, rng: Generator, shares: dict[Maker, float], count: int) -> np.ndarray:
        """Return random things, from each maker by its share."""
        limits = np.cumsum(list(shares.values()))
        chosen = np.searchsorted(limits, rng.random(count) * limits[-1])
        first, available = np.array([self._rows[maker] for maker in shares])[chosen].T
        return self._things[first + (rng.random(count) * available).astype(int)]


def _make(maker: Maker, seed: int, index: int) -> Shape:
    rng = np.random.default_rng([seed, index])
    made = maker(rng)
    if made.label == SCENERY:  # may be dark too, or else lost echoes would tell a road user
        reflectivity = made.parts["reflectivity"]
        reflectivity[reflectivity < 1] *= 10 ** rng.uniform(-0.7, 0.3)
    return made


def _from_solids(rows: np.ndarray, label: int) -> Shape:
    """Return the shape of some of the simulator's solids."""
    parts = []
    for row in rows:
        material = Material(row[solids.OPACITY], row[solids.DEPTH], gloss=0.3)
        kind = int(row[solids.KIND])
        if kind != solids.BOX:
            ours = CYLINDER if kind == solids.CYLINDER else SPHERE
            parts.append(box(row[:3], row[3:6], material, kind=ours))
        elif row[solids.TAPER_X] or row[solids.CHAMFER]:
            parts += _bevelled(row, material)
        else:
            parts.append(box(row[:3], row[3:6], material))
    return shape(parts, label)


def _bevelled(row: np.ndarray, material: Material) -> list[Part]:
    """Return the faces of a simulator's box that tapers, or has its upright edges cut off."""
    corner = 2 - row[solids.CHAMFER]
    rings = []
    for rise in (0, 0.3, 1):
        x, y = 1 - rise * row[[solids.TAPER_X, solids.TAPER_Y]]
        cut = max(x + y - corner, 0)
        half = [(x, y - cut), (x - cut, y), (cut - x, y), (-x, y - cut)]
        rings.append(np.column_stack([np.vstack([half, np.negative(half)]), [2 * rise - 1] * 8]))
    rings.append(rings[-1] * (0, 0, 1))
    return skin(row[:3] + np.array(rings) * row[3:6] / 2, material)
