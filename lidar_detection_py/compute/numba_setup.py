"""Importing Numba, and caching what it compiles. The package takes `numba` from here."""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.compute import caches


@contextlib.contextmanager
def _hidden(name: str) -> Iterator[None]:
    """Make a module look as if it were not installed."""
    loaded = sys.modules.get(name)
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        if loaded:
            sys.modules[name] = loaded


# Numba hooks into any `coverage` that it finds, and crashes on those before 7.6.1, such as the one
# that apt's colcon brings. The hook serves only NUMBA_JIT_COVERAGE.
with contextlib.nullcontext() if os.environ.get("NUMBA_JIT_COVERAGE") else _hidden("coverage"):
    import numba
    from numba.core.base import BaseContext
    from numba.core.caching import NullCache
    from numba.core.codegen import CPUCodeLibrary
    from numba.core.compiler import CompileResult
    from numba.core.serialize import dumps

__all__ = ["FunctionCache", "cache_folders", "numba"]

_finalize = CPUCodeLibrary._finalize_final_module


def _finalize_with_private_callees(library: Any) -> None:
    """Have a function call its own copies of this package's functions that it did not inline.

    Numba optimises each callee again within its caller, and with fastmath the copies may round
    differently. It then runs whichever was loaded first, which depends on what the cache held.
    """
    for function in library._final_module.functions:
        if function.linkage.name == "linkonce_odr" and caches.PACKAGE.name in function.name:
            function.linkage = "internal"
    _finalize(library)


CPUCodeLibrary._finalize_final_module = _finalize_with_private_callees  # type: ignore[method-assign]


def cache_folders(source: Path) -> list[Path]:
    """Return where the compiled functions of a source file may be kept, best first."""
    if chosen := numba.config.CACHE_DIR:  # type: ignore[attr-defined]
        return [Path(chosen, caches.PACKAGE.name), caches.user_folder() / "numba"]
    return [source.parent / "__pycache__", caches.user_folder() / "numba"]


class FunctionCache(NullCache):
    """The compiled versions of one function, in a file each.

    Numba's own cache overlooks changes to the functions and constants of other files, and raises
    where its folder is read-only or full, or a file is damaged.
    """

    def __init__(self, function: Callable[..., object], options: Mapping[str, object]) -> None:
        source = Path(function.__code__.co_filename)
        self._function = function
        self._options = options
        self._folders = cache_folders(source)
        # The sources are hashed as they are imported, since they may be edited before the call.
        self._version = b"".join(
            [
                caches.source_digest(source),
                caches.source_digest(caches.PACKAGE / "compute/jit.py"),
                f"{numba.__version__} {np.__version__}".encode(),
            ]
        )

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        context.refresh()
        stored = caches.load(self._folders, self._file_name(signature, context), self._version)
        if stored is None:
            return None
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # type: ignore[attr-defined]
            return  # it holds addresses that are valid in this process alone
        name = self._file_name(signature, compiled.target_context)  # type: ignore[attr-defined]
        caches.store(self._folders, name, self._version, dumps(compiled._reduce()))

    def _file_name(self, signature: object, context: BaseContext) -> str:
        """Leave the sources' version out, so that a newer file replaces the older one."""
        function = self._function
        options = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in self._options.items()
        }
        processor = context.codegen().magic_tuple()  # type: ignore[attr-defined]
        identity = (
            os.path.relpath(function.__code__.co_filename, caches.PACKAGE),  # as in any install
            function.__qualname__,
            [dumps(cell.cell_contents) for cell in function.__closure__ or ()],
            options,
            signature,
            sys.implementation.cache_tag,
            processor,
        )
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()
        return f"{function.__name__}.{digest[:16]}.numba"
