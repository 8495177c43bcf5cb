"""A drive round a block of a small town, among moving cars and pedestrians."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.simulation import shapes
from lidar_detection_py.simulation.lidar import Lidar
from lidar_detection_py.simulation.solids import placed

_SIDES = (70.0, 40.0)  # the lengths of the straights
_BEND = 16.0  # the corners' radius

Sides = tuple[float, float]


def lap_of(sides: Sides) -> float:
    """Return the length of the road round a block with these straights."""
    return 2 * sum(sides) + 2 * math.pi * _BEND


LAP = lap_of(_SIDES)


@dataclass(frozen=True)
class Frame:
    """One simulated sweep, with its ground truth.

    Attributes:
        stamp: The start of the sweep, in seconds.
        points: (N, 3), in the sensor's frame.
        times: Each point's seconds after the stamp.
        T_map_base: The vehicle's pose at the stamp.
        boxes: (M, 7), of all road users, in the base frame.
        labels: Their classes, as indices into the default `class_names`.
        point_counts: The number of points on each road user.
        is_moving: Whether each point lies on something that moves.
    """

    stamp: float
    points: np.ndarray
    times: np.ndarray
    T_map_base: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    point_counts: np.ndarray
    is_moving: np.ndarray


class _Lane(NamedTuple):
    left: float  # of our own lane
    speed: float  # negative against our direction
    mean_gap: float
    makers: list[Callable[[np.random.Generator], shapes.Actor]]  # each is equally likely


class _RoadUser(NamedTuple):
    actor: shapes.Actor
    start: float  # along the road
    lane: _Lane


def roadside(along: float, left: float = 0, sides: Sides = _SIDES) -> tuple[float, float, float]:
    """Return x, y and heading at a distance along the road, and to the left of our lane."""
    along %= lap_of(sides)
    position = 0j  # x + iy, so that a product turns it
    for corner, straight in enumerate(sides * 2):
        heading = 1j**corner
        turn = min(max(along - straight, 0) / _BEND, math.pi / 2)
        position += heading * (min(along, straight) + 1j * _BEND * (1 - np.exp(1j * turn)))
        along -= straight + _BEND * math.pi / 2
        if along <= 0:
            break
    position += 1j * left * heading * np.exp(1j * turn)
    return position.real, position.imag, corner * math.pi / 2 + turn


class Drive:
    """A vehicle with a lidar that laps the block. Its base frame is on the ground.

    Args:
        seed: Decides the town, the traffic and the noise.
        lidar: The sensor; by default, one of 48 beams.
        speed: The vehicle's, in m/s.
        traffic: How dense the road users are: 0 for none, 1 for a usual street.
        T_base_sensor: The lidar's mounting; by default, level and 1.8 m up.
        sides: The lengths of the block's straights.
    """

    def __init__(
        self,
        seed: int = 0,
        lidar: Lidar | None = None,
        speed: float = 8.0,
        traffic: float = 1.0,
        T_base_sensor: np.ndarray | None = None,
        sides: Sides = _SIDES,
    ) -> None:
        self.sides = sides
        self.seed = seed
        self.lidar = lidar or Lidar()
        self.speed = speed
        self.T_base_sensor = (
            transforms.from_xyz_rpy(z=1.8) if T_base_sensor is None else T_base_sensor
        )
        rng = np.random.default_rng(seed)
        self.scenery = _scenery(rng, sides)
        self._road_users = _road_users(rng, speed, traffic, lap_of(sides)) if traffic else []

    def pose(self, stamp: float) -> np.ndarray:
        """Return T_map_base at this many seconds after the start."""
        x, y, yaw = roadside(self.speed * stamp, 0, self.sides)
        return transforms.from_xyz_rpy(x, y, yaw=yaw)

    def frame(self, stamp: float) -> Frame:
        """Return the sweep that starts at this time, with the truth about it."""
        T_map_base = self.pose(stamp)
        parts = [self.scenery]
        boxes = np.empty((len(self._road_users), 7))
        for box, (actor, start, lane) in zip(boxes, self._road_users, strict=True):
            x, y, yaw = roadside(start + lane.speed * stamp, lane.left, self.sides)
            if lane.speed < 0:
                yaw += math.pi
            parts.append(placed(actor.solids, x, y, yaw))
            box[:] = x, y, actor.size[2] / 2, *actor.size, yaw - transforms.yaw_of(T_map_base)
        boxes[:, :3] = transforms.apply(transforms.inverse(T_map_base), boxes[:, :3])
        labels = np.array([user.actor.label for user in self._road_users], np.int64)

        T_start = T_map_base @ self.T_base_sensor
        T_end = self.pose(stamp + 0.1) @ self.T_base_sensor
        twist = transforms.log(transforms.inverse(T_start) @ T_end) / 0.1
        rng = np.random.default_rng([self.seed, round(stamp * 1000)])
        scan = self.lidar.scan(np.concatenate(parts), T_start, rng, twist)

        part_of_solid = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        counts = np.bincount(part_of_solid[scan.hits[scan.hits >= 0]], minlength=len(parts))
        speeds = np.array([0, *(user.lane.speed for user in self._road_users)])
        is_moving = (scan.hits >= 0) & (speeds[part_of_solid[scan.hits]] != 0)
        return Frame(
            stamp, scan.points, scan.times, T_map_base, boxes, labels, counts[1:], is_moving
        )

    def frames(self, count: int, rate: float = 10) -> Iterator[Frame]:
        """Yield the first `count` frames, `rate` a second."""
        return (self.frame(index / rate) for index in range(count))

    @functools.cached_property
    def map(self) -> np.ndarray:
        """The empty town as a survey would map it."""
        stations = [
            roadside(along, 1.5, self.sides) for along in np.arange(0, lap_of(self.sides), 5)
        ]
        return survey(self.scenery, [transforms.from_xyz_rpy(x, y, 2.2) for x, y, _ in stations])


def survey(solids: np.ndarray, stations: list[np.ndarray], voxel: float = 0.15) -> np.ndarray:
    """Return a map of the solids, scanned from each T_map_sensor and thinned."""
    rng = np.random.default_rng(0)
    lidar = Lidar(columns=600, elevations=(-40, 35), repeats=False)
    points = np.concatenate(
        [transforms.apply(T, lidar.scan(solids, T, rng).points) for T in stations]
    )
    # The offset keeps the ground, at z = 0, off the border between two voxels.
    cells = np.floor(points / voxel + 0.37)
    return points[one_per_cell(cells, 1)[0]].astype(np.float32)


def _road_users(
    rng: np.random.Generator, own_speed: float, traffic: float, lap: float
) -> list[_RoadUser]:
    lanes = [
        _Lane(0.0, own_speed, 30, [shapes.car]),
        _Lane(3.5, -7.0, 22, [shapes.car] * 8 + [shapes.truck, shapes.bus]),
        _Lane(-3.0, 0.0, 18, [shapes.car]),
        _Lane(6.0, -4.0, 70, [shapes.cyclist]),
        _Lane(-5.2, 1.3, 22, [shapes.pedestrian]),
        _Lane(7.5, -1.2, 22, [shapes.pedestrian]),
    ]
    users = []
    for lane in lanes:
        front = 6.0  # our own vehicle is at 0
        while True:
            actor = lane.makers[rng.integers(len(lane.makers))](rng)
            front += 1.5 + rng.exponential(lane.mean_gap / traffic) + actor.size[0]
            if front > lap - 6:
                break
            users.append(_RoadUser(actor, front - actor.size[0] / 2, lane))
    return users


def _scenery(rng: np.random.Generator, sides: Sides) -> np.ndarray:
    """Return buildings, trees, poles and bushes on both sides of the road."""
    lap = lap_of(sides)
    road = np.array([roadside(along, 1.2, sides)[:2] for along in np.arange(0, lap)])
    parts = []
    for side in (-1, 1):
        along = 0.0
        while along < lap:
            length = rng.uniform(7, 20)
            width = rng.uniform(7, 12)
            x, y, yaw = roadside(
                along + length / 2, 1.2 + side * (rng.uniform(10, 15) + width / 2), sides
            )
            # The road in the building's frame. Inside a bend, it may come too near.
            local = ((road - (x, y)) @ (1, 1j)) * np.exp(-1j * yaw)
            clearances = np.maximum(np.abs(local.real) - length / 2, np.abs(local.imag) - width / 2)
            if clearances.min() > 8:
                parts.append(placed(shapes.building(rng, length, width), x, y, yaw))
            along += length + rng.uniform(1, 9)
        for along in np.cumsum(rng.uniform(3, 14, int(lap / 8.5))):
            maker = (shapes.tree, shapes.pole, shapes.bush)[rng.choice(3, p=(0.4, 0.4, 0.2))]
            left = 1.2 + side * (10 if maker is shapes.bush else rng.uniform(7.4, 8.5))
            parts.append(placed(maker(rng), *roadside(along, left, sides)))
    return np.concatenate(parts)
