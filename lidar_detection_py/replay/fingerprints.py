"""Telling whether files, or the code that reads them, have changed."""

import functools
import hashlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

from lidar_detection_py.compute.caches import PACKAGE
from lidar_detection_py.core.files import digest_of

_MOST_READ = 64 * 2**20  # bytes
_SOURCES = (".py", ".cu", ".cuh", ".html")
# The libraries whose version can change a result.
_LIBRARIES = ("numpy", "numba", "scipy", "rosbags", "cupy", "onnxruntime")


def of_values(*values: object) -> str:
    """Return a digest of values whose `repr` shows all of them."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def of_files(paths: Iterable[Path]) -> str:
    """Return a digest that changes when one of these files is changed, added or removed.

    Up to 64 MiB in all, it is of their content, so that a fresh checkout counts as unchanged.
    Past that it is of their sizes and times, since reading a fleet's bags would take hours.
    """
    stats = {path: path.stat() for path in paths if path.is_file()}
    is_small = sum(stat.st_size for stat in stats.values()) <= _MOST_READ
    marks: list[object] = []
    for path, stat in stats.items():
        # A copy can keep the time of the last write, but not that of the last change.
        times = (stat.st_mtime_ns, stat.st_ctime_ns)
        marks.append((path.name, digest_of(path) if is_small else (stat.st_size, times)))
    return of_values(marks)


@functools.cache
def of_code() -> str:
    """Return a digest of this package's source, which is the same wherever it is installed."""
    return of_files(sorted(file for file in PACKAGE.rglob("*") if file.suffix in _SOURCES))


@functools.cache
def of_libraries() -> str:
    """Return a digest of the versions of the numerical libraries."""
    versions = set()
    for distribution in importlib.metadata.distributions():
        name = (distribution.metadata["Name"] or "").lower()
        if name.startswith(_LIBRARIES):
            versions.add((name, distribution.version))
    return of_values(sorted(versions))
