"""A lidar that scans a world of solids while it moves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.simulation.solids import NOTHING, cast


class Scan(NamedTuple):
    """One sweep of a simulated lidar.

    Attributes:
        points: (N, 3) float32, each in the sensor's frame at its own time.
        times: Each point's seconds after the start.
        hits: The index of the solid that each point lies on.
    """

    points: np.ndarray
    times: np.ndarray
    hits: np.ndarray


@dataclass(frozen=True)
class Lidar:
    """A spinning lidar. Lengths are in metres.

    Args:
        beams: The number of lasers.
        columns: The number of firings in a sweep.
        elevations: The lowest and the highest beam's angle, in degrees.
        view: The horizontal field of view, in degrees.
        reach: The longest range.
        noise: The standard deviation of a range.
        dropped: The fraction of the returns that are lost.
        period: The seconds that one sweep takes.
        repeats: If false, each sweep has new directions, as from a Livox.
    """

    beams: int = 48
    columns: int = 1024
    elevations: tuple[float, float] = (-24.0, 8.0)
    view: float = 360.0
    reach: float = 100.0
    noise: float = 0.015
    dropped: float = 0.01
    period: float = 0.1
    repeats: bool = True

    def scan(
        self,
        solids: np.ndarray,
        T_world_sensor: np.ndarray,
        rng: np.random.Generator,
        twist: np.ndarray | None = None,
    ) -> Scan:
        """Take one sweep.

        Args:
            solids: The world, one `solids.solid` a row.
            T_world_sensor: The sensor's pose as the sweep starts.
            rng: The source of the noise.
            twist: The sensor's linear and angular velocity in its own frame; None if it stands.
        """
        rays, times = self._rays(rng)
        origins = np.zeros_like(rays)
        directions = rays
        if twist is not None:
            steps = times[:, None] * twist
            origins = Rotation.from_rotvec(steps[:, 3:] / 2).apply(steps[:, :3])
            directions = Rotation.from_rotvec(steps[:, 3:]).apply(rays)
        R = T_world_sensor[:3, :3]
        origins = origins @ R.T + T_world_sensor[:3, 3]
        seed = int(rng.integers(2**31))
        ranges, hits = cast(solids, origins, directions @ R.T, float(self.reach), seed)

        points = rays * (ranges + rng.normal(0, self.noise, len(rays)))[:, None]
        returned = (hits != NOTHING) & (rng.random(len(rays)) >= self.dropped)
        return Scan(points[returned].astype(np.float32), times[returned], hits[returned])

    def _rays(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each ray's direction in the sensor's frame, and its time."""
        phases = np.repeat((np.arange(self.columns) + rng.random()) / self.columns, self.beams)
        # Both run from 0 to 1 over the field of view.
        if self.repeats:
            across = phases
            up = np.tile(np.linspace(0, 1, self.beams), self.columns)
        else:
            across, up = rng.random((2, len(phases)))
        azimuths = np.radians(self.view) * (0.5 - across)
        elevations = np.radians(np.interp(up, (0, 1), self.elevations))
        level = np.cos(elevations)
        rays = np.column_stack(
            [level * np.cos(azimuths), level * np.sin(azimuths), np.sin(elevations)]
        )
        return rays, phases * self.period
