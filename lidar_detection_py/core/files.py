"""Writing files so that no failure leaves half of one."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield the path of a draft, which takes the place of `path` if the block ends well.

    The draft has the same name, since libraries choose a format by it. After an exception, a full
    disk or a power cut, `path` is as it was.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        try:
            yield draft
            for file in filter(Path.is_file, Path(folder).rglob("*")):
                with file.open("rb") as written:
                    os.fsync(written.fileno())
        except OSError as error:
            if error.errno and not error.filename:  # a failed write names no file
                error.filename = str(path)
            raise
        draft.replace(path)


def digest_of(path: Path) -> str:
    """Return a file's SHA-256, as sha256sum prints it."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


class GrowingFile:
    """A new UTF-8 text file that grows by whole pieces, such as rows, with nothing buffered."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)

    def append(self, text: str) -> None:
        """Add all of the text, or none of it and raise OSError."""
        data = text.encode("utf-8", "backslashreplace")
        end = self._file.tell()
        try:
            while data:  # a disk that fills up takes a part first
                data = data[self._file.write(data) :]
        except OSError:
            self._file.truncate(end)
            self._file.seek(end)
            raise

    def close(self) -> None:
        self._file.close()
