"""Numba as this package uses it. Only the CPU modules need this."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[Function], Function]:
    """Compile at first use, cache on disk, and let other Python threads run meanwhile."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)


def frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Return a contiguous, read-only view or copy, so that callers share one compiled version."""
    view = np.require(array, dtype, ("C", "A")).view()
    view.flags.writeable = False
    return view


@jit(inline="always")
def scramble(key: int) -> int:
    """Spread neighbouring cells over a hash table. Mirrors grid.cuh."""
    return np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))  # type: ignore[return-value]
