"""Building and writing a replay's bag in a process of its own.

Beside a GPU, the Python that turns results into messages takes as long as both pipelines, and
threads cannot run it alongside them.
"""

import collections
import contextlib
import io
import os
import pickle
import socket
import struct
import subprocess
import traceback
import types
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.replay import children, output_bag
from lidar_detection_py.replay.output_bag import OutputBag, Publication

_MOST_PENDING = 6  # frames
_LARGE = 2**16  # bytes, from which an array is sent as it lies, and not copied into the pickle
_SIZE = struct.Struct("=Q")


class BagProcess:
    """As `OutputBag`, once `open` is called. It starts at once, to import while the map loads."""

    def __init__(self) -> None:
        self.digest: str | None = None
        # Its loops over a cloud need few threads, and OpenMP's idle ones would spin.
        environment = os.environ | {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process, self._socket = children.start(serve, environment)
        self._end = weakref.finalize(self, _end, self._process, self._socket)
        self._sender = ThreadPoolExecutor(1, "bag")
        self._pending = collections.deque[Future[int]]()
        self._largest_frame = 0  # bytes

    def open(self, folder: Path) -> "BagProcess":
        """Begin the bag of the result in this folder."""
        self._folder = folder
        self._pending.append(self._sender.submit(_send, self._socket, folder))
        return self

    @property
    def backlog(self) -> int:
        return (_MOST_PENDING + output_bag.MOST_PENDING + 2) * self._largest_frame

    def add(self, publications: Sequence[Publication], frame_time: int) -> None:
        frame = (list(publications), frame_time)
        self._pending.append(self._sender.submit(_send, self._socket, frame))
        if len(self._pending) > _MOST_PENDING:
            size = self._pending.popleft().result()  # if the process has failed, `close` says why
            self._largest_frame = max(self._largest_frame, size)

    def close(self) -> None:
        try:
            self._sender.shutdown()
            with contextlib.suppress(ConnectionError):
                for sent in self._pending:
                    sent.result()
                _send(self._socket, None)
            answer = _receive(self._socket)
        except (EOFError, ConnectionError):
            answer = OSError("the process that writes the bag was killed")
        finally:
            self._end()
            output_bag.remove_draft(self._folder)
        if isinstance(answer, Exception):
            raise answer
        self.digest = answer


def _end(process: "subprocess.Popen[bytes]", connection: socket.socket) -> None:
    with process, connection:
        process.kill()


def serve(connection: socket.socket) -> None:
    """The process's end: take the folder, the frames and None, and answer once."""
    answer: str | Exception | None
    try:
        bag = OutputBag(_receive(connection))
        while frame := _receive(connection):
            bag.add(*frame)
        bag.close()
        answer = bag.digest
    except (EOFError, ConnectionError):  # the replay was killed
        os._exit(1)
    except (OSError, MemoryError) as error:
        answer = error
    except Exception:
        answer = RuntimeError(f"in the process that writes the bag:\n{traceback.format_exc()}")
    with connection:
        _send(connection, answer)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Send a message as its fields, since rosbags makes some of their classes as it runs."""
        if hasattr(value, "__msgtype__"):
            return types.SimpleNamespace, (), vars(value)
        return NotImplemented


def _send(connection: socket.socket, value: object) -> int:
    """Send a value, and return its bytes."""
    large: list[memoryview] = []

    def is_kept_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE:
            return True
        large.append(buffer.raw())
        return False

    pickled = io.BytesIO()
    _Pickler(pickled, protocol=5, buffer_callback=is_kept_in_pickle).dump(value)
    head = pickle.dumps((pickled.getvalue(), [len(buffer) for buffer in large]))
    pieces: list[bytes | memoryview] = [_SIZE.pack(len(head)) + head, *large]
    for piece in pieces:
        connection.sendall(piece)
    return sum(map(len, pieces))


def _receive(connection: socket.socket) -> Any:
    def read(size: int) -> memoryview:
        buffer = np.empty(size, np.uint8).data
        filled = 0
        while filled < size:
            count = connection.recv_into(buffer[filled:], flags=socket.MSG_WAITALL)
            if not count:
                raise EOFError
            filled += count
        return buffer

    [head_size] = _SIZE.unpack(read(_SIZE.size))
    pickled, sizes = pickle.loads(read(head_size))
    return pickle.loads(pickled, buffers=[read(size) for size in sizes])
