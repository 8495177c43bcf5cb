"""Writing a file or a folder whole, or not at all."""

import contextlib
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
        yield draft
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        draft.replace(path)
