"""The TF tree. Unlike tf2's it needs no ROS, survives a looping bag, and knows rival parents."""

import bisect
import threading
from typing import Any

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.messages.geometry import frame_of, numbers_of, seconds_of

_KEPT, _MOST_SAMPLES, _MOST_FRAMES = 15.0, 20_000, 10_000  # seconds, then counts
_WIDEST_GAP = 1.5  # seconds that are interpolated across
_ALIVE = 0.5  # seconds: a transform this recent will soon have a successor


class MissingTransformError(ValueError):
    def __init__(self, reason: str, is_coming: bool = False) -> None:
        super().__init__(reason)
        self.is_coming = is_coming


class _Link:
    def __init__(self, parent: str, is_static: bool) -> None:
        self.parent, self.is_static = parent, is_static
        self.stamps: list[float] = []
        self.samples: list[list[float]] = []  # position, then quaternion

    def add(self, stamp: float, sample: list[float]) -> None:
        if self.is_static or (self.stamps and stamp < self.stamps[-1] - 2 * _WIDEST_GAP):
            self.stamps, self.samples = [], []
        at = bisect.bisect_left(self.stamps, stamp)
        end = at + (self.stamps[at : at + 1] == [stamp])
        self.stamps[at:end], self.samples[at:end] = [stamp], [sample]
        old = max(bisect.bisect(self.stamps, stamp - _KEPT), len(self.stamps) - _MOST_SAMPLES)
        del self.stamps[:old], self.samples[:old]

    def at(self, stamp: float, child: str, may_hold: bool) -> np.ndarray:
        stamps, after = self.stamps, bisect.bisect_left(self.stamps, stamp - 1e-6)
        if self.is_static or (after < len(stamps) and stamps[after] <= stamp + 1e-6):
            sample = np.array(self.samples[0 if self.is_static else after])
        elif 0 < after < len(stamps) and stamps[after] - stamps[after - 1] <= _WIDEST_GAP:
            a, b = np.array(self.samples[after - 1 : after + 1])
            b[3:] *= 1 if a[3:] @ b[3:] >= 0 else -1
            sample = a + (b - a) * (stamp - stamps[after - 1]) / (stamps[after] - stamps[after - 1])
        elif may_hold and self.samples[0] == self.samples[-1]:
            sample = np.array(self.samples[0])
        else:
            reason = f"TF has no {self.parent} to {child} at the input's stamp"
            raise MissingTransformError(reason, is_coming=0 < stamp - stamps[-1] < _ALIVE)
        return transforms.from_position_quaternion(sample[:3], sample[3:])


class TransformTree:
    """One thread may add while another looks up, and waits up to `patience` seconds for data."""

    def __init__(self, patience: float = 0) -> None:
        self.patience = patience
        self._links: dict[str, _Link] = {}
        self._parents: dict[str, dict[str, float]] = {}  # each one's latest stamp
        self._changed = threading.Condition()

    def add_message(self, message: Any, is_static: bool) -> None:
        for entry in message.transforms:
            moved = entry.transform
            sample = numbers_of(moved.translation) + numbers_of(moved.rotation, "xyzw")
            parent, child = frame_of(entry.header.frame_id), frame_of(entry.child_frame_id)
            self.add(parent, child, seconds_of(entry.header), sample, is_static)

    def add(
        self, parent: str, child: str, stamp: float, sample: list[float], is_static: bool
    ) -> None:
        """Take a position and a quaternion. As in tf2, what is no transform is left out."""
        if not (sum(map(abs, sample)) < 1e12 and any(sample[3:])) or parent == child:
            return
        with self._changed:
            link = self._links.get(child)
            if link is None and len(self._links) >= _MOST_FRAMES:
                return
            if link is None or (link.parent, link.is_static) != (parent, is_static):
                link = self._links[child] = _Link(parent, is_static)
            link.add(stamp, sample)
            self._parents.setdefault(child, {})[parent] = np.inf if is_static else stamp
            self._changed.notify_all()

    def parents_of(self, child: str, stamp: float) -> list[str]:
        """Return every frame that has lately been broadcast as the parent."""
        with self._changed:
            seen = self._parents.get(child, {})
            return [parent for parent, last in seen.items() if last > stamp - _KEPT]

    def lineage(self, frame: str) -> list[str]:
        """Return the frame, its parent, and so on up."""
        line = [frame]
        while (link := self._links.get(line[-1])) and link.parent not in line:
            line.append(link.parent)
        return line

    def lookup(
        self, target: str, source: str, stamp: float, may_hold: bool = False, may_wait: bool = True
    ) -> np.ndarray:
        """Return T_target_source. With `may_hold`, a transform that never changes never expires."""
        if target == source:
            return np.eye(4)
        outcome: np.ndarray | MissingTransformError

        def is_settled() -> bool:
            nonlocal outcome
            try:
                outcome = self._lookup(target, source, stamp, may_hold)
            except MissingTransformError as error:
                outcome = error
                return not error.is_coming
            return True

        with self._changed:
            self._changed.wait_for(is_settled, self.patience * may_wait)
        if isinstance(outcome, MissingTransformError):
            raise outcome
        return outcome

    def _lookup(self, target: str, source: str, stamp: float, may_hold: bool) -> np.ndarray:
        lines = self.lineage(target), self.lineage(source)
        common = next((frame for frame in lines[0] if frame in lines[1]), None)
        if common is None:
            raise MissingTransformError(f"TF has no transform between {target!r} and {source!r}")
        T_common = [np.eye(4), np.eye(4)]
        for side, line in enumerate(lines):
            for frame in line[: line.index(common)]:
                T_common[side] = self._links[frame].at(stamp, frame, may_hold) @ T_common[side]
        return transforms.inverse(T_common[0]) @ T_common[1]
