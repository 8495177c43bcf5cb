"""The TF tree. Unlike tf2's it needs no ROS, survives a looping bag, and knows rival parents.

Stamps are in seconds.
"""

import bisect
import contextlib
import math
import operator
import threading
import time

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages.geometry import frame_of, numbers_of, seconds_of
from lidar_detection_py.messages.protocols import Quaternion, TFMessage, Vector3

Sample = list[float]  # x, y, z, qx, qy, qz, qw

_HISTORY = 15.0  # seconds that each link keeps
_WIDEST_GAP = 1.5  # seconds that are interpolated across
_REWIND = 3.0  # seconds: samples further back than this are strays, or time has started again
_LONGEST_STRAY_RUN = 0.5  # seconds for which such samples must go on to prove the latter
_FEWEST_AFTER_REWIND = 3  # and how many of them there must be
_SLOWEST_PERIOD = 0.5  # seconds: no lookup waits for a link that is sent less often
SAME_TIME = 1e-6  # seconds, since a float64 since 1970 cannot hold nanoseconds
_MOST_SAMPLES = 20_000  # in each link
_MOST_FRAMES = 10_000
_IDENTITY = np.eye(4)


class MissingTransformError(InputError):
    """TF cannot answer. It probably can in `due_in` seconds."""

    def __init__(self, reason: str, due_in: float = math.inf) -> None:
        super().__init__(reason)
        self.due_in = due_in


def sample_of(position: Vector3, orientation: Quaternion) -> Sample:
    """Return the numbers of a Point or Vector3, and of a Quaternion."""
    return numbers_of(position) + numbers_of(orientation, "xyzw")


class _Link:
    """The recent history of T_parent_child, sorted by time."""

    def __init__(self, parent: str, child: str, is_static: bool) -> None:
        self.parent = parent
        self.child = child
        self.is_static = is_static
        self._stamps: list[float] = []
        self._samples: list[Sample] = []
        self._old_run: list[float] = []  # the stamps of the old samples since the last recent one

    @property
    def newest(self) -> float:
        return math.inf if self.is_static else self._stamps[-1]

    def add(self, stamp: float, sample: Sample) -> None:
        stamps = self._stamps
        samples = self._samples
        if self.is_static:
            stamps.clear()
            samples.clear()
        elif self._has_rewound(stamp):
            future = bisect.bisect(stamps, stamp)
            del stamps[future:]
            del samples[future:]
        index = bisect.bisect_left(stamps, stamp)
        if index < len(stamps) and stamps[index] == stamp:
            samples[index] = sample
        else:
            stamps.insert(index, stamp)
            samples.insert(index, sample)
        expired = max(bisect.bisect(stamps, stamp - _HISTORY), len(stamps) - _MOST_SAMPLES)
        del stamps[:expired]
        del samples[:expired]

    def _has_rewound(self, stamp: float) -> bool:
        """Tell a looping bag from a stray old sample, which tf2 lets pass without harm."""
        run = self._old_run
        if not self._stamps or stamp >= self._stamps[-1] - _REWIND:
            run.clear()
            return False
        if run and not 0 < stamp - run[-1] <= _WIDEST_GAP:
            run.clear()
        run.append(stamp)
        return len(run) >= _FEWEST_AFTER_REWIND and stamp - run[0] >= _LONGEST_STRAY_RUN

    def at(self, stamp: float, may_hold: bool) -> np.ndarray:
        sample = self._sample_at(stamp, may_hold)
        return transforms.from_position_quaternion(sample[:3], sample[3:])

    def _sample_at(self, stamp: float, may_hold: bool) -> Sample:
        stamps = self._stamps
        samples = self._samples
        if self.is_static:
            return samples[0]
        after = bisect.bisect_left(stamps, stamp - SAME_TIME)
        if after < len(stamps) and stamps[after] <= stamp + SAME_TIME:
            return samples[after]
        if 0 < after < len(stamps):
            gap = stamps[after] - stamps[after - 1]
            if gap <= _WIDEST_GAP:
                fraction = (stamp - stamps[after - 1]) / gap
                return _interpolate(samples[after - 1], samples[after], fraction)
        if may_hold and samples[0] == samples[-1]:
            return samples[0]
        reason = f"TF has no {self.parent} to {self.child} at the input's stamp"
        if stamp < stamps[-1]:
            raise MissingTransformError(reason)
        period = stamps[-1] - stamps[-2] if len(stamps) > 1 else math.inf
        # The next sample may come at any moment, and those after it take their time.
        raise MissingTransformError(reason, stamp - stamps[-1] - min(period, _SLOWEST_PERIOD))


def _interpolate(first: Sample, second: Sample, fraction: float) -> Sample:
    """Blend linearly. The quaternion is normalized later."""
    if sum(map(operator.mul, first[3:], second[3:])) < 0:  # q and -q are the same rotation
        second = second[:3] + [-number for number in second[3:]]
    return [start + (end - start) * fraction for start, end in zip(first, second, strict=True)]


class TransformTree:
    """One thread may add while another looks up.

    Args:
        patience: Seconds for which a lookup waits for a transform that is due.
    """

    def __init__(self, patience: float = 0) -> None:
        self.patience = patience
        self._links: dict[str, _Link] = {}  # by child
        self._parents: dict[str, dict[str, float]] = {}  # by child: each parent's latest stamp
        self._changed = threading.Condition()

    def add_message(self, message: TFMessage, is_static: bool) -> None:
        """Take every transform of a TFMessage."""
        for entry in message.transforms:
            parent = frame_of(entry.header.frame_id)
            child = frame_of(entry.child_frame_id)
            sample = sample_of(entry.transform.translation, entry.transform.rotation)
            self.add(parent, child, seconds_of(entry.header), sample, is_static)

    def add(self, parent: str, child: str, stamp: float, sample: Sample, is_static: bool) -> None:
        """Take one T_parent_child. As in tf2, what is no transform is left out."""
        is_bounded = sum(map(abs, sample)) < 1e12  # false for NaN too
        has_rotation = any(sample[3:])
        if not is_bounded or not has_rotation or parent == child:
            return
        with self._changed:
            link = self._links.get(child)
            if link is None and len(self._links) >= _MOST_FRAMES:
                return
            if link is None or link.parent != parent or link.is_static != is_static:
                link = self._links[child] = _Link(parent, child, is_static)
            link.add(stamp, sample)
            self._parents.setdefault(child, {})[parent] = link.newest
            self._changed.notify_all()

    def parents_of(self, child: str, stamp: float) -> list[str]:
        """Return every frame that has lately been broadcast as the parent."""
        with self._changed:
            seen = self._parents.get(child, {})
            return [parent for parent, last in seen.items() if last > stamp - _HISTORY]

    def lineage(self, frame: str) -> list[str]:
        """Return the frame, its parent, and so on up."""
        line = [frame]
        while (link := self._links.get(line[-1])) and link.parent not in line:
            line.append(link.parent)
        return line

    def frames(self) -> set[str]:
        """Return every frame that has been heard of."""
        with self._changed:
            return {*self._links, *(link.parent for link in self._links.values())}

    def fixed_to(self, base: str) -> dict[str, np.ndarray]:
        """Return T_base_frame for each other frame whose links to the base do not change."""
        poses = {}
        for frame in sorted(self.frames() - {base}):
            with contextlib.suppress(MissingTransformError):
                poses[frame] = self.lookup(base, frame, math.inf, may_hold=True, may_wait=False)
        return poses

    def newest_stamp(self, target: str, source: str) -> float:
        """Return the latest time that TF reaches between two frames: -inf if they are apart."""
        with self._changed:
            above_target = self.lineage(target)
            above_source = self.lineage(source)
            if above_target[-1] != above_source[-1]:
                return -math.inf
            between = set(above_target) ^ set(above_source)
            return min((self._links[frame].newest for frame in between), default=math.inf)

    def lookup(
        self, target: str, source: str, stamp: float, may_hold: bool = False, may_wait: bool = True
    ) -> np.ndarray:
        """Return T_target_source at the stamp.

        Args:
            may_hold: A transform that never changes never expires, like a mounting sent on /tf.
            may_wait: Must be false on the thread that adds transforms.

        Raises:
            MissingTransformError: The frames are not joined, or not at that time.
        """
        if target == source:
            return _IDENTITY.copy()
        deadline = time.monotonic() + (self.patience if may_wait else 0)
        with self._changed:
            while True:
                try:
                    return self._lookup(target, source, stamp, may_hold)
                except MissingTransformError as error:
                    remaining = deadline - time.monotonic()
                    if remaining <= max(error.due_in, 0):
                        raise
                self._changed.wait(remaining)

    def _lookup(self, target: str, source: str, stamp: float, may_hold: bool) -> np.ndarray:
        above_source = self.lineage(source)
        common = next((frame for frame in self.lineage(target) if frame in above_source), None)
        if common is None:
            raise MissingTransformError(f"TF has no transform between {target!r} and {source!r}")
        T_common_target = self._up_to(common, target, stamp, may_hold)
        T_common_source = self._up_to(common, source, stamp, may_hold)
        return transforms.inverse(T_common_target) @ T_common_source

    def _up_to(self, ancestor: str, frame: str, stamp: float, may_hold: bool) -> np.ndarray:
        """Return T_ancestor_frame."""
        T = _IDENTITY
        while frame != ancestor:
            link = self._links[frame]
            T = link.at(stamp, may_hold) @ T
            frame = link.parent
        return T
