"""A pipeline's present problems and latest figures, for diagnostics and replay's reports."""

import threading
from typing import NamedTuple

# The levels of diagnostic_msgs/DiagnosticStatus.
OK = 0
WARN = 1
ERROR = 2


class Problem(NamedTuple):
    level: int
    text: str


class Health:
    """Holds at most one problem for each subject. Any thread may use it."""

    def __init__(self) -> None:
        self.values: dict[str, str | float] = {}
        self._problems: dict[str, Problem] = {}
        self._unreported: dict[str, Problem] = {}
        self._lock = threading.Lock()

    def note(self, subject: str, text: str, level: int = WARN, *, when: object = True) -> None:
        """Set the subject's problem if `when` is true, and otherwise clear it."""
        if not when:
            self.clear(subject)
            return
        with self._lock:
            self._problems[subject] = self._unreported[subject] = Problem(level, text)

    def note_once(self, subject: str, text: str, level: int = WARN) -> None:
        """Put an event in the next report only, as nothing may come later to clear it."""
        with self._lock:
            self._unreported[subject] = Problem(level, text)

    def clear(self, subject: str) -> None:
        with self._lock:
            self._problems.pop(subject, None)

    def count(self, name: str, more: int = 1) -> None:
        """Add to one of the values, which starts at 0."""
        with self._lock:
            self.values[name] = int(self.values.get(name, 0)) + more

    def report(self) -> dict[str, Problem]:
        """Return the problems, worst first, with those that came and went since the last call."""
        with self._lock:
            problems = self._unreported | self._problems
            self._unreported = {}
        return dict(sorted(problems.items(), key=lambda item: -item[1].level))
