"""Building and reading the voxel map in Numba. Mirrors map.cu and voxels.cuh.

Nothing here is parallel, so a map can be built beside a running alignment.
"""

import math

import numpy as np

from lidar_detection_py.clouds.cpu import is_return
from lidar_detection_py.compute.jit import for_any_rows, jit, scramble
from lidar_detection_py.localization.layout import (
    AXIS_BITS,
    BIAS,
    COUNT,
    EMPTY,
    FRACTION_BITS,
    INFORMATION,
    LEVELS,
    MAX_LOAD,
    MEAN,
    MOMENTS,
    NORMAL,
    SHAPING,
    SPARSE,
    THICKNESS,
    VOXEL_LENGTH,
)


def build(points: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash table's slots (key, index) and the voxels."""
    slots, moments = _gather(points, placement)
    return slots, _shape(slots, moments, SHAPING)


@jit(inline="always")
def key_of(level: int, x: int, y: int, z: int) -> int:
    x, y, z = x + BIAS, y + BIAS, z + BIAS
    if (x | y | z) >> AXIS_BITS:
        return EMPTY
    return ((level << AXIS_BITS | x) << AXIS_BITS | y) << AXIS_BITS | z


@jit(inline="always")
def slot_of(slots: np.ndarray, key: int) -> int:
    """Return the slot that holds the key, or the free one where it belongs."""
    mask = len(slots) - 1
    at = scramble(key) & mask
    while slots[at, 0] != key and slots[at, 0] != EMPTY:
        at = (at + 1) & mask
    return at


@for_any_rows
@jit()
def _gather(points: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots, moments = np.full((1024, 2), EMPTY), np.zeros((int(1024 * MAX_LOAD), MOMENTS), np.int64)
    done, count = _add(points, placement, slots, moments, 0)
    while done < len(points):
        old_slots, slots = slots, np.full((2 * len(slots), 2), EMPTY)
        for key, index in old_slots:
            if key != EMPTY:
                at = slot_of(slots, key)
                slots[at, 0], slots[at, 1] = key, index
        moments = np.concatenate((moments, np.zeros_like(moments)))
        more, count = _add(points[done:], placement, slots, moments, count)
        done += more
    return slots, moments[:count]


@jit()
def _add(
    points: np.ndarray, placement: np.ndarray, slots: np.ndarray, moments: np.ndarray, count: int
) -> tuple[int, int]:
    """Add points until the table is full. Return how many, and the new count of voxels."""
    fraction = 2**FRACTION_BITS - 1
    for i in range(len(points)):
        if count + LEVELS > len(moments):
            return i, count
        if not is_return(points[i, 0], points[i, 1], points[i, 2]):
            continue
        fixed_x = math.floor((points[i, 0] - placement[0]) * placement[3])
        fixed_y = math.floor((points[i, 1] - placement[1]) * placement[3])
        fixed_z = math.floor((points[i, 2] - placement[2]) * placement[3])
        for level in range(LEVELS):
            x, y, z = fixed_x >> level, fixed_y >> level, fixed_z >> level
            key = key_of(level, x >> FRACTION_BITS, y >> FRACTION_BITS, z >> FRACTION_BITS)
            at = slot_of(slots, key)
            if slots[at, 0] == EMPTY:
                slots[at, 0], slots[at, 1] = key, count
                count += 1
            x, y, z, index = x & fraction, y & fraction, z & fraction, slots[at, 1]
            for k, term in enumerate((1, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z)):
                moments[index, k] += term
    return len(points), count


@jit()
def _shape(slots: np.ndarray, moments: np.ndarray, shaping: np.ndarray) -> np.ndarray:
    voxels = np.zeros((len(moments), VOXEL_LENGTH), np.float32)
    spread, information, unit = np.empty((3, 3)), np.empty((3, 3)), 1 / 2**FRACTION_BITS
    for slot in slots:
        if slot[0] == EMPTY:
            continue
        fewest, floor, widening, share = shaping[min(slot[0] >> 3 * AXIS_BITS, 1)]
        sums, voxel = moments[slot[1]], voxels[slot[1]]
        count = sums[0]
        if count < fewest:
            slot[1] = SPARSE
            continue
        added = floor + widening / count
        for k, (a, b) in enumerate(_UPPER):
            scatter = sums[4 + k] - float(sums[1 + a]) * sums[1 + b] / count
            spread[a, b] = spread[b, a] = scatter * unit * unit / (count - 1) + (a == b) * added
        for a, b in _UPPER:
            a1, a2, b1, b2 = (a + 1) % 3, (a + 2) % 3, (b + 1) % 3, (b + 2) % 3
            cofactor = spread[a1, b1] * spread[a2, b2] - spread[a1, b2] * spread[a2, b1]
            information[a, b] = information[b, a] = cofactor
        determinant = 0.0
        for a in range(3):
            determinant += spread[0, a] * information[0, a]
        strongest, normal = _dominant(information)
        deducted = share / _dominant(spread)[0]
        for a in range(3):
            voxel[MEAN + a], voxel[NORMAL + a] = (sums[1 + a] / count + 0.5) * unit, normal[a]
        for k, (a, b) in enumerate(_UPPER):
            voxel[INFORMATION + k] = information[a, b] / determinant - (a == b) * deducted
        voxel[THICKNESS], voxel[COUNT] = math.sqrt(max(determinant / strongest - added, 0)), count
    return voxels


_UPPER = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))


@jit()
def _dominant(m: np.ndarray) -> tuple[float, tuple[float, float, float]]:
    """Return the largest eigenpair of a positive definite matrix, by squaring it repeatedly."""
    xx, xy, xz, yy, yz, zz = m[0, 0], m[0, 1], m[0, 2], m[1, 1], m[1, 2], m[2, 2]
    for _ in range(10):
        scale = 1 / (xx + yy + zz) ** 2
        xx, xy, xz, yy, yz, zz = (
            (xx * xx + xy * xy + xz * xz) * scale,
            (xx * xy + xy * yy + xz * yz) * scale,
            (xx * xz + xy * yz + xz * zz) * scale,
            (xy * xy + yy * yy + yz * yz) * scale,
            (xy * xz + yy * yz + yz * zz) * scale,
            (xz * xz + yz * yz + zz * zz) * scale,
        )
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = math.sqrt(x * x + y * y + z * z)
    vector, value = (x / length, y / length, z / length), 0.0
    for a in range(3):
        for b in range(3):
            value += vector[a] * m[a, b] * vector[b]
    return value, vector
