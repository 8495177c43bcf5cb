"""Spreading compiled loops over the cores.

Numba's own `parallel=True` is not used. Its OpenMP kills a forked child, such as a DataLoader's
worker, its fallback aborts when two threads use it at once, and it is slow to compile.
"""

import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable

from lidar_detection_py.compute.numba_setup import numba

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

Work = Callable[[int, int], object]


def in_parallel(work: Work, count: int, piece: int) -> None:
    """Call `work(start, stop)` for each `piece` of `range(count)`, and wait for them all.

    `work` must release the GIL, as `jit` functions do. A piece should take 0.1 ms or more, which
    is about what it costs to wake a thread.
    """
    if count > piece:
        _Loop(work, count, piece).run()
    elif count > 0:
        work(0, count)


class _Loop:
    """One call's pieces, which any thread may take. Futures would cost more than a short loop."""

    def __init__(self, work: Work, count: int, piece: int) -> None:
        self._work = work
        self._count = count
        self._starts = range(0, count, piece)
        self._tickets = itertools.count()  # `next` on these is atomic
        self._finished = itertools.count(1)
        self._errors: list[BaseException] = []
        self._done = threading.Lock()  # released by whoever finishes the last piece
        self._done.acquire()

    def run(self) -> None:
        # On busy cores a helper may come too late for any piece, and is not waited for.
        for _ in range(min(CORES, len(self._starts)) - 1):
            _helpers().put(self)
        self.take_pieces()
        self._done.acquire()
        if self._errors:
            raise self._errors[0]

    def take_pieces(self) -> None:
        pieces = len(self._starts)
        while (ticket := next(self._tickets)) < pieces:
            try:
                if not self._errors:
                    start = self._starts[ticket]
                    self._work(start, min(start + self._starts.step, self._count))
            except BaseException as error:  # Ctrl-C too: the pieces under way must end first
                self._errors.append(error)
            if next(self._finished) == pieces:
                self._done.release()


@functools.cache
def _helpers() -> queue.SimpleQueue[_Loop]:
    """Start the helper threads, and return the queue through which a loop calls on one."""
    loops = queue.SimpleQueue[_Loop]()

    def serve() -> None:
        while True:
            loops.get().take_pieces()

    for _ in range(CORES - 1):
        threading.Thread(target=serve, name="kernels", daemon=True).start()
    return loops


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_helpers.cache_clear)
