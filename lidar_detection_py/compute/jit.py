"""Numba as this package uses it."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from lidar_detection_py.compute.layout import HASH_FACTOR
from lidar_detection_py.compute.numba_setup import FunctionCache, numba

FAST = {"contract", "reassoc", "arcp", "nsz"}  # fastmath that still honours NaN and infinity

Function = TypeVar("Function", bound=Callable[..., Any])


_MAY_VECTORISE = numba.config.LOOP_VECTORIZE  # type: ignore[attr-defined]
_DEFAULTS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",  # division by zero gives infinity, as on the GPU
    "fastmath": False,  # if left unset, it is that of whichever caller is compiled first
    "no_cfunc_wrapper": True,  # no C code calls these functions
}


def jit(short_loops: bool = False, **options: Any) -> Callable[[Function], Function]:
    """Compile at first use, cache on disk, and let other Python threads run meanwhile.

    With `short_loops`, loops are not vectorised, which halves the time to compile them.
    `options` are those of `numba.njit`.
    """

    def decorate(function: Function) -> Function:
        compiled = numba.njit(**(_DEFAULTS | options))(function)
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return function
        compiled._cache = FunctionCache(function, options)
        compiled.compile = _compiling(short_loops)(compiled.compile)
        return cast(Function, compiled)

    return decorate


@contextlib.contextmanager
def _compiling(short_loops: bool) -> Iterator[None]:
    config: Any = numba.config
    with numba.core.compiler_lock.global_compiler_lock:
        was_collecting = gc.isenabled()
        was_vectorising = config.LOOP_VECTORIZE
        gc.disable()  # Numba makes so many objects that this takes a tenth of its time
        config.LOOP_VECTORIZE = _MAY_VECTORISE and not short_loops
        try:
            yield
        finally:
            config.LOOP_VECTORIZE = was_vectorising
            if was_collecting:
                gc.enable()


def frozen(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a contiguous, read-only view or copy, so that callers share one compiled version."""
    view = np.require(array, dtype, ("C", "A")).view()
    view.flags.writeable = False
    return view


@jit(inline="always")
def scramble(key: int) -> int:
    """Spread neighbouring cells over a hash table."""
    return np.int64(np.uint64(key) * np.uint64(HASH_FACTOR) >> np.uint64(32))  # type: ignore[return-value]


def for_any_rows(compiled: Function) -> Function:
    """Compile once for each dtype of the first argument, a matrix, whatever its strides.

    Points are views into files and messages, and must not wait for the compiler for each layout.
    """
    versions: dict[np.dtype, Callable[..., Any]] = {}

    @functools.wraps(compiled)
    def call(rows: np.ndarray, *rest: Any) -> Any:
        if rows.dtype not in versions:
            element = numba.from_dtype(rows.dtype)
            matrix = numba.types.Array(element, 2, "A", readonly=True, aligned=False)
            versions[rows.dtype] = compiled.compile((matrix, *map(numba.typeof, rest)))  # type: ignore[attr-defined]
        return versions[rows.dtype](rows, *rest)

    return call  # type: ignore[return-value]
