"""Sharing a machine's cores and GPUs among the processes that do a suite's runs."""

import ctypes
import errno
import itertools
import os
import socket

from dask.system import CPU_COUNT  # it honours a container's quota

_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)


class Seat:
    """The lowest number that no other worker on this machine holds.

    It is held as the name of a Unix socket that never listens. The kernel frees that however the
    worker ends, so its successor gets the same number, and with it the GPU that became free.
    """

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        for self.number in itertools.count():
            try:
                self._socket.bind(f"\0lidar-detection-seat-{self.number}")
                return
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise

    def close(self) -> None:
        self._socket.close()


def visible_gpus() -> list[str]:
    """Return this process's GPUs as CUDA_VISIBLE_DEVICES names them, without starting CUDA."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        names = [name.strip() for name in listed.split(",")]
        return list(itertools.takewhile(lambda name: name not in ("", "-1"), names))
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count = ctypes.c_uint(0)
    if library.nvmlInit_v2() == 0:
        library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        library.nvmlShutdown()
    return [str(index) for index in range(count.value)]


def environment_for(seat: int, sharers: int) -> dict[str, str]:
    """Return the environment of the process in this seat, if so many share the machine."""
    threads = max(CPU_COUNT // sharers, 1)
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
    # Dask sets this, and then each scan's arrays come fresh from the kernel, which is slow.
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    if gpus := visible_gpus():
        environment["CUDA_VISIBLE_DEVICES"] = gpus[seat % len(gpus)]
    return environment
