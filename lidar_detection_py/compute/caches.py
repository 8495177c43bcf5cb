"""Compiled code kept on disk.

A cache only saves time. Whatever is missing, stale, damaged or cannot be written is compiled again.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

_DIGEST_BYTES = 32
_ROOM = 32 * 2**20  # bytes; more than all the kernels take
# A module of the package, then the names taken from it. A pattern is far quicker than `ast`.
_IMPORT = re.compile(
    rf"^ *(?:from|import) {PACKAGE.name}([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)


def user_folder() -> Path:
    """Return this package's folder among the user's caches. It may not exist, or be writable."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # `~` stays as it is for a user with no home, and must not become a folder of that name.
    return Path("/", caches, PACKAGE.name)


def load(folders: Iterable[Path], name: str, version: bytes) -> bytes | None:
    """Return what `store` kept under this name and version, if an intact copy exists."""
    for folder in folders:
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            content = stored[_DIGEST_BYTES:]
            if stored[:_DIGEST_BYTES] == _checksum(version, content):
                return content
    return None


def store(folders: Iterable[Path], name: str, version: bytes, content: bytes) -> Path | None:
    """Keep `content` in the first folder that takes it, and return the file, or None."""
    for folder in folders:
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(version, content) + content)
            return partial.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
    return None


def has_room(folder: Path) -> bool:
    """Make a folder for another library's cache, and return whether files can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
        return shutil.disk_usage(folder).free >= _ROOM
    except OSError:
        return False


def _checksum(version: bytes, content: bytes) -> bytes:
    return hashlib.sha256(version + content).digest()


@functools.cache
def source_digest(file: Path) -> bytes:
    """Return a hash of a Python file and of the package's files that it imports, at any depth."""
    digests: dict[Path, bytes] = {}
    waiting = [file]
    while waiting:
        path = waiting.pop()
        if path not in digests:
            digests[path], imported = _read_source(path)
            waiting += imported
    return hashlib.sha256(b"".join(digests.values())).digest()


@functools.cache
def _read_source(file: Path) -> tuple[bytes, list[Path]]:
    source = file.read_bytes()
    return hashlib.sha256(source).digest(), list(_imported_files(source.decode()))


def _imported_files(source: str) -> Iterator[Path]:
    for module, names in _IMPORT.findall(source):
        path = PACKAGE.joinpath(*module.split("."))
        if not path.is_dir():
            candidates = [path.with_suffix(".py")]
        else:
            candidates = [path / "__init__.py"]
            for name in re.findall(r"\w+", names):  # each may be a module of that package
                candidates += [path / f"{name}.py", path / name / "__init__.py"]
        yield from filter(Path.is_file, candidates)
