"""Spreading a suite's runs over Dask's workers."""

import collections
import contextlib
import logging
import queue
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, Nanny

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.replay.suite import worker
from lidar_detection_py.replay.suite.cases import Case
from lidar_detection_py.replay.suite.process import Work

_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    # Dask opens an HTTP port for each process even with no dashboard. These then serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,  # no run waits behind a long one
    "distributed.worker.profile.enabled": False,
}
_CONNECT_SECONDS = 10
_CHECK_SECONDS = 1.0

_log = logging.getLogger(__name__)
# Dask logs each connection, and what goes wrong is reported with the run that it hits.
logging.getLogger("distributed").propagate = False
logging.getLogger("distributed").handlers = [logging.NullHandler()]


class _LoopbackNanny(Nanny):
    """Older Dask opens a worker's HTTP port to the network, unless it is given an address.

    LocalCluster takes that address as the wish for a dashboard.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options |= {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
        super().__init__(*arguments, **options)


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Yield the client of new workers on this machine.

    Whoever reaches a scheduler can run code on it, so this one is on loopback, and takes only
    clients with a key that is made for this call.
    """
    with (
        dask.config.set(_LOCAL_SETTINGS),
        LocalCluster(
            n_workers=workers,
            worker_class=_LoopbackNanny,
            processes=True,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            preload=[worker.__name__],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def existing_cluster(address: str) -> Iterator[Client]:
    """Yield the client of a running scheduler, or raise InputError."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # by what is wrong with it
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


class Dispatcher:
    """One call of a suite on a cluster. Closing it ends the runs that are under way.

    Args:
        client: The cluster's.
        patience: The seconds that a run may go without progress, and the cluster without workers.
    """

    def __init__(self, client: Client, patience: float) -> None:
        self._client = client
        self._patience = patience
        self._call = uuid.uuid4().hex
        self._names: dict[Future, str] = {}  # of the runs that are submitted
        self._finished = queue.SimpleQueue[Future]()

    def cases(self, works: Mapping[str, Work], at_once: int) -> Iterator[Case]:
        """Do the runs, by name and in order, and yield each outcome when it is there.

        Raises:
            ConnectionError: The scheduler is lost, or has had no worker for too long.
        """
        suspects = {}
        for name, future in self._results(works, at_once):
            if future.status == "error" and isinstance(future.exception(), KilledWorker):
                suspects[name] = works[name]
            else:
                yield _case_of(name, future)
        # Dask gives up on whatever was on several workers when they died. Alone, a run shows
        # whether it was the cause.
        for name, future in self._results(suspects, at_once=1):
            yield _case_of(name, future)

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.cancel(list(self._names))
                self._client.run(worker.end_call, self._call, on_error="ignore")

    def _results(self, works: Mapping[str, Work], at_once: int) -> Iterator[tuple[str, Future]]:
        waiting = collections.deque(works)
        while waiting or self._names:
            while waiting and len(self._names) < at_once:
                name = waiting.popleft()
                self._submit(name, works[name], priority=len(waiting))
            future = self._next_finished()
            yield self._names.pop(future), future

    def _submit(self, name: str, work: Work, priority: int) -> None:
        future = self._client.submit(
            worker.do_run, self._call, name, work, self._patience, pure=False, priority=priority
        )
        self._names[future] = name
        future.add_done_callback(self._finished.put)

    def _next_finished(self) -> Future:
        alone_since = None
        while True:
            with contextlib.suppress(queue.Empty):
                return self._finished.get(timeout=_CHECK_SECONDS)
            if self._client.status != "running":
                raise ConnectionError("the scheduler was lost")
            if self._client.nthreads():
                alone_since = None
            elif alone_since is None:
                alone_since = time.monotonic()
                _log.warning("The cluster has no worker; waiting up to %g s", self._patience)
            elif time.monotonic() > alone_since + self._patience:
                raise ConnectionError(f"the cluster had no worker for {self._patience:g} s")


def _case_of(name: str, future: Future) -> Case:
    try:
        return future.result()
    except KilledWorker:
        return Case(name, reasons=["each worker that it was given to died"])
    except CancelledError:
        raise ConnectionError("the scheduler was lost, or cancelled the runs") from None
    except Exception as error:  # the worker's own, as when this package is not installed there
        return Case(name, reasons=[f"its worker could not start it: {error!r}"])
