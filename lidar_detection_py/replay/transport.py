"""Sending frames between processes: pickled through sockets, with the clouds in shared memory."""

import ctypes
import io
import mmap
import os
import pickle
import socket
import struct
import types
from typing import Any

import numpy as np

SLOTS = 16  # frames that can be on their way at once

_SLOT_BYTES = 2**23  # a larger cloud goes through the sockets
_LARGE = 2**17  # bytes, from which an array is not copied into the pickle
_ALIGNMENT = 64  # bytes
_SIZE = struct.Struct("=Q")


class Parcel:
    """Returns its content when called. A process that only passes it on never unpickles it."""

    def __init__(self, content: object, pickled: bytes = b"") -> None:
        self._content = content
        self._pickled = pickled

    def __call__(self) -> Any:
        if self._content is None:
            self._content = pickle.loads(self._pickled)
        return self._content

    def __reduce__(self) -> tuple[object, ...]:
        self._pickled = self._pickled or _pickled(self._content)
        return Parcel, (None, self._pickled)


class SharedMemory:
    """A slot for the large arrays of each frame. It ends with the last process that has it.

    Args:
        descriptor: As from `new_descriptor`, in this process or its parent.
    """

    def __init__(self, descriptor: int) -> None:
        self.bytes = np.frombuffer(mmap.mmap(descriptor, SLOTS * _SLOT_BYTES), np.uint8)
        self._address: int = self.bytes.ctypes.data

    @staticmethod
    def new_descriptor() -> int:
        # Docker's /dev/shm is too small, and conda's Python has no os.memfd_create.
        descriptor: int = ctypes.CDLL(None).memfd_create(b"frames", 1)  # MFD_CLOEXEC
        os.ftruncate(descriptor, SLOTS * _SLOT_BYTES)
        return descriptor

    def slot(self, number: int) -> np.ndarray:
        """Return the room for a frame, which the one SLOTS before it must have left."""
        start = number % SLOTS * _SLOT_BYTES
        return self.bytes[start : start + _SLOT_BYTES]

    def offset_of(self, array: np.ndarray) -> int | None:
        """Return where an array starts in this memory, or None if it lies elsewhere."""
        offset: int = array.ctypes.data - self._address
        return offset if 0 <= offset < len(self.bytes) else None


def send(
    connection: socket.socket,
    value: object,
    shared: SharedMemory | None = None,
    room: np.ndarray | None = None,
) -> None:
    """Send a value.

    Args:
        connection: A stream socket.
        value: Anything that can be pickled.
        shared: Large arrays that lie in it are sent by their place.
        room: A slot of it, into which the other large arrays are copied as far as they fit.
    """
    buffers: list[pickle.PickleBuffer] = []
    pickled = _pickled(value, buffers)
    places: list[tuple[int | None, int]] = []  # each buffer's offset, if it is shared, and size
    unshared = []
    for buffer in buffers:
        array = np.frombuffer(buffer.raw(), np.uint8)
        size = len(array)
        if room is not None and size <= len(room):
            room[:size] = array
            array = room[:size]
            room = room[size + -size % _ALIGNMENT :]
        offset = shared.offset_of(array) if shared else None
        places.append((offset, size))
        if offset is None:
            unshared.append(array.data)
    head = pickle.dumps((pickled, places))
    connection.sendall(_SIZE.pack(len(head)) + head)
    for data in unshared:
        connection.sendall(data)


def receive(connection: socket.socket, shared: SharedMemory | None = None) -> Any:
    """Return the next value, or raise EOFError or ConnectionError if the sender has gone."""
    [head_size] = _SIZE.unpack(_read(connection, _SIZE.size))
    pickled, places = pickle.loads(_read(connection, head_size))
    buffers = []
    for offset, size in places:
        if shared and offset is not None:
            buffers.append(shared.bytes[offset : offset + size].data)
        else:
            buffers.append(_read(connection, size))
    return pickle.loads(pickled, buffers=buffers)


def _read(connection: socket.socket, size: int) -> memoryview:
    buffer = np.empty(size, np.uint8).data
    filled = 0
    while filled < size:
        count = connection.recv_into(buffer[filled:], flags=socket.MSG_WAITALL)
        if not count:
            raise EOFError
        filled += count
    return buffer


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if type(value) is np.ndarray and value.nbytes < _LARGE and value.dtype.kind in "biuf":
            # NumPy's own way is thrice as slow, since it pickles each dtype.
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        if hasattr(value, "__msgtype__"):  # rosbags makes some of their classes as it runs
            return types.SimpleNamespace, (), vars(value)
        if isinstance(value, memoryview):
            return memoryview, (pickle.PickleBuffer(value),)
        return NotImplemented


def _pickled(value: object, large: list[pickle.PickleBuffer] | None = None) -> bytes:
    """Return a pickle. With `large`, it leaves out the large buffers, which are added to that."""

    def is_kept_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if large is None or buffer.raw().nbytes < _LARGE:
            return True
        large.append(buffer)
        return False

    pickled = io.BytesIO()
    _Pickler(pickled, protocol=5, buffer_callback=is_kept_in_pickle).dump(value)
    return pickled.getvalue()
