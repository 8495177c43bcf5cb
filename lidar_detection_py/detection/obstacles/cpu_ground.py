"""The ground under each patch, in Numba. The twin of ground.cuh."""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, for_any_rows, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.detection.obstacles import least_squares
from lidar_detection_py.detection.obstacles.layout import (
    COLUMN_SIDE,
    FEWEST_ROOF_PATCHES,
    GRID_CORE,
    GRID_SCALE,
    HILL,
    LONG_RUN,
    NARROWEST_LANE,
    NONE,
    ON_PLANE,
    ORIGIN_PATCH,
    PATCH_SIDE,
    PATCH_WIDTH,
    PATCHES,
    PLANE_ERROR,
    REACH,
    ROOF_REACH,
    ROOF_WINDOW,
    ROUGHNESS,
    RUN_CLIMB,
    RUN_FALL,
    RUN_REACH,
    RUN_STEPS,
    SHORT_BASE,
    SHORT_SPREAD,
    STEEPEST,
    STEP,
    SUNKEN_WINDOW,
    UPRIGHT_HEIGHT,
    UPRIGHT_LEAN,
    VALLEY,
    WINDOW,
    Footing,
)

_NO_KEY = 2**63 - 1


@jit(inline="always")
def transformed(T: np.ndarray, axis: int, x: float, y: float, z: float) -> float:
    """Return one coordinate of a point after a 3 x 4 transform."""
    return T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z + T[axis, 3]


@jit(inline="always")
def sensor_height(scene: Record) -> float:
    return scene.T_level_sensor[2, 3]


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
        if patches[index].footing != Footing.RAISED:
            continue
        if _is_roof(patches, index, scene):
            patches[index].footing = Footing.ROOF
        elif _is_seed(patches, index, scene):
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
def _is_roof(patches: np.ndarray, index: int, scene: Record) -> bool:
    """Tell the roof of the lidar's own vehicle. It is no obstacle, and no ground for others."""
    patch = patches[index]
    is_near = patch.x**2 + patch.y**2 < ROOF_REACH**2 and HILL < patch.z < sensor_height(scene)
    if patch.is_upright or not is_near:
        return False
    level = 0
    for row in range(-ROOF_WINDOW, ROOF_WINDOW + 1):
        for place in range(-ROOF_WINDOW, ROOF_WINDOW + 1):
            other = patches[ORIGIN_PATCH + row * PATCH_SIDE + place]
            level += abs(other.z - patch.z) < ON_PLANE * scene.min_height and not other.is_upright
    return level >= FEWEST_ROOF_PATCHES


@jit(inline="always")
def _is_seed(patches: np.ndarray, index: int, scene: Record) -> bool:
    """Tell ground from the top or underside of an obstacle."""
    patch = patches[index]
    if abs(patch.z) < ON_PLANE * scene.min_height:
        return True
    reach = math.sqrt(patch.x**2 + patch.y**2)
    is_ceiling = patch.z > max(sensor_height(scene), 0) + STEEPEST * reach
    if patch.is_upright or is_ceiling:
        return False
    step = STEP * scene.min_height
    is_level = patch.z < ON_PLANE * scene.min_height + PLANE_ERROR * reach
    for row in range(-WINDOW, WINDOW + 1):
        for place in range(-WINDOW, WINDOW + 1):
            other = patches[index + row * PATCH_SIDE + place]
            rise = patch.z - other.z - step
            if rise <= 0 or other.footing == Footing.EMPTY or other.footing == Footing.SUNKEN:
                continue
            if rise > STEEPEST * _distance(patch, other):
                return False
            is_level = False
    is_hilly = HILL < patch.z < STEEPEST * reach or patch.z < VALLEY
    if is_level or is_hilly or reach > RUN_REACH:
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
            if other.footing != Footing.EMPTY and rise < min(
                least_rise, _leeway(patch, other, step)
            ):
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


@jit(inline="always")
def _leeway(patch: Record, other: Record, step: float) -> float:
    """Return by how much a run may rise or fall from one patch to the next.

    Along the line of sight it may hardly fall, or it would cross an obstacle's shadow.
    """
    if other.z > patch.z:
        return step + RUN_CLIMB * _distance(patch, other)
    across = abs(patch.x * other.y - patch.y * other.x) / math.sqrt(patch.x**2 + patch.y**2)
    return ROUGHNESS * step + RUN_FALL * across


@jit(short_loops=True, fastmath=FAST)
def place_ground(patches: np.ndarray, scene: Record) -> None:
    """Give each patch its ground, and the slope at which that may rise."""
    for index in range(PATCHES):
        patch = patches[index]
        if patch.footing == Footing.SEED or patch.footing == Footing.ROOF:
            patch.ground = patch.z
            patch.slope = _slope_at(patches, index)
        elif patch.footing != Footing.EMPTY:
            _fit_to_seeds(patches, index, scene)


@jit(inline="always")
def _fit_to_seeds(patches: np.ndarray, index: int, scene: Record) -> None:
    """Take a patch's ground from the least-squares plane of the seeds round it."""
    patch = patches[index]
    sums = least_squares.no_points(0.0)
    for row in range(-WINDOW, WINDOW + 1):
        for place in range(-WINDOW, WINDOW + 1):
            other = patches[index + row * PATCH_SIDE + place]
            if other.footing != Footing.SEED:
                continue
            x = other.x - patch.x
            y = other.y - patch.y
            z = other.z - patch.z
            is_overhead = z > STEP * scene.min_height + STEEPEST * _distance(patch, other)
            if is_overhead and patch.footing == Footing.RAISED:
                continue
            weight = 1 / (x * x + y * y + SHORT_SPREAD**2) ** 2
            sums = least_squares.with_point(sums, weight, x, y, z)
    if not sums.weight:  # no ground in sight: the patch has a glimpse of it or is wholly above it
        is_low = patch.z < scene.min_height
        patch.ground = min(0, patch.z if is_low else patch.z - 2 * scene.min_height)
        return
    slope_x, slope_y, rise, _ = least_squares.solve(sums, SHORT_SPREAD)
    patch.ground = patch.z + (rise if patch.footing == Footing.SUNKEN else min(rise, 0))
    patch.slope = min(math.sqrt(slope_x**2 + slope_y**2), STEEPEST)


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
