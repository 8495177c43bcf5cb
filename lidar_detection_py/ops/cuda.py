"""Box operations in CUDA, on CuPy's current stream."""

import collections
import threading

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import Kernel, Pinned, blocks_for, synchronize, table
from lidar_detection_py.compute.layout import WARPS
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.layout import (
    ARENA_SHARE,
    FOOTPRINT,
    NMS_STATE,
    NMS_SUMMARY,
    TILE_ROWS,
    Measure,
    Shape,
)

_NMS_BYTES_PER_BOX = FOOTPRINT.itemsize + ARENA_SHARE.itemsize
_INDEX_BYTES = np.dtype(np.int64).itemsize
# The kernel orders the kept boxes by counting, which beats a sort only up to here.
_MOST_TO_ORDER = 16384

_pairwise = Kernel("ops/boxes.cu", "pairwise")
_nms = Kernel("ops/boxes.cu", "nms")
_points_in_boxes = Kernel("ops/boxes.cu", "points_in_boxes")


class _NmsState:
    """What the NMS kernel keeps from one launch to the next."""

    def __init__(self) -> None:
        self.memory = cp.zeros(NMS_STATE.itemsize, np.uint8)
        self.summary = Pinned(1, NMS_SUMMARY)
        self.turn = 0  # which set of counters the next launch uses


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.nms_by_gpu: dict[int, _NmsState] = collections.defaultdict(_NmsState)


_per_thread = _PerThread()


def pairwise(a: cp.ndarray, b: cp.ndarray, measure: Measure) -> cp.ndarray:
    out = cp.empty((len(a), len(b)), np.float32)
    if out.size:
        tiles = blocks_for(len(a), TILE_ROWS) * blocks_for(len(b))
        _pairwise(tiles, table(a), table(b), int(measure), out)
    return out


def nms(
    boxes: cp.ndarray, scores: cp.ndarray, labels: cp.ndarray | None, shape: Shape, limit: float
) -> cp.ndarray:
    count = len(boxes)
    state = _per_thread.nms_by_gpu[boxes.data.device_id]
    # 0 is a null pointer. CuPy 13 would pass None as a wild one.
    classes = 0 if labels is None else cp.ascontiguousarray(labels, np.int64)
    out = cp.cuda.alloc(count * _INDEX_BYTES)
    scratch = cp.cuda.alloc(count * _NMS_BYTES_PER_BOX)
    _nms.together(
        blocks_for(count, per_block=WARPS),  # a warp for each box
        table(boxes),
        table(scores),
        classes,
        int(shape),
        limit,
        _MOST_TO_ORDER,
        scratch.ptr,
        state.memory,
        state.turn,
        out.ptr,
        state.summary.pointer,
    )
    state.turn ^= 1
    synchronize()
    kept_count, nan_scores = state.summary.array.item()
    if nan_scores:
        raise InputError("scores hold NaN")
    kept = cp.ndarray(kept_count, np.int64, out)
    if kept_count > _MOST_TO_ORDER:
        kept.sort()
        return kept[cp.argsort(0 - scores[kept])]  # stable; and 0 - x makes both zeros alike
    return kept


def points_in_boxes(points: cp.ndarray, boxes: cp.ndarray) -> cp.ndarray:
    out = cp.empty(len(points), np.int32)
    if out.size:
        _points_in_boxes(blocks_for(len(points)), table(points), table(boxes), out)
    return out
