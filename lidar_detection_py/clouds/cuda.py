"""Cropping and thinning on the GPU. The result stays there, with its count, and nothing waits."""

import cupy as cp
import numpy as np

from lidar_detection_py.clouds.layout import JOB
from lidar_detection_py.clouds.sieve import Sieve, SiftedCloud
from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import Kernel, Struct, Upload, blocks_for, by_value
from lidar_detection_py.compute.layout import MAX_BLOCKS

_sift = Kernel("clouds/sieve.cu", "sift")


class Sifter:
    def __init__(self) -> None:
        self._argument = Struct(JOB)
        self._job = self._argument.members
        self._tables = [by_value(self._argument.fields[name]) for name in ("points", "times")]
        self._upload_points = Upload()
        self._upload_times = Upload()
        self._block_totals = cp.zeros(MAX_BLOCKS, np.int32)
        self._gate = cp.zeros(1, np.uint32)
        self._job.block_totals = self._block_totals.data.ptr
        self._job.gate = self._gate.data.ptr
        self._capacity = 0
        self._sieve: Sieve | None = None

    def sift(self, points: Array, times: np.ndarray | None, sieve: Sieve) -> SiftedCloud:
        if len(points) >= self._capacity:
            self._grow(2 ** len(points).bit_length())
        job = self._job
        if sieve is not self._sieve:
            self._argument.set(sieve=sieve.packed)
            self._sieve = sieve
        rows = cp.ndarray((sieve.most, 4), np.float32)
        count = cp.ndarray(1, np.int32)
        job.kept = rows.data.ptr
        job.count = count.data.ptr
        self._tables[0][:] = self._upload_points(points)
        self._tables[1][:] = self._upload_times(times)
        _sift.together_on(blocks_for(len(points)), self._argument)
        return SiftedCloud(rows, count)

    def _grow(self, capacity: int) -> None:
        firsts = cp.empty(2 * capacity, np.int64)
        firsts.data.memset_async(0xFF, firsts.nbytes)
        slots = cp.empty(capacity, np.int32)
        # Only now, since memory may run out on the way.
        self._buffers = firsts, slots
        self._capacity = capacity
        self._job.firsts = firsts.data.ptr
        self._job.slot_mask = len(firsts) - 1
        self._job.slots = slots.data.ptr
