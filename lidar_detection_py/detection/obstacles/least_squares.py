"""A weighted least-squares plane z = a x + b y + c, from points that come one at a time."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit


class Sums(NamedTuple):
    """The points' summed weights, and the weighted sums of their coordinates and products."""

    weight: float
    x: float
    y: float
    z: float
    xx: float
    xy: float
    yy: float
    xz: float
    yz: float


@jit(inline="always")
def no_points(zero: float | np.float32) -> Sums:
    """Return empty sums, in the precision of `zero`."""
    return Sums(zero, zero, zero, zero, zero, zero, zero, zero, zero)  # type: ignore[arg-type]


@jit(inline="always")
def with_point(sums: Sums, weight: float, x: float, y: float, z: float) -> Sums:
    return Sums(
        sums.weight + weight,
        sums.x + weight * x,
        sums.y + weight * y,
        sums.z + weight * z,
        sums.xx + weight * x * x,
        sums.xy + weight * x * y,
        sums.yy + weight * y * y,
        sums.xz + weight * x * z,
        sums.yz + weight * y * z,
    )


@jit(fastmath=FAST)
def solve(sums: Sums, added_spread: float) -> tuple[float, float, float, float]:
    """Return a, b, c, and the points' variance in the direction in which they spread least.

    `added_spread` is a standard deviation that keeps the plane level where points show no slope.
    """
    x = sums.x / sums.weight
    y = sums.y / sums.weight
    z = sums.z / sums.weight
    xx = sums.xx / sums.weight - x * x + added_spread**2
    xy = sums.xy / sums.weight - x * y
    yy = sums.yy / sums.weight - y * y + added_spread**2
    xz = sums.xz / sums.weight - x * z
    yz = sums.yz / sums.weight - y * z
    determinant = xx * yy - xy * xy
    a = (xz * yy - yz * xy) / determinant
    b = (yz * xx - xz * xy) / determinant
    return a, b, z - a * x - b * y, (xx + yy) / 2 - math.hypot((xx - yy) / 2, xy)
