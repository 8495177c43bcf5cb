"""Writing a large file and taking its digest, on several cores.

One core's SHA-256 cannot keep up with the clouds that a GPU replays. So a file of several blocks
has the SHA-256 of its blocks' SHA-256, after the word in `IN_BLOCKS`.
"""

import collections
import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from lidar_detection_py.core.files import digest_of

IN_BLOCKS = "blocks:"

# Stored digests depend on it. It is large, since each step of a block waits for Python's lock.
_BLOCK_BYTES = 2**23
_HASHERS = 4  # threads

Piece = bytes | bytearray | memoryview  # of single bytes


class HashedFile:
    """A new file, which other threads hash and write. For one thread at a time.

    Attributes:
        size: The bytes that it has been given.
    """

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._file = path.open("xb")
        self._pieces: list[np.ndarray] = []  # of the block that is not full yet
        self._digests: list[bytes] = []  # of the blocks in the file
        self._hashers = ThreadPoolExecutor(_HASHERS, "digest")
        self._writer = ThreadPoolExecutor(1, "blocks")
        self._writes = collections.deque[Future[None]]()

    @property
    def backlog(self) -> int:
        """The bytes that are not in the file yet."""
        return self.size - len(self._digests) * _BLOCK_BYTES

    def append(self, pieces: Iterable[Piece]) -> None:
        """Take pieces that must not change afterwards. Raises the OSError of an earlier write."""
        for piece in pieces:
            rest = np.frombuffer(piece, np.uint8)
            while len(rest):
                part = rest[: _BLOCK_BYTES - self.size % _BLOCK_BYTES]
                rest = rest[len(part) :]
                self._pieces.append(part)
                self.size += len(part)
                if self.size % _BLOCK_BYTES == 0:
                    self._end_block(most_pending=_HASHERS)

    def finish(self) -> str:
        """Write the rest, close the file and return its digest."""
        self._end_block(most_pending=0)
        self.close()
        return _combined(self._digests)

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        self._hashers.shutdown(cancel_futures=True)
        self._file.close()

    def _end_block(self, most_pending: int) -> None:
        if self._pieces:
            hashing = self._hashers.submit(_joined_and_hashed, self._pieces)
            self._writes.append(self._writer.submit(self._write, hashing))
            self._pieces = []
        while len(self._writes) > most_pending:
            self._writes[0].result()  # a failed write stays, so that `finish` meets it too
            self._writes.popleft()

    def _write(self, hashing: Future[tuple[memoryview, bytes]]) -> None:
        block, digest = hashing.result()
        try:
            self._file.write(block)
        except OSError as error:
            error.filename = self._file.name  # a failed write names no file
            raise
        self._digests.append(digest)


def has_digest(path: Path, digest: object) -> bool:
    """Return whether a file has this digest, which is its SHA-256 or that of a `HashedFile`."""
    if not str(digest).startswith(IN_BLOCKS):
        return digest == digest_of(path)

    def digest_at(start: int) -> bytes:
        return hashlib.sha256(np.fromfile(path, np.uint8, _BLOCK_BYTES, offset=start).data).digest()

    with ThreadPoolExecutor(_HASHERS) as hashers:
        digests = list(hashers.map(digest_at, range(0, path.stat().st_size, _BLOCK_BYTES)))
    return digest == _combined(digests)


def _joined_and_hashed(pieces: Sequence[np.ndarray]) -> tuple[memoryview, bytes]:
    block = np.concatenate(pieces).data
    return block, hashlib.sha256(block).digest()


def _combined(digests: Sequence[bytes]) -> str:
    if len(digests) == 1:
        return digests[0].hex()
    return IN_BLOCKS + hashlib.sha256(b"".join(digests)).hexdigest()
