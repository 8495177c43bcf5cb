"""A process that does one run after another for a Dask worker.

A run that crashes or hangs takes only this process with it, never a worker of a shared cluster.
And a new process can be given its cores and its GPU, which a running worker cannot.
"""

import contextlib
import faulthandler
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

from lidar_detection_py.replay import children
from lidar_detection_py.replay.suite.cases import Case

# It is pickled, and is called with a function to call whenever it has made progress.
Work = Callable[[Callable[[], None]], Case]

_LONGEST_IDLE = 600.0  # seconds, after which a process whose suite was killed frees its memory
_PROGRESS_PERIOD = 0.1  # seconds
_LOG_TAIL = 20_000  # bytes


class CrashError(Exception):
    """The process ended during a run."""


class RunProcess:
    """The worker's end. `kill` may be called from any thread, and the rest from one at a time."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - `close` does
        self._process, connection = children.start(serve, environment, self._log)
        self._connection = Connection(connection.detach())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, work: Work, patience: float) -> Case:
        """Return what the work returns.

        Raises:
            CrashError: The process has ended.
            TimeoutError: The work made no progress for `patience` seconds, and was killed.
        """
        self._log.truncate(0)
        try:
            self._connection.send(work)
            while self._connection.poll(patience):
                if case := self._connection.recv():
                    return case
        except (EOFError, OSError):
            raise CrashError(_ending(self._process.wait())) from None
        self.kill()
        raise TimeoutError

    def log(self) -> str:
        """Return the end of what the process printed during the last call."""
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - _LOG_TAIL, 0))
        return self._log.read().decode(errors="replace")

    def kill(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a read of a lost disk
            self._process.wait(5)

    def close(self) -> None:
        self.kill()
        assert self._process.stdin
        for file in (self._process.stdin, self._connection, self._log):
            file.close()


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, as happens when memory runs out"
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"ended with status {status}"


def serve(to_worker: socket.socket) -> None:
    """The process's end: do the work that arrives. A bug ends it with its traceback."""
    faulthandler.enable()
    threading.Thread(target=_end_with_worker, daemon=True).start()
    connection = Connection(to_worker.detach())
    last_progress = 0.0

    def note_progress() -> None:
        nonlocal last_progress
        if time.monotonic() > last_progress + _PROGRESS_PERIOD:
            last_progress = time.monotonic()
            connection.send(None)

    while connection.poll(_LONGEST_IDLE):
        work: Work = connection.recv()
        connection.send(work(note_progress))


def _end_with_worker() -> None:
    """A lost worker's run is done again elsewhere, so it must not go on here."""
    os.read(sys.stdin.fileno(), 1)  # nothing is ever written, so this returns when the pipe closes
    os._exit(1)
