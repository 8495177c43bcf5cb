"""Building and reading a voxel map in Numba.

One thread does it all, so that a map can be built beside a running alignment.
"""

import math

import numpy as np

from lidar_detection_py.clouds.cpu import is_return
from lidar_detection_py.compute.jit import for_any_rows, jit, scramble
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.core.linalg import Vector
from lidar_detection_py.localization.maps.layout import (
    AXIS_BITS,
    BIAS,
    EMPTY,
    FLATNESS,
    FRACTION_BITS,
    LEAST_WIDTH,
    LEVELS,
    MAX_LOAD,
    MOMENTS,
    SLOT,
    SPARSE,
    VOXEL,
)

Symmetric = tuple[float, float, float, float, float, float]  # xx, xy, xz, yy, yz, zz

_FIRST_CAPACITY = 2**12
_FRACTION_MASK = 2**FRACTION_BITS - 1
_STEP = 1 / 2**FRACTION_BITS  # of the fixed-point coordinates, in cells


class Builder:
    def build(self, points: np.ndarray, recipe: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        slots = free_slots(_FIRST_CAPACITY)
        moments = np.zeros((int(_FIRST_CAPACITY * MAX_LOAD), MOMENTS), np.int64)
        done, count = _accumulate(points, recipe[0], slots, moments, 0)
        while done < len(points):
            larger = free_slots(2 * len(slots))
            rehash(slots, larger)
            slots = larger
            moments = np.concatenate([moments, np.zeros_like(moments)])
            more, count = _accumulate(points[done:], recipe[0], slots, moments, count)
            done += more
        voxels = np.zeros(count, VOXEL)
        fine_voxels = _shape(slots, moments, recipe[0], voxels)
        return slots, voxels, fine_voxels


@jit(short_loops=True)
def key_of(level: int, x: int, y: int, z: int) -> int:
    """Return a cell's key, or EMPTY for one that no map can hold."""
    x, y, z = x + BIAS, y + BIAS, z + BIAS
    if (x | y | z) >> AXIS_BITS:
        return EMPTY
    return ((level << AXIS_BITS | x) << AXIS_BITS | y) << AXIS_BITS | z


@jit(short_loops=True)
def slot_of(slots: np.ndarray, key: int) -> int:
    """Return the slot that holds the key, or the free one where it belongs."""
    mask = len(slots) - 1
    at = scramble(key) & mask
    while slots[at].key != key and slots[at].key != EMPTY:
        at = (at + 1) & mask
    return at


def free_slots(count: int) -> np.ndarray:
    return np.full(2 * count, EMPTY, np.int64).view(SLOT)


@jit(short_loops=True)
def rehash(old: np.ndarray, new: np.ndarray) -> None:
    for i in range(len(old)):
        if old[i].key != EMPTY:
            new[slot_of(new, old[i].key)] = old[i]


@for_any_rows
@jit(short_loops=True)
def _accumulate(
    points: np.ndarray, recipe: Record, slots: np.ndarray, moments: np.ndarray, count: int
) -> tuple[int, int]:
    """Add points until the table is full. Return how many, and the new count of voxels."""
    for i in range(len(points)):
        if count + LEVELS > len(moments):
            return i, count
        if not is_return(points[i, 0], points[i, 1], points[i, 2]):
            continue
        fixed_x = math.floor((points[i, 0] - recipe.origin[0]) * recipe.steps_per_metre)
        fixed_y = math.floor((points[i, 1] - recipe.origin[1]) * recipe.steps_per_metre)
        fixed_z = math.floor((points[i, 2] - recipe.origin[2]) * recipe.steps_per_metre)
        for level in range(LEVELS):
            x, y, z = fixed_x >> level, fixed_y >> level, fixed_z >> level
            key = key_of(level, x >> FRACTION_BITS, y >> FRACTION_BITS, z >> FRACTION_BITS)
            slot = slots[slot_of(slots, key)]
            if slot.key == EMPTY:
                slot.key = key
                slot.index = count
                count += 1
            x, y, z = x & _FRACTION_MASK, y & _FRACTION_MASK, z & _FRACTION_MASK
            terms = 1, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z
            index = slot.index
            for k, term in enumerate(terms):
                moments[index, k] += term
    return len(points), count


@jit(short_loops=True)
def _shape(slots: np.ndarray, moments: np.ndarray, recipe: Record, voxels: np.ndarray) -> int:
    """Turn each cell's moments into its voxel. Return how many fine ones there are."""
    fine_voxels = 0
    for at in range(len(slots)):
        slot = slots[at]
        if slot.key == EMPTY:
            continue
        is_fine = slot.key >> 3 * AXIS_BITS == 0
        shaping = recipe.fine if is_fine else recipe.coarse
        sums = moments[slot.index]
        count = sums[0]
        if count < shaping.fewest_points:
            slot.index = SPARSE
            continue

        x, y, z = sums[1] / count, sums[2] / count, sums[3] / count
        scale = _STEP * _STEP / (count - 1)
        added = shaping.floor + shaping.widening / count
        xx = (sums[4] - sums[1] * x) * scale + added
        xy = (sums[5] - sums[1] * y) * scale
        xz = (sums[6] - sums[1] * z) * scale
        yy = (sums[7] - sums[2] * y) * scale + added
        yz = (sums[8] - sums[2] * z) * scale
        zz = (sums[9] - sums[3] * z) * scale + added
        adjugate = (
            yy * zz - yz * yz,
            xz * yz - xy * zz,
            xy * yz - xz * yy,
            xx * zz - xz * xz,
            xy * xz - xx * yz,
            xx * yy - xy * xy,
        )
        determinant = xx * adjugate[0] + xy * adjugate[1] + xz * adjugate[2]
        largest_variance, _ = _dominant((xx, xy, xz, yy, yz, zz))
        largest_of_adjugate, normal = _dominant(adjugate)
        smallest_variance = determinant / largest_of_adjugate
        middle_variance = xx + yy + zz - largest_variance - smallest_variance
        thickness = math.sqrt(max(smallest_variance - added, 0.0))
        width = math.sqrt(max(middle_variance - added, 0.0))
        if count < shaping.fewest_in_clutter and width < max(LEAST_WIDTH, FLATNESS * thickness):
            slot.index = SPARSE
            continue

        fine_voxels += is_fine
        deducted = shaping.sliding / largest_variance
        voxel = voxels[slot.index]
        for a in range(3):
            voxel.mean[a] = (sums[1 + a] / count + 0.5) * _STEP
            voxel.normal[a] = normal[a]
        for k in range(6):
            is_diagonal = k == 0 or k == 3 or k == 5
            voxel.information[k] = adjugate[k] / determinant - is_diagonal * deducted
        voxel.deducted = deducted
        voxel.thickness = thickness
        voxel.count = count
    return fine_voxels


@jit(short_loops=True)
def _dominant(matrix: Symmetric) -> tuple[float, Vector]:
    """Return the largest eigenpair of a positive definite matrix, by squaring it repeatedly."""
    xx, xy, xz, yy, yz, zz = matrix
    for _ in range(10):
        trace = xx + yy + zz
        scale = 1 / (trace * trace)
        xx, xy, xz, yy, yz, zz = (
            (xx * xx + xy * xy + xz * xz) * scale,
            (xx * xy + xy * yy + xz * yz) * scale,
            (xx * xz + xy * yz + xz * zz) * scale,
            (xy * xy + yy * yy + yz * yz) * scale,
            (xy * xz + yy * yz + yz * zz) * scale,
            (xz * xz + yz * yz + zz * zz) * scale,
        )
    # Every row is now a multiple of the eigenvector. The longest is the most exact.
    if xx >= yy and xx >= zz:
        x, y, z = xx, xy, xz
    elif yy >= zz:
        x, y, z = xy, yy, yz
    else:
        x, y, z = xz, yz, zz
    length = math.sqrt(x * x + y * y + z * z)
    x, y, z = x / length, y / length, z / length
    xx, xy, xz, yy, yz, zz = matrix
    value = xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z)
    return value, (x, y, z)
