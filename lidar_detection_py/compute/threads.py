"""Spreading compiled loops over the cores.

Numba's own `parallel=True` is not used. Its OpenMP kills a forked child, such as a DataLoader's
worker, its fallback aborts when two threads use it at once, and it is slow to compile.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from lidar_detection_py.compute.numba_setup import numba

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def in_parallel(work: Callable[[int, int], object], count: int, piece: int) -> None:
    """Call `work(start, stop)` for each `piece` of `range(count)`, and wait for them all.

    `work` must release the GIL, as `jit` functions do. A piece should take 0.1 ms or more, which
    is about what it costs to wake a thread.
    """
    starts = range(0, count, piece)
    queue = iter(starts)

    def take_pieces() -> None:
        for start in queue:
            work(start, min(start + piece, count))

    helpers = [_pool().submit(take_pieces) for _ in range(min(CORES, len(starts)) - 1)]
    try:
        take_pieces()
    finally:
        # On busy cores a helper may not have begun, and is no longer needed.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES - 1, "kernels")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
