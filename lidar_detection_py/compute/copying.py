"""Copying a large host buffer on other cores, while the caller does other work.

One core of a server takes 0.2 ms for a scan, and loses its caches over it. The threads of
threads.py need the GIL to start, which costs as much. These never leave compiled code: they sleep
on a semaphore, and take the pieces of a copy from a board that all share.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.intrinsics import (
    CACHE_LINE,
    atomic_add,
    atomic_exchange,
    stream_line,
)
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.numba_setup import numba
from lidar_detection_py.compute.structs import Record, struct
from lidar_detection_py.compute.threads import CORES

HELPERS = min(CORES - 1, 6)  # more gain nothing

_PIECE = 2**16  # bytes
_RELAY = 3  # helpers that a helper wakes. Each takes 7 us, which the caller is spared.

_BOARD = struct(
    "Board",
    source="i8",
    target="i8",
    size="i8",
    helpers="i8",
    # The addresses of a semaphore and three counters, each in a cache line of its own.
    semaphore="i8",
    untaken="i8",  # pieces
    unfinished="i8",  # pieces
    unwoken="i8",  # helpers
)
_SHARED_FIELDS = ("semaphore", "untaken", "unfinished", "unwoken")


def _from_libc(name: str, arguments: int) -> Callable[..., int]:
    words = [numba.types.int64] * arguments
    return numba.types.ExternalFunction(name, numba.types.int32(*words))


_sem_wait = _from_libc("sem_wait", 1)
_sem_post = _from_libc("sem_post", 1)
_sched_yield = _from_libc("sched_yield", 0)
_memmove = _from_libc("memmove", 3)


class Copy(NamedTuple):
    """Some bytes to copy, by their addresses."""

    target: int  # at the start of a cache line
    source: int
    size: int
    owners: object  # what keeps both alive


class Copier:
    """The helper threads, which work on one copy at a time. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copy: Copy | None = None  # under way
        self._boards = np.zeros(1, _BOARD)
        self._boards["helpers"] = HELPERS
        self._lines = np.zeros((len(_SHARED_FIELDS), CACHE_LINE), np.uint8)
        for name, line in zip(_SHARED_FIELDS, self._lines, strict=True):
            self._boards[name] = line.ctypes.data
        ctypes.CDLL(None).sem_init(ctypes.c_void_p(self._boards["semaphore"].item()), 0, 0)

        # Compile now, and not in the first large frame or on a helper.
        _post(self._boards, 0, 0, 0)
        _finish(self._boards)
        _serve.compile((numba.typeof(self._boards),))  # type: ignore[attr-defined]
        for _ in range(HELPERS):
            threading.Thread(target=self._serve, name="copying", daemon=True).start()

    def start(self, copy: Copy) -> None:
        """Have the helpers begin. Only `finish` makes sure that the copy is made."""
        with self._lock:
            if self._copy:
                _finish(self._boards)
            self._copy = copy
            _post(self._boards, copy.target, copy.source, copy.size)

    def finish(self, copy: Copy) -> None:
        """Copy what no helper has taken, and wait for the rest."""
        with self._lock:
            if copy is self._copy:  # or else the start of a later one has finished it
                _finish(self._boards)
                self._copy = None

    def _serve(self) -> None:
        _serve(self._boards)


@functools.cache
def copier() -> Copier:
    """Return the process's one Copier."""
    return Copier()


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=copier.cache_clear)


@jit(nogil=False)  # it is short, and the GIL may be slow to come back
def _post(boards: np.ndarray, target: int, source: int, size: int) -> None:
    board = boards[0]
    board.target = target
    board.source = source
    board.size = size
    pieces = (size + _PIECE - 1) // _PIECE
    atomic_exchange(board.unfinished, pieces)
    atomic_exchange(board.unwoken, min(board.helpers, pieces))
    atomic_exchange(board.untaken, pieces)  # last, since a helper that is awake starts at once
    _wake_one(board)


@jit()
def _finish(boards: np.ndarray) -> None:
    board = boards[0]
    _take_pieces(board)
    while atomic_add(board.unfinished, 0):
        _sched_yield()


@jit(short_loops=True)
def _serve(boards: np.ndarray) -> None:
    board = boards[0]
    while True:
        _sem_wait(board.semaphore)
        for _ in range(_RELAY):
            _wake_one(board)
        _take_pieces(board)


@jit(inline="always")
def _wake_one(board: Record) -> None:
    if atomic_add(board.unwoken, -1) > 0:
        _sem_post(board.semaphore)


@jit(short_loops=True)
def _take_pieces(board: Record) -> None:
    while True:
        piece = atomic_add(board.untaken, -1) - 1
        if piece < 0:
            return
        # The board stays as it is until this piece is finished.
        start = piece * _PIECE
        target = board.target + start
        source = board.source + start
        size = min(_PIECE, board.size - start)
        whole = size - size % CACHE_LINE
        for offset in range(0, whole, CACHE_LINE):
            stream_line(target + offset, source + offset)
        _memmove(target + whole, source + whole, size - whole)
        atomic_add(board.unfinished, -1)
