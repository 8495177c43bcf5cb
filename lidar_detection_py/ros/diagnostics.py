"""Judging a node's health, and reporting it on /diagnostics and in the log."""

import time
from collections.abc import Callable

from rclpy.node import Node

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.messages.clouds import LIVOX_ADVICE
from lidar_detection_py.messages.protocols import Header
from lidar_detection_py.pipelines.health import ERROR, OK, Health, Problem
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, Output
from lidar_detection_py.ros.outputs import Publishers

DIAGNOSTICS = "/diagnostics"
DIAGNOSTICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"

_LATEST = 60.0  # seconds: stamps further behind than this come from another clock


class Diagnostics:
    """Hears of each frame's arrival and outcome, and adds its findings to the pipeline's own.

    Args:
        node: Publishes the status, under its own name.
        health: The pipeline's.
        device: "cuda" or "cpu".
        input_timeout: Seconds for which input may be absent or late.
    """

    def __init__(self, node: Node, health: Health, device: str, input_timeout: float) -> None:
        self._node = node
        self._health = health
        self._device = device
        self._input_timeout = input_timeout
        self._publishers = Publishers(node, {DIAGNOSTICS: Output(DIAGNOSTICS_TYPE)})
        self._expected_topics: list[str] = []
        self._last_arrival = time.monotonic()
        self._logged_subjects: set[str] = set()
        health.values |= {"device": device, "frames": 0, "dropped_frames": 0, "bad_inputs": 0}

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
        note = self._health.note if lasting else self._health.note_once
        note(subject, f"{subject}: {cause}", ERROR)
        self._health.count("bad_inputs")
        return False

    def expect_frames(self, topic: str) -> None:
        """Add a topic, by its full name, to those of which one must not fall silent."""
        self._expected_topics.append(topic)

    def frame_arrived(self, header: Header) -> None:
        self._last_arrival = time.monotonic()
        now = self._node.get_clock().now().nanoseconds / 1e9
        delay = now - geometry.seconds_of(header)
        self._health.values["delay_s"] = delay
        if abs(delay) <= self._input_timeout:
            self._health.clear("stamps")
            return
        is_late = 0 < delay < _LATEST
        cause = "it is late" if is_late else "they come from another clock; see use_sim_time"
        problem = f"the input's stamps are {abs(delay):.1f} s from the node's time: {cause}"
        self._health.note("stamps", problem)

    def frame_dropped(self) -> None:
        self._health.count("dropped_frames")

    def frame_done(self, seconds: float) -> None:
        self._health.count("frames")
        self._health.values["processing_ms"] = 1e3 * seconds

    def report(self) -> None:
        """Publish the status, and log the problems that have begun since the last one."""
        self._check_input()
        problems = self._health.report()
        self._log_new(problems)
        header = geometry.header(self._node.get_clock().now().nanoseconds, "")
        self._publishers.send(DIAGNOSTICS, {"header": header, "status": [self._status(problems)]})

    def _check_input(self) -> None:
        if time.monotonic() - self._last_arrival > self._input_timeout:
            topics = " or ".join(self._expected_topics)
            self._health.note("input", f"nothing arrives on {topics}: {self._why_silent()}", ERROR)
        else:
            self._health.clear("input")

    def _why_silent(self) -> str:
        offered_types = {
            publisher.topic_type
            for topic in self._expected_topics
            for publisher in self._node.get_publishers_info_by_topic(topic)
        }
        wrong_types = offered_types - {CLOUD_TYPE}
        if any(name.endswith("CustomMsg") for name in wrong_types):
            return LIVOX_ADVICE
        if wrong_types:
            return f"it carries {min(wrong_types)}, not PointCloud2"
        if offered_types:
            return "its publisher is silent, or DDS drops it"
        return "it has no publisher"

    def _log_new(self, problems: dict[str, Problem]) -> None:
        for subject, problem in problems.items():
            if subject in self._logged_subjects:
                continue
            if problem.level == ERROR:
                self._node.get_logger().error(problem.text)
            else:
                self._node.get_logger().warning(problem.text)
        self._logged_subjects = set(problems)

    def _status(self, problems: dict[str, Problem]) -> Fields:
        level = max((problem.level for problem in problems.values()), default=OK)
        values = self._health.values.copy()  # the worker may be adding to them
        return {
            "level": bytes([level]),
            "name": self._node.get_fully_qualified_name(),
            "message": "; ".join(problem.text for problem in problems.values()) or "OK",
            "hardware_id": self._device,
            "values": [{"key": key, "value": _as_text(value)} for key, value in values.items()],
        }


def _as_text(value: str | float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
