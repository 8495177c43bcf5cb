"""Decoding on the GPU: one launch and one wait for each frame, in buffers that are kept."""

import itertools
import math

import cupy as cp
import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.kernels import Kernel, Pinned, Struct, blocks_for, synchronize
from lidar_detection_py.compute.layout import WARPS
from lidar_detection_py.detection.decode import plan as contract
from lidar_detection_py.detection.decode.heads import HeadLayout, hot_cells
from lidar_detection_py.detection.decode.layout import (
    COLLECTION,
    COUNTERS,
    JOB,
    ROW_LENGTH,
    SUMMARY,
)
from lidar_detection_py.detection.decode.plan import Decoded, Plan
from lidar_detection_py.ops.layout import ARENA_SHARE

_HALF = np.dtype(np.float16)
_FLOAT = np.dtype(np.float32)
_STAGE_OFF = -1
_FIRST_ROOM = 2048  # hot cells

_decode_frame = Kernel("detection/decode/decode.cu", "decode_frame")
_collect = Kernel("detection/decode/collect.cu", "collect")


class Backend(contract.Backend):
    def __init__(self) -> None:
        self._job = Struct(JOB)
        self._counters = cp.zeros(2 * COUNTERS.itemsize, np.uint8)
        self._gate = cp.zeros(1, np.uint32)
        self._summary = Pinned(1, SUMMARY)
        self._job.set(
            counters=self._counters.data.ptr,
            gate=self._gate.data.ptr,
            summary=self._summary.pointer,
        )
        # Host tensors wait here for the kernel to read them.
        self._cells = Pinned(0, np.int64)
        self._values = Pinned(0, np.float32)
        # What the job is set up for.
        self._plan: Plan | None = None
        self._layout: HeadLayout | None = None
        self._capacity = 0

    def decode_dense(self, plan: Plan, layout: HeadLayout, arrays: list[Array]) -> Decoded:
        if layout.any_on_host:  # finding the few hot cells there is faster than an upload
            on_host = [to_host(array) for array in arrays]
            cells, columns = hot_cells(layout, on_host, plan.lowest_logit)
            return self.decode_cells(plan, layout, columns, cells)
        if plan is not self._plan or layout is not self._layout:
            self._prepare(plan, layout)
        if not self._has_dtype or False in [array.flags.c_contiguous for array in arrays]:
            arrays = [cp.ascontiguousarray(array, self._dtype) for array in arrays]
        pointers = [array.data.ptr for array in arrays]
        return self._launch(pointers, self._dtype.itemsize, math.prod(layout.extent), cells=0)

    def decode_cells(
        self, plan: Plan, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        if plan is not self._plan or layout is not self._layout:
            self._prepare(plan, layout)
        pointers = self._stage(layout, arrays, cells)
        return self._launch(pointers, _FLOAT.itemsize, len(cells), self._cells.pointer)

    def _launch(self, tensors: list[int], itemsize: int, columns: int, cells: int) -> Decoded:
        """Run the kernel on tensors and cells that are given by their addresses."""
        job = self._job.members
        job.tensors[: len(tensors)] = tensors
        job.itemsize = itemsize
        job.columns = columns
        job.cells = cells
        _decode_frame.together_on(blocks_for(columns, per_block=WARPS), self._job)
        job.turn ^= 1
        synchronize()
        survivors, candidates, bad_scores, bad_boxes = self._summary.array.item()
        rows = self._out.array[:survivors].copy()
        return Decoded(rows, survivors, candidates, bad_scores, bad_boxes)

    def _stage(self, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray) -> list[int]:
        """Put the columns where the GPU can read them, and return each tensor's address."""
        count = len(cells)
        channels = sum(layout.channels)
        if count > len(self._cells.array) or count * channels > len(self._values.array):
            self._cells = Pinned(2 * count, np.int64)
            self._values = Pinned(2 * count * channels, np.float32)
        self._cells.array[:count] = cells
        np.concatenate(arrays, out=self._values.array[: count * channels].reshape(channels, count))
        sizes = [_FLOAT.itemsize * array.size for array in arrays[:-1]]
        return list(itertools.accumulate(sizes, initial=self._values.pointer))

    def _prepare(self, plan: Plan, layout: HeadLayout) -> None:
        capacity = len(layout.class_counts) * math.prod(plan.config.grid)
        if plan is not self._plan or capacity != self._capacity:
            self._plan = None  # until all is in place, since memory may run out on the way
            if capacity != self._capacity:
                self._allocate(capacity)
            self._set_plan(plan)
        self._set_layout(layout)

    def _allocate(self, capacity: int) -> None:
        """Make room for every cell of every task to pass the thresholds."""
        self._capacity = 0
        self._arena = cp.zeros(capacity * ARENA_SHARE.itemsize, np.uint8)
        self._rows = cp.empty((capacity, ROW_LENGTH), np.float32)
        self._job.set(arena=self._arena.data.ptr, rows=self._rows.data.ptr, capacity=capacity)
        self._capacity = capacity

    def _set_plan(self, plan: Plan) -> None:
        config = plan.config
        max_objects = min(config.max_objects, self._capacity)
        self._out = Pinned((max_objects, ROW_LENGTH), np.float32)
        self._classes = cp.asarray(plan.classes)
        self._bin_limits = cp.asarray(plan.bin_limits)
        distance = plan.circle_distance
        threshold = plan.iou_threshold
        self._job.set(
            out=self._out.pointer,
            max_objects=max_objects,
            classes=self._classes.data.ptr,
            bin_limits=self._bin_limits.data.ptr,
            bins=len(plan.bin_limits),
            circle_distance=_STAGE_OFF if distance is None else distance,
            iou_threshold=_STAGE_OFF if threshold is None else threshold,
            grid_width=plan.grid_width,
            width_first=plan.width_first,
            cosine_first=plan.cosine_first,
            **plan.placement._asdict(),
        )
        self._plan = plan

    def _set_layout(self, layout: HeadLayout) -> None:
        tasks = len(layout.class_counts)
        self._job.set(
            tasks=tasks,
            tensors_per_task=layout.per_task,
            has_velocity=layout.has_velocity,
            has_variance=layout.has_variance,
        )
        self._job.fields["first_class"][1 : tasks + 1] = np.cumsum(layout.class_counts)
        self._dtype = _HALF if layout.dtypes == {_HALF} else _FLOAT
        self._has_dtype = layout.dtypes == {self._dtype}
        self._layout = layout


class HotCellCollector:
    """Brings to the host the cells of a head in which any class may pass the threshold."""

    def __init__(self) -> None:
        self._job = Struct(COLLECTION)
        self._head: tuple[HeadLayout, list[int]] | None = None  # that the job is set up for
        self._values = Pinned((0, 0), np.float32)

    def collect(
        self, layout: HeadLayout, arrays: list[cp.ndarray], lowest_logit: np.float32
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those cells in rising order, and a row of their values for each channel."""
        with arrays[0].device:
            arrays = [cp.ascontiguousarray(array, _FLOAT) for array in arrays]
            head = layout, [array.data.ptr for array in arrays]
            if head != self._head:
                self._set_head(*head)
            self._job.members.lowest_logit = lowest_logit
            count = self._launch()
            if count > len(self._cells.array):
                self._make_room(min(2 * count, math.prod(layout.extent)), sum(layout.channels))
                self._launch()
        order = np.argsort(self._cells.array[:count])
        return self._cells.array[order], self._values.array[order].T

    def _launch(self) -> int:
        self._count.data.memset_async(0, self._count.nbytes)
        _collect.on(blocks_for(self._job.members.columns), self._job)
        return self._count.get().item()

    def _set_head(self, layout: HeadLayout, tensors: list[int]) -> None:
        self._head = None  # until all is in place, since memory may run out on the way
        columns = math.prod(layout.extent)
        planes = [
            tensor + np.arange(channels) * columns * _FLOAT.itemsize
            for tensor, channels in zip(tensors, layout.channels, strict=True)
        ]
        self._planes = cp.asarray(np.concatenate(planes))
        self._heatmaps = cp.asarray(np.concatenate(planes[:: layout.per_task]))
        self._count = cp.empty(1, np.int32)
        self._job.set(
            planes=self._planes.data.ptr,
            channels=len(self._planes),
            heatmaps=self._heatmaps.data.ptr,
            classes=len(self._heatmaps),
            columns=columns,
            count=self._count.data.ptr,
        )
        if self._values.array.shape[1] != len(self._planes):
            self._make_room(_FIRST_ROOM, len(self._planes))
        self._head = layout, tensors

    def _make_room(self, cells: int, channels: int) -> None:
        values = Pinned((cells, channels), np.float32)
        self._cells = Pinned(cells, np.int64)
        self._values = values
        self._job.set(cells=self._cells.pointer, values=values.pointer, room=cells)
