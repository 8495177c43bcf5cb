"""From the bounds that a back end found to ranked boxes. There are few, so this is on the host."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record

_THINNEST = 0.1  # metres
_ROUNDING = 0.002  # metres that keep the outermost points inside a box
_HALF_SCORE_POINTS = 3  # an obstacle with so many points scores 0.5

# A car's roof or seats show behind its glass, apart from its body.
_CAR_AREA = 2.0  # the least, in square metres
_CAR_RADIUS = 3.0  # the most, in metres
_MOST_CARS = 256
_OVERLAP = 0.2  # metres by which such a part may stick out


def boxes_of(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 7) boxes and their scores, best first. Changes `bounds`."""
    order = bounds["rank"].argsort()
    boxes = np.empty((len(order), 7), np.float32)
    scores = np.empty(len(order), np.float32)
    count = _write_boxes(bounds, order, boxes, scores)
    return boxes[:count], scores[:count]


@jit(short_loops=True)
def _write_boxes(
    bounds: np.ndarray, order: np.ndarray, boxes: np.ndarray, scores: np.ndarray
) -> int:
    """Write a box for each that is no part of a car, and return how many. Shortens `order`."""
    cars = np.empty(_MOST_CARS, np.int64)
    car_centres = np.empty((2, _MOST_CARS), np.float32)
    car_count = 0
    count = 0
    for index in order:
        own = bounds[index]
        x, y = _centre(own)
        is_part = False
        for k in range(_first_near(car_centres, car_count, x, y), car_count):
            if _is_near(car_centres, k, x, y):
                is_part = is_part or _absorb(bounds[cars[k]], own)
        if is_part:
            continue
        order[count] = index
        count += 1
        length = own.high[0] - own.low[0]
        width = own.high[1] - own.low[1]
        is_car = length * width > _CAR_AREA and length**2 + width**2 < (2 * _CAR_RADIUS) ** 2
        if is_car and car_count < _MOST_CARS:
            cars[car_count] = index
            car_centres[0, car_count] = x
            car_centres[1, car_count] = y
            car_count += 1
    for row in range(count):
        own = bounds[order[row]]
        _write_box(own, boxes[row])
        scores[row] = own.points / (own.points + _HALF_SCORE_POINTS)
    return count


@jit()
def _first_near(centres: np.ndarray, count: int, x: float, y: float) -> int:
    """Return the first centre that is near, or `count`. With no early exit, the loop vectorises."""
    first = count
    for k in range(count):
        first = min(first, k if _is_near(centres, k, x, y) else count)
    return first


@jit(inline="always")
def _is_near(centres: np.ndarray, k: int, x: float, y: float) -> bool:
    dx = centres[0, k] - np.float32(x)
    dy = centres[1, k] - np.float32(y)
    return dx * dx + dy * dy < np.float32(_CAR_RADIUS**2)


@jit(short_loops=True)
def _absorb(car: Record, part: Record) -> bool:
    """If the part lies within the car's footprint, widen the car to hold it, and return True."""
    cos = part.cos * car.cos + part.sin * car.sin
    sin = part.sin * car.cos - part.cos * car.sin
    middle_u = (part.low[0] + part.high[0]) / 2
    middle_v = (part.low[1] + part.high[1]) / 2
    half_u = part.high[0] - middle_u
    half_v = part.high[1] - middle_v
    u = middle_u * cos - middle_v * sin
    v = middle_u * sin + middle_v * cos
    reach_u = half_u * abs(cos) + half_v * abs(sin)
    reach_v = half_u * abs(sin) + half_v * abs(cos)
    low = (u - reach_u, v - reach_v, np.float64(part.low[2]))
    high = (u + reach_u, v + reach_v, np.float64(part.high[2]))
    for axis in range(2):
        if low[axis] < car.low[axis] - _OVERLAP or high[axis] > car.high[axis] + _OVERLAP:
            return False
    for axis in range(3):
        car.low[axis] = min(car.low[axis], low[axis])
        car.high[axis] = max(car.high[axis], high[axis])
    return True


@jit(short_loops=True)
def _centre(bounds: Record) -> tuple[float, float]:
    u = (bounds.low[0] + bounds.high[0]) / 2
    v = (bounds.low[1] + bounds.high[1]) / 2
    return u * bounds.cos - v * bounds.sin, u * bounds.sin + v * bounds.cos


@jit(short_loops=True)
def _write_box(bounds: Record, box: np.ndarray) -> None:
    box[0], box[1] = _centre(bounds)
    box[2] = (bounds.low[2] + bounds.high[2]) / 2
    for axis in range(3):
        box[3 + axis] = max(bounds.high[axis] - bounds.low[axis] + _ROUNDING, _THINNEST)
    yaw = bounds.yaw
    if box[3] < box[4]:
        box[3], box[4] = box[4], box[3]
        yaw += math.pi / 2
    box[6] = yaw - math.pi * math.floor(yaw / math.pi + 0.5)  # points show no front or back
