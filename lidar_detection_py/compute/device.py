"""Choosing between GPU and CPU, and taking in the arrays of other libraries."""

import contextlib
import ctypes
import functools
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from lidar_detection_py.core.errors import InputError

Array = Any  # NumPy's or CuPy's
DEVICES = ("auto", "cuda", "cpu")

_DLPACK_CUDA = (2, 13)  # device and managed memory
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_AS_IT_IS = contextlib.nullcontext()
_OLDEST_CAPABILITY = 75
_log = logging.getLogger(__name__)


def choose_device(requested: str) -> str:
    """Return "cuda" or "cpu" for "auto", "cuda" or "cpu"."""
    if requested not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {requested!r}")
    if requested == "cpu":
        return "cpu"
    problem = gpu_problem()
    if problem and requested == "cuda":
        raise InputError(f"device is 'cuda', but {problem}")
    if problem:
        has_driver = any(map(Path.exists, (Path("/dev/nvidiactl"), Path("/etc/nv_tegra_release"))))
        _log.log(logging.WARNING if has_driver else logging.INFO, "Using the CPU: %s", problem)
        return "cpu"
    _log.info("Using the GPU")
    return "cuda"


@functools.cache
def backend_of(package: str, device: str) -> ModuleType:
    """Return a package's cuda.py or cpu.py. Only the one in use is imported."""
    return importlib.import_module(f"{package}.{device}")


def select_gpu(index: int) -> None:
    """Make one GPU the only one, for every thread and library that has not yet started."""
    if index:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        choices = visible.split(",") if visible is not None else range(index + 1)
        os.environ["CUDA_VISIBLE_DEVICES"] = str(choices[index]) if index < len(choices) else ""


def load_compiler(cupy_version: str) -> None:
    """Load the NVRTC that pip installed. CuPy finds it by itself only from version 14 on."""
    if cupy_version.startswith("13."):
        for folder in sys.path:
            for library in Path(folder).glob("nvidia/cuda_nvrtc/lib/libnvrtc.so.*"):
                ctypes.CDLL(str(library))


@functools.cache
def gpu_problem() -> str | None:
    """Return why no GPU can be used, or None if one can."""
    try:
        import cupy

        load_compiler(cupy.__version__)
    except Exception as error:  # mismatched CUDA packages fail in many ways
        return f"CuPy cannot be imported ({str(error).strip()})"
    try:
        capability = int(cupy.cuda.Device().compute_capability)
        if capability < _OLDEST_CAPABILITY:
            return f"the GPU's compute capability is {capability / 10}, and 7.5 is needed"
        cupy.RawKernel('extern "C" __global__ void probe() {}', "probe").compile()
    except Exception as error:  # driver, runtime and compiler each raise types of their own
        return f"CuPy finds no usable GPU ({error})"
    return None


def on_gpu(array: object) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in _DLPACK_CUDA


def as_array(array: Any) -> Array:
    """Return a CuPy view of anything on a GPU, and a NumPy array of anything else."""
    if type(array).__module__ == "cupy" or isinstance(array, np.ndarray):
        return array
    if hasattr(array, "detach"):  # tensors that track gradients refuse to be exported
        array = array.detach()
    if not on_gpu(array):
        return np.asarray(array)
    import cupy

    return cupy.from_dlpack(array)


def to_host(array: Any) -> np.ndarray:
    array = as_array(array)
    return array if isinstance(array, np.ndarray) else array.get()


def as_floats(array: Any, name: str, columns: int | None = None, most: int = 2**31) -> Array:
    """Return float32 or float64, as a vector or as rows of at least `columns` numbers."""
    array = as_array(array)
    dtype, shape = array.dtype, array.shape
    if dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, not {dtype}")
    if columns is not None and shape == (0,):
        array = array.reshape(0, columns)
    elif len(shape) != (1 if columns is None else 2) or shape[-1] < (columns or 0):
        raise InputError(
            f"{name} must have shape (N,{f' {columns}' if columns else ''}), not {shape}"
        )
    if shape[0] > most:
        raise InputError(f"there are {shape[0]:,} {name}, and the limit is {most:,}")
    if dtype not in _FLOATS:
        return array.astype(np.float32 if dtype.itemsize <= 2 else np.float64)
    return array


def callers_stream(array: Any) -> contextlib.AbstractContextManager[Any]:
    """Queue GPU work on the device and stream where the owner of `array` queues its own."""
    if type(array).__module__ == "cupy":
        return (
            _AS_IT_IS
            if array.data.device_id == sys.modules["cupy"].cuda.runtime.getDevice()
            else array.device
        )
    return _foreign_stream(array) if on_gpu(array) else _AS_IT_IS


@contextlib.contextmanager
def _foreign_stream(array: Any) -> Iterator[None]:
    import cupy

    with cupy.cuda.Device(array.__dlpack_device__()[1]):
        torch = sys.modules.get("torch")
        if not (torch and isinstance(array, torch.Tensor)):
            yield
            return
        ours, handle = (
            cupy.cuda.get_current_stream(),
            torch.cuda.current_stream(array.device).cuda_stream,
        )
        with cupy.cuda.ExternalStream(handle) as theirs:
            theirs.wait_event(ours.record())
            yield
            ours.wait_event(theirs.record())  # the result is a CuPy array, so may be read there
