"""Loading CuPy, and finding out whether it has a GPU to use."""

import ctypes
import functools
import importlib.util
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from lidar_detection_py.compute import caches

_OLDEST_CAPABILITY = 75


def cupy_cache_folder() -> Path:
    """Return where CuPy keeps compiled kernels."""
    return Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))


def cupy_can_cache() -> bool:
    """Return whether CuPy can write what it compiles. It mends a damaged file by itself."""
    if os.environ.get("CUPY_CACHE_IN_MEMORY") == "1":
        return False
    try:
        scratch = Path(tempfile.gettempdir())  # where it compiles
    except OSError:
        return False
    return caches.has_room(cupy_cache_folder()) and caches.has_room(scratch)


@functools.cache
def load_cupy() -> ModuleType:
    """Import CuPy, set up so that it can compile kernels."""
    if importlib.util.find_spec("cupy") and not cupy_can_cache():
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = "/"  # CuPy 14 needs the folder to exist even so
    import cupy

    if cupy.__version__.startswith("13."):  # later ones find the NVRTC that pip installed
        for folder in sys.path:
            for library in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*"):
                ctypes.CDLL(str(library))
    return cupy


@functools.cache
def gpu_problem() -> str | None:
    """Return why no GPU can be used, or None if one can."""
    try:
        cupy = load_cupy()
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
