"""Box operations in CUDA, on CuPy's current stream."""

import collections
import threading

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import Kernel, Pinned, blocks_for, synchronize, table
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.kinds import Measure, Shape

ARENA_BYTES = 120  # for each contender; see Arena in greedy.cuh
_FOOTPRINT_BYTES = 48
_COUNTER_BYTES = 60
_TILE_ROWS = 32
# The kernel orders the kept boxes by counting, which beats a sort only up to here.
_MOST_TO_ORDER = 16384

_pairwise = Kernel("ops/boxes.cu", "pairwise")
_nms = Kernel("ops/boxes.cu", "nms")
_points_in_boxes = Kernel("ops/boxes.cu", "points_in_boxes")


class _Counters:
    """Two sets: a launch uses one and clears the other, which saves a call to clear it."""

    def __init__(self) -> None:
        self.memory, self.summary, self.turn = (
            cp.zeros(_COUNTER_BYTES, np.uint8),
            Pinned(2, np.int32),
            0,
        )


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.counters: dict[int, _Counters] = collections.defaultdict(_Counters)  # by device


_per_thread = _PerThread()


def pairwise(a: cp.ndarray, b: cp.ndarray, measure: Measure) -> cp.ndarray:
    out = cp.empty((len(a), len(b)), np.float32)
    if out.size:
        tiles = blocks_for(len(a), _TILE_ROWS) * blocks_for(len(b))
        _pairwise(tiles, table(a), table(b), int(measure), out)
    return out


def nms(
    boxes: cp.ndarray, scores: cp.ndarray, labels: cp.ndarray | None, shape: Shape, limit: float
) -> cp.ndarray:
    count, counters = len(boxes), _per_thread.counters[boxes.data.device_id]
    # 0 is a null pointer. CuPy 13 would pass None as a wild one.
    classes = 0 if labels is None else cp.ascontiguousarray(labels, np.int64)
    out, memory = cp.cuda.alloc(8 * count), cp.cuda.alloc(count * (_FOOTPRINT_BYTES + ARENA_BYTES))
    _nms.together(
        blocks_for(count, per_block=8),
        *(table(boxes), table(scores), classes, int(shape), limit, _MOST_TO_ORDER),
        *(memory.ptr, counters.memory, counters.turn, out.ptr, counters.summary.pointer),
    )
    counters.turn ^= 1
    synchronize()
    kept_count, nan_scores = counters.summary.array.tolist()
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
