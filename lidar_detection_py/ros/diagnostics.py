"""Judging a node's health, and reporting it on /diagnostics and in the log."""

import time
from collections.abc import Callable

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy
from rclpy.topic_endpoint_info import TopicEndpointInfo

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.messages.clouds import LIVOX_ADVICE
from lidar_detection_py.messages.protocols import Header
from lidar_detection_py.pipelines.flow import AGE, Flow
from lidar_detection_py.pipelines.health import ERROR, OK, WARN, Health, Problem
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, USUAL_TENSORS, Output
from lidar_detection_py.ros.outputs import Publishers

DIAGNOSTICS = "/diagnostics"
DIAGNOSTICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
REPORT_PERIOD = 1.0  # seconds

_OTHER_LOSSES = "the sensor skips them, or the network or this machine is overloaded"
_NDT_STATUS = "ndt_scan_matcher: scan_matching_status"
_NDT_TIMEOUT = 1.0  # seconds, as that of Autoware's diagnostics graph


class Diagnostics:
    """Hears of each frame's arrival and outcome, and adds its findings to the pipeline's own.

    Args:
        node: Publishes the status, under its own name.
        health: The pipeline's.
        device: "cuda" or "cpu".
        input_timeout: Seconds for which input or results may be absent.
    """

    def __init__(self, node: Node, health: Health, device: str, input_timeout: float) -> None:
        self._node = node
        self._health = health
        self._device = device
        self._input_timeout = input_timeout
        self._publishers = Publishers(node, {DIAGNOSTICS: Output(DIAGNOSTICS_TYPE)})
        self._expected_topics: list[str] = []
        self._flow = Flow(health, input_timeout, time.monotonic())
        self._has_reported = False
        self._has_input = False
        self._was_waiting = False
        self._message = "no result yet"
        self._logged_levels: dict[str, int] = {}  # by subject
        health.values |= {"device": device, "bad_inputs": 0}

    def attempt(self, subject: str, job: Callable[[], object], lasting: bool = True) -> bool:
        """Run a job, and return whether it ended well.

        Bad input and a full memory are reported and counted. Any other exception is a bug, and
        passes through.

        Args:
            subject: The topic or service that the job serves.
            job: The work.
            lasting: A failure stays reported until a job of the subject ends well. Otherwise it
                is reported once, which suits input that may never come again.
        """
        try:
            job()
        except InputError as error:
            cause = str(error)
        except MemoryError as error:
            cause = f"out of memory ({error})"
        else:
            self._health.clear(subject)
            return True
        self.bad_input(subject, cause, lasting)
        return False

    def bad_input(self, subject: str, cause: str, lasting: bool) -> None:
        """Report and count input that cannot be used, as `attempt` does."""
        note = self._health.note if lasting else self._health.note_once
        note(subject, f"{subject}: {cause}", ERROR)
        self._health.count("bad_inputs")

    def expect_frames(self, topic: str) -> None:
        """Add a topic, by its full name, to those of which one must not fall silent."""
        self._expected_topics.append(topic)

    def frame_arrived(self, topic: str, header: Header) -> None:
        self._has_input = True
        source = f"{topic} {header.frame_id}"
        self._flow.arrived(time.monotonic(), source, geometry.seconds_of(header))

    def frame_dropped(self) -> None:
        self._flow.dropped(time.monotonic())

    def frame_refused(self) -> None:
        self._flow.failed(time.monotonic())

    def frame_passed_over(self) -> None:
        self._flow.passed_over(time.monotonic())

    def frame_done(self, header: Header, milliseconds: float, has_result: bool) -> None:
        self._health.count("frames")
        self._health.values["processing_ms"] = milliseconds
        if has_result:
            delay = self._node.get_clock().now().nanoseconds / 1e9 - geometry.seconds_of(header)
            self._flow.succeeded(time.monotonic(), delay)
        else:
            self._flow.failed(time.monotonic())

    def report(self) -> None:
        """Publish the status, and log the problems that have begun since the last one."""
        if not self._has_reported:  # another node of this process may have been loading until now
            self._has_reported = True
            self._flow.postpone_start(time.monotonic() - REPORT_PERIOD)
        self._check_clock()
        self._check_input()
        self._flow.judge(time.monotonic(), self._best_effort_advice() or _OTHER_LOSSES)
        problems = self._health.report()
        self._log_new(problems)
        level = max((problem.level for problem in problems.values()), default=OK)
        self._message = "; ".join(problem.text for problem in problems.values()) or "OK"
        self._publish(self._node.get_fully_qualified_name(), level, self._message, self._values())

    def report_as_ndt_scan_matcher(self) -> None:
        """Publish the status that Autoware needs to be OK for autonomous mode.

        As the original, it judges only whether scans are being matched to the map.
        """
        state = str(self._health.values.get("state", "searching"))
        is_fresh = time.monotonic() - self._flow.last_result <= _NDT_TIMEOUT
        if state == "tracking" and is_fresh:
            self._publish(_NDT_STATUS, OK, "OK", [])
        else:
            level = WARN if is_fresh or state == "inactive" else ERROR
            self._publish(_NDT_STATUS, level, f"no scan is matched ({self._message})", [])

    def _check_clock(self) -> None:
        """Before a bag or a simulator has started, no input is due."""
        is_waiting = not self._has_input and self._node.get_clock().now().nanoseconds == 0
        self._health.note("clock", "waiting for /clock, since use_sim_time is set", when=is_waiting)
        if is_waiting or self._was_waiting:  # the clock may have started only just now
            self._flow.postpone_start(time.monotonic())
        self._was_waiting = is_waiting

    def _check_input(self) -> None:
        if time.monotonic() - self._flow.last_arrival > self._input_timeout:
            topics = " or ".join(self._missed_topics())
            self._health.note("input", f"nothing arrives on {topics}: {self._why_silent()}", ERROR)
        else:
            self._health.clear("input")

    def _missed_topics(self) -> list[str]:
        """Beside clouds, leave out tensors that nobody has named and nobody offers."""
        topics = self._expected_topics
        if len(topics) == 1 or self._node.count_publishers(USUAL_TENSORS):
            return topics
        return [topic for topic in topics if topic != USUAL_TENSORS]

    def _sources(self) -> list[TopicEndpointInfo]:
        topics = self._expected_topics
        return [each for topic in topics for each in self._node.get_publishers_info_by_topic(topic)]

    def _best_effort_advice(self) -> str:
        """Return what to do about a best-effort publisher, or nothing if there is none."""
        for source in self._sources():
            if source.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                return (
                    f"{source.node_name} publishes best-effort; make it reliable, or start it with "
                    "the DDS profile for large messages in this package's config folder"
                )
        return ""

    def _why_silent(self) -> str:
        offered_types = {source.topic_type for source in self._sources()}
        wrong_types = offered_types - {CLOUD_TYPE}
        if any(name.endswith("CustomMsg") for name in wrong_types):
            return LIVOX_ADVICE
        if wrong_types:
            return f"it carries {min(wrong_types)}, not PointCloud2"
        if advice := self._best_effort_advice():
            return f"its publisher is silent, or DDS drops it: {advice}"
        if offered_types:
            return "its publisher is silent"
        return "it has no publisher"

    def _log_new(self, problems: dict[str, Problem]) -> None:
        # The age of the results only echoes another problem, or a start.
        if AGE in problems and (len(problems) > 1 or problems[AGE].level == WARN):
            problems = {subject: problems[subject] for subject in problems if subject != AGE}
        for subject, problem in problems.items():
            if problem.level <= self._logged_levels.get(subject, OK):
                continue
            if problem.level == ERROR:
                self._node.get_logger().error(problem.text)
            else:
                self._node.get_logger().warning(problem.text)
        self._logged_levels = {subject: problem.level for subject, problem in problems.items()}

    def _values(self) -> list[Fields]:
        values = self._health.values.copy()  # the worker may be adding to them
        return [{"key": key, "value": _as_text(value)} for key, value in values.items()]

    def _publish(self, name: str, level: int, message: str, values: list[Fields]) -> None:
        status = {
            "level": bytes([level]),
            "name": name,
            "message": message,
            "hardware_id": self._device,
            "values": values,
        }
        header = geometry.header(self._node.get_clock().now().nanoseconds, "")
        self._publishers.send(DIAGNOSTICS, {"header": header, "status": [status]})


def _as_text(value: str | float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
