"""Box operations in Numba."""

import math

import numpy as np
from numba import prange

from lidar_detection_py.compute.jit import frozen, jit, scramble
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.geometry import (
    COS,
    HALF_LENGTH,
    HALF_WIDTH,
    RADIUS,
    SIN,
    X,
    Y,
    area_of,
    footprints,
    over_union,
    overlap_area,
)
from lidar_detection_py.ops.kinds import Measure, Shape


def pairwise(a: np.ndarray, b: np.ndarray, measure: Measure) -> np.ndarray:
    out = np.zeros((len(a), len(b)), np.float32)
    _pairwise(frozen(a, np.float64), frozen(b, np.float64), int(measure), out)
    return out


def nms(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, shape: Shape, limit: float
) -> np.ndarray:
    if np.isnan(scores).any():
        raise InputError("scores hold NaN")
    groups = np.zeros(len(boxes), np.int64) if labels is None else labels
    return sweep(boxes, np.argsort(-scores, kind="stable"), groups, shape, limit)


def sweep(
    boxes: np.ndarray, order: np.ndarray, groups: np.ndarray, shape: Shape, limit: float
) -> np.ndarray:
    """Return the part of `order` that greedy NMS keeps. Only boxes of one group compete."""
    return _sweep(frozen(boxes, np.float64), order, frozen(groups, np.int64), int(shape), limit)


def points_in_boxes(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return _points_in_boxes(frozen(points[:, :3], np.float64), frozen(boxes, np.float64))


@jit(parallel=True)
def _pairwise(a: np.ndarray, b: np.ndarray, measure: int, out: np.ndarray) -> None:
    first, second = footprints(a, True), footprints(b, True)
    xs, ys, radii = second[:, X].copy(), second[:, Y].copy(), second[:, RADIUS].copy()
    for i in prange(len(a)):
        x, y, radius = first[i, X], first[i, Y], first[i, RADIUS]
        for j in range(len(b) if radius > 0 else 0):
            if (xs[j] - x) ** 2 + (ys[j] - y) ** 2 <= (radii[j] + radius) ** 2 and radii[j] > 0:
                out[i, j] = _measure_pair(a[i], first[i], b[j], second[j], measure)


@jit()
def _measure_pair(
    a: np.ndarray, first: np.ndarray, b: np.ndarray, second: np.ndarray, measure: int
) -> np.float32:
    area = overlap_area(first, second)
    if measure == Measure.OVERLAP_BEV:
        return np.float32(area)
    if measure == Measure.IOU_BEV:
        return over_union(area, area_of(first), area_of(second))
    rise = abs(a[2] - b[2])
    if not (a[5] > 0 and b[5] > 0 and math.isfinite(a[5] + b[5] + rise)):
        return np.float32(0)
    shared = min((a[5] + b[5]) / 2 - rise, a[5], b[5])
    return over_union(area * shared, area_of(first) * a[5], area_of(second) * b[5])


@jit(inline="always")
def _bucket(x: float, y: float, per_metre: float, dx: int, dy: int, buckets: int) -> int:
    column = math.floor(min(max(x * per_metre, -1e15), 1e15)) + dx
    row = math.floor(min(max(y * per_metre, -1e15), 1e15)) + dy
    return scramble(column * 0x1000003 + row) * buckets >> 32


@jit()
def _sweep(
    boxes: np.ndarray, order: np.ndarray, groups: np.ndarray, shape: int, limit: float
) -> np.ndarray:
    if shape == Shape.CIRCLE:
        shapes = np.zeros((len(boxes), 7))
        for i in order:
            x, y = boxes[i, 0], boxes[i, 1]
            if math.isfinite(x + y):
                shapes[i, X], shapes[i, Y], shapes[i, RADIUS] = x, y, 0.50001 * limit
    else:
        shapes = footprints(boxes, shape == Shape.ROTATED)
    # Kept boxes are chained in cells so wide that a box's rivals lie in the 3 x 3 around it.
    per_metre = 0.5 / shapes[:, RADIUS].max() if len(boxes) else 0.0
    latest, earlier = np.full(2 * len(boxes), -1), np.empty(len(boxes), np.int64)
    kept, count = np.empty(len(order), np.int64), 0
    for i in order:
        x, y, radius = shapes[i, X], shapes[i, Y], shapes[i, RADIUS]
        removed = False
        for cell in range(4, 13 if radius > 0 else 0):  # its own cell first
            j = latest[_bucket(x, y, per_metre, cell % 3 - 1, cell % 9 // 3 - 1, len(latest))]
            while j >= 0 and not removed:
                apart = (shapes[j, X] - x) ** 2 + (shapes[j, Y] - y) ** 2
                if groups[j] == groups[i] and apart <= (shapes[j, RADIUS] + radius) ** 2:
                    if shape == Shape.CIRCLE:
                        removed = apart < limit * limit
                    else:
                        area = overlap_area(shapes[j], shapes[i])
                        iou = over_union(area, area_of(shapes[j]), area_of(shapes[i]))
                        removed = bool(iou > np.float32(limit))
                j = earlier[j]
            if removed:
                break
        if not removed:
            kept[count] = i
            count += 1
            if radius > 0:
                bucket = _bucket(x, y, per_metre, 0, 0, len(latest))
                earlier[i], latest[bucket] = latest[bucket], i
    return kept[:count]


@jit(parallel=True)
def _points_in_boxes(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    shapes = footprints(boxes, True)
    # Each box is chained into the 3 x 3 cells around it, lowest index on top.
    per_metre = 1 / shapes[:, RADIUS].max() if len(boxes) else 0.0
    latest, earlier = np.full(64 * len(boxes) + 1, -1), np.empty(9 * len(boxes), np.int64)
    for link in range(9 * len(boxes) - 1, -1, -1):
        j, cell = divmod(link, 9)
        if shapes[j, RADIUS] > 0 and 0 < boxes[j, 5] < math.inf:
            at = _bucket(
                shapes[j, X], shapes[j, Y], per_metre, cell % 3 - 1, cell // 3 - 1, len(latest)
            )
            earlier[link], latest[at] = latest[at], link
    out = np.empty(len(points), np.int32)
    for i in prange(len(points)):
        out[i] = _first_holder(points[i], boxes, shapes, per_metre, latest, earlier)
    return out


@jit(inline="always")
def _first_holder(
    point: np.ndarray,
    boxes: np.ndarray,
    shapes: np.ndarray,
    per_metre: float,
    latest: np.ndarray,
    earlier: np.ndarray,
) -> int:
    x, y, z = point[0], point[1], point[2]
    link = latest[_bucket(x, y, per_metre, 0, 0, len(latest))] if math.isfinite(x + y) else -1
    while link >= 0:
        j = link // 9
        dx, dy = x - shapes[j, X], y - shapes[j, Y]
        if (
            abs(dx * shapes[j, COS] + dy * shapes[j, SIN]) <= shapes[j, HALF_LENGTH]
            and abs(dy * shapes[j, COS] - dx * shapes[j, SIN]) <= shapes[j, HALF_WIDTH]
            and abs(z - boxes[j, 2]) <= boxes[j, 5] / 2
        ):
            return j
        link = earlier[link]
    return -1
