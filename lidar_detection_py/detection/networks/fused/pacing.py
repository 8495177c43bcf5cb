"""Running a neck's early levels on the multiprocessors that the backbone leaves idle.

A large GPU has more multiprocessors than a late layer has tiles. A level that keeps to those few
costs no time, but it holds up a layer that needs them all, so only a trial can tell. The pace does
not change a result.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cupy as cp
import numpy as np

from lidar_detection_py.compute.graphs import LaunchGraph
from lidar_detection_py.compute.kernels import Kernel

_LEAST_GAIN = 0.995  # of the time so far. Less may be noise.
_TRIALS = 5


class Pace(NamedTuple):
    """After the other cells of a level, this share of them goes to only so many blocks."""

    share: float = 0.0
    blocks: int = 0


class Level:
    """The launches of an `upconvolve` kernel, on so many batches of cells and tiles of outputs."""

    def __init__(self, kernel: Kernel, job: np.ndarray, batches: int, tiles: int) -> None:
        self.pace = Pace()
        self._kernel = kernel
        self._job = job
        self._batches = batches
        self._tiles = tiles

    def __call__(self) -> None:
        quick = round((1 - self.pace.share) * self._batches)
        if quick:
            across = min(max(self._kernel.resident_blocks() // quick, 1), self._tiles)
            self._kernel((quick, across), self._job, np.int32(0), np.int32(quick))
        if quick < self._batches:
            self._kernel(self.pace.blocks, self._job, np.int32(quick), np.int32(self._batches))


def choose_paces(levels: Sequence[Level], queue_frame: Callable[[], None]) -> None:
    """Give each level in turn the pace at which a frame's launches take the least time."""
    processors = cp.cuda.Device().attributes["MultiProcessorCount"]
    counts = processors // 8, processors // 7, processors // 7 * 2
    paces = [Pace(share, blocks) for share in (1, 0.75, 0.5) for blocks in counts]
    for level in levels:
        level.pace = best = Pace()
        least = _LEAST_GAIN * _milliseconds(queue_frame)
        for pace in paces:
            level.pace = pace
            time = _milliseconds(queue_frame)
            if time < least:
                best = pace
                least = time
        level.pace = best


def _milliseconds(queue: Callable[[], None]) -> float:
    graph = LaunchGraph(queue)
    stream = cp.cuda.get_current_stream()
    events = []
    for _ in range(_TRIALS + 1):  # the first launch uploads the graph
        graph.launch()
        events.append(stream.record(cp.cuda.Event()))
    stream.synchronize()
    return float(np.median(list(map(cp.cuda.get_elapsed_time, events, events[1:]))))
