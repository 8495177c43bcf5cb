"""Obstacles on the GPU, in buffers that are kept."""

import cupy as cp
import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    Struct,
    Upload,
    blocks_for,
    by_value,
    synchronize,
    table,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS
from lidar_detection_py.detection.obstacles import layout
from lidar_detection_py.detection.obstacles.layout import (
    BOUNDS,
    COLUMN,
    COLUMNS,
    COUNTS,
    JOB,
    MEMBER,
    PATCH,
    PATCHES,
    PIECE,
    Found,
)

_find_obstacles = Kernel("detection/obstacles/obstacles.cu", "find_obstacles")
_sample = Kernel("detection/obstacles/sample.cu", "sample")


class Backend(layout.Backend):
    def __init__(self) -> None:
        self._buffers = {
            "lowest": cp.full(PATCHES, -1, np.int64),
            "patches": _zeros(PATCHES, PATCH),
            "used_patches": cp.empty(PATCHES, np.int32),
            "columns": _zeros(COLUMNS, COLUMN),
            "used_columns": cp.empty(COLUMNS, np.int32),
            "members": _zeros(2 * COLUMNS, MEMBER),
            "pieces": _zeros(2 * COLUMNS, PIECE),
            "bounds": _zeros(COLUMNS, BOUNDS),
            "counts": _zeros(1, COUNTS),
            "gate": cp.zeros(1, np.uint32),
        }
        synchronize()  # the launches may be on another stream
        self._counts = Pinned(1, COUNTS)
        self._bounds = Pinned(COLUMNS, BOUNDS)
        self._job = Struct(JOB)
        self._job.set(**{name: buffer.data.ptr for name, buffer in self._buffers.items()})
        self._job.set(host_counts=self._counts.pointer, host_bounds=self._bounds.pointer)
        self._points_field = by_value(self._job.fields["points"])
        self._known_field = by_value(self._job.fields["known"])
        self._scene_field = by_value(self._job.fields["scene"])
        self._upload_points = Upload()
        self._upload_known = Upload()
        self._capacity = -1

    def load(self, points: Array) -> np.ndarray:
        return self._upload_points.start(points[:, :3])

    def find(self, loaded: np.ndarray, scene: np.ndarray, known: np.ndarray) -> Found:
        self._upload_points.finish()
        self._points_field[:] = loaded
        count = self._job.members.points.rows
        if count > self._capacity:
            self._grow(max(16, 2 ** count.bit_length()))
        self._known_field[:] = self._upload_known(known)
        self._scene_field[:] = by_value(scene)
        _find_obstacles.together_on(MAX_BLOCKS, self._job)
        synchronize()
        counts = self._counts.array[0]
        bounds = self._bounds.array[: counts["boxes"]]
        return Found(bounds, self._is_obstacle.array[:count].copy(), int(counts["points"]))

    def _grow(self, capacity: int) -> None:
        levelled = cp.empty((capacity, 4), np.float32)
        cells = cp.empty(capacity, np.int32)
        is_obstacle = cp.zeros(capacity, bool)
        self._is_obstacle = Pinned(capacity, bool)
        # Only now, since memory may run out on the way.
        self._buffers |= {"levelled": levelled, "cells": cells, "is_obstacle": is_obstacle}
        self._capacity = capacity
        self._job.set(
            levelled=levelled.data.ptr,
            cells=cells.data.ptr,
            is_obstacle=is_obstacle.data.ptr,
            host_is_obstacle=self._is_obstacle.pointer,
        )


def sample_on_host(points: cp.ndarray, most: int) -> np.ndarray:
    """Return the points that plane.py would pick from the same cloud on the host."""
    picks = min(len(points), most)
    sample = Pinned((picks, 3), np.float32)
    _sample(blocks_for(picks), table(points), np.int32(picks), np.uint64(sample.pointer))
    synchronize()
    return sample.array


def _zeros(count: int, struct: np.dtype) -> cp.ndarray:
    return cp.zeros(count * struct.itemsize, np.uint8)
