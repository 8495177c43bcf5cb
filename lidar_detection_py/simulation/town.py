"""A drive round a block of a small town, among moving cars and pedestrians."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.simulation import shapes
from lidar_detection_py.simulation.lidar import Lidar
from lidar_detection_py.simulation.solids import placed

_SIDES, _BEND = (70.0, 40.0), 16.0  # the straights, and the corners' radius
LAP = 2 * sum(_SIDES) + 2 * math.pi * _BEND


@dataclass(frozen=True)
class Frame:
    stamp: float
    points: np.ndarray  # in the sensor's frame
    times: np.ndarray  # of each point, after the stamp
    T_map_base: np.ndarray
    boxes: np.ndarray  # of the road users, in the base frame
    labels: np.ndarray
    point_counts: np.ndarray  # on each of them


def roadside(along: float, left: float = 0) -> tuple[float, float, float]:
    """Return x, y and heading at a distance along the road, and to the left of our lane."""
    along, position = along % LAP, 0j
    for corner, straight in enumerate(_SIDES * 2):
        heading = 1j**corner
        turn = min(max(along - straight, 0) / _BEND, math.pi / 2)
        position += heading * (min(along, straight) + 1j * _BEND * (1 - np.exp(1j * turn)))
        along -= straight + _BEND * math.pi / 2
        if along <= 0:
            break
    position += 1j * left * heading * np.exp(1j * turn)
    return position.real, position.imag, corner * math.pi / 2 + turn


class Drive:
    """Everything follows from the seed. The base frame is on the ground, under the sensor."""

    def __init__(
        self,
        seed: int = 0,
        lidar: Lidar | None = None,
        speed: float = 8.0,
        traffic: float = 1.0,
        T_base_sensor: np.ndarray | None = None,
    ) -> None:
        self.seed, self.lidar, self.speed = seed, lidar or Lidar(), speed
        self.T_base_sensor = (
            transforms.from_xyz_rpy(z=1.8) if T_base_sensor is None else T_base_sensor
        )
        rng = np.random.default_rng(seed)
        self.scenery = _scenery(rng)
        # Each lane's offset, speed, mean gap and road users.
        vehicles = [shapes.car] * 8 + [shapes.truck, shapes.bus]
        lanes = [
            (0.0, speed, 30, [shapes.car]),
            (3.5, -7.0, 22, vehicles),
            (-3.0, 0.0, 18, [shapes.car]),
            (6.0, -4.0, 70, [shapes.cyclist]),
            (-5.2, 1.3, 22, [shapes.pedestrian]),
            (7.5, -1.2, 22, [shapes.pedestrian]),
        ]
        self._actors = []
        for left, pace, gap, makers in lanes if traffic else []:
            along = 6.0
            while True:
                actor = makers[rng.integers(len(makers))](rng)
                along += 1.5 + rng.exponential(gap / traffic) + actor.size[0]
                if along > LAP - 6:
                    break
                self._actors.append((actor, along - actor.size[0] / 2, left, pace))

    def pose(self, stamp: float) -> np.ndarray:
        x, y, yaw = roadside(self.speed * stamp)
        return transforms.from_xyz_rpy(x, y, yaw=yaw)

    def frame(self, stamp: float) -> Frame:
        T_map_base = self.pose(stamp)
        parts, boxes = [self.scenery], []
        for actor, start, left, pace in self._actors:
            x, y, yaw = roadside(start + pace * stamp, left)
            yaw += math.pi * (pace < 0)
            parts.append(placed(actor.solids, x, y, yaw))
            boxes.append(
                [x, y, actor.size[2] / 2, *actor.size, yaw - transforms.yaw_of(T_map_base)]
            )
        T_start, T_end = (self.pose(t) @ self.T_base_sensor for t in (stamp, stamp + 0.1))
        twist = transforms.log(transforms.inverse(T_start) @ T_end) / 0.1
        rng = np.random.default_rng([self.seed, round(stamp * 1000)])
        scan = self.lidar.scan(np.concatenate(parts), T_start, rng, twist)

        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        counts = np.bincount(owners[scan.hits[scan.hits >= 0]], minlength=len(parts))[1:]
        local = np.reshape(boxes, (-1, 7))
        local[:, :3] = transforms.apply(transforms.inverse(T_map_base), local[:, :3])
        labels = np.array([actor.label for actor, *_ in self._actors], np.int64)
        return Frame(stamp, scan.points, scan.times, T_map_base, local, labels, counts)

    def frames(self, count: int, rate: float = 10) -> Iterator[Frame]:
        return (self.frame(index / rate) for index in range(count))

    @functools.cached_property
    def map(self) -> np.ndarray:
        """The empty town as a survey would map it."""
        stations = [roadside(along, 1.5) for along in np.arange(0, LAP, 5)]
        return survey(self.scenery, [transforms.from_xyz_rpy(x, y, 2.2) for x, y, _ in stations])


def survey(solids: np.ndarray, stations: list[np.ndarray], voxel: float = 0.15) -> np.ndarray:
    """Return a map of the solids, scanned from each T_map_sensor and thinned."""
    rng, lidar = np.random.default_rng(0), Lidar(columns=600, elevations=(-40, 35), repeats=False)
    points = np.concatenate(
        [transforms.apply(T, lidar.scan(solids, T, rng).points) for T in stations]
    )
    return points[one_per_cell(np.floor(points / voxel + 0.37), 1)[0]].astype(np.float32)


def _scenery(rng: np.random.Generator) -> np.ndarray:
    road = np.array([roadside(along, 1.2)[:2] for along in np.arange(0, LAP)])
    parts = []
    for side in (-1, 1):
        along = 0.0
        while along < LAP:
            length, width = rng.uniform(7, 20), rng.uniform(7, 12)
            x, y, yaw = roadside(along + length / 2, 1.2 + side * (rng.uniform(10, 15) + width / 2))
            local = ((road - (x, y)) @ (1, 1j)) * np.exp(-1j * yaw)
            if (
                np.maximum(np.abs(local.real) - length / 2, np.abs(local.imag) - width / 2).min()
                > 8
            ):
                parts.append(placed(shapes.building(rng, length, width), x, y, yaw))
            along += length + rng.uniform(1, 9)
        for along in np.cumsum(rng.uniform(3, 14, int(LAP / 8.5))):
            maker = (shapes.tree, shapes.pole, shapes.bush)[rng.choice(3, p=(0.4, 0.4, 0.2))]
            left = 1.2 + side * (10 if maker is shapes.bush else rng.uniform(7.4, 8.5))
            parts.append(placed(maker(rng), *roadside(along, left)))
    return np.concatenate(parts)
