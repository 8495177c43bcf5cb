"""What came of each run of a suite."""

import enum
from dataclasses import dataclass, field


class Status(enum.Enum):
    """In the order in which the page lists them."""

    ERROR = "error"  # it has no verdict: bad input, a crash or a hang
    FAILED = "failed"  # replay or evaluate would end with status 1
    PASSED = "passed"


@dataclass(frozen=True)
class Change:
    """How far a run is from its baseline. None stands for what was not compared.

    Attributes:
        metres: The largest distance between a scan's two positions.
        lost_poses: The share of the baseline's poses that the run lacks.
        objects: The share of the objects that only one of the two has.
    """

    metres: float | None = None
    lost_poses: float | None = None
    objects: float | None = None

    @property
    def size(self) -> float:
        """One figure to sort by, in which a centimetre counts as one percent."""
        return max(self.metres or 0, self.lost_poses or 0, self.objects or 0)


@dataclass
class Case:
    """One run's outcome.

    Attributes:
        name: The run's, and that of its folder.
        reasons: Why it did not pass.
        rows: What replay and evaluate print, as headings and texts.
        log: The warnings of its process, and any traceback.
        has_report: Whether its folder holds the report of this very run.
        is_reused: Whether an earlier call's replay still held.
        lacks_limit: Whether it was compared with a reference, but no limit was set.
    """

    name: str
    status: Status = Status.ERROR
    reasons: list[str] = field(default_factory=list)
    rows: list[tuple[str, str]] = field(default_factory=list)
    log: str = ""
    seconds: float = 0.0
    change: Change | None = None
    has_report: bool = False
    is_reused: bool = False
    lacks_limit: bool = False
