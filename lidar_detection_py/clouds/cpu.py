"""Cropping and thinning in Numba. Mirrors sieve.cu."""

import math

import numpy as np

from lidar_detection_py.clouds.sieve import (
    BODY,
    CENTRE,
    FARTHEST,
    KEY_BITS,
    MOST,
    NEAREST,
    PER_METRE,
    Sieve,
)
from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import for_any_rows, jit, scramble

_NO_TIMES = np.zeros(0, np.float32)


class Sifter:
    """Holds what passed the last sieve, as float32 rows of x, y, z, time."""

    def __init__(self) -> None:
        self._kept = np.zeros((0, 4), np.float32)

    def sift(self, points: Array, times: np.ndarray | None, sieve: Sieve) -> None:
        self._kept = _sift(to_host(points), _NO_TIMES if times is None else times, sieve.numbers)

    def kept(self) -> np.ndarray:
        return self._kept


@jit(inline="always")
def is_return(x: float, y: float, z: float) -> bool:
    return 0 < abs(x) + abs(y) + abs(z) < math.inf


@for_any_rows
@jit()
def bounds(points: np.ndarray) -> np.ndarray:
    """Return the lowest and highest x, y, z of the real returns; infinite if there are none."""
    corners = np.full((2, 3), math.inf)
    corners[1] = -math.inf
    for i in range(len(points)):
        if is_return(points[i, 0], points[i, 1], points[i, 2]):
            for axis in range(3):
                corners[0, axis] = min(corners[0, axis], points[i, axis])
                corners[1, axis] = max(corners[1, axis], points[i, axis])
    return corners


@for_any_rows
@jit()
def _sift(points: np.ndarray, times: np.ndarray, sieve: np.ndarray) -> np.ndarray:
    per_metre, key_mask = sieve[PER_METRE], 2**KEY_BITS - 1
    slots = 2 ** int(math.log2(len(points) + 1) + 1.3) if per_metre else 1
    seen, last_key = np.full(slots, -1), -1
    passed, total = np.empty(len(points), np.int32), 0
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if not is_return(x, y, z) or (len(times) and not math.isfinite(times[i])):
            continue
        x, y, z = x - sieve[CENTRE], y - sieve[CENTRE + 1], z - sieve[CENTRE + 2]
        if not sieve[NEAREST] <= x * x + y * y + z * z <= sieve[FARTHEST]:
            continue
        in_body = True
        for at in range(BODY, BODY + 12, 4):
            along = sieve[at] * x + sieve[at + 1] * y + sieve[at + 2] * z + sieve[at + 3]
            in_body = in_body and abs(along) <= 1
        if in_body:
            continue
        if per_metre:
            key = 0
            for value in (x, y, z):
                key = key << KEY_BITS | math.floor(value * per_metre) & key_mask
            if key == last_key:
                continue
            slot, last_key = scramble(key) & (slots - 1), key
            while seen[slot] != key and seen[slot] >= 0:
                slot = (slot + 1) & (slots - 1)
            if seen[slot] == key:
                continue
            seen[slot] = key
        passed[total] = i
        total += 1

    kept = np.zeros((min(total, int(sieve[MOST])), 4), np.float32)
    for j in range(len(kept)):
        # One from each stretch, and not always its first, which could be the same beam each time.
        start, end = j * total // len(kept), (j + 1) * total // len(kept)
        i = passed[start + scramble(j) % (end - start)]
        for axis in range(3):
            kept[j, axis] = points[i, axis] - sieve[CENTRE + axis]
        if len(times):
            kept[j, 3] = times[i]
    return kept
