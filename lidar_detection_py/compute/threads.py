"""Spreading compiled loops over the cores.

`in_parallel` is for long loops. It adds no compile time, but its threads are slow to wake.
`parallel_jit` is for loops of a millisecond or so, which need OpenMP's spinning threads.
"""

import collections
import functools
import itertools
import multiprocessing
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar, cast

from lidar_detection_py.compute.jit import Function, jit
from lidar_detection_py.compute.numba_setup import numba

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

_MOST_AHEAD = 6

Work = Callable[[int, int], object]
Item = TypeVar("Item")
Result = TypeVar("Result")
prange = cast(Callable[[int], range], numba.prange)

_IMPORTING_PROCESS = os.getpid()


def parallel_jit(function: Function) -> Function:
    """As `jit`, with the `prange` loops spread over the cores wherever that is safe."""
    parallel = jit(parallel=True)(function)
    serial = jit()(function)

    @functools.wraps(function)
    def call(*arguments: object) -> object:
        version = parallel if _may_use_numba_threads() else serial
        return version(*arguments)

    return cast(Function, call)


def _may_use_numba_threads() -> bool:
    # GNU OpenMP kills or hangs a forked child, such as a DataLoader's worker. A worker may also
    # import this package only after the fork.
    is_child = os.getpid() != _IMPORTING_PROCESS or multiprocessing.parent_process() is not None
    return CORES > 1 and not is_child and _is_numba_thread_safe()


@functools.cache
def _is_numba_thread_safe() -> bool:
    """Without OpenMP or TBB, Numba has only a pool that aborts when two threads use it at once."""
    numba.get_num_threads()  # makes it choose
    return numba.threading_layer() in ("omp", "tbb")


def in_parallel(work: Work, count: int, piece: int) -> None:
    """Call `work(start, stop)` for each `piece` of `range(count)`, and wait for them all.

    `work` must release the GIL, as `jit` functions do. A piece should take 0.1 ms or more, which
    is about what it costs to wake a thread.
    """
    if count > piece:
        _Loop(work, count, piece).run()
    elif count > 0:
        work(0, count)


def ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` for each item in order, while other threads work on the next few."""
    depth = min(CORES, _MOST_AHEAD)
    with ThreadPoolExecutor(depth, "ahead") as pool:
        pending = collections.deque[Future[Result]]()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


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
