"""Cropping and thinning in Numba."""

import math

import numpy as np

from lidar_detection_py.clouds.layout import KEY_BITS
from lidar_detection_py.clouds.sieve import Sieve, SiftedCloud
from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import for_any_rows, jit, scramble
from lidar_detection_py.compute.structs import Record

_NO_TIMES = np.zeros(0, np.float32)
_KEY_MASK = 2**KEY_BITS - 1
_FREE = -1


class Sifter:
    def sift(self, points: Array, times: np.ndarray | None, sieve: Sieve) -> SiftedCloud:
        slot_count = 2 ** int(math.log2(len(points) + 1) + 1.3) if sieve.voxel else 1
        seen = np.full(slot_count, _FREE)
        passed = np.empty(len(points), np.int32)
        rows = np.zeros((min(len(points), sieve.most), 4), np.float32)
        times = _NO_TIMES if times is None else times
        count = _sift(to_host(points), times, sieve.packed, seen, passed, rows)
        return SiftedCloud(rows, np.array([count], np.int32))


@jit(short_loops=True)
def is_return(x: float, y: float, z: float) -> bool:
    """Tell a real point from NaN, infinity and the (0, 0, 0) that drivers send for no return."""
    return 0 < abs(x) + abs(y) + abs(z) < math.inf


def bounds(points: np.ndarray) -> np.ndarray:
    """Return the lowest and highest x, y, z of the real returns; infinite if there are none."""
    corners = np.array([[math.inf] * 3, [-math.inf] * 3])
    _widen(points, corners)
    return corners


@for_any_rows
@jit(short_loops=True)
def _widen(points: np.ndarray, corners: np.ndarray) -> None:
    for i in range(len(points)):
        if is_return(points[i, 0], points[i, 1], points[i, 2]):
            for axis in range(3):
                corners[0, axis] = min(corners[0, axis], np.float64(points[i, axis]))
                corners[1, axis] = max(corners[1, axis], np.float64(points[i, axis]))


@for_any_rows
@jit(short_loops=True)
def _sift(
    points: np.ndarray,
    times: np.ndarray,
    sieve: Record,
    seen: np.ndarray,
    passed: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `rows`, and return how many. `seen` is a hash set of voxels; `passed` is scratch."""
    slot_mask = len(seen) - 1
    last_key = _FREE
    total = 0
    for i in range(len(points)):
        if not is_return(points[i, 0], points[i, 1], points[i, 2]):
            continue
        if len(times) and not math.isfinite(times[i]):
            continue
        x = points[i, 0] - sieve.centre[0]
        y = points[i, 1] - sieve.centre[1]
        z = points[i, 2] - sieve.centre[2]
        if not sieve.min_squared_range <= x * x + y * y + z * z <= sieve.max_squared_range:
            continue
        body = sieve.body
        is_in_body = True
        for a in range(3):
            is_in_body &= abs(body[a, 0] * x + body[a, 1] * y + body[a, 2] * z + body[a, 3]) <= 1
        if is_in_body:
            continue
        if sieve.voxels_per_metre:
            key = 0
            for value in (x, y, z):
                key = key << KEY_BITS | math.floor(value * sieve.voxels_per_metre) & _KEY_MASK
            if key == last_key:  # the usual case in a dense scan
                continue
            last_key = key
            slot = scramble(key) & slot_mask
            while seen[slot] != key and seen[slot] != _FREE:
                slot = (slot + 1) & slot_mask
            if seen[slot] == key:
                continue
            seen[slot] = key
        passed[total] = i
        total += 1

    count = min(total, len(rows))
    for j in range(count):
        # One from each stretch, and not always its first, which could be the same beam each time.
        start = j * total // count
        end = (j + 1) * total // count
        i = passed[start + scramble(j) % (end - start)]
        for axis in range(3):
            rows[j, axis] = points[i, axis] - sieve.centre[axis]
        if len(times):
            rows[j, 3] = times[i]
    return count
