"""Wall-clock times of public calls, until their result is usable."""

import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lidar_detection_py.compute.device import gpu_problem

Call = Callable[[], object]

CORES = len(os.sched_getaffinity(0))
_WARM_UPS = 2
_FEWEST_CALLS = 5


def gpu_name() -> str:
    if gpu_problem():
        return "no GPU"
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


def finished(call: Call) -> Call:
    """Return a call that also waits until the GPU has done the work."""
    import cupy

    def call_and_wait() -> None:
        call()
        cupy.cuda.runtime.deviceSynchronize()

    return call_and_wait


def milliseconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def times_of(call: Call, seconds: float = 0.3, most: int = 2000) -> np.ndarray:
    """Warm up, then repeat the call for about this long. Return each one's milliseconds."""
    for _ in range(_WARM_UPS):
        call()
    end = time.perf_counter() + seconds
    times = [milliseconds(call) for _ in range(_FEWEST_CALLS)]
    while time.perf_counter() < end and len(times) < most:
        times.append(milliseconds(call))
    return np.array(times)


def host_megabytes(call: Call) -> float:
    """Return the memory that Python and NumPy take during a call, at its peak."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def gpu_megabytes(call: Call) -> float:
    """Return the GPU memory that a call takes at its peak."""
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        call()
    return pool.total_bytes() / 1e6


@dataclass
class Row:
    name: str
    ours: np.ndarray  # milliseconds
    peers: dict[str, np.ndarray] = field(default_factory=dict)  # the same, by project
    remark: str = ""

    def __str__(self) -> str:
        median, p99 = np.percentile(self.ours, (50, 99))
        notes = [
            f"{name} {np.median(times):.4g} ms: {np.median(times) / median:.1f}x"
            for name, times in self.peers.items()
        ]
        if self.remark:
            notes.append(self.remark)
        return f"{self.name:<50}{median:9.3f} ms, p99 {p99:8.3f}  {'; '.join(notes)}"


def compared(name: str, ours: Call, peers: dict[str, Call], remark: str = "") -> Row:
    """Time our call and the peers' in turns, so that a busy spell slows them all alike."""
    calls = [ours, *peers.values()]
    turns = [[times_of(call, 0.1) for call in calls] for _ in range(5)]
    our_times, *their_times = (np.concatenate(times) for times in zip(*turns, strict=True))
    return Row(name, our_times, dict(zip(peers, their_times, strict=True)), remark)


def plot(rows: list[Row], path: Path) -> None:
    figure = Figure((10, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for y, row in enumerate(rows):
        axes.plot(np.percentile(row.ours, (50, 99)), (y, y), "o-", color="#1f6feb", markevery=[0])
        for i, (name, times) in enumerate(row.peers.items()):
            axes.plot(np.median(times), y, "s", color="grey")
            axes.annotate(
                name, (np.median(times), y), (6, -3 - 6 * i), textcoords="offset points", fontsize=7
            )
    axes.set_yticks(range(len(rows)), [row.name for row in rows], fontsize=8)
    axes.set(
        xscale="log",
        xlabel="ms: our median with a line to its p99, and the peers' medians",
        ylim=(len(rows), -1),
    )
    axes.margins(x=0.15)
    axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
