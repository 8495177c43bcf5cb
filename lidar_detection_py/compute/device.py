"""Choosing between GPU and CPU, and taking in the arrays of other libraries."""

import contextlib
import functools
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.compute.gpus import gpu_problem, load_cupy
from lidar_detection_py.core.errors import InputError

DEVICES = ("auto", "cuda", "cpu")


class DLPackArray(Protocol):
    """An array of another library, such as CuPy, PyTorch or JAX."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Open3dCloud(Protocol):
    """Open3D's PointCloud, legacy or tensor."""

    def is_empty(self) -> bool: ...


Array: TypeAlias = Any  # NumPy's or CuPy's, which has no type stubs
ArrayInput: TypeAlias = ArrayLike | DLPackArray  # what a caller may pass for an array
PointsInput: TypeAlias = ArrayInput | Open3dCloud

_DLPACK_CUDA = (2, 13)  # device and managed memory
_DRIVER_FILES = ("/dev/nvidiactl", "/etc/nv_tegra_release")
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_NO_CHANGE = contextlib.nullcontext()
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Device:
    """Where an object keeps its buffers and does its work, for as long as it lives."""

    gpu: int | None  # the GPU's index, or None for the CPU

    @classmethod
    def choose(cls, requested: str) -> "Device":
        """Return the CPU or the current GPU, for "auto", "cuda" or "cpu"."""
        if choose_device(requested) == "cpu":
            return cls(None)
        return cls(_current_gpu())

    @property
    def name(self) -> str:
        """Either "cuda" or "cpu"."""
        return "cpu" if self.gpu is None else "cuda"

    def backend(self, package: str) -> ModuleType:
        """Return a package's cuda.py or cpu.py."""
        return backend_of(package, self.name)

    def check(self, gpu: int | None) -> None:
        """Raise InputError if an array on this GPU, or on the host for None, cannot be read."""
        if gpu is not None and self.gpu is not None and gpu != self.gpu:
            raise InputError(f"an array is on GPU {gpu}, but this object works on GPU {self.gpu}")

    def working_on(self, array: object = None) -> contextlib.AbstractContextManager[object]:
        """Return a context that queues work on this device, on the stream of the array's owner.

        Raises InputError for an array on another GPU. Pass any further arrays to `check`.
        """
        if self.gpu is None:
            return callers_stream(array)
        gpu = gpu_of(array)
        if gpu is None:
            return self.as_current()
        self.check(gpu)
        return callers_stream(array)

    def as_current(self) -> contextlib.AbstractContextManager[object]:
        """Return a context in which this GPU is CuPy's current one."""
        if self.gpu is None or self.gpu == _current_gpu():
            return _NO_CHANGE
        return load_cupy().cuda.Device(self.gpu)


def choose_device(requested: str) -> str:
    """Return "cuda" or "cpu" for "auto", "cuda" or "cpu"."""
    if requested not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {requested!r}")
    if requested == "cpu":
        return "cpu"
    problem = gpu_problem()
    if not problem:
        _log.info("Using the GPU")
        return "cuda"
    if requested == "cuda":
        raise InputError(f"device is 'cuda', but {problem}")
    has_driver = any(map(os.path.exists, _DRIVER_FILES))
    _log.log(logging.WARNING if has_driver else logging.INFO, "Using the CPU: %s", problem)
    return "cpu"


@functools.cache
def backend_of(package: str, device: str) -> ModuleType:
    """Return a package's cuda.py or cpu.py. Only the one in use is imported."""
    if device == "cuda":
        load_cupy()
    return importlib.import_module(f"{package}.{device}")


def backend_for(package: str, *arrays: Array | None) -> Any:
    """Return the package's back end for NumPy or CuPy arrays, which must all lie in one place."""
    gpus = {
        None if isinstance(a, np.ndarray) else a.data.device_id for a in arrays if a is not None
    }
    if len(gpus) > 1:
        raise InputError("the arrays must all be on the host, or all on one GPU")
    return backend_of(package, "cpu" if None in gpus else "cuda")


def select_gpu(index: int) -> None:
    """Make one GPU the only one, for every thread and library that has not yet started."""
    if index == 0:
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    choices = range(index + 1) if visible is None else visible.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = str(choices[index]) if index < len(choices) else ""


def gpu_of(array: Any) -> int | None:
    """Return the index of the GPU that holds an array, or None for anything else."""
    if type(array).__module__ == "cupy":
        return array.data.device_id
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return index if kind in _DLPACK_CUDA else None


def as_array(array: Any) -> Array:
    """Return a CuPy view of anything on a GPU, and a NumPy array of anything else."""
    if type(array).__module__ == "cupy" or isinstance(array, np.ndarray):
        return array
    if hasattr(array, "detach"):  # tensors that track gradients refuse to be exported
        array = array.detach()
    if gpu_of(array) is not None:
        return load_cupy().from_dlpack(array)
    if open3d := sys.modules.get("open3d"):  # only a program that has imported it has its clouds
        if isinstance(array, open3d.geometry.PointCloud):
            return np.asarray(array.points)
        if isinstance(array, open3d.t.geometry.PointCloud):
            return _tensor_cloud_rows(array)
    try:
        return np.asarray(array)
    except ValueError as error:  # rows of different lengths
        raise InputError(f"this is no array: {error}") from None


def _tensor_cloud_rows(cloud: Any) -> np.ndarray:
    """Return rows of x, y, z, and of the intensity if Open3D's cloud has one."""
    if "positions" not in cloud.point:
        return np.empty((0, 3), np.float32)
    positions = cloud.point["positions"].cpu().numpy()
    if "intensity" not in cloud.point:
        return positions
    intensity = cloud.point["intensity"].cpu().numpy()
    if intensity.size != len(positions):
        raise InputError(f"the cloud has {len(positions)} points but {intensity.size} intensities")
    return np.column_stack([positions, intensity])


def to_host(array: object) -> np.ndarray:
    """Return a NumPy array, copied from the GPU if need be."""
    known = as_array(array)
    return known if isinstance(known, np.ndarray) else known.get()


def pinned_copy(array: np.ndarray) -> np.ndarray:
    """Return a copy in host memory from which a GPU uploads without holding up the caller."""
    if not array.size:
        return array
    load_cupy()
    import cupyx

    copy = cupyx.empty_pinned(array.shape, array.dtype)
    copy[...] = array
    return copy


def pin(array: np.ndarray) -> None:
    """Make a host array as quick to upload as a `pinned_copy`, for the life of this process."""
    runtime = load_cupy().cuda.runtime
    with contextlib.suppress(runtime.CUDARuntimeError):  # not every GPU can
        runtime.hostRegister(array.ctypes.data, array.nbytes, 0)


def as_floats(given: object, name: str, columns: int | None = None, most: int = 2**31) -> Array:
    """Return float32 or float64 numbers, where they lie.

    Args:
        given: The caller's array.
        name: What error messages call it.
        columns: The fewest columns that it may have, or None for a vector.
        most: The most rows that it may have.
    """
    array = as_array(given)
    dtype = array.dtype
    shape = array.shape
    if dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, not {dtype}")
    if columns is None:
        if len(shape) != 1:
            raise InputError(f"{name} must have shape (N,), not {shape}")
    elif shape == (0,):  # as an empty list gives
        array = array.reshape(0, columns)
    elif len(shape) != 2 or shape[1] < columns:
        raise InputError(f"{name} must have shape (N, {columns}), not {shape}")
    if shape[0] > most:
        raise InputError(f"there are {shape[0]:,} {name}, and the limit is {most:,}")
    if dtype not in _FLOATS:
        return array.astype(np.float32 if dtype.itemsize <= 2 else np.float64)
    return array


def callers_stream(array: Any) -> contextlib.AbstractContextManager[object]:
    """Queue GPU work on the device and stream where the owner of `array` queues its own."""
    if type(array).__module__ == "cupy":
        return _NO_CHANGE if array.data.device_id == _current_gpu() else array.device
    return _NO_CHANGE if gpu_of(array) is None else _foreign_stream(array)


def _current_gpu() -> int:
    return load_cupy().cuda.runtime.getDevice()


@contextlib.contextmanager
def _foreign_stream(array: object) -> Iterator[None]:
    cuda = load_cupy().cuda
    with cuda.Device(gpu_of(array)):
        torch = sys.modules.get("torch")
        if not (torch and isinstance(array, torch.Tensor)):
            yield
            return
        ours = cuda.get_current_stream()
        with cuda.ExternalStream(torch.cuda.current_stream(array.device).cuda_stream) as theirs:
            theirs.wait_event(ours.record())
            yield
            ours.wait_event(theirs.record())  # the result is a CuPy array, so may be read there
