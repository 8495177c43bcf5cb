"""The ground under each patch, in Numba. The twin of ground.cuh."""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, for_any_rows, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.detection.obstacles.layout import (
    COLUMN_SIDE,
    GENTLE,
    GRID_CORE,
    GRID_SCALE,
    HILL,
    LONG_RUN,
    LONGEST_RISE,
    LOWEST_CEILING,
    NARROWEST_LANE,
    NONE,
    ON_PLANE,
    PATCH_SIDE,
    PATCH_WIDTH,
    PATCHES,
    PLANE_ERROR,
    REACH,
    RUN_REACH,
    RUN_SLOPE,
    RUN_STEPS,
    SHORT_BASE,
    STEEPEST,
    STEP,
    SUNKEN_WINDOW,
    UPRIGHT_HEIGHT,
    UPRIGHT_LEAN,
    WINDOW,
    Footing,
)

_NO_KEY = 2**63 - 1


@jit(inline="always")
def transformed(T: np.ndarray, axis: int, x: float, y: float, z: float) -> float:
    """Return one coordinate of a point after a 3 x 4 transform."""
    return T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z + T[axis, 3]


@jit(short_loops=True)
def patch_of(cell: int) -> int:
    """An unsigned result spares Numba its test for a negative index."""
    row = cell // (COLUMN_SIDE * PATCH_WIDTH)
    return np.uint32(row * PATCH_SIDE + cell % COLUMN_SIDE // PATCH_WIDTH)  # type: ignore[return-value]


@for_any_rows
@jit(short_loops=True)
def copy_points(points: np.ndarray, levelled: np.ndarray) -> None:
    for i in range(len(points)):
        for axis in range(3):
            levelled[axis, i] = points[i, axis]


@jit(fastmath=FAST)
def level_points(levelled: np.ndarray, scene: Record, cells: np.ndarray) -> int:
    """Move the points to the level frame, and find their cells. Return how many are in reach."""
    # Local copies tell the compiler that the loop does not write to them, so it can vectorise.
    T = scene.T_level_sensor.copy()
    body = scene.body.copy()
    min_squared_range = scene.min_squared_range
    xs = levelled[0]
    ys = levelled[1]
    zs = levelled[2]
    middle = np.float32(COLUMN_SIDE / 2)
    in_reach = 0
    for i in range(len(cells)):
        x = xs[i]
        y = ys[i]
        z = zs[i]
        squared_range = x * x + y * y + z * z
        is_kept = (squared_range > min_squared_range) & (squared_range < np.float32(REACH**2))
        is_kept &= (
            (abs(transformed(body, 0, x, y, z)) > 1)
            | (abs(transformed(body, 1, x, y, z)) > 1)
            | (abs(transformed(body, 2, x, y, z)) > 1)
        )
        level_x = transformed(T, 0, x, y, z)
        level_y = transformed(T, 1, x, y, z)
        xs[i] = level_x
        ys[i] = level_y
        zs[i] = transformed(T, 2, x, y, z)
        distance = np.sqrt(level_x * level_x + level_y * level_y)
        scale = np.float32(GRID_SCALE) / np.sqrt(distance + np.float32(GRID_CORE))
        cell = np.int32(level_y * scale + middle) * COLUMN_SIDE + np.int32(level_x * scale + middle)
        cells[i] = cell if is_kept else NONE
        in_reach += is_kept
    return in_reach


@jit(short_loops=True)
def find_lowest(
    levelled: np.ndarray, cells: np.ndarray, scene: Record, patches: np.ndarray
) -> None:
    """Find each patch's lowest point, and whether a surface rises from it."""
    xs = levelled[0]
    ys = levelled[1]
    zs = levelled[2]
    # A key sorts by z, and then by the point's index, which is its low half.
    lowest = np.full(PATCHES, _NO_KEY)
    for i in range(len(cells)):
        if cells[i] != NONE:
            index = patch_of(cells[i])
            lowest[index] = min(lowest[index], int(zs[i] * np.float32(2**20)) << 32 | i)
    for index in range(PATCHES):
        if lowest[index] != _NO_KEY:
            i = lowest[index] & 0xFFFFFFFF
            patch = patches[index]
            patch.x = xs[i]
            patch.y = ys[i]
            patch.z = zs[i]
            patch.footing = Footing.RAISED
    min_height = scene.min_height
    for i in range(len(cells)):
        if cells[i] == NONE:
            continue
        patch = patches[patch_of(cells[i])]
        rise = zs[i] - patch.z
        if (rise > min_height) & (rise < np.float32(UPRIGHT_HEIGHT)) & (not patch.is_upright):
            offset = math.sqrt((xs[i] - patch.x) ** 2 + (ys[i] - patch.y) ** 2)
            patch.is_upright = offset < UPRIGHT_LEAN * rise


@jit(short_loops=True, fastmath=FAST)
def judge_patches(patches: np.ndarray, scene: Record) -> None:
    """Decide what each patch's lowest point lies on: first the reflections, then the seeds."""
    for index in range(PATCHES):
        if patches[index].footing != Footing.EMPTY and _is_sunken(patches, index, scene):
            patches[index].footing = Footing.SUNKEN
    for index in range(PATCHES):
        if patches[index].footing == Footing.RAISED and _is_seed(patches, index, scene):
            patches[index].footing = Footing.SEED


@jit(inline="always")
def _distance(patch: Record, other: Record) -> float:
    return math.sqrt((other.x - patch.x) ** 2 + (other.y - patch.y) ** 2)


@jit(inline="always")
def _is_sunken(patches: np.ndarray, index: int, scene: Record) -> bool:
    """Tell a reflection in a wet road or a shiny floor: few patches near it are as low."""
    patch = patches[index]
    if abs(patch.z) < ON_PLANE * scene.min_height:
        return False
    alike = 0
    above = 0
    for row in range(-SUNKEN_WINDOW, SUNKEN_WINDOW + 1):
        for place in range(-SUNKEN_WINDOW, SUNKEN_WINDOW + 1):
            other = patches[index + row * PATCH_SIDE + place]
            if other.footing == Footing.EMPTY:
                continue
            limit = STEP * scene.min_height + STEEPEST * _distance(patch, other)
            alike += abs(other.z - patch.z) <= limit
            # What is above the dominant plane may be an obstacle, and proves nothing.
            above += (other.z - patch.z > limit) & (other.z < ON_PLANE * scene.min_height)
    return above >= alike


@jit(inline="always")
def _is_seed(patches: np.ndarray, index: int, scene: Record) -> bool:
    """Tell ground from the top or underside of an obstacle."""
    patch = patches[index]
    if abs(patch.z) < ON_PLANE * scene.min_height:
        return True
    reach = math.sqrt(patch.x**2 + patch.y**2)
    if patch.is_upright or patch.z > max(LOWEST_CEILING, STEEPEST * reach):
        return False
    step = STEP * scene.min_height
    is_gentle = patch.z < step + PLANE_ERROR * reach
    for row in range(-WINDOW, WINDOW + 1):
        for place in range(-WINDOW, WINDOW + 1):
            other = patches[index + row * PATCH_SIDE + place]
            rise = patch.z - other.z - step
            if rise <= 0 or other.footing == Footing.EMPTY or other.footing == Footing.SUNKEN:
                continue
            distance = _distance(patch, other)
            if rise > STEEPEST * distance:
                return False
            is_gentle &= rise <= GENTLE * distance
    if is_gentle or reach > RUN_REACH or patch.z > HILL:
        return True
    # One ring of a sparse lidar looks the same on a slope and on a car, but for its length.
    for forward, sideways in ((1, PATCH_SIDE), (PATCH_SIDE, 1)):
        ahead, is_walled_ahead = _run(patches, index, forward, sideways, step)
        behind, is_walled_behind = _run(patches, index, -forward, sideways, step)
        is_lane = is_walled_ahead and is_walled_behind
        if ahead + behind >= (NARROWEST_LANE if is_lane else LONG_RUN):
            return True
    return False


@jit(short_loops=True, fastmath=FAST)
def _run(
    patches: np.ndarray, start: int, forward: int, sideways: int, step: float
) -> tuple[float, bool]:
    """Return how far a smooth surface leads in one direction of the grid, and if a wall ends it."""
    index = start
    length = 0.0
    for _ in range(RUN_STEPS):
        patch = patches[index]
        smoothest = NONE
        least_rise = math.inf
        for turn in range(-1, 2):
            other = patches[index + forward + turn * sideways]
            rise = abs(other.z - patch.z)
            is_smooth = rise < min(least_rise, step + RUN_SLOPE * _distance(patch, other))
            if other.footing != Footing.EMPTY and is_smooth:
                smoothest = index + forward + turn * sideways
                least_rise = rise
        if smoothest == NONE:
            break
        index = smoothest
        if patches[index].is_upright:
            return length, True
        length = _distance(patches[start], patches[index])
        if length >= LONG_RUN:
            break
    return length, False


@jit(short_loops=True, fastmath=FAST)
def place_ground(patches: np.ndarray, scene: Record) -> None:
    """Give each patch the highest ground that the nearest seed leads one to expect."""
    for index in range(PATCHES):
        patch = patches[index]
        if patch.footing == Footing.EMPTY:
            continue
        nearest = index if patch.footing == Footing.SEED else _nearest_seed(patches, index, scene)
        if nearest == NONE:  # no ground in sight, so all of the patch is above it
            patch.ground = min(0, patch.z - 2 * scene.min_height)
            continue
        seed = patches[nearest]
        patch.slope = _slope_at(patches, nearest)
        patch.ground = seed.z + patch.slope * min(_distance(patch, seed), LONGEST_RISE)
        if patch.footing == Footing.RAISED:
            patch.ground = min(patch.ground, patch.z)


@jit(inline="always")
def _nearest_seed(patches: np.ndarray, index: int, scene: Record) -> int:
    patch = patches[index]
    nearest = NONE
    least_distance = math.inf
    for row in range(-WINDOW, WINDOW + 1):
        for place in range(-WINDOW, WINDOW + 1):
            other = patches[index + row * PATCH_SIDE + place]
            if other.footing != Footing.SEED:
                continue
            distance = _distance(patch, other)
            is_overhead = other.z - patch.z > STEP * scene.min_height + STEEPEST * distance
            if distance < least_distance and (patch.footing == Footing.SUNKEN or not is_overhead):
                nearest = index + row * PATCH_SIDE + place
                least_distance = distance
    return nearest


@jit(inline="always")
def _slope_at(patches: np.ndarray, index: int) -> float:
    """Return the steepest slope from a seed to those next to it."""
    seed = patches[index]
    slope = 0.0
    for row in range(-1, 2):
        for place in range(-1, 2):
            other = patches[index + row * PATCH_SIDE + place]
            if other.footing == Footing.SEED:
                slope = max(slope, abs(other.z - seed.z) / (_distance(seed, other) + SHORT_BASE))
    return min(slope, STEEPEST)
