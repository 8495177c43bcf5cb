"""The thread that does a node's work, so that the node keeps listening meanwhile."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import TypeVar

Job = Callable[[], object]
ResultT = TypeVar("ResultT")


class Worker:
    """Runs jobs in the order of arrival. Of each kind, only the newest waits.

    Args:
        on_failure: Called on the worker's thread once a job has raised. The worker has then
            stopped, and `failure` holds the exception.
    """

    def __init__(self, on_failure: Job) -> None:
        self.failure: BaseException | None = None
        self.is_stopped = False
        self._on_failure = on_failure
        self._jobs: dict[Hashable, Job] = {}
        self._changed = threading.Condition()
        self._idle = threading.Event()
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._thread.start()

    def submit(self, kind: Hashable, job: Job) -> bool:
        """Queue a job, and return whether it took the place of one that never ran."""
        with self._changed:
            has_replaced = self._jobs.pop(kind, None) is not None
            self._jobs[kind] = job
            self._idle.clear()
            self._changed.notify()
        return has_replaced

    def give_way(self, seconds: float) -> None:
        """Wait for the jobs to end, but only so long. Python runs one thread at a time."""
        self._idle.wait(seconds)

    def call(self, job: Callable[[], ResultT]) -> ResultT:
        """Wait for a job's turn, and return or raise what it does."""
        outcome: Future[ResultT] = Future()

        def run() -> None:
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

        self.submit(outcome, run)  # a kind of its own, so that nothing replaces it
        while not wait([outcome], timeout=0.2).done:
            if not self._thread.is_alive():  # an earlier job has failed
                raise self.failure or RuntimeError("the worker has stopped")
        return outcome.result()

    def stop(self) -> None:
        """Wait for the running job, and drop the rest."""
        with self._changed:
            self.is_stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        try:
            while job := self._next_job():
                job()
        except BaseException as error:
            self.failure = error
            self._on_failure()

    def _next_job(self) -> Job | None:
        """Wait for the oldest job. Return None once stopped."""
        with self._changed:
            if not self._jobs:
                self._idle.set()
            self._changed.wait_for(lambda: self._jobs or self.is_stopped)
            if self.is_stopped:
                return None
            return self._jobs.pop(next(iter(self._jobs)))
