"""The convex solids that worlds are made of, and casting rays at them. The ground is z = 0."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit

BOX, CYLINDER, ELLIPSOID = range(3)
# The columns of a solid. It starts as a box does: centre, sizes, yaw.
YAW, KIND, TAPER_X, TAPER_Y, CHAMFER, OPACITY, DEPTH, DARKNESS = range(6, 14)
GROUND, NOTHING = -1, -2

_SECTORS = 360


def solid(
    centre: tuple[float, float, float],
    size: tuple[float, float, float],
    kind: int = BOX,
    yaw: float = 0,
    taper: tuple[float, float] = (0, 0),  # the share of a box's length and width lost at its top
    chamfer: float = 0,
    opacity: float = 1,  # the share of rays stopped
    depth: float = 0,  # how far they get in on average, as in foliage
    darkness: float = 0,  # the share of stopped rays that never return
) -> list[float]:
    return [*centre, *size, yaw, kind, *taper, chamfer, opacity, depth, darkness]


def placed(solids: np.ndarray, x: float, y: float, yaw: float) -> np.ndarray:
    moved, cosine, sine = solids.copy(), math.cos(yaw), math.sin(yaw)
    moved[:, :2] = solids[:, :2] @ np.array([[cosine, sine], [-sine, cosine]]) + (x, y)
    moved[:, YAW] += yaw
    return moved


@jit()
def cast(
    solids: np.ndarray, origins: np.ndarray, directions: np.ndarray, reach: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ray's range and what it hit: a solid's index, GROUND or NOTHING."""
    np.random.seed(seed)
    eye = origins[len(origins) // 2]
    wander = np.sqrt(((origins - eye) ** 2).sum(axis=1).max())
    radii = np.hypot(solids[:, 3], solids[:, 4]) / 2 + wander
    distances = np.hypot(solids[:, 0] - eye[0], solids[:, 1] - eye[1])
    nearest, cosines, sines = distances - radii, np.cos(solids[:, YAW]), np.sin(solids[:, YAW])

    # The solids in each direction, nearest first.
    listed, counts = np.empty((_SECTORS, len(solids)), np.int32), np.zeros(_SECTORS, np.int32)
    for s in np.argsort(nearest):
        if nearest[s] > reach:
            break
        bearing = math.atan2(solids[s, 1] - eye[1], solids[s, 0] - eye[0])
        half = math.asin(radii[s] / distances[s]) if nearest[s] > 0 else math.pi
        first = _sector(bearing - half)
        for sector in range(first, min(_sector(bearing + half) + 1, first + _SECTORS)):
            listed[sector % _SECTORS, counts[sector % _SECTORS]] = s
            counts[sector % _SECTORS] += 1

    ranges, hits = np.full(len(origins), reach), np.full(len(origins), NOTHING, np.int32)
    for i in range(len(origins)):
        (ox, oy, oz), (dx, dy, dz) = origins[i], directions[i]
        if oz + reach * dz < 0:
            ranges[i], hits[i] = -oz / dz, GROUND
        sector = _sector(math.atan2(dy, dx)) % _SECTORS
        for k in range(counts[sector]):
            s = listed[sector, k]
            if nearest[s] > ranges[i]:
                break
            x, y, z, c, n = (
                ox - solids[s, 0],
                oy - solids[s, 1],
                oz - solids[s, 2],
                cosines[s],
                sines[s],
            )
            sx, sy, sz = 2 / solids[s, 3], 2 / solids[s, 4], 2 / solids[s, 5]
            origin = (c * x + n * y) * sx, (c * y - n * x) * sy, z * sz
            direction = (c * dx + n * dy) * sx, (c * dy - n * dx) * sy, dz * sz
            enter, leave = _span(solids, s, origin, direction)
            if not 0 < enter < min(leave, ranges[i]) or np.random.random() > solids[s, OPACITY]:
                continue
            enter += np.random.exponential(1.0) * solids[s, DEPTH]
            if enter < min(leave, ranges[i]):
                ranges[i], hits[i] = enter, s
        if hits[i] >= 0 and np.random.random() < solids[hits[i], DARKNESS]:
            hits[i] = NOTHING
    return ranges, hits


@jit(inline="always")
def _sector(bearing: float) -> int:
    return math.floor(bearing * _SECTORS / (2 * math.pi))


@jit(inline="always")
def _span(
    solids: np.ndarray, s: int, origin: tuple[float, ...], direction: tuple[float, ...]
) -> tuple[float, float]:
    """Return where a ray enters and leaves a solid, in whose frame it spans -1 to 1."""
    (x, y, z), (dx, dy, dz) = origin, direction
    span = _clip(_clip((-math.inf, math.inf), z - 1, dz), -z - 1, -dz)
    if solids[s, KIND] == BOX:
        tx, ty, corner = solids[s, TAPER_X] / 2, solids[s, TAPER_Y] / 2, 2 - solids[s, CHAMFER]
        for side in (-1.0, 1.0):
            span = _clip(span, side * x + tx * (z + 1) - 1, side * dx + tx * dz)
            span = _clip(span, side * y + ty * (z + 1) - 1, side * dy + ty * dz)
            span = _clip(span, side * (x + y) - corner, side * (dx + dy))
            span = _clip(span, side * (x - y) - corner, side * (dx - dy))
        return span
    if solids[s, KIND] == CYLINDER:
        z = dz = 0.0
    a, b = dx * dx + dy * dy + dz * dz, x * dx + y * dy + z * dz
    root = math.sqrt(max(b * b - a * (x * x + y * y + z * z - 1), 0))
    return max(span[0], (-b - root) / a), min(span[1], (root - b) / a)


@jit(inline="always")
def _clip(span: tuple[float, float], height: float, climb: float) -> tuple[float, float]:
    """Keep the part of a ray that is below a plane."""
    if climb < 0:
        return max(span[0], -height / climb), span[1]
    return span[0], min(span[1], -height / max(climb, 1e-30))
