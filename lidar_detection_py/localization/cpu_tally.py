"""Summing up a scan's matches in Numba, for fit.py to judge. Mirrors tally.cuh."""

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit, scramble
from lidar_detection_py.localization.layout import (
    ARM,
    DISTANCE,
    FACING,
    FORCE,
    GROUND,
    HOLDING,
    MATCH_NORMAL,
    MATCH_THICKNESS,
    ON_SURFACE,
    PATCHES,
    REACH,
    SCATTER,
    SPARSE,
    STEEP,
    STRUCTURE,
    THICKEST,
    UNMAPPED,
)

_FAR = 2.0**18  # cells: makes every arm positive


@jit(fastmath=FAST)
def tally(matches: np.ndarray, resolution: float, result: np.ndarray) -> None:
    patches = np.zeros((6, PATCHES))
    rows = np.zeros((9, len(matches) + 16), np.float32)  # padded, or the rows share cache lines
    for i in range(len(matches)):
        x, y, z = matches[i, ARM], matches[i, ARM + 1], matches[i, ARM + 2]
        force = matches[i, FORCE], matches[i, FORCE + 1], matches[i, FORCE + 2]
        key = (int(x + _FAR) >> 1) << 40 | (int(y + _FAR) >> 1) << 20 | int(z + _FAR) >> 1
        patch, wrench = scramble(key) & (PATCHES - 1), with_moment((x, y, z), force)
        for a in range(6):
            patches[a, patch] += wrench[a]

        thickness = matches[i, MATCH_THICKNESS] * resolution
        distance = abs(matches[i, DISTANCE]) * resolution
        fits = thickness >= 0 and distance <= ON_SURFACE + min(thickness, THICKEST)
        result[GROUND if abs(matches[i, MATCH_NORMAL + 2]) > STEEP else STRUCTURE] += fits
        result[UNMAPPED] += matches[i, MATCH_THICKNESS] == SPARSE
        result[REACH] += fits * (x * x + y * y + z * z)
        normal = (
            matches[i, MATCH_NORMAL],
            matches[i, MATCH_NORMAL + 1],
            matches[i, MATCH_NORMAL + 2],
        )
        row, weight = with_moment((x, y, z), normal), 1 / np.sqrt(1 + (thickness / THICKEST) ** 2)
        for a in range(6):
            rows[a, i] = fits * weight * row[a]
        for a in range(3):
            rows[6 + a, i] = weight * row[a]
    products(rows[:6], result[HOLDING:])
    products(rows[6:], result[FACING:])
    products(patches.astype(np.float32), result[SCATTER:])


@jit(inline="always")
def with_moment(arm: tuple[float, ...], push: tuple[float, ...]) -> tuple[float, ...]:
    (x, y, z), (a, b, c) = arm, push
    return a, b, c, y * c - z * b, z * a - x * c, x * b - y * a


@jit(fastmath=FAST)
def products(rows: np.ndarray, triangle: np.ndarray) -> None:
    """Write the upper triangle of rows @ rows.T, without waking a BLAS's threads."""
    k = 0
    for a in range(len(rows)):
        for b in range(a, len(rows)):
            total = np.float32(0)
            for i in range(rows.shape[1]):
                total += rows[a, i] * rows[b, i]
            triangle[k] = total
            k += 1


@jit()
def unpack(triangle: np.ndarray, size: int) -> np.ndarray:
    matrix, k = np.empty((size, size)), 0
    for a in range(size):
        for b in range(a, size):
            matrix[a, b] = matrix[b, a] = triangle[k]
            k += 1
    return matrix
