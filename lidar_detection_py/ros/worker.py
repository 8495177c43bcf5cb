"""The thread that does a node's work, so that the node keeps listening meanwhile."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Worker:
    """Runs jobs in the order of arrival. Of each kind, only the newest waits."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._jobs: dict[str, Callable[[], object]] = {}
        self._changed, self.is_stopped = threading.Condition(), False
        self._idle = threading.Event()
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._thread.start()

    def submit(self, kind: str, job: Callable[[], object]) -> bool:
        """Return whether the job took the place of one that never ran."""
        with self._changed:
            replaced = self._jobs.pop(kind, None) is not None
            self._jobs[kind] = job
            self._idle.clear()
            self._changed.notify()
        return replaced

    def give_way(self, seconds: float) -> None:
        """Wait for the jobs to end, but only so long. Python runs one thread at a time."""
        self._idle.wait(seconds)

    def call(self, job: Callable[[], Any], timeout: float = 60) -> Any:
        """Wait for a job's turn, and return or raise what it does."""
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

        self.submit("call", run)
        return outcome.result(timeout)

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._jobs:
                    self._idle.set()
                self._changed.wait_for(lambda: self._jobs or self.is_stopped)
                if self.is_stopped:
                    return
                job = self._jobs.pop(next(iter(self._jobs)))
            try:
                job()
            except BaseException as error:
                self.failure = error
                return
