"""LZF, the compression of PCD files, as a stream: neither form is ever whole in memory."""

from typing import BinaryIO

import numpy as np

from lidar_detection_py.clouds.formats.fields import BLOCK_BYTES
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError

_WINDOW = 8192  # how far back a reference may point
_LONGEST_RUN = 264  # the most bytes that one instruction writes
_LONGEST_INSTRUCTION = 33
MAX_RATIO = _LONGEST_RUN // 3  # a reference takes 3 bytes


class LzfReader:
    """Decompresses the next `size` bytes of a file."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._unread = size
        self._input = np.empty(0, np.uint8)
        self._output = np.empty(_WINDOW + BLOCK_BYTES + _LONGEST_RUN, np.uint8)
        self._given = 0  # the output up to here has been returned
        self._written = 0

    def read(self, count: int) -> np.ndarray:
        """Return the next `count` bytes, at most BLOCK_BYTES. The next call overwrites them."""
        start = min(self._given, _WINDOW)
        kept = self._output[self._given - start : self._written]
        self._output[: len(kept)] = kept
        self._written = len(kept)
        self._given = start + count
        while self._written < self._given:
            if len(self._input) < _LONGEST_INSTRUCTION:
                more = np.fromfile(self._file, np.uint8, min(self._unread, BLOCK_BYTES))
                self._unread -= len(more)
                self._input = np.concatenate([self._input, more])
            used, self._written = _decompress(self._input, self._output, self._written, self._given)
            if not used:
                raise InputError("its compressed data is damaged")
            self._input = self._input[used:]
        return self._output[start : self._given]

    def check_end(self) -> None:
        if self._unread or len(self._input) or self._written != self._given:
            raise InputError("its compressed data is damaged")


def warm_up() -> None:
    """Compile the loop, or load it from the cache."""
    _decompress(np.empty(0, np.uint8), np.empty(0, np.uint8), 0, 0)


@jit()
def _decompress(source: np.ndarray, output: np.ndarray, written: int, goal: int) -> tuple[int, int]:
    """Extend the output until `goal`; return the bytes used, and the output's new length.

    It stops before an instruction that is incomplete or points outside the output, which must
    have room for _LONGEST_RUN bytes after `goal`. Unsigned indices spare Numba a test of the sign.
    """
    used = 0
    while written < goal and used < len(source):
        control = int(np.int64(source[used]))
        if control < 32:  # literal bytes follow
            length = control + 1
            size = 1 + length
            if used + size > len(source):
                break
            for i in range(length):
                output[np.uint64(written + i)] = source[np.uint64(used + 1 + i)]
        else:  # earlier output is repeated
            length = (control >> 5) + 2
            size = 3 if length == 9 else 2
            if used + size > len(source):
                break
            if size == 3:
                length += source[used + 1]
            distance = ((control & 31) << 8) + source[used + size - 1] + 1
            if distance > written:
                break
            for i in range(length):
                output[np.uint64(written + i)] = output[np.uint64(written + i - distance)]
        used += size
        written += length
    return used, written
