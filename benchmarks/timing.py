"""Wall-clock times of public calls, until their result is usable."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lidar_detection_py.compute.device import gpu_problem

Call = Callable[[], object]


def gpu_name() -> str:
    if gpu_problem():
        return "no GPU"
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


def finish() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def times_of(call: Callable[[], object], seconds: float = 0.3, most: int = 2000) -> np.ndarray:
    """Return milliseconds, after two calls that warm up."""
    times, end = [], np.inf
    while len(times) < 7 or (time.perf_counter() < end and len(times) < most):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        end = min(end, start + seconds) if len(times) > 2 else end
    return 1e3 * np.array(times[2:])


@dataclass
class Row:
    name: str
    ours: np.ndarray
    peers: dict[str, np.ndarray] = field(default_factory=dict)
    remark: str = ""

    def __str__(self) -> str:
        median, p99 = np.percentile(self.ours, (50, 99))
        peers = [
            f"{name} {np.median(t):.3g} ms: {np.median(t) / median:.1f}x"
            for name, t in self.peers.items()
        ]
        return f"{self.name:<46}{median:9.3f} ms, p99 {p99:8.3f}  " + "; ".join(
            filter(None, [*peers, self.remark])
        )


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
