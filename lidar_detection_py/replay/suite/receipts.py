"""The note in a run's folder that says which inputs its result is of."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path

from lidar_detection_py.replay import fingerprints, results

RECEIPT = ".suite.json"


class Receipt:
    """A folder's receipt. If it is empty or damaged, the run is only done again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / RECEIPT

    def exists(self) -> bool:
        """Return whether a suite has written to the folder, and so may replace its result."""
        return self._path.is_file()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Claim the folder, once any other suite or a worker that was cut off is done with it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def holds_for(self, inputs: str) -> bool:
        """Return whether the folder has the whole, unchanged result of this fingerprint."""
        return self._path.read_bytes() == self._content(inputs)

    def clear(self) -> None:
        self._path.write_bytes(b"")

    def sign(self, inputs: str) -> None:
        """Note that the folder now has the result of this fingerprint."""
        self._path.write_bytes(self._content(inputs))

    def _content(self, inputs: str) -> bytes:
        files = [self._folder / name for name in (results.SUMMARY, *results.FILES)]
        return json.dumps({"inputs": inputs, "result": fingerprints.of_files(files)}).encode()
