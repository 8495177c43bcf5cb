"""Building a voxel map on the GPU, on a stream of its own so that alignment goes on meanwhile."""

from collections.abc import Iterator

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import Kernel, Upload, blocks_for, by_value
from lidar_detection_py.localization.maps.layout import MAP, MAX_LOAD, MOMENTS, SLOT, VOXEL

_CHUNK = 2**21  # map points on the GPU at a time
_FIRST_CAPACITY = 2**14

_claim = Kernel("localization/maps/build.cu", "claim")
_accumulate = Kernel("localization/maps/build.cu", "accumulate")
_shape = Kernel("localization/maps/build.cu", "shape")


class Builder:
    def __init__(self) -> None:
        self._device = cp.cuda.Device()
        self._stream = cp.cuda.Stream(non_blocking=True)

    def build(self, points: np.ndarray, recipe: np.ndarray) -> tuple[cp.ndarray, cp.ndarray, int]:
        recipe = by_value(recipe)
        with self._device, self._stream:
            if len(points) <= _CHUNK:  # as odometry's are: uploaded once, for every pass
                points = cp.asarray(points)
            slots, count = _claim_slots(points, recipe)
            moments = cp.zeros((count, MOMENTS), np.int64)
            voxels = cp.zeros((count, VOXEL.itemsize), np.uint8)
            fine_voxels = cp.zeros(1, np.int32)
            table = by_value(describe(slots, voxels))
            for blocks, chunk in _chunks(points):
                _accumulate(blocks, chunk, recipe, table, moments)
            _shape(blocks_for(len(slots)), table, moments, recipe, fine_voxels)
            return slots, voxels, int(fine_voxels.get()[0])


def describe(slots: cp.ndarray, voxels: cp.ndarray) -> np.ndarray:
    """Return a map as the kernels take it."""
    return np.array((slots.data.ptr, len(slots) - 1, voxels.data.ptr), MAP)


def _claim_slots(points: np.ndarray, recipe: np.ndarray) -> tuple[cp.ndarray, int]:
    """Return a hash table that numbers the occupied cells, and their count."""
    # A table that proves too small costs another pass over the points.
    capacity = max(_FIRST_CAPACITY, 2 ** min(len(points).bit_length() - 2, 17))
    while True:
        slots = cp.empty((capacity, SLOT.itemsize), np.uint8)
        slots.data.memset_async(0xFF, slots.nbytes)  # EMPTY
        counter = cp.zeros(1, np.int32)
        table = by_value(describe(slots, slots))
        most = int(MAX_LOAD * capacity)
        for blocks, chunk in _chunks(points):
            _claim(blocks, chunk, recipe, table, counter, np.int32(most))
            count = int(counter.get()[0])
            if count > most:
                break
        else:
            return slots, count
        capacity *= 2


def _chunks(points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    upload = Upload()
    for start in range(0, len(points), _CHUNK):
        chunk = points[start : start + _CHUNK]
        yield blocks_for(len(chunk)), upload(chunk)
