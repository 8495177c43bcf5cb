"""Compiling and launching the `.cu` files. Only the `cuda.py` modules need this."""

import functools
import importlib
import math
import re
import struct
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import DTypeLike

from lidar_detection_py.compute import mirror, structs
from lidar_detection_py.compute.caches import PACKAGE
from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.gpus import load_cupy
from lidar_detection_py.compute.layout import MAX_BLOCKS, TABLE, THREADS
from lidar_detection_py.compute.transfers import Transfer

load_cupy()  # for its set-up of the compiler

OPTIONS = ("--std=c++17",)

# CuPy takes microseconds to look over a struct's fields, and no time for plain bytes.
_TABLE_BYTES = np.dtype((np.void, TABLE.itemsize))
_pack_table = struct.Struct("".join(TABLE[name].char for name in TABLE.names or ())).pack
_NO_TABLE = np.zeros(1, _TABLE_BYTES)


def source_of(file: str) -> str:
    """Return a file with its includes pasted in, so that CuPy's cache sees them change.

    An included Python module gives its constants and structs; see structs.py.
    """
    pasted: set[str] = set()
    defined: set[str] = set()
    layouts: dict[str, np.dtype] = {}

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        if name.endswith(".py"):
            return paste_module(f"{PACKAGE.name}.{name.removesuffix('.py').replace('/', '.')}")
        text = (PACKAGE / name).read_text("utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.MULTILINE)

    def paste_module(name: str) -> str:
        module = importlib.import_module(name)
        layouts.update(structs.structs_in(module))
        # One module may import another's constants.
        lines = [line for line in structs.definitions_in(module) if line not in defined]
        defined.update(lines)
        return "\n".join(lines)

    source = paste(file)
    checks = []
    for name, dtype in layouts.items():
        if f"FIELDS({name})" in source:
            checks += structs.layout_checks(name, dtype)
    return "\n".join([source, *checks])


@functools.cache
def _module(file: str, more_source: str, device: int) -> cp.RawModule:
    return cp.RawModule(code=f"{source_of(file)}\n{more_source}", options=OPTIONS)


class Struct:
    """A kernel's only argument, whose `fields` are kept from launch to launch."""

    def __init__(self, dtype: np.dtype) -> None:
        self.fields = np.zeros((), dtype)
        self._pointers = np.array([self.fields.ctypes.data], np.uintp)
        self.address = self._pointers.ctypes.data

    def set(self, **values: object) -> None:
        """Set fields by name."""
        for name, value in values.items():
            self.fields[name] = value

    @functools.cached_property
    def members(self) -> Any:
        """The same fields as attributes, which are the quicker to set for each launch."""
        return np.ctypeslib.as_ctypes_type(self.fields.dtype).from_address(self.fields.ctypes.data)


class Kernel:
    """One `__global__` function, compiled at first use on each device.

    `more_source` follows the file, for a kernel that depends on a user's model.
    """

    def __init__(self, file: str, name: str, more_source: str = "") -> None:
        self._file = file
        self._more_source = more_source
        self._name = name
        self._loaded: dict[int, tuple[cp.cuda.Function, int]] = {}  # by GPU

    def __call__(self, blocks: int | tuple[int, int], *args: object) -> None:
        """Launch a row or a grid of blocks, of THREADS threads each, on the current stream."""
        function, _ = self.load()
        function(blocks if isinstance(blocks, tuple) else (blocks,), (THREADS,), args)

    def together(self, blocks: int, *args: object) -> None:
        """Launch up to `blocks` blocks that all run at once, and so may wait for each other."""
        function, resident = self.load()
        function((min(blocks, resident),), (THREADS,), args, enable_cooperative_groups=True)

    def on(self, blocks: int, argument: Struct) -> None:
        """As a call, for a kernel that takes one struct, without CuPy's look at arguments."""
        cp.cuda.driver.launchKernel(*self._arguments(blocks, argument), 0)

    def together_on(self, blocks: int, argument: Struct) -> None:
        """As `together`, in the manner of `on`."""
        cp.cuda.driver.launchCooperativeKernel(*self._arguments(blocks, argument, is_together=True))

    def _arguments(
        self, blocks: int, argument: Struct, is_together: bool = False
    ) -> tuple[int, ...]:
        function, resident = self.load()
        cp.cuda.runtime.setDevice(cp.cuda.runtime.getDevice())  # gives a new thread its context
        shape = (min(blocks, resident) if is_together else blocks, 1, 1, THREADS, 1, 1)
        return function.ptr, *shape, 0, cp.cuda.get_current_stream().ptr, argument.address

    def resident_blocks(self) -> int:
        """Return how many blocks fill the current GPU."""
        return self.load()[1]

    def load(self) -> tuple["cp.cuda.Function", int]:
        """Return the function on the current GPU, and how many of its blocks to run at once."""
        device = cp.cuda.runtime.getDevice()
        if device not in self._loaded:
            function = (
                _module(self._file, self._more_source, device).get_function(self._name).kernel
            )
            most = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                function.ptr, THREADS, 0
            )
            processors = cp.cuda.Device(device).attributes["MultiProcessorCount"]
            # More blocks only make their barriers slower.
            per_processor = min(most, 2)
            self._loaded[device] = function, min(per_processor * processors, MAX_BLOCKS)
        return self._loaded[device]


def blocks_for(items: int, per_block: int = THREADS) -> int:
    """Return how many blocks cover the items. A launch needs at least one."""
    return max(1, (items + per_block - 1) // per_block)


def by_value(array: np.ndarray) -> np.ndarray:
    """Return a view that a kernel takes as one struct."""
    return array.reshape(-1).view(np.uint8).view(f"V{array.nbytes}")


def table(array: cp.ndarray) -> np.ndarray:
    """Describe a float32 or float64 vector or matrix, with any strides, to a kernel."""
    return _table(array.data.ptr, array)


def _table(address: int, array: Array) -> np.ndarray:
    strides = array.strides
    packed = _pack_table(address, strides[0], strides[-1], len(array), array.itemsize)
    return np.frombuffer(packed, _TABLE_BYTES)


def synchronize() -> None:
    """Wait for the work on the current stream."""
    cp.cuda.get_current_stream().synchronize()


class Pinned:
    """Host memory that kernels read and write in place, which saves a copy call each way."""

    def __init__(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> None:
        count = math.prod(shape) if isinstance(shape, tuple) else shape
        memory = cp.cuda.alloc_pinned_memory(max(1, count) * np.dtype(dtype).itemsize)
        self.array = np.frombuffer(memory, dtype, count).reshape(shape)
        self.pointer: int = memory.ptr


class Upload:
    """A device buffer that is kept, for handing kernels a vector or matrix from anywhere."""

    def __init__(self) -> None:
        self._transfer = Transfer()
        self._on_host = range(0)  # the addresses of the bytes last sent
        self._shift = 0  # from those to the GPU's

    def __call__(self, array: Array | None) -> np.ndarray:
        """Return a Table, for the work that is queued next on the current stream."""
        described = self.start(array)
        self.finish()
        return described

    def start(self, array: Array | None) -> np.ndarray:
        """As a call, but the Table is good only after `finish`. Other cores work meanwhile."""
        self._on_host = range(0)
        if array is None or not array.size:
            return _NO_TABLE
        if not isinstance(array, np.ndarray):
            return table(array)
        # A view travels with its gaps, which beats packing it.
        span = _span_of(array)
        if span and (address := mirror.address_of(span.start, len(span))):
            return _table(address, array)
        if span and len(span) <= 4 * array.nbytes:
            self._on_host = span
        else:
            array = array.copy()
            span = _span_of(array)
        address = self._transfer.start(span.start, len(span), array)
        self._shift = address - span.start
        return _table(address, array)

    def finish(self) -> None:
        """End what `start` began."""
        self._transfer.finish()

    def sent_along(self, array: Array | None) -> np.ndarray | None:
        """Return a Table for an array that is part of the last one, or else None."""
        span = _span_of(array) if isinstance(array, np.ndarray) and array.size else None
        if span and span.start in self._on_host and span[-1] in self._on_host:
            return _table(span.start + self._shift, array)
        return None


def _span_of(array: np.ndarray) -> range:
    """Return the addresses from the first number to the last. Empty if no kernel can read them."""
    if min(array.strides) < 0:
        return range(0)
    start = array.ctypes.data
    steps = zip(array.shape, array.strides, strict=True)
    last = start + sum([(count - 1) * stride for count, stride in steps])
    return range(start, last + array.itemsize)
