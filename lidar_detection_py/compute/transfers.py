"""Sending host memory to the GPU: other cores copy it to pinned memory, and DMA takes it on."""

import weakref

import cupy as cp
import numpy as np

from lidar_detection_py.compute.copying import HELPERS, Copy, copier

# The driver copies through pinned memory of its own, on the caller's thread. We do that ourselves
# between these sizes, in bytes: below them it gains nothing, and above it would pin too much.
_LEAST_STAGED = 2**19
_MOST_STAGED = 2**25
_PAGEABLE = 0  # cudaMemoryTypeUnregistered


class Transfer:
    """A buffer on the current GPU, and the way there. For one thread at a time."""

    def __init__(self) -> None:
        self._copier = copier()
        self._copy: Copy | None = None  # between `start` and `finish`
        self._capacity = 0
        self._staging: cp.cuda.PinnedMemoryPointer | None = None
        self._staging_is_free = cp.cuda.Event(disable_timing=True)

    def start(self, address: int, size: int, owner: object) -> int:
        """Begin to send some bytes, and return where they will be. `finish` must follow.

        Args:
            address: Of the bytes. They must not change until `finish` returns.
            size: Their number.
            owner: What keeps them alive.
        """
        self.finish()  # in case an error came between the last two
        if size > self._capacity:
            self._buffer = cp.empty(size + size // 4, np.uint8)
            self._capacity = self._buffer.size
        self._owner = owner  # pinned memory is read later
        is_worth_staging = HELPERS > 0 and _LEAST_STAGED <= size <= _MOST_STAGED
        if not is_worth_staging or _is_pinned(address):
            self._buffer.data.copy_from_host_async(address, size)
            return self._buffer.data.ptr
        self._staging_is_free.synchronize()
        if self._staging is None or size > self._staging.size():
            self._staging = self._new_staging(size + size // 4)
        self._copy = Copy(self._staging.ptr, address, size, (owner, self._staging))
        self._copier.start(self._copy)
        return self._buffer.data.ptr

    def finish(self) -> None:
        """See to it that the work queued next on the current stream finds the bytes."""
        if copy := self._copy:
            self._copier.finish(copy)
            self._copy = None
            self._buffer.data.copy_from_host_async(copy.target, copy.size)
            self._staging_is_free.record()

    def _new_staging(self, size: int) -> "cp.cuda.PinnedMemoryPointer":
        staging = cp.cuda.alloc_pinned_memory(size)
        if self._staging is not None:
            self._release()
        self._release: weakref.finalize = weakref.finalize(
            self, _hold, staging, self._staging_is_free
        )
        self._release.atexit = False
        return staging


def _hold(_: object, until: "cp.cuda.Event") -> None:
    """Keep pinned memory from CuPy's pool while the GPU may still read it."""
    until.synchronize()


def _is_pinned(address: int) -> bool:
    return cp.cuda.runtime.pointerGetAttributes(address).type != _PAGEABLE
