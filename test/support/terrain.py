"""Scans of ground that is not flat. A terrain gives the height at arrays of x and y."""

import numpy as np

GRADE = 0.15
KERB = 0.15


def kerbs(x, y):
    return KERB * (np.abs(y) > 4)


TERRAINS = {
    "kerbs": kerbs,
    "uphill": lambda x, y: GRADE * np.maximum(x - 8, 0) + kerbs(x, y),
    "downhill": lambda x, y: -GRADE * np.clip(x - 5, 0, 25) + kerbs(x, y),
    "hillside": lambda x, y: GRADE * x + kerbs(x, y),
    "valley": lambda x, y: GRADE * np.maximum(np.abs(x) - 3, 0) + kerbs(x, y),
    "ramp": lambda x, y: GRADE * np.clip(x - 6, 0, 10) + kerbs(x, y),
    "banks": lambda x, y: GRADE * np.maximum(np.abs(y) - 6, 0) + kerbs(x, y),
    "rolling": lambda x, y: GRADE * 6 * np.sin(x / 6) * np.cos(y / 9) + kerbs(x, y),
}


def spinning(beams, lowest, highest, columns=900):
    """Return the azimuths and elevations of a spinning lidar, in degrees."""
    grid = np.meshgrid(np.arange(columns) * 360 / columns, np.linspace(lowest, highest, beams))
    return grid[0].ravel(), grid[1].ravel()


def solid_state(count=20_000):
    return np.random.default_rng(0).uniform((-60, -35), (60, 10), (count, 2)).T


def scan(terrain, pattern, T_world_sensor, noise=0.02, reach=80):
    """Return the terrain's points in the sensor's frame."""
    azimuths, elevations = np.radians(pattern)
    level = np.cos(elevations)
    rays = np.column_stack([level * np.cos(azimuths), level * np.sin(azimuths), np.sin(elevations)])
    directions = rays @ T_world_sensor[:3, :3].T

    def is_below(ranges, which):
        x, y, z = (T_world_sensor[:3, 3] + ranges[:, None] * directions[which]).T
        return z < terrain(x, y)

    # Steps find the first range that is under the ground, and halving then finds the surface.
    step = 0.5
    ranges = np.full(len(rays), step)
    flying = np.arange(len(rays))
    for _ in range(int(reach / step)):
        flying = flying[~is_below(ranges[flying], flying)]
        ranges[flying] += step
    for _ in range(8):
        step /= 2
        ranges += np.where(is_below(ranges, slice(None)), -step, step)
    ranges += np.random.default_rng(0).normal(0, noise, len(rays))
    return (rays * ranges[:, None])[ranges < reach].astype(np.float32)
