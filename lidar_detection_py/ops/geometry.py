"""The overlap of two boxes, compiled for the CPU.

Box b is expressed in the frame of box a, so distance from the origin costs no precision. Pushing
b's outline onto a, by clamping x and y, gives a curve that encloses exactly their intersection,
and its area is a sum over b's four edges. No vertex is ever classed as inside or outside, so
there is no tolerance to choose, and touching or identical boxes are no special case.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.ops.layout import (
    BOX_LENGTH,
    BOX_WIDTH,
    BOX_X,
    BOX_Y,
    BOX_YAW,
    FOOTPRINT,
    SAFE_HALF,
)


@jit()
def footprints(boxes: np.ndarray, rotated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's FOOTPRINT, and a radius that holds it: 0 if it can overlap nothing."""
    shapes = np.empty(len(boxes), FOOTPRINT)
    radii = np.empty(len(boxes))
    for i in range(len(boxes)):
        length = boxes[i, BOX_LENGTH]
        width = boxes[i, BOX_WIDTH]
        yaw = boxes[i, BOX_YAW] if rotated else 0.0
        shape = shapes[i]
        shape.x = boxes[i, BOX_X]
        shape.y = boxes[i, BOX_Y]
        shape.half_length = length / 2
        shape.half_width = width / 2
        shape.cos = math.cos(yaw)
        shape.sin = math.sin(yaw)
        is_finite = math.isfinite(shape.x + shape.y + length * width + yaw)
        is_sound = is_finite and length > 0 and width > 0
        radii[i] = SAFE_HALF * math.hypot(length, width) if is_sound else 0.0
    return shapes, radii


@jit(inline="always")
def area_of(box: np.record) -> float:
    """Return the area of a footprint."""
    return 4 * box.half_length * box.half_width


@jit(inline="always")
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit()
def _area_under(x0: float, y0: float, x1: float, y1: float, a: np.record) -> float:
    """Return the integral of y over x along one edge, with both clamped to box a."""
    start = _clamp(x0, a.half_length)
    end = _clamp(x1, a.half_length)
    if start == end:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    y_start = y0 + slope * (start - x0)
    y_end = y0 + slope * (end - x0)
    low = min(y_start, y_end)
    high = max(y_start, y_end)
    bottom = _clamp(low, a.half_width)
    top = _clamp(high, a.half_width)
    if bottom == top:
        return (end - start) * top
    # y is uniform between low and high, so its clamped mean has two flat parts and a ramp.
    flat = (high - top) * top + (bottom - low) * bottom
    ramp = (top - bottom) * (top + bottom) / 2
    return (end - start) * (flat + ramp) / (high - low)


@jit()
def overlap_area(a: np.record, b: np.record) -> float:
    """Return the area that two footprints share."""
    # b in a's frame: its centre, its yaw, and its half axes u (along) and v (across).
    dx, dy = b.x - a.x, b.y - a.y
    x = dx * a.cos + dy * a.sin
    y = dy * a.cos - dx * a.sin
    cos = b.cos * a.cos + b.sin * a.sin
    sin = b.sin * a.cos - b.cos * a.sin
    ux, uy = cos * b.half_length, sin * b.half_length
    vx, vy = -sin * b.half_width, cos * b.half_width

    a_along_b = abs(cos) * a.half_length + abs(sin) * a.half_width
    a_across_b = abs(sin) * a.half_length + abs(cos) * a.half_width
    if (  # a separating axis makes the answer exactly 0
        abs(x) >= a.half_length + abs(ux) + abs(vx)
        or abs(y) >= a.half_width + abs(uy) + abs(vy)
        or abs(x * cos + y * sin) >= b.half_length + a_along_b
        or abs(y * cos - x * sin) >= b.half_width + a_across_b
    ):
        return 0.0

    x0, y0 = x + ux + vx, y + uy + vy  # b's corners, clockwise
    x1, y1 = x + ux - vx, y + uy - vy
    x2, y2 = x - ux - vx, y - uy - vy
    x3, y3 = x - ux + vx, y - uy + vy
    area = (
        _area_under(x0, y0, x1, y1, a)
        + _area_under(x1, y1, x2, y2, a)
        + _area_under(x2, y2, x3, y3, a)
        + _area_under(x3, y3, x0, y0, a)
    )
    return min(max(area, 0.0), area_of(a), area_of(b))


@jit(inline="always")
def over_union(shared: float, size_a: float, size_b: float) -> np.float32:
    """Return the intersection over union of two areas or volumes."""
    ratio = shared / (size_a + size_b - shared)  # NaN where the sizes overflow
    return np.float32(min(ratio, 1.0) if ratio > 0 else 0.0)


@jit(inline="always")
def iou(a: np.record, b: np.record) -> np.float32:
    """Return the intersection over union of two footprints."""
    return over_union(overlap_area(a, b), area_of(a), area_of(b))
