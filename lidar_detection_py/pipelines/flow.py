"""Judging a node's output by its age and its rate, and noticing lost scans from their stamps."""

import collections
import math
import statistics
import threading

from lidar_detection_py.pipelines.health import ERROR, WARN, Health

AGE = "age"  # the subject of the problem that there is no recent result

_WINDOW = 5.0  # seconds over which rates are judged
_GAPS = 50  # from which a sensor's period is taken
_FEWEST_GAPS = 5
_LONGEST_GAP = 5.0  # seconds: more is a pause or a jump in time, not a loss
_MOST_SENSORS = 16
_FEWEST_MISSING = 3  # frames in the window, so that one hiccup is no alarm
_GOOD_SHARE = 0.9
_USELESS_SHARE = 0.2
_LATE_PERIODS = 3
_OTHER_CLOCK = 60.0  # seconds: stamps further behind than this come from another clock


class _Sensor:
    """The rhythm of one lidar's stamps."""

    def __init__(self, stamp: float) -> None:
        self.period = 0.0  # unknown
        self._stamp = stamp
        self._gaps: collections.deque[float] = collections.deque(maxlen=_GAPS)

    def lost_before(self, stamp: float, timeout: float) -> int:
        """Take a scan's stamp, and return how many scans are missing since the last.

        A gap over `timeout` is a pause, which was reported as silence while it lasted.
        """
        gap = stamp - self._stamp
        self._stamp = stamp
        if not 0 < gap <= _LONGEST_GAP:
            return 0
        self._gaps.append(gap)
        if len(self._gaps) < _FEWEST_GAPS or gap > timeout:
            return 0
        # The short gaps are single periods, even if most scans are lost. The very shortest are
        # passed over, since a driver that stamps on arrival sends some scans in bursts.
        gaps = sorted(self._gaps)
        short = gaps[len(gaps) // 5]
        self.period = statistics.median(each for each in gaps if each < 1.75 * short)
        return max(math.floor(gap / self.period + 0.25) - 1, 0)


class Flow:
    """Follows frames from the sensor to the results. Any thread may use it.

    Every `now` is in seconds on a steady clock, and every stamp in seconds on ROS's.

    Args:
        health: Takes the figures and the problems.
        timeout: Seconds without a result that are an error. A quarter of it is late.
        now: The start.
    """

    def __init__(self, health: Health, timeout: float, now: float) -> None:
        self.last_arrival = now
        self.last_result = -math.inf
        self._health = health
        self._timeout = timeout
        self._start = now
        self._delay = 0.0
        self._sensors: dict[str, _Sensor] = {}
        # Within the window: the time, what became of frames then, and of how many.
        self._events: collections.deque[tuple[float, str, int]] = collections.deque()
        self._lock = threading.Lock()
        health.values |= {"frames": 0, "dropped_frames": 0, "lost_frames": 0}

    def postpone_start(self, now: float) -> None:
        """Do not count the time until now, in which the node could not work yet."""
        self._start = max(self._start, now)
        self.last_arrival = max(self.last_arrival, now)

    def arrived(self, now: float, source: str, stamp: float) -> None:
        """Take a frame's arrival. Each `source`, such as a frame_id, has its own rhythm."""
        self.last_arrival = now
        with self._lock:
            if not self._sensors:  # no result was due before the first frame
                self._start = max(self._start, now)
            if source not in self._sensors and len(self._sensors) == _MOST_SENSORS:
                self._sensors.clear()
            sensor = self._sensors.setdefault(source, _Sensor(stamp))
            lost = sensor.lost_before(stamp, self._timeout)
        if lost:
            self._health.count("lost_frames", lost)
            self._add(now, "lost", lost)

    def dropped(self, now: float) -> None:
        """Take a frame that gave way to a newer one."""
        self._health.count("dropped_frames")
        self._add(now, "dropped")

    def passed_over(self, now: float) -> None:
        """Take a frame that arrived well, but before the node could work."""
        self.postpone_start(now)
        self._add(now, "early")

    def failed(self, now: float) -> None:
        """Take a frame that was handled, but gave no result."""
        self._add(now, "failed")

    def succeeded(self, now: float, delay: float) -> None:
        """Take a result that was published `delay` seconds after its stamp."""
        self.last_result = now
        self._delay = delay
        self._health.values["delay_s"] = delay
        self._add(now, "result")

    def judge(self, now: float, cure_for_loss: str) -> None:
        """Bring the health's problems up to date. `cure_for_loss` ends the text on lost scans."""
        counts: collections.Counter[str] = collections.Counter()
        with self._lock:
            while self._events and self._events[0][0] < now - _WINDOW:
                self._events.popleft()
            for _, fate, count in self._events:
                counts[fate] += count
            period = max((sensor.period for sensor in self._sensors.values()), default=0)
        late = min(max(self._timeout / 4, _LATE_PERIODS * period), self._timeout)
        self._health.values["rate_hz"] = counts["result"] / min(_WINDOW, now - self._start + 1e-3)
        self._judge_age(now, late)
        self._judge_delay(late)
        self._judge_share(counts, "lost", f"are lost on their way here: {cure_for_loss}")
        self._judge_share(counts, "dropped", "are dropped, since the node is too slow for them")
        self._judge_share(counts, "failed", "give no result")

    def _add(self, now: float, fate: str, count: int = 1) -> None:
        with self._lock:
            self._events.append((now, fate, count))

    def _judge_age(self, now: float, late: float) -> None:
        has_none = self.last_result == -math.inf
        age = now - max(self.last_result, self._start)
        problem = "no result yet" if has_none else f"no result for {age:.1f} s"
        level = ERROR if age > self._timeout else WARN
        self._health.note(AGE, problem, level, when=has_none or age > late)

    def _judge_delay(self, late: float) -> None:
        delay = self._delay
        is_late = 0 < delay < _OTHER_CLOCK
        cause = "they are late" if is_late else "they come from another clock; see use_sim_time"
        problem = f"the results' stamps are {abs(delay):.1f} s from the node's time: {cause}"
        self._health.note("stamps", problem, when=abs(delay) > late)

    def _judge_share(self, counts: collections.Counter[str], fate: str, text: str) -> None:
        total = counts.total()
        missing = counts[fate]
        is_bad = missing >= _FEWEST_MISSING and total - missing < _GOOD_SHARE * total
        level = ERROR if total - missing < _USELESS_SHARE * total else WARN
        self._health.note(fate, f"{missing} of the last {total} frames {text}", level, when=is_bad)
