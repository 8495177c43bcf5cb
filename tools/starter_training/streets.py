"""Random streets: where each thing stands. The main road runs along x, and our lane is y = 0."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from lidar_detection_py.simulation.shapes import BICYCLE, BUS, PEDESTRIAN
from starter_training import people, posts, scenery, vehicles
from starter_training.layout import SCENERY, joined
from starter_training.library import Library, Maker, town_car, town_clutter, town_person

Shares = dict[Maker, float]

HALF_LENGTH = 75.0
_TRAFFIC: Shares = {vehicles.car: 84, vehicles.truck: 8, vehicles.bus: 3, people.cyclist: 5}
_PARKED: Shares = {vehicles.car: 97, vehicles.truck: 3}
_PEOPLE: Shares = {people.pedestrian: 88, people.cyclist: 12}
_URBAN: Shares = {
    posts.pole: 5,
    posts.bollard: 3,
    posts.upright: 6,
    scenery.furniture: 7,
    scenery.tree: 3,
    scenery.bush: 3,
    scenery.bulky: 1,
    people.parked_cycle: 1.5,
    posts.hanging: 1,
}
_GREEN: Shares = {
    scenery.tree: 5,
    scenery.bush: 8,
    scenery.weeds: 3,
    scenery.bulky: 1.2,
    scenery.boundary: 2,
    scenery.furniture: 2,
    posts.pole: 1,
    posts.upright: 3,
    posts.hanging: 1,
}
_POSTS: Shares = {posts.upright: 7, posts.pole: 2, posts.bollard: 1, posts.hanging: 0.5}


class Street:
    """A random place. `things` holds all that stands in it."""

    def __init__(self, rng: Generator, library: Library) -> None:
        self._rng = rng
        self._library = library
        self._standing: list[np.ndarray] = []  # where two overlap, the earlier one stays
        self._overlapping: list[np.ndarray] = []  # under, over or in others, so they all stay
        self._traffic = _TRAFFIC
        self._parked = _PARKED
        self._people = _PEOPLE
        self._green = _GREEN
        if rng.random() < 0.08:  # the simulated town, which the demo and the tests show
            self._traffic = self._parked = {town_car: 1}
            self._people = {town_person: 1}
            self._green = {town_clutter: 1}

        keep_side = rng.choice([-1, 1])  # the side of y that traffic keeps to
        lane = rng.uniform(2.8, 3.8)
        own_lanes = rng.choice([0, 1, 2], p=(0.65, 0.25, 0.1))  # besides ours
        other_lanes = rng.choice([0, 1, 2, 3], p=(0.2, 0.5, 0.2, 0.1))
        other_heading = math.pi if rng.random() < 0.8 else 0  # or else the road is one-way
        gap = 10 ** rng.uniform(0.8, 2)
        for i in range(-other_lanes, own_lanes + 1):
            heading = other_heading if i < 0 else 0
            self._row(self._traffic, keep_side * i * lane, 1 + gap, heading, sway=0.3)

        self._scatter(self._traffic, rng.poisson(5), 0, rng.choice([5, 25]))
        self._scatter(self._people, rng.poisson(14), 0, rng.choice([4, 15]))
        self._scatter(_POSTS, rng.poisson(rng.uniform(10, 70)), 0, rng.choice([5, 15]))
        self._roadside(keep_side, (own_lanes + 0.5) * lane, 0)
        self._roadside(-keep_side, (other_lanes + 0.5) * lane, other_heading)

        things = _without_overlaps(joined(self._standing))
        self.things = joined([things, *self._overlapping])
        self._paint()

    def _roadside(self, side: int, edge: float, heading: float) -> None:
        """Fill one side of the road, whose traffic has this heading, from its edge outwards."""
        rng = self._rng
        u = rng.uniform
        self._row(self._people, side * (edge - 0.2), 80, heading, sway=0.5)
        if rng.random() < 0.65:
            edge += self._parking(side, edge, heading)

        # The pavement, with what stands and walks on it.
        walk = u(1.2, 5) if rng.random() < 0.8 else u(5, 16)
        kerb = u(0.02, 0.17)
        first_on_pavement = len(self._standing)
        slab = self._library.draw(rng, {scenery.pavement: 1}, 1)
        _stretch(slab, (2.4 * HALF_LENGTH, walk, kerb))
        slab["centre"][:, 1] = side * (edge + walk / 2)
        self._overlapping.append(slab)
        self._crowd(side * (edge + walk / 2), walk)
        clutter = _URBAN if rng.random() < 0.75 else _POSTS
        self._row(clutter, side * (edge + 0.5), 10 ** u(0.2, 1.3), None, sway=0.25)
        self._row(clutter, side * (edge + walk - 0.4), 10 ** u(0.2, 1.3), None, sway=0.3)
        self._scatter(clutter, rng.poisson(3 * walk), side * (edge + walk / 2), walk / 3)
        if rng.random() < 0.4:  # people who wait by a wall
            self._scatter(self._people, rng.poisson(8), side * (edge + walk - 0.4), 0.15)
        if rng.random() < 0.3:  # a cafe, a market or roadworks
            span = u(-50, 30) + np.array([0, u(5, 30)])
            self._row({scenery.furniture: 1}, side * (edge + walk / 2), 0.4, None, walk / 4, span)
        if rng.random() < 0.4:  # a row of the same kind
            maker = rng.choice([scenery.tree, posts.bollard, posts.upright, scenery.boundary])
            self._row({maker: 1}, side * (edge + 0.3), u(1, 8), 0, sway=0.03)
        for _ in range(rng.poisson(0.6)):  # bicycle racks
            span = u(-40, 40) + np.array([0, u(2, 10)])
            turn = rng.normal(math.pi / 2, 0.5)
            self._row({people.parked_cycle: 1}, side * (edge + 1.2), 0.3, turn, span=span)
        for things in self._standing[first_on_pavement:]:
            things["centre"][:, 2] += kerb
        self._roof_over(side * (edge + walk / 2), walk)
        self._beyond(side, edge + walk)

    def _roof_over(self, y: float, width: float) -> None:
        """Hang things over a pavement. They share their pillars with whatever is below."""
        rng = self._rng
        count = rng.poisson(rng.choice([3, 15, 35]))
        things = self._library.draw(rng, {scenery.overhead: 1}, count)
        things["centre"][:, 0] = rng.uniform(-HALF_LENGTH, HALF_LENGTH, count)
        things["centre"][:, 1] = y + width * rng.uniform(-0.5, 0.5, count)
        self._overlapping.append(things)

    def _parking(self, side: int, edge: float, heading: float) -> float:
        """Add a row of parked vehicles, and return its width."""
        rng = self._rng
        turn = rng.choice([0, math.pi / 2, rng.uniform(0.6, 2.5)], p=(0.72, 0.16, 0.12))
        width = 2.2 + 2.8 * math.sin(turn)
        gap = 10 ** rng.uniform(-0.2, 1.4)
        reversed_share = 0.5 if turn else rng.choice([0.05, 0.5])
        y = side * (edge + width / 2 + rng.uniform(0, 0.5))
        row = self._row(self._parked, y, gap, heading + turn, sway=0.15)
        row["yaw"] += math.pi * (rng.random(len(row)) < reversed_share)
        self._at_doors(row[rng.random(len(row)) < 0.1])
        if rng.random() < 0.3:  # motorcycles and bicycles in the gaps
            self._scatter({people.parked_cycle: 1}, rng.poisson(12), y, 0.4)
        return width

    def _at_doors(self, cars: np.ndarray) -> None:
        """Add a person right beside each car."""
        rng = self._rng
        count = len(cars)
        length, width, _ = cars["size"].T
        ahead = length * rng.uniform(-0.5, 0.4, count)
        aside = rng.choice([-1, 1], count) * (width / 2 + rng.uniform(0.22, 0.6, count))
        yaw = rng.uniform(-math.pi, math.pi, count)
        self._place(self._draw(self._people, count), *_beside(cars, ahead + 1j * aside), yaw)

    def _crowd(self, y: float, width: float) -> None:
        """Add people, some of whom walk side by side, or with luggage."""
        rng = self._rng
        leaders = self._scatter(
            self._people, rng.poisson(10 ** rng.uniform(0.8, 1.65)), y, width / 3
        )
        goes_along = rng.random(len(leaders)) < 0.6
        along = math.pi * rng.integers(2, size=len(leaders)) + rng.normal(0, 0.15, len(leaders))
        leaders["yaw"] = np.where(goes_along, along, leaders["yaw"])
        owners = leaders[rng.random(len(leaders)) < 0.1]
        luggage = self._draw({scenery.luggage: 1}, len(owners))
        offsets = rng.choice([0.85, -0.7 + 0.3j, 0.3 - 0.6j], len(owners))
        self._place(luggage, *_beside(owners, offsets), owners["yaw"])
        for _ in range(2):
            leaders = leaders[rng.random(len(leaders)) < 0.35]
            count = len(leaders)
            bearing = rng.normal(math.pi / 2, 0.4, count)
            x, y = _beside(leaders, rng.uniform(0.48, 1.0, count) * np.exp(1j * bearing))
            yaw = leaders["yaw"] + rng.normal(0, 0.2, count)
            leaders = self._place(self._draw(self._people, count), x, y, yaw)

    def _beyond(self, side: int, line: float) -> None:
        """Fill what lies behind the pavement: house fronts, gardens, a car park or open land."""
        rng = self._rng
        u = rng.uniform
        kind = rng.choice(["fronts", "gardens", "car park", "land"], p=(0.3, 0.3, 0.15, 0.25))
        if kind != "fronts" and rng.random() < 0.6:
            self._row({scenery.boundary: 1}, side * (line + 0.6), 10 ** u(-0.7, 1.2), 0, sway=0.1)
        setback = {"fronts": 0, "gardens": u(2, 10), "car park": 32, "land": u(15, 40)}[kind]
        if kind == "car park":
            for offset in (4, 15, 20.5):
                gap = 10 ** u(-0.1, 1)
                row = self._row(self._parked, side * (line + offset), gap, math.pi / 2, sway=0.3)
                row["yaw"] += math.pi * rng.integers(2, size=len(row))
            self._scatter(self._people, rng.poisson(8), side * (line + 10), 6)
        gap = rng.choice([0.3, 4, 15])
        houses = self._row({scenery.building: 1}, side * (line + setback), gap, 0, sway=0.3)
        houses["centre"][:, 1] += side * (houses["size"][:, 1] / 2 - u(0, 0.4))

        if kind == "fronts":
            self._fill_doorways(houses, side)
        if kind == "land":
            for _ in range(rng.poisson(2)):
                bank = self._library.draw(rng, {scenery.bank: 1}, 1)
                bank["centre"][:, 0] = u(-60, 60)
                bank["centre"][:, 1] = side * (line + bank["size"][:, 1] / 2 + rng.exponential(2))
                self._overlapping.append(bank)
        else:
            self._scatter(self._parked, rng.poisson(3), side * (line + 6), 4)
        depth = 3 + setback / 2
        count = int(u(5, 25) if kind == "fronts" else u(30, 200))
        if kind != "fronts" and rng.random() < 0.6:  # a verge or front gardens
            self._row(self._green, side * (line + 1.8), 10 ** u(-0.7, 0.6), None, sway=0.8)
        self._scatter(self._green, count, side * (line + depth * 0.8), depth / 2)

    def _fill_doorways(self, houses: np.ndarray, side: int) -> None:
        """Add people and posts in the fronts of houses. Those inside a wall give no points."""
        rng = self._rng
        houses = np.repeat(houses, rng.poisson(2, len(houses)))
        count = len(houses)
        length, width, _ = houses["size"].T
        ahead = length * rng.uniform(-0.45, 0.45, count)
        aside = -side * (width / 2 - rng.uniform(0, 1.5, count))
        things = self._draw({people.pedestrian: 2, posts.upright: 1}, count)
        things["centre"][:, :2] = np.column_stack(_beside(houses, ahead + 1j * aside))
        things["yaw"] = rng.uniform(-math.pi, math.pi, count)
        self._overlapping.append(things)

    def _draw(self, shares: Shares, count: int) -> np.ndarray:
        """Return random things, each stretched a little."""
        rng = self._rng
        things = self._library.draw(rng, shares, count)
        labels = things["label"]
        scale = 1 + rng.normal(0, 0.025, (count, 3))
        scale[labels == SCENERY] **= 4
        is_person = labels == PEDESTRIAN
        is_child = rng.random(count) < 0.06
        stature = np.where(is_child, rng.uniform(0.6, 0.88, count), rng.normal(0.985, 0.055, count))
        scale[is_person] *= stature[is_person, None]
        _stretch(things, scale)
        return things

    def _place(self, things: np.ndarray, x: ArrayLike, y: ArrayLike, yaw: ArrayLike) -> np.ndarray:
        things["centre"][:, 0] = x
        things["centre"][:, 1] = y
        things["yaw"] = yaw
        self._standing.append(things)
        return things

    def _row(
        self,
        shares: Shares,
        y: float,
        gap: float,
        yaw: float | None,
        sway: float = 0,
        span: ArrayLike = (-HALF_LENGTH, HALF_LENGTH),
    ) -> np.ndarray:
        """Add things along x with this mean gap. With no yaw, each has its own."""
        rng = self._rng
        start, end = np.asarray(span)
        count = int((end - start) / (gap + 0.7)) + 2
        things = self._draw(shares, count)
        if yaw is None:
            square = rng.integers(4, size=count) * math.pi / 2
            yaws = np.where(rng.random(count) < 0.6, square, rng.uniform(0, 7, count))
        else:
            yaws = yaw + rng.normal(0, 0.01 + sway / 8, count)
        length, width, _ = things["size"].T
        room = length * np.abs(np.cos(yaws)) + width * np.abs(np.sin(yaws))
        x = start + np.cumsum(room + gap * rng.uniform(0.3, 1, count) * rng.gamma(2, 0.75, count))
        x -= room / 2
        fits = x < end
        return self._place(things[fits], x[fits], rng.normal(y, sway, count)[fits], yaws[fits])

    def _scatter(self, shares: Shares, count: int, y: float, spread: float) -> np.ndarray:
        rng = self._rng
        x = rng.uniform(-HALF_LENGTH, HALF_LENGTH, count)
        yaw = rng.uniform(-math.pi, math.pi, count)
        return self._place(self._draw(shares, count), x, rng.normal(y, spread, count), yaw)

    def _paint(self) -> None:
        """Give each thing its paint, and each road user its travel."""
        rng = self._rng
        things = self.things
        count = len(things)
        is_black = (rng.random(count) < 0.25) & (things["label"] != BUS)
        exponent = np.where(is_black, rng.uniform(-2.3, -1.3, count), rng.uniform(-1.3, 0, count))
        things["paint"] = 10**exponent
        is_vehicle = (things["label"] != SCENERY) & (things["label"] <= BICYCLE)
        moves = is_vehicle & (rng.random(count) < 0.35)
        things["travel"][moves] = rng.uniform(-0.6, 0.6, moves.sum())
        is_person = things["label"] == PEDESTRIAN
        things["travel"][is_person] = rng.normal(0, 0.05, is_person.sum())


def _beside(things: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y at an offset from each thing, which is ahead + i * to its left."""
    turned = offsets * np.exp(1j * things["yaw"])
    return things["centre"][:, 0] + turned.real, things["centre"][:, 1] + turned.imag


def _stretch(things: np.ndarray, scale: ArrayLike) -> None:
    things["scale"] *= scale
    things["size"] *= scale
    things["centre"] *= scale


def _without_overlaps(things: np.ndarray) -> np.ndarray:
    """Return the things but for those that overlap an earlier one, if either is a road user."""
    x, y, _ = things["centre"].T
    halves = things["size"][:, :2] / 2
    is_user = things["label"] != SCENERY
    # A tree's crown may hang over a road user. Buildings are as tall, and wider.
    is_tree = ~is_user & (things["size"][:, 2] > 3.2) & (things["size"][:, 2] > halves[:, 0] * 2)
    halves[is_tree] = np.minimum(halves[is_tree], 0.5)
    # Scenery seldom fills its box, and people stand in doorways and next to bushes.
    halves[~is_user] -= np.minimum(0.25 * halves[~is_user], 0.7)
    halves[things["label"] == PEDESTRIAN] = 0.2

    radii = np.hypot(*halves.T)
    users = np.flatnonzero(is_user)
    squared_gaps = (x[users, None] - x) ** 2 + (y[users, None] - y) ** 2
    rows, second = np.nonzero(squared_gaps < (radii[users, None] + radii) ** 2)
    first = users[rows]
    # Two rectangles are apart if an axis of either one separates them.
    overlaps = first != second
    for own, other in ((first, second), (second, first)):
        yaw = things["yaw"][own]
        offset = (x[other] - x[own] + 1j * (y[other] - y[own])) * np.exp(-1j * yaw)
        turn = things["yaw"][other] - yaw
        cosine, sine = np.abs(np.cos(turn)), np.abs(np.sin(turn))
        length, width = halves[other].T
        overlaps &= np.abs(offset.real) < halves[own, 0] + length * cosine + width * sine
        overlaps &= np.abs(offset.imag) < halves[own, 1] + length * sine + width * cosine
    return np.delete(things, np.maximum(first, second)[overlaps])
