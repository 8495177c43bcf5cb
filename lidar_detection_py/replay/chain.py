"""Running a replay's stages side by side, each in a process of its own.

Beside a GPU, most of a frame's time goes to Python, which threads cannot share out. Each stage
still gets the frames one by one and in order, so the results are those of a single process.

The stream ends as a pipe does: a process that loses either neighbour reports and leaves.
"""

import contextlib
import itertools
import os
import socket
import threading
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from lidar_detection_py.compute.device import pin
from lidar_detection_py.replay import children
from lidar_detection_py.replay.frames import Frame
from lidar_detection_py.replay.transport import SLOTS, SharedMemory, receive, send

_SOCKET_BYTES = 2**22  # as far as the system allows, so that a stage seldom waits for the next


class Facts(NamedTuple):
    """What a stage has to tell beside its frames."""

    device: str
    summary: Mapping[str, object]  # its entries of summary.json
    map_points: np.ndarray = np.zeros((0, 3))


class Stage(Protocol):
    def warm_up(self) -> None:
        """Compile or load the kernels."""

    def process(self, frame: Frame) -> Frame:
        """Do this stage's part. The frame's large arrays are only lent, and must not be kept."""

    def facts(self, is_final: bool) -> Facts:
        """Return the facts so far. Those that are slow to gather may be left until the end."""


StageMaker = Callable[[], Stage]  # it can be pickled


class _Job(NamedTuple):
    """What a process is to do. The numbers are file descriptors that it has inherited."""

    make: StageMaker
    memory: int
    source: int
    targets: list[int]  # which get a frame each in turn
    is_last: bool


class Chain:
    """Processes that hand frames on. They start at once, and `load` waits for them.

    Args:
        stages: What makes each stage but the last.
        last: What makes the last, which has no state.
        copies: How many processes of that take the frames in turn.

    Attributes:
        facts: The latest of each of `stages`.
        close: Kills the processes that are left, and waits for them all.
    """

    def __init__(self, stages: Sequence[StageMaker], last: StageMaker, copies: int) -> None:
        self.facts: list[Facts] = []
        self._stage_count = len(stages)
        self._controls: list[socket.socket] = []  # for each process's reports
        self._stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._stack.close)
        self._is_warm = False
        self._free_slots = threading.Semaphore(SLOTS)
        memory = SharedMemory.new_descriptor()
        self._stack.callback(os.close, memory)
        self._shared = SharedMemory(memory)

        # From the end to the start, since each process needs the way to the next.
        self._results: list[socket.socket] = []
        self._feeds: list[socket.socket] = []
        for _ in range(copies):
            writing, reading = _socket_pair()
            self._results.append(self._stack.enter_context(reading))
            self._feeds.append(self._start(last, memory, [writing], is_last=True))
        for make in reversed(stages):
            self._feeds = [self._start(make, memory, self._feeds, is_last=False)]

    def load(self) -> None:
        """Wait until the stages are made, and raise if one could not be."""
        if failure := self._hear_reports():
            raise failure

    def warm_up(self) -> None:
        """Wait until the stages have compiled their kernels."""
        if not self._is_warm and (failure := self._hear_reports()):
            raise failure
        self._is_warm = True

    def process(self, frames: Iterator[Frame]) -> Generator[Frame, None, None]:
        """Yield the frames as the last stage leaves them. Another thread takes them from `frames`.

        The processes leave after it, also if it is closed early. What `frames` or a stage raises is
        raised here, after the frames before it.

        Raises:
            OSError: A process was killed.
        """
        self.warm_up()
        with ThreadPoolExecutor(1, "feed") as feeder:
            feeding = feeder.submit(self._feed, frames)
            try:
                for frame in _frames_from(self._results):
                    self._free_slots.release()
                    yield frame
            finally:
                _shut_down([*self._feeds, *self._results])
                self._free_slots.release()
                failure = self._hear_reports()
            if failure:
                raise failure
            feeding.result()

    def _start(
        self, make: StageMaker, memory: int, targets: list[socket.socket], is_last: bool
    ) -> socket.socket:
        """Start a process before the others, hand it `targets`, and return the way to it."""
        # Idle threads of these libraries spin, and the last stage's loops are short.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        if is_last:
            environment["NUMBA_NUM_THREADS"] = "1"
        feed, source = _socket_pair()
        job = _Job(make, memory, source.fileno(), [end.fileno() for end in targets], is_last)
        descriptors = [job.memory, job.source, *job.targets]
        process, control = children.start(serve, environment, descriptors=descriptors)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self._controls.insert(0, self._stack.enter_context(control))
        for end in (source, *targets):
            end.close()
        send(control, job)
        return self._stack.enter_context(feed)

    def _feed(self, frames: Iterator[Frame]) -> None:
        try:
            for number, (frame, feed) in enumerate(zip(frames, itertools.cycle(self._feeds))):
                self._free_slots.acquire()
                try:
                    send(feed, frame, self._shared, self._shared.slot(number))
                except ConnectionError:
                    return
        finally:
            _shut_down(self._feeds)

    def _hear_reports(self) -> Exception | None:
        """Take each process's next report, and return the first failure."""
        reports = []
        for control in self._controls:
            try:
                report = receive(control)
            except (EOFError, ConnectionError):
                return OSError("one of its processes was killed, or crashed")
            if isinstance(report, Exception):
                return report
            reports.append(report)
        self.facts = reports[: self._stage_count]
        return None


def _frames_from(
    sources: Sequence[socket.socket], shared: SharedMemory | None = None
) -> Iterator[Frame]:
    """Yield a frame from each source in turn, until one has ended."""
    with contextlib.suppress(EOFError, ConnectionError):
        for source in itertools.cycle(sources):
            yield receive(source, shared)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return the writing and the reading end."""
    writing, reading = socket.socketpair()
    writing.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
    return writing, reading


def _shut_down(ends: Sequence[socket.socket]) -> None:
    """Unlike closing, this wakes a thread that waits on one. What was sent can still be read."""
    for end in ends:
        end.shutdown(socket.SHUT_RDWR)


def serve(control: socket.socket) -> None:
    """A process's end. It reports when it is made, when it is warm and when it ends or fails."""
    with control, contextlib.suppress(EOFError, ConnectionError):  # the replay was killed
        job: _Job = receive(control)
        for report in _reports(job):
            send(control, report)


def _reports(job: _Job) -> Iterator[Facts | Exception]:
    try:
        shared = SharedMemory(job.memory)
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(socket.socket(fileno=job.source))
            targets = [stack.enter_context(socket.socket(fileno=each)) for each in job.targets]
            stage = job.make()
            facts = stage.facts(is_final=False)
            yield facts
            stage.warm_up()
            if facts.device == "cuda":
                pin(shared.bytes)
            yield facts
            frames = map(stage.process, _frames_from([source], shared))
            for frame, target in zip(frames, itertools.cycle(targets)):
                try:
                    # A frame's slot is used again once it is back, so nothing may stay in there.
                    send(target, frame, None if job.is_last else shared)
                except ConnectionError:
                    break
        yield stage.facts(is_final=True)
    except (OSError, MemoryError) as error:
        yield error
    except Exception:
        yield RuntimeError(f"in a process of the replay:\n{traceback.format_exc()}")
