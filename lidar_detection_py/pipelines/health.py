"""A pipeline's present problems and latest figures."""

import threading
from typing import Any

OK, WARN, ERROR = range(3)


class Health:
    """Present problems and the latest figures. Any thread may use it."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._problems: dict[str, tuple[int, str]] = {}
        self._unreported: dict[str, tuple[int, str]] = {}
        self._lock = threading.Lock()

    def note(self, subject: str, problem: Any, level: int = WARN) -> None:
        """Set the problem with a subject, or clear it with anything false."""
        with self._lock:
            if problem:
                self._problems[subject] = self._unreported[subject] = level, str(problem)
            else:
                self._problems.pop(subject, None)

    def count(self, name: str, more: int = 1) -> None:
        with self._lock:
            self.values[name] = self.values.get(name, 0) + more

    def report(self) -> dict[str, tuple[int, str]]:
        """Return the problems, worst first, with those that came and went since the last call."""
        with self._lock:
            problems, self._unreported = self._unreported | self._problems, {}
        return dict(sorted(problems.items(), key=lambda item: -item[1][0]))
