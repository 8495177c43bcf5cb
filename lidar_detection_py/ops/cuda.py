"""Box operations in CUDA, on CuPy's current stream."""

import functools
import threading

import cupy as cp
import numpy as np

from lidar_detection_py.kernels import Kernel, Pinned, blocks_for, synchronize, table
from lidar_detection_py.ops.kinds import Measure, Shape

ARENA_BYTES = 120  # for each contender; see Arena in greedy.cuh
_FOOTPRINT_BYTES = 48
_COUNTER_BYTES = 32
_TILE_ROWS = 32
# The kernel orders the kept boxes by counting, which beats a sort only up to here.
_MOST_TO_ORDER = 16384

_pairwise = Kernel("ops/boxes.cu", "pairwise")
_nms = Kernel("ops/boxes.cu", "nms")
_points_in_boxes = Kernel("ops/boxes.cu", "points_in_boxes")


class _PerThread(threading.local):
    @functools.cached_property
    def summary(self) -> Pinned:
        return Pinned(2, np.int32)


_per_thread = _PerThread()


def pairwise(a: cp.ndarray, b: cp.ndarray, measure: Measure) -> cp.ndarray:
    out = cp.empty((len(a), len(b)), np.float32)
    if out.size:
        tiles = blocks_for(len(a), _TILE_ROWS) * blocks_for(len(b))
        _pairwise(tiles, table(a), table(b), np.int32(measure), out)
    return out


def nms(
    boxes: cp.ndarray, scores: cp.ndarray, labels: cp.ndarray | None, shape: Shape, limit: float
) -> cp.ndarray:
    count = len(boxes)
    out, summary = cp.empty(count, np.int64), _per_thread.summary
    memory = cp.cuda.alloc(_COUNTER_BYTES + count * (_FOOTPRINT_BYTES + ARENA_BYTES))
    memory.memset_async(0, _COUNTER_BYTES)
    _nms.together(
        blocks_for(count, per_block=8),
        table(boxes),
        table(scores),
        None if labels is None else cp.ascontiguousarray(labels, np.int64),
        np.int32(shape),
        np.float64(limit),
        np.int32(_MOST_TO_ORDER),
        np.uint64(memory.ptr),
        out,
        summary.pointer,
    )
    synchronize()
    kept_count, nan_scores = summary.array.tolist()
    if nan_scores:
        raise ValueError("scores hold NaN")
    kept = out[:kept_count]
    if kept_count > _MOST_TO_ORDER:
        kept.sort()
        return kept[cp.argsort(0 - scores[kept])]  # stable; and 0 - x makes both zeros alike
    return kept


def points_in_boxes(points: cp.ndarray, boxes: cp.ndarray) -> cp.ndarray:
    out = cp.empty(len(points), np.int32)
    if out.size:
        _points_in_boxes(blocks_for(len(points)), table(points), table(boxes), out)
    return out
