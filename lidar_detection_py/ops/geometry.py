"""The overlap of two boxes, compiled for the CPU. Mirrors geometry.cuh.

Box b is expressed in the frame of box a, so distance from the origin costs no precision. Pushing
b's outline onto a, by clamping x and y, gives a curve that encloses exactly their intersection,
and its area is a sum over b's four edges. No vertex is ever classed as inside or outside, so
there is no tolerance to choose, and touching or identical boxes are no special case.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit

# The columns of a footprint. RADIUS holds it whole, and is 0 if it can overlap nothing.
X, Y, HALF_LENGTH, HALF_WIDTH, COS, SIN, RADIUS = range(7)


@jit()
def footprints(boxes: np.ndarray, rotated: bool) -> np.ndarray:
    out = np.zeros((len(boxes), 7))
    for i in range(len(boxes)):
        x, y, length, width = boxes[i, 0], boxes[i, 1], boxes[i, 3], boxes[i, 4]
        yaw = boxes[i, 6] if rotated else 0.0
        if length > 0 and width > 0 and math.isfinite(x + y + length * width + yaw):
            radius = 0.50001 * math.hypot(length, width)
            out[i] = x, y, length / 2, width / 2, math.cos(yaw), math.sin(yaw), radius
    return out


@jit(inline="always")
def area_of(box: np.ndarray) -> float:
    return 4 * box[HALF_LENGTH] * box[HALF_WIDTH]


@jit(inline="always")
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit()
def _area_under(
    x0: float, y0: float, x1: float, y1: float, half_length: float, half_width: float
) -> float:
    """Return the integral of clamped y over clamped x along one edge."""
    start, end = _clamp(x0, half_length), _clamp(x1, half_length)
    if start == end:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    first, last = y0 + slope * (start - x0), y0 + slope * (end - x0)
    low, high = min(first, last), max(first, last)
    bottom, top = _clamp(low, half_width), _clamp(high, half_width)
    if bottom == top:
        return (end - start) * top
    outside = (high - top) * top + (bottom - low) * bottom
    return (end - start) * (outside + (top - bottom) * (top + bottom) / 2) / (high - low)


@jit()
def overlap_area(a: np.ndarray, b: np.ndarray) -> float:
    length, width = a[HALF_LENGTH], a[HALF_WIDTH]
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    x, y = dx * a[COS] + dy * a[SIN], dy * a[COS] - dx * a[SIN]
    c, s = b[COS] * a[COS] + b[SIN] * a[SIN], b[SIN] * a[COS] - b[COS] * a[SIN]
    ux, uy = c * b[HALF_LENGTH], s * b[HALF_LENGTH]
    vx, vy = -s * b[HALF_WIDTH], c * b[HALF_WIDTH]
    if (  # a separating axis makes the answer exactly 0
        abs(x) >= length + abs(ux) + abs(vx)
        or abs(y) >= width + abs(uy) + abs(vy)
        or abs(x * c + y * s) >= b[HALF_LENGTH] + abs(c) * length + abs(s) * width
        or abs(y * c - x * s) >= b[HALF_WIDTH] + abs(s) * length + abs(c) * width
    ):
        return 0.0
    x0, x1, x2, x3 = x + ux + vx, x + ux - vx, x - ux - vx, x - ux + vx
    y0, y1, y2, y3 = y + uy + vy, y + uy - vy, y - uy - vy, y - uy + vy
    area = (
        _area_under(x0, y0, x1, y1, length, width)
        + _area_under(x1, y1, x2, y2, length, width)
        + _area_under(x2, y2, x3, y3, length, width)
        + _area_under(x3, y3, x0, y0, length, width)
    )
    return min(max(area, 0.0), area_of(a), area_of(b))


@jit(inline="always")
def over_union(shared: float, size_a: float, size_b: float) -> np.float32:
    ratio = shared / (size_a + size_b - shared)  # NaN where the sizes overflow
    return np.float32(min(ratio, 1.0) if ratio > 0 else 0.0)
