"""From clusters to boxes, in Numba. The twin of boxes.cuh.

A box's heading is the one that brings the columns closest to its sides (Zhang et al., "Efficient
L-shape fitting for vehicle detection using laser scanners", 2017). A cluster whose box is too
large or covers free space, as that of a room's walls does, is cut in two and fitted again.
"""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.detection.obstacles.cpu_clusters import layer_of
from lidar_detection_py.detection.obstacles.cpu_ground import transformed
from lidar_detection_py.detection.obstacles.layout import (
    BALANCE,
    BESIDE,
    CLOSENESS_UNIT,
    COLUMNS,
    CUTS,
    EDGE,
    FEWEST_POINTS,
    HEADING_STEP,
    LEAST_SAVED_SHARE,
    LEAST_SAVING,
    LONGEST,
    MOST_FREE_AREA,
    MOST_FREE_PROBES,
    NONE,
    PARTED,
    PIECE,
    PROBE_STRIDE,
    REFINED_LENGTH,
    ROUNDS,
    SHADOW_WIDTH,
    SHALLOW,
    TRIALS,
    WIDEST,
)

_FINITE = FAST | {"nnan", "ninf"}  # lets min and max vectorise
_FAR = 1e9
_COS, _SIN, _LOW_U, _HIGH_U, _LOW_V, _HIGH_V, _CLOSENESS = range(7)  # what a trial keeps


class _Rectangle(NamedTuple):
    """The extent of some columns along the axis u, which has this heading, and v, to its left."""

    heading: float
    low_u: float
    high_u: float
    low_v: float
    high_v: float


@jit(short_loops=True)
def fit_boxes(
    members: np.ndarray, pieces: np.ndarray, scene: Record, columns: np.ndarray, bounds: np.ndarray
) -> int:
    """Start the bounds of each box, tell the columns theirs, and return how many there are."""
    trials = np.empty((_CLOSENESS + 1, TRIALS), np.float32)
    boxes = 0
    for round_ in range(ROUNDS):
        halves = np.empty(2 * len(pieces), PIECE)
        half_count = 0
        for piece in pieces:
            own = members[piece.start : piece.end]
            points = 0
            for member in own:
                points += member.points
            if points < FEWEST_POINTS and round_ == 0:
                continue
            rectangle = _best_rectangle(own, 0.0, HEADING_STEP, trials)
            if max(_sides(rectangle)) > REFINED_LENGTH:
                first = rectangle.heading - HEADING_STEP
                rectangle = _best_rectangle(own, first, 2 * HEADING_STEP / TRIALS, trials)
            below = _cut(own, rectangle) if round_ < ROUNDS - 1 else 0
            if below:
                halves[half_count].start = piece.start
                halves[half_count].end = halves[half_count + 1].start = piece.start + below
                halves[half_count + 1].end = piece.end
                half_count += 2
                continue
            _start_bounds(bounds[boxes], rectangle.heading, scene)
            bounds[boxes].points = points
            first_cell = COLUMNS
            for member in own:
                columns[member.column].box = boxes
                first_cell = min(first_cell, columns[member.column].cell)
            bounds[boxes].rank = first_cell - COLUMNS * points
            boxes += 1
        pieces = halves[:half_count]
    return boxes


@jit(short_loops=True)
def _area(rectangle: _Rectangle) -> float:
    return (rectangle.high_u - rectangle.low_u) * (rectangle.high_v - rectangle.low_v)


@jit(short_loops=True)
def _sides(rectangle: _Rectangle) -> tuple[float, float]:
    return rectangle.high_u - rectangle.low_u, rectangle.high_v - rectangle.low_v


@jit(fastmath=_FINITE)
def _best_rectangle(
    members: np.ndarray, first: float, step: float, trials: np.ndarray
) -> _Rectangle:
    """Try TRIALS headings. `trials` is scratch, with one number for each in every row."""
    count = trials.shape[1]
    turn = complex(math.cos(step), math.sin(step))
    direction = complex(math.cos(first), math.sin(first))
    for k in range(count):
        trials[_COS, k] = direction.real
        trials[_SIN, k] = direction.imag
        direction *= turn
        trials[_LOW_U, k] = trials[_LOW_V, k] = _FAR
        trials[_HIGH_U, k] = trials[_HIGH_V, k] = -_FAR
        trials[_CLOSENESS, k] = 0
    for member in members:
        x = member.x
        y = member.y
        for k in range(count):
            u = x * trials[_COS, k] + y * trials[_SIN, k]
            v = y * trials[_COS, k] - x * trials[_SIN, k]
            trials[_LOW_U, k] = min(trials[_LOW_U, k], u)
            trials[_HIGH_U, k] = max(trials[_HIGH_U, k], u)
            trials[_LOW_V, k] = min(trials[_LOW_V, k], v)
            trials[_HIGH_V, k] = max(trials[_HIGH_V, k], v)
    for member in members:
        x = member.x
        y = member.y
        for k in range(count):
            u = x * trials[_COS, k] + y * trials[_SIN, k]
            v = y * trials[_COS, k] - x * trials[_SIN, k]
            to_end = min(u - trials[_LOW_U, k], trials[_HIGH_U, k] - u)
            to_side = min(v - trials[_LOW_V, k], trials[_HIGH_V, k] - v)
            closeness = np.float32(CLOSENESS_UNIT) / (min(to_end, to_side) + np.float32(EDGE))
            trials[_CLOSENESS, k] += np.floor(closeness)
    best = 0
    best_merit = -_FAR
    for k in range(count):
        # Few columns touch the sides at any heading, and then the smallest area decides.
        area = (trials[_HIGH_U, k] - trials[_LOW_U, k]) * (trials[_HIGH_V, k] - trials[_LOW_V, k])
        merit = trials[_CLOSENESS, k] - CLOSENESS_UNIT * area
        if merit > best_merit:
            best = k
            best_merit = merit
    return _Rectangle(
        first + best * step,
        trials[_LOW_U, best],
        trials[_HIGH_U, best],
        trials[_LOW_V, best],
        trials[_HIGH_V, best],
    )


@jit(short_loops=True)
def _cut(members: np.ndarray, rectangle: _Rectangle) -> int:
    """Move one side of the best cut to the front, and return its size; 0 if the box is to stay."""
    size_u, size_v = _sides(rectangle)
    area = _area(rectangle)
    must_cut = max(size_u, size_v) > LONGEST or min(size_u, size_v) > WIDEST
    must_cut |= _holds_sensor(rectangle)
    if area < LEAST_SAVING and not must_cut:
        return 0
    cos = math.cos(rectangle.heading)
    sin = math.sin(rectangle.heading)
    positions = np.empty((3, len(members)), np.float32)  # u, v and the shadow
    for i in range(len(members)):
        positions[0, i] = members[i].x * cos + members[i].y * sin
        positions[1, i] = members[i].y * cos - members[i].x * sin
        positions[2, i] = members[i].shadow
    must_cut = must_cut or _covers_free_space(positions, rectangle)
    may_be_vehicle = _may_be_vehicle(positions, rectangle)

    best_cost = _FAR
    best_axis = 0
    best_place = 0.0
    for trial in range(TRIALS):
        axis = trial // CUTS
        share = (trial % CUTS + 1) / (CUTS + 1)
        place = rectangle.low_v + share * size_v if axis else rectangle.low_u + share * size_u
        below = _extent(positions, axis, -_FAR, place)
        above = _extent(positions, axis, place, _FAR)
        gap = above.low_v - below.high_v if axis else above.low_u - below.high_u
        remaining = _area(below) + _area(above)
        is_saving = area - remaining > max(LEAST_SAVING, LEAST_SAVED_SHARE * area)
        cost = remaining + BALANCE * (max(_sides(below)) ** 2 + max(_sides(above)) ** 2)
        is_wanted = must_cut or gap > PARTED or (is_saving and not may_be_vehicle)
        if is_wanted and cost < best_cost:
            best_cost = cost
            best_axis = axis
            best_place = place
    if best_cost == _FAR:
        return 0
    return _sort_members(members, positions[best_axis], np.float32(best_place))


@jit(short_loops=True)
def _holds_sensor(rectangle: _Rectangle) -> bool:
    """A narrow box is let be, or the cutting of the robot's own body would not end."""
    _, low_u, high_u, low_v, high_v = rectangle
    return low_u < 0 < high_u and low_v < 0 < high_v and min(_sides(rectangle)) > BESIDE


@jit(fastmath=_FINITE)
def _covers_free_space(positions: np.ndarray, rectangle: _Rectangle) -> bool:
    """Return whether too many probes are neither beside a column nor in its shadow."""
    size_u, size_v = _sides(rectangle)
    free = 0
    for probe in range(TRIALS):
        u = rectangle.low_u + size_u * (probe + 0.5) / TRIALS
        v = rectangle.low_v + size_v * (probe * PROBE_STRIDE % TRIALS + 0.5) / TRIALS
        distance = math.sqrt(u * u + v * v)
        reach = np.float32(distance)
        cos = np.float32(u / max(distance, EDGE))
        sin = np.float32(v / max(distance, EDGE))
        is_hidden = False
        for i in range(positions.shape[1]):
            along = positions[0, i] * cos + positions[1, i] * sin
            across = abs(positions[1, i] * cos - positions[0, i] * sin)
            is_hidden |= (along - reach) ** 2 + across**2 < np.float32(BESIDE**2)
            is_behind = (along > 0) & (along < reach) & (reach < positions[2, i])
            is_hidden |= is_behind & (across < np.float32(SHADOW_WIDTH))
        free += not is_hidden
    return free > MOST_FREE_PROBES and free * _area(rectangle) > MOST_FREE_AREA * TRIALS


@jit(short_loops=True)
def _may_be_vehicle(positions: np.ndarray, rectangle: _Rectangle) -> bool:
    """Return whether the columns lie on the sides that face the sensor."""
    _, low_u, high_u, low_v, high_v = rectangle
    count = positions.shape[1]
    depth = 0.0
    for i in range(count):
        depth += min(_depth(positions[0, i], low_u, high_u), _depth(positions[1, i], low_v, high_v))
    return depth < SHALLOW * count


@jit(short_loops=True)
def _sort_members(members: np.ndarray, positions: np.ndarray, place: np.float32) -> int:
    """Move the members whose position is below `place` to the front, and return how many."""
    unsorted = members.copy()
    front = 0
    back = len(members)
    for i in range(len(members)):
        if positions[i] < place:
            members[front] = unsorted[i]
            front += 1
        else:
            back -= 1
            members[back] = unsorted[i]
    return front


@jit(short_loops=True)
def _depth(position: float, low: float, high: float) -> float:
    """Return how far a position is behind the side that faces the sensor, if either does."""
    if low > 0:
        return position - low
    return high - position if high < 0 else LONGEST


@jit(fastmath=_FINITE)
def _extent(positions: np.ndarray, axis: int, start: float, end: float) -> _Rectangle:
    """Enclose the positions from `start` to `end`. A rectangle round nothing is vast."""
    far = np.float32(_FAR)
    low_u = low_v = far
    high_u = high_v = -far
    for i in range(positions.shape[1]):
        is_in = (positions[axis, i] >= np.float32(start)) & (positions[axis, i] < np.float32(end))
        shift = np.float32(0) if is_in else far
        low_u = min(low_u, positions[0, i] + shift)
        high_u = max(high_u, positions[0, i] - shift)
        low_v = min(low_v, positions[1, i] + shift)
        high_v = max(high_v, positions[1, i] - shift)
    return _Rectangle(0.0, float(low_u), float(high_u), float(low_v), float(high_v))


@jit(inline="always")
def _start_bounds(bounds: Record, heading: float, scene: Record) -> None:
    """Turn the heading into the target frame, and leave the bounds empty."""
    T = scene.T_target_level
    x = T[0, 0] * math.cos(heading) + T[0, 1] * math.sin(heading)
    y = T[1, 0] * math.cos(heading) + T[1, 1] * math.sin(heading)
    yaw = math.atan2(y, x)
    bounds.yaw = yaw
    bounds.cos = math.cos(yaw)
    bounds.sin = math.sin(yaw)
    for axis in range(3):
        bounds.low[axis] = math.inf
        bounds.high[axis] = -math.inf


@jit(short_loops=True)
def enclose_points(
    levelled: np.ndarray,
    cells: np.ndarray,
    raised: np.ndarray,
    column_at: np.ndarray,
    columns: np.ndarray,
    scene: Record,
    all_bounds: np.ndarray,
    is_obstacle: np.ndarray,
) -> None:
    """Mark the obstacles' points, and widen each box to its points and the ground below them."""
    T = scene.T_target_level.copy()
    for i in raised:
        column = columns[column_at[cells[i]]]
        height = levelled[3, i]
        if layer_of(height, scene) > column.top_layer:
            continue
        is_known = column.parent == NONE
        is_obstacle[i] = is_known or column.box != NONE
        if column.box == NONE:
            continue
        bounds = all_bounds[column.box]
        x = transformed(T, 0, levelled[0, i], levelled[1, i], levelled[2, i])
        y = transformed(T, 1, levelled[0, i], levelled[1, i], levelled[2, i])
        z = transformed(T, 2, levelled[0, i], levelled[1, i], levelled[2, i])
        _widen(bounds, 0, x * bounds.cos + y * bounds.sin)
        _widen(bounds, 1, y * bounds.cos - x * bounds.sin)
        _widen(bounds, 2, z)
        _widen(bounds, 2, z - height * T[2, 2])


@jit(inline="always")
def _widen(bounds: Record, axis: int, value: float) -> None:
    bounds.low[axis] = min(bounds.low[axis], value)
    bounds.high[axis] = max(bounds.high[axis], value)
