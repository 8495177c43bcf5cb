"""NDT alignment in Numba. Mirrors align.cu and search.cu."""

import math

import numpy as np
from numba import prange

from lidar_detection_py.clouds.cpu import Sifter
from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.localization.cpu_map import build, key_of, slot_of
from lidar_detection_py.localization.cpu_tally import tally, unpack
from lidar_detection_py.localization.layout import (
    ARM,
    CONVERGED,
    DAMPING,
    DISTANCE,
    EMPTY,
    FORCE,
    GRADIENT,
    INFORMATION,
    ITERATIONS,
    LAG,
    LEVER,
    LONGEST_STEP,
    MATCH_LENGTH,
    MATCH_NORMAL,
    MATCH_THICKNESS,
    MATCHES,
    MEAN,
    NORMAL,
    POSE,
    RESULT_LENGTH,
    STEEP,
    THICKNESS,
    WIDEST_TURN,
    Stage,
    Sweep,
)
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

Vector = tuple[float, float, float]


class Backend:
    build = staticmethod(build)

    def __init__(self) -> None:
        self.sifter = Sifter()

    def align(
        self,
        grid: VoxelMap,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        sweep: Sweep,
        hold: np.ndarray,
    ) -> np.ndarray:
        """Align the sifted scan from each guess (3 x 4), and return the results."""
        scan = _deskew(self.sifter.kept(), sweep.twist, sweep.time)
        results = np.zeros((len(guesses), RESULT_LENGTH))
        results[:, POSE:GRADIENT] = guesses.reshape(-1, 12)
        job = grid.slots, grid.voxels, grid.resolution, scan, np.array(stages), hold
        if len(guesses) == 1:
            self._matches = _align(*job, results[0])
        else:
            _align_each(*job, results)
        return results

    def matches(self) -> np.ndarray:
        return self._matches

    def count_hits(
        self, grid: VoxelMap, level: int, anchors: np.ndarray, probes: np.ndarray
    ) -> np.ndarray:
        return _count_hits(grid.slots, grid.voxels, level, anchors, probes)


@jit(parallel=True, fastmath=FAST)
def _count_hits(
    slots: np.ndarray, voxels: np.ndarray, level: int, anchors: np.ndarray, probes: np.ndarray
) -> np.ndarray:
    hits = np.zeros((len(anchors), len(probes)), np.int16)
    for i in prange(len(anchors)):
        anchor = anchors[i]
        for turn in range(len(probes)):
            count = 0
            for k in range(probes.shape[1]):
                x, y, z = _turn(anchor, probes[turn, k, 0], probes[turn, k, 1], probes[turn, k, 2])
                x, y, z = x + anchor[0, 3], y + anchor[1, 3], z + anchor[2, 3]
                key = key_of(level, math.floor(x), math.floor(y), math.floor(z))
                index = slots[slot_of(slots, key), 1]
                count += index >= 0 and abs(voxels[index, NORMAL + 2]) < STEEP
            hits[i, turn] = count
    return hits


@jit(parallel=True)
def _align_each(
    slots: np.ndarray,
    voxels: np.ndarray,
    resolution: float,
    scan: np.ndarray,
    stages: np.ndarray,
    hold: np.ndarray,
    results: np.ndarray,
) -> None:
    for i in prange(len(results)):
        _align(slots, voxels, resolution, scan, stages, hold, results[i])


@jit()
def _align(
    slots: np.ndarray,
    voxels: np.ndarray,
    resolution: float,
    scan: np.ndarray,
    stages: np.ndarray,
    hold: np.ndarray,
    result: np.ndarray,
) -> np.ndarray:
    pose, sums = result[POSE:GRADIENT].reshape(3, 4), np.zeros(27)
    for level, most, iterations, sharpness, epsilon in stages:
        size, count = resolution * 2 ** int(level), min(len(scan), int(most))
        # Few points change their cell between iterations, so the voxels around each are kept.
        around = np.full((count, 9), EMPTY)
        look = slots, voxels, scan, around, int(level), sharpness
        result[CONVERGED] = False
        for _ in range(int(iterations)):
            _visit(*look, pose / size, sums, np.empty((0, MATCH_LENGTH), np.float32))
            result[ITERATIONS] += 1
            if _step(sums, hold, size, pose) < epsilon:
                result[CONVERGED] = True
                break
    result[GRADIENT : GRADIENT + len(sums)], result[MATCHES] = sums, count
    matches = np.empty((count, MATCH_LENGTH), np.float32)
    _visit(*look, pose / size, sums, matches)
    tally(matches, resolution, result)
    return matches


@jit(fastmath=FAST)
def _visit(
    slots: np.ndarray,
    voxels: np.ndarray,
    scan: np.ndarray,
    around: np.ndarray,
    level: int,
    sharpness: float,
    pose: np.ndarray,
    sums: np.ndarray,
    matches: np.ndarray,
) -> None:
    """Pair each point with the eight voxels around it. Fill `matches` if any, or else `sums`."""
    sums[:] = 0
    for j in range(len(around)):
        i = j * len(scan) // len(around)
        arm = _turn(pose, scan[i, 0], scan[i, 1], scan[i, 2])
        x, y, z = arm[0] + pose[0, 3] - 0.5, arm[1] + pose[1, 3] - 0.5, arm[2] + pose[2, 3] - 0.5
        cx, cy, cz = math.floor(x), math.floor(y), math.floor(z)
        x, y, z = x - cx, y - cy, z - cz
        if around[j, 8] != key_of(level, cx, cy, cz):
            around[j, 8] = key_of(level, cx, cy, cz)
            for c in range(8):
                key = key_of(level, cx + (c & 1), cy + (c >> 1 & 1), cz + (c >> 2))
                around[j, c] = slots[slot_of(slots, key), 1]

        fx = fy = fz = xx = xy = xz = yy = yz = zz = 0.0
        best, heaviest, error = EMPTY, -1.0, (0.0, 0.0, 0.0)
        for c in range(8):
            v = around[j, c]
            if v < 0:
                continue
            sx, sy, sz = c & 1, c >> 1 & 1, c >> 2
            ex = x + 0.5 - sx - voxels[v, MEAN]
            ey = y + 0.5 - sy - voxels[v, MEAN + 1]
            ez = z + 0.5 - sz - voxels[v, MEAN + 2]
            k = INFORMATION
            pxx, pxy, pxz = voxels[v, k], voxels[v, k + 1], voxels[v, k + 2]
            pyy, pyz, pzz = voxels[v, k + 3], voxels[v, k + 4], voxels[v, k + 5]
            px = pxx * ex + pxy * ey + pxz * ez
            py = pxy * ex + pyy * ey + pyz * ez
            pz = pxz * ex + pyz * ey + pzz * ez
            squared = ex * px + ey * py + ez * pz
            fade = 1 / (1 + sharpness * squared / 4)
            weight = abs((1 - sx - x) * (1 - sy - y) * (1 - sz - z)) * fade * fade
            bend = 0.5 * min(sharpness * fade, 1 / max(squared, 1e-9))
            fx, fy, fz = fx + weight * px, fy + weight * py, fz + weight * pz
            xx += weight * (pxx - bend * px * px)
            xy += weight * (pxy - bend * px * py)
            xz += weight * (pxz - bend * px * pz)
            yy += weight * (pyy - bend * py * py)
            yz += weight * (pyz - bend * py * pz)
            zz += weight * (pzz - bend * pz * pz)
            if len(matches) and weight > heaviest:
                best, heaviest, error = v, weight, (ex, ey, ez)

        force = fx, fy, fz
        if not len(matches):
            _add_point(arm, force, (xx, xy, xz), (xy, yy, yz), (xz, yz, zz), sums)
            continue
        matches[j, DISTANCE], matches[j, LAG] = 0, scan[i, 3]
        own = around[j, (x >= 0.5) + 2 * (y >= 0.5) + 4 * (z >= 0.5)]
        matches[j, MATCH_THICKNESS] = voxels[best, THICKNESS] if best >= 0 else own
        for a in range(3):
            normal = voxels[best, NORMAL + a] if best >= 0 else 0
            matches[j, ARM + a], matches[j, FORCE + a] = arm[a], force[a]
            matches[j, MATCH_NORMAL + a] = normal
            matches[j, DISTANCE] += normal * error[a]


@jit(inline="always")
def _add_point(
    arm: Vector, force: Vector, x: Vector, y: Vector, z: Vector, sums: np.ndarray
) -> None:
    """Add the gradient, then the Hessian's upper triangle, for a stiffness of rows x, y, z."""
    ax, ay, az = _cross(arm, x), _cross(arm, y), _cross(arm, z)
    u, v = _cross(arm, (ax[0], ay[0], az[0])), _cross(arm, (ax[1], ay[1], az[1]))
    w = _cross(arm, (ax[2], ay[2], az[2]))
    terms = force + _cross(arm, force) + x + ax + y[1:] + ay + z[2:] + az + u + v[1:] + w[2:]
    for k in range(27):
        sums[k] += terms[k]


@jit()
def _step(sums: np.ndarray, hold: np.ndarray, size: float, pose: np.ndarray) -> float:
    """Take one damped Newton step, turning about the sensor. Return its length in metres."""
    H, x = unpack(sums[6:], 6), -sums[:6]
    traces = H[0, 0] + H[1, 1] + H[2, 2], H[3, 3] + H[4, 4] + H[5, 5]
    H += hold
    for a in range(6):
        H[a, a] += DAMPING * traces[a // 3] + 1e-6
    for a in range(6):
        for b in range(a + 1, 6):
            x[b] -= H[a, b] / H[a, a] * x[a]
            for c in range(b, 6):
                H[b, c] -= H[a, b] / H[a, a] * H[a, c]
    for a in range(5, -1, -1):
        for b in range(a + 1, 6):
            x[a] -= H[a, b] * x[b]
        x[a] /= H[a, a]
    shift, turn = math.sqrt((x[:3] ** 2).sum()), math.sqrt((x[3:] ** 2).sum())
    if not math.isfinite(shift + turn):
        return 0.0
    x /= max(1, shift / LONGEST_STEP, turn / WIDEST_TURN)

    # Cayley's rotation needs no sine, and is orthogonal.
    g = x[3] / 2, x[4] / 2, x[5] / 2
    factor = 2 / (1 + g[0] ** 2 + g[1] ** 2 + g[2] ** 2)
    for b in range(3):
        once = _cross(g, (pose[0, b], pose[1, b], pose[2, b]))
        twice = _cross(g, once)
        for a in range(3):
            pose[a, b] += factor * (once[a] + twice[a])
        pose[b, 3] += x[b] * size
    return max(shift * size, turn * LEVER)


@jit()
def _deskew(scan: np.ndarray, twist: np.ndarray, time: float) -> np.ndarray:
    moved, spin = np.empty((len(scan), 4)), (twist[3], twist[4], twist[5])
    for i in range(len(scan)):
        lag = moved[i, 3] = scan[i, 3] - time
        x, y, z = _cross(spin, (scan[i, 0], scan[i, 1], scan[i, 2]))
        first = twist[0] + x, twist[1] + y, twist[2] + z
        second = _cross(spin, first)
        third = _cross(spin, second)
        for a in range(3):
            moved[i, a] = scan[i, a] + lag * (first[a] + lag / 2 * (second[a] + lag / 3 * third[a]))
    return moved


@jit(inline="always")
def _turn(pose: np.ndarray, x: float, y: float, z: float) -> Vector:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@jit(inline="always")
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
