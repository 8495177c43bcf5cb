"""Decoding on the GPU: one launch and one wait for each frame, in buffers that are kept."""

import itertools
import math
import struct

import cupy as cp
import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import Kernel, Pinned, Struct, blocks_for, synchronize
from lidar_detection_py.detection.decode.heads import MAX_TASKS, Layout
from lidar_detection_py.detection.decode.plan import ROW_LENGTH, Decoded, Plan
from lidar_detection_py.ops.cuda import ARENA_BYTES

# Mirrors Frame in decode.cu.
_FRAME = np.dtype(
    [
        ("changing", "u8", 3 + MAX_TASKS * 6),  # from frame to frame
        ("tables", "u8", 2),
        ("buffers", "u8", 6),
        ("placement", "f8", 4),
        ("nms", "f8", 2),
        ("first_class", "i4", MAX_TASKS + 1),
        *((name, "i4") for name in ("tasks", "grid_width", "bins", "max_objects")),
        *((name, "i4") for name in ("capacity", "has_velocity")),
        *((name, "i4") for name in ("has_variance", "width_first", "cosine_first")),
    ],
    align=True,
)
_HALF, _FLOAT = np.dtype(np.float16), np.dtype(np.float32)
_COUNTER_BYTES = 2 * 44

_decode_frame = Kernel("detection/decode/decode.cu", "decode_frame")


class Backend:
    def __init__(self) -> None:
        self._argument = Struct(_FRAME)
        self._frame = self._argument.fields
        self._bytes = self._frame["changing"].view(np.uint8).data
        self._counters, self._gate = cp.zeros(_COUNTER_BYTES, np.uint8), cp.zeros(1, np.uint32)
        self._summary = Pinned(4, np.int32)
        self._cells, self._values = Pinned(0, np.int64), Pinned(0, np.float32)
        self._plan: Plan | None = None
        self._layout: Layout | None = None
        self._capacity = self._parity = 0

    def decode(
        self, plan: Plan, layout: Layout, arrays: list[Array], cells: np.ndarray | None
    ) -> Decoded:
        """Take a dense head on the GPU, or the columns of `cells` on the host."""
        if plan is not self._plan or layout is not self._layout:
            self._prepare(plan, layout)
        if cells is None:
            dtype = self._dtype
            if not self._has_dtype or False in [array.flags.c_contiguous for array in arrays]:
                arrays = [cp.ascontiguousarray(array, dtype) for array in arrays]
            columns, pointers, places = math.prod(layout.extent), [a.data.ptr for a in arrays], 0
        else:
            dtype, columns = _FLOAT, len(cells)
            pointers, places = self._stage(layout, arrays, cells), self._cells.pointer
        changing = places, columns, self._parity, dtype.itemsize, *pointers
        struct.pack_into(f"Qiii{len(pointers)}Q", self._bytes, 0, *changing)
        _decode_frame.together_on(blocks_for(columns, per_block=8), self._argument)
        self._parity ^= 1
        synchronize()
        counts = self._summary.array.tolist()
        return Decoded(self._out.array[: counts[0]].copy(), *counts)

    def _stage(self, layout: Layout, arrays: list[np.ndarray], cells: np.ndarray) -> list[int]:
        """Put the columns where the GPU can read them, and return each tensor's address."""
        count, channels = len(cells), sum(layout.channels)
        if count > len(self._cells.array) or count * channels > len(self._values.array):
            self._cells = Pinned(2 * count, np.int64)
            self._values = Pinned(2 * count * channels, np.float32)
        self._cells.array[:count] = cells
        np.concatenate(arrays, out=self._values.array[: count * channels].reshape(channels, count))
        starts = itertools.accumulate(
            [4 * array.size for array in arrays[:-1]], initial=self._values.pointer
        )
        return list(starts)

    def _prepare(self, plan: Plan, layout: Layout) -> None:
        frame, config, tasks = self._frame, plan.config, len(layout.class_counts)
        capacity = tasks * math.prod(config.grid)
        if plan is not self._plan or capacity != self._capacity:
            self._plan = None  # until all is in place, since memory may run out on the way
            if capacity != self._capacity:
                self._capacity = 0
                self._arena = cp.zeros(capacity * ARENA_BYTES, np.uint8)
                self._rows = cp.empty((capacity, ROW_LENGTH), np.float32)
            self._out = Pinned((min(config.max_objects, capacity), ROW_LENGTH), np.float32)
            self._tables = cp.asarray(plan.classes), cp.asarray(plan.bin_limits)
            frame["tables"] = [table.data.ptr for table in self._tables]
            frame["buffers"] = [
                *(self._arena.data.ptr, self._rows.data.ptr, self._out.pointer),
                *(self._counters.data.ptr, self._gate.data.ptr, self._summary.pointer),
            ]
            stages = config.circle_nms_distance, config.iou_nms_threshold
            frame["nms"] = [-1 if limit is None else limit for limit in stages]
            frame["placement"], frame["grid_width"] = plan.placement, config.grid[1]
            frame["bins"], frame["max_objects"] = len(plan.bin_limits), len(self._out.array)
            frame["width_first"], frame["cosine_first"] = plan.width_first, plan.cosine_first
        frame["first_class"][1 : tasks + 1] = np.cumsum(layout.class_counts)
        frame["tasks"], frame["capacity"] = tasks, capacity
        frame["has_velocity"], frame["has_variance"] = layout.has_velocity, layout.has_variance
        self._dtype = _HALF if layout.dtypes == {_HALF} else _FLOAT
        self._has_dtype = layout.dtypes == {self._dtype}
        self._plan, self._layout, self._capacity = plan, layout, capacity
