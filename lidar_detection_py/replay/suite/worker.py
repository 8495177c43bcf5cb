"""What a suite does on a Dask worker: hand each run to a process, and watch over it."""

import signal
import threading
import time
from dataclasses import dataclass, field

import distributed
from distributed.comm import get_address_host

from lidar_detection_py.replay.suite import shares
from lidar_detection_py.replay.suite.cases import Case
from lidar_detection_py.replay.suite.process import CrashError, RunProcess, Work

_ATTEMPTS = 2  # the first crash may be another program's doing


class _Runner:
    """A seat on this machine and the process in it, for one run at a time."""

    def __init__(self) -> None:
        self._seat = shares.Seat()
        self._process: RunProcess | None = None
        self._is_stopped = False

    def run(self, name: str, work: Work, patience: float) -> Case:
        for _ in range(_ATTEMPTS):
            process = self._living_process()
            try:
                case = process.call(work, patience)
            except TimeoutError:
                reason = f"it made no progress for {patience:g} s, and was stopped; see --timeout"
                return Case(name, reasons=[reason], log=process.log())
            except CrashError as crash:
                case = Case(name, reasons=[f"its process {crash}"], log=process.log())
                if self._is_stopped:
                    break
            else:
                case.log = process.log()
                break
        return case

    def stop(self) -> None:
        """End the run in hand. Any thread may call this."""
        self._is_stopped = True
        if self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._seat.close()

    def _living_process(self) -> RunProcess:
        if self._process and self._process.is_alive:
            return self._process
        if self._process:
            self._process.close()
        self._process = RunProcess(shares.environment_for(self._seat.number, _sharers()))
        return self._process


@dataclass
class _Runners:
    """Those of one call of the suite. The next call may have other code, maps or models."""

    idle: list[_Runner] = field(default_factory=list)
    busy: list[_Runner] = field(default_factory=list)


_RUNNERS: dict[str, _Runners] = {}  # by the call's id
_LOCK = threading.Lock()


def dask_setup(_: distributed.Worker) -> None:
    """Dask calls this in a local worker. The terminal's Ctrl-C is for the suite to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def do_run(call: str, name: str, work: Work, patience: float) -> Case:
    """The task of one run.

    Args:
        call: An id of this call of the suite.
        name: The run's.
        work: What its process does.
        patience: The seconds that it may go without progress.
    """
    began = time.perf_counter()
    with _LOCK:
        runners = _RUNNERS.setdefault(call, _Runners())
        runner = runners.idle.pop() if runners.idle else _Runner()
        runners.busy.append(runner)
    try:
        case = runner.run(name, work, patience)
    finally:
        with _LOCK:
            runners.busy.remove(runner)
            if _RUNNERS.get(call) is runners:
                runners.idle.append(runner)
            else:
                runner.close()
    case.seconds = time.perf_counter() - began
    return case


def end_call(call: str) -> None:
    """End the processes of a call, so that a shared worker is left as it was found."""
    with _LOCK:
        runners = _RUNNERS.pop(call, _Runners())
        for runner in runners.busy:
            runner.stop()
        for runner in runners.idle:
            runner.close()


def _sharers() -> int:
    """Return how many runs the workers on this machine can have at a time."""
    host = get_address_host(distributed.get_worker().address)
    threads = distributed.get_client().nthreads()
    return sum(count for address, count in threads.items() if get_address_host(address) == host)
