"""The convex solids that worlds are made of, and casting rays at them. The ground is z = 0."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit

BOX, CYLINDER, ELLIPSOID = range(3)
# The columns of a solid. It starts as a box does: centre, sizes, yaw.
YAW, KIND, TAPER_X, TAPER_Y, CHAMFER, OPACITY, DEPTH, DARKNESS = range(6, 14)
GROUND, NOTHING = -1, -2

_SECTORS = 360  # of the horizon. A ray is tested only against the solids in its sector.

_Vector = tuple[float, float, float]


def solid(
    centre: tuple[float, float, float],
    size: tuple[float, float, float],
    kind: int = BOX,
    yaw: float = 0,
    taper: tuple[float, float] = (0, 0),  # the share of a box's length and width lost at its top
    chamfer: float = 0,  # how much of a box's upright edges is cut off
    opacity: float = 1,  # the share of rays stopped
    depth: float = 0,  # how far they get in on average, as in foliage
    darkness: float = 0,  # the share of stopped rays that never return
) -> list[float]:
    """Return one row of a world."""
    return [*centre, *size, yaw, kind, *taper, chamfer, opacity, depth, darkness]


def placed(solids: np.ndarray, x: float, y: float, yaw: float) -> np.ndarray:
    """Return the solids turned about the origin, and then moved to x, y."""
    cosine, sine = math.cos(yaw), math.sin(yaw)
    moved = solids.copy()
    moved[:, :2] = solids[:, :2] @ np.array([[cosine, sine], [-sine, cosine]]) + (x, y)
    moved[:, YAW] += yaw
    return moved


@jit()
def cast(
    solids: np.ndarray, origins: np.ndarray, directions: np.ndarray, reach: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ray's range and what it hit: a solid's index, GROUND or NOTHING."""
    np.random.seed(seed)
    nearest, by_sector, counts = _sort_into_sectors(solids, origins, reach)
    cosines = np.cos(solids[:, YAW])
    sines = np.sin(solids[:, YAW])

    ranges = np.full(len(origins), reach)
    hits = np.full(len(origins), NOTHING, np.int32)
    for i in range(len(origins)):
        ox, oy, oz = origins[i]
        dx, dy, dz = directions[i]
        if oz + reach * dz < 0:
            ranges[i] = -oz / dz
            hits[i] = GROUND
        sector = _sector(math.atan2(dy, dx)) % _SECTORS
        for k in range(counts[sector]):
            s = by_sector[sector, k]
            if nearest[s] > ranges[i]:
                break
            offset = ox - solids[s, 0], oy - solids[s, 1], oz - solids[s, 2]
            scales = 2 / solids[s, 3], 2 / solids[s, 4], 2 / solids[s, 5]
            origin = _turned_and_scaled(offset, cosines[s], sines[s], scales)
            direction = _turned_and_scaled((dx, dy, dz), cosines[s], sines[s], scales)
            enter, leave = _span(solids, s, origin, direction)
            if not 0 < enter < min(leave, ranges[i]) or np.random.random() > solids[s, OPACITY]:
                continue
            enter += np.random.exponential(1.0) * solids[s, DEPTH]
            if enter < min(leave, ranges[i]):
                ranges[i] = enter
                hits[i] = s
        if hits[i] >= 0 and np.random.random() < solids[hits[i], DARKNESS]:
            hits[i] = NOTHING
    return ranges, hits


@jit()
def _sort_into_sectors(
    solids: np.ndarray, origins: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each solid's least range, the solids in each sector nearest first, and their count."""
    eye = origins[len(origins) // 2]
    wander = np.sqrt(((origins - eye) ** 2).sum(axis=1).max())  # the sensor moves in a sweep
    radii = np.hypot(solids[:, 3], solids[:, 4]) / 2 + wander
    distances = np.hypot(solids[:, 0] - eye[0], solids[:, 1] - eye[1])
    nearest = distances - radii

    by_sector = np.empty((_SECTORS, len(solids)), np.int32)
    counts = np.zeros(_SECTORS, np.int32)
    for s in np.argsort(nearest):
        if nearest[s] > reach:
            break
        bearing = math.atan2(solids[s, 1] - eye[1], solids[s, 0] - eye[0])
        half_angle = math.asin(radii[s] / distances[s]) if nearest[s] > 0 else math.pi
        first = _sector(bearing - half_angle)
        for sector in range(first, min(_sector(bearing + half_angle) + 1, first + _SECTORS)):
            by_sector[sector % _SECTORS, counts[sector % _SECTORS]] = s
            counts[sector % _SECTORS] += 1
    return nearest, by_sector, counts


@jit(inline="always")
def _turned_and_scaled(vector: _Vector, cosine: float, sine: float, scales: _Vector) -> _Vector:
    """Return a vector in the frame of a solid, in which that spans -1 to 1."""
    x, y, z = vector
    return (cosine * x + sine * y) * scales[0], (cosine * y - sine * x) * scales[1], z * scales[2]


@jit(inline="always")
def _sector(bearing: float) -> int:
    return math.floor(bearing * _SECTORS / (2 * math.pi))


@jit(inline="always")
def _span(solids: np.ndarray, s: int, origin: _Vector, direction: _Vector) -> tuple[float, float]:
    """Return where a ray enters and leaves a solid, in whose frame it spans -1 to 1."""
    x, y, z = origin
    dx, dy, dz = direction
    span = _clip((-math.inf, math.inf), z - 1, dz)
    span = _clip(span, -z - 1, -dz)
    if solids[s, KIND] == BOX:
        tx, ty = solids[s, TAPER_X] / 2, solids[s, TAPER_Y] / 2
        corner = 2 - solids[s, CHAMFER]
        for side in (-1.0, 1.0):
            span = _clip(span, side * x + tx * (z + 1) - 1, side * dx + tx * dz)
            span = _clip(span, side * y + ty * (z + 1) - 1, side * dy + ty * dz)
            span = _clip(span, side * (x + y) - corner, side * (dx + dy))
            span = _clip(span, side * (x - y) - corner, side * (dx - dy))
        return span
    if solids[s, KIND] == CYLINDER:
        z = dz = 0.0
    # The ray meets the unit sphere, or circle, where a t^2 + 2 b t + |origin|^2 - 1 = 0.
    a = dx * dx + dy * dy + dz * dz
    b = x * dx + y * dy + z * dz
    root = math.sqrt(max(b * b - a * (x * x + y * y + z * z - 1), 0))
    return max(span[0], (-b - root) / a), min(span[1], (root - b) / a)


@jit(inline="always")
def _clip(span: tuple[float, float], height: float, climb: float) -> tuple[float, float]:
    """Keep the part of a ray that is below a plane."""
    if climb < 0:
        return max(span[0], -height / climb), span[1]
    return span[0], min(span[1], -height / max(climb, 1e-30))
