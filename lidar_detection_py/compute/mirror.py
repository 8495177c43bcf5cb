"""Uploading a host buffer once, however many of its views go to the GPU, from whatever thread."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator

import numpy as np

from lidar_detection_py.compute.gpus import load_cupy

_ALIGNMENT = 8  # bytes. A view keeps its offset, so it stays aligned only if the buffer is.


class Mirror:
    """A buffer that does not change, such as a message's data, and its copy on each GPU."""

    def __init__(self, buffer: bytes | memoryview | np.ndarray) -> None:
        self._host = np.frombuffer(buffer, np.uint8)
        self._start: int = self._host.ctypes.data
        self._copies: dict[int, tuple[int, object]] = {}  # by GPU: the address, and its owner
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Have this thread's kernels read the buffer's views from the copy."""
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    def address_of(self, host_address: int, size: int) -> int | None:
        """Return where these bytes are on the current GPU, or None if they are not the buffer's."""
        offset = host_address - self._start
        if not 0 <= offset <= len(self._host) - size or self._start % _ALIGNMENT:
            return None
        cupy = load_cupy()
        from lidar_detection_py.compute.transfers import Transfer

        gpu = cupy.cuda.runtime.getDevice()
        with self._lock:
            if gpu not in self._copies:
                transfer = Transfer()
                address = transfer.start(self._start, len(self._host), self._host)
                transfer.finish()
                cupy.cuda.get_current_stream().synchronize()  # other streams may read it
                self._copies[gpu] = address, transfer
            return self._copies[gpu][0] + offset


_IN_USE: contextvars.ContextVar[Mirror | None] = contextvars.ContextVar("mirror", default=None)


def address_of(host_address: int, size: int) -> int | None:
    """Return where the mirror that this thread uses has these bytes, or None."""
    mirror = _IN_USE.get()
    return mirror.address_of(host_address, size) if mirror else None
