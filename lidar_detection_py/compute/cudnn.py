"""A convolution and the pointwise operations after it, as one launch of cuDNN 9's graph API.

This calls the C library itself. NVIDIA's Python front end imports PyTorch wherever that is
installed, and fails on a machine that has the runtimes of both CUDA 12 and 13.
"""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from lidar_detection_py.compute.cudnn_names import (
    ATTRIBUTES,
    CROSS_CORRELATION,
    DESCRIPTORS,
    HEURISTICS,
    ValueType,
)

_DATA_TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 2}
_FLOAT = _DATA_TYPES[np.dtype(np.float32)]
_ALIGNMENT = 16  # bytes
_MOST_WORKSPACE = 2**28  # bytes


class CudnnError(RuntimeError):
    """cuDNN is missing, or cannot do what is asked of it on this GPU."""


class Pointwise(IntEnum):
    """Values of cudnnPointwiseMode_t."""

    ADD = 0
    MULTIPLY = 1
    SUBTRACT = 9
    COPY = 21
    RELU = 100


class Note(IntEnum):
    """Values of cudnnBackendNumericalNote_t, which tell how an engine rounds."""

    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = 1
    REDUCED_PRECISION_REDUCTION = 2
    NONDETERMINISTIC = 4


@dataclass(frozen=True, eq=False)
class Tensor:
    """Numbers on the GPU, with their channels last."""

    shape: tuple[int, int, int, int]  # images, rows, columns, channels
    dtype: np.dtype
    address: int = 0  # 0 for a result that is passed on, and never stored
    pitch: int = 0  # numbers from one cell to the next, if there are more than its channels


class _Descriptor:
    """One of cuDNN's objects. It is complete at once if its attributes are given."""

    def __init__(self, kind: str, **attributes: object) -> None:
        self._kind = kind
        self._attributes = attributes  # cuDNN keeps pointers to the descriptors among them
        self.pointer = ctypes.c_void_p()
        _call("cudnnBackendCreateDescriptor", DESCRIPTORS[kind], ctypes.byref(self.pointer))
        weakref.finalize(self, library().cudnnBackendDestroyDescriptor, self.pointer).atexit = False
        for name, value in attributes.items():
            number, value_type = ATTRIBUTES[kind][name]
            values = _as_c_array(value, value_type)
            count = ctypes.c_int64(len(values))
            _call("cudnnBackendSetAttribute", self.pointer, number, value_type, count, values)
        if attributes:
            _call("cudnnBackendFinalize", self.pointer)

    def numbers(self, name: str, most: int = 1) -> list[int]:
        """Return an attribute that consists of numbers."""
        values, count = self._get(name, [0] * most)
        return list(values[:count])

    def descriptors(self, name: str, kind: str, most: int = 1) -> list["_Descriptor"]:
        """Return an attribute that consists of descriptors."""
        found = [_Descriptor(kind) for _ in range(most)]
        _, count = self._get(name, found)
        return found[:count]

    def _get(self, name: str, room: Sequence[object]) -> tuple[ctypes.Array, int]:
        number, value_type = ATTRIBUTES[self._kind][name]
        values = _as_c_array(room, value_type)
        count = ctypes.c_int64()
        counts = ctypes.c_int64(len(room)), ctypes.byref(count)
        _call("cudnnBackendGetAttribute", self.pointer, number, value_type, *counts, values)
        return values, count.value


class Handle:
    """cuDNN on the current GPU, for one thread at a time."""

    def __init__(self) -> None:
        self.pointer = ctypes.c_void_p()
        _call("cudnnCreate", ctypes.byref(self.pointer))
        weakref.finalize(self, library().cudnnDestroy, self.pointer).atexit = False


class Fusion:
    """Operations on tensors at fixed addresses. They compute in float32.

    Add the operations, then call `plan` and `bind`, and then `launch` for each frame.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._tensors: dict[Tensor, _Descriptor] = {}  # in the order of their ids, from 1
        self._operations: list[_Descriptor] = []

    def convolve(
        self,
        image: Tensor,
        weights: Tensor,
        result: Tensor,
        strides: Sequence[int],
        pads: Sequence[int],
    ) -> Tensor:
        """Add a convolution, and return `result`. `pads` are top, left, bottom and right."""
        convolution = _Descriptor(
            "convolution",
            compute_type=_FLOAT,
            mode=CROSS_CORRELATION,
            spatial_dims=2,
            dilations=(1, 1),
            strides=strides,
            pre_paddings=pads[:2],
            post_paddings=pads[2:],
        )
        operation = _Descriptor(
            "convolution_operation",
            convolution=convolution,
            x=self._describe(image),
            w=self._describe(weights),
            y=self._describe(result),
            alpha=1.0,
            beta=0.0,
        )
        self._operations.append(operation)
        return result

    def apply(self, mode: Pointwise, *operands: Tensor, result: Tensor | None = None) -> Tensor:
        """Add an operation on one or two tensors, and return its result."""
        result = result or Tensor(operands[0].shape, np.dtype(np.float32))
        operation = _Descriptor(
            "pointwise_operation",
            pointwise=_Descriptor("pointwise", mode=mode, compute_type=_FLOAT),
            y=self._describe(result),
            **dict(zip("xb", map(self._describe, operands), strict=False)),
        )
        self._operations.append(operation)
        return result

    def plan(self, avoided: set[Note]) -> int:
        """Choose an engine without these notes, and return the bytes of workspace that it needs.

        It is the first that cuDNN suggests. Timing them would make results differ between runs.
        """
        for config in self._suggestions():
            with contextlib.suppress(CudnnError):  # only planning tells whether an engine fits
                (engine,) = config.descriptors("engine", "engine")
                if avoided.intersection(engine.numbers("numerical_notes", most=32)):
                    continue
                self._plan = _Descriptor("plan", handle=self._handle, config=config)
                (size,) = self._plan.numbers("workspace_size")
                if size <= _MOST_WORKSPACE:
                    return size
        raise CudnnError("cuDNN has no engine for one of the convolutions on this GPU")

    def bind(self, workspace: int) -> None:
        """Give the address of the workspace."""
        stored = {i: each.address for i, each in enumerate(self._tensors, 1) if each.address}
        self._addresses = _Descriptor(
            "variant_pack", ids=list(stored), addresses=list(stored.values()), workspace=workspace
        )

    def launch(self, stream: int) -> None:
        """Queue the work on a stream."""
        handle = self._handle.pointer
        _call("cudnnSetStream", handle, ctypes.c_void_p(stream))
        _call("cudnnBackendExecute", handle, self._plan.pointer, self._addresses.pointer)

    def _suggestions(self) -> Iterator[_Descriptor]:
        self._graph = _Descriptor("graph", handle=self._handle, operations=self._operations)
        for mode in HEURISTICS:
            with contextlib.suppress(CudnnError):  # this heuristic knows no such graph
                heuristic = _Descriptor("heuristic", graph=self._graph, mode=mode)
                yield from heuristic.descriptors("results", "config", most=64)

    def _describe(self, tensor: Tensor) -> _Descriptor:
        if tensor not in self._tensors:
            images, rows, columns, channels = tensor.shape
            pitch = tensor.pitch or channels
            self._tensors[tensor] = _Descriptor(
                "tensor",
                id=len(self._tensors) + 1,
                data_type=_DATA_TYPES[tensor.dtype],
                dimensions=(images, channels, rows, columns),
                strides=(rows * columns * pitch, 1, columns * pitch, pitch),
                alignment=_ALIGNMENT,
                is_virtual=not tensor.address,
            )
        return self._tensors[tensor]


@functools.cache
def library() -> ctypes.CDLL:
    """Return cuDNN 9, from pip or from the system. Raise CudnnError if there is none."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cudnn")
        cudnn = ctypes.CDLL("libcudnn.so.9")
    except (ImportError, OSError, RuntimeError):
        raise CudnnError(
            "cuDNN 9 cannot be loaded; the extras cuda12 and cuda13 install it"
        ) from None
    cudnn.cudnnGetErrorString.restype = ctypes.c_char_p
    return cudnn


def _call(function: str, *arguments: object) -> None:
    cudnn = library()
    if status := getattr(cudnn, function)(*arguments):
        raise CudnnError(f"{function} gives {cudnn.cudnnGetErrorString(status).decode()}")


def _as_c_array(value: object, value_type: ValueType) -> ctypes.Array:
    items = value if isinstance(value, Sequence) else [value]
    plain = [item.pointer if isinstance(item, _Descriptor | Handle) else item for item in items]
    array_type = value_type.c_type * len(plain)
    return array_type(*plain)
