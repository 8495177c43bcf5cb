"""Cropping and thinning on the GPU. The result stays there, with its count, and nothing waits."""

import cupy as cp
import numpy as np

from lidar_detection_py.clouds.sieve import NUMBERS, Sieve
from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import Kernel, Struct, Upload, blocks_for
from lidar_detection_py.compute.layout import MAX_BLOCKS, TABLE

# Mirrors Job in sieve.cu.
_JOB = np.dtype(
    [
        ("tables", TABLE, 2),
        ("sieve", "f8", NUMBERS),
        ("buffers", "u8", 6),
        ("slot_mask", "i8"),
    ]
)

_sift = Kernel("clouds/sieve.cu", "sift")


class Sifter:
    """Holds what passed the last sieve, as float32 rows of x, y, z, time."""

    def __init__(self) -> None:
        self.points, self.count = cp.empty((0, 4), np.float32), cp.zeros(1, np.int32)
        self._argument = Struct(_JOB)
        self._job = self._argument.fields
        self._tables = self._job["tables"]
        self._upload_points, self._upload_times = Upload(), Upload()
        self._block_totals, self._gate = cp.zeros(MAX_BLOCKS, np.int32), cp.zeros(1, np.uint32)
        self._capacity = 0

    def sift(self, points: Array, times: np.ndarray | None, sieve: Sieve) -> None:
        if len(points) >= self._capacity or sieve.most > len(self.points):
            self._grow(len(points), sieve.most)
        self._tables[:1], self._tables[1:] = self._upload_points(points), self._upload_times(times)
        self._job["sieve"] = sieve.numbers
        _sift.together_on(blocks_for(len(points)), self._argument)

    def kept(self) -> np.ndarray:
        return self.points[: int(self.count[0])].get()

    def _grow(self, count: int, most: int) -> None:
        capacity = max(self._capacity, 2 ** count.bit_length())
        buffers = (
            cp.full(2 * capacity, -1, np.int64),
            cp.empty(capacity, np.int32),
            self._block_totals,
            self._gate,
            cp.empty((max(most, len(self.points)), 4), np.float32),
            self.count,
        )
        self._buffers, self.points, self._capacity = buffers, buffers[4], capacity
        self._job["buffers"] = [buffer.data.ptr for buffer in buffers]
        self._job["slot_mask"] = 2 * capacity - 1
