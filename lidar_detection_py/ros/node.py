"""What both nodes share: parameters, publishers, inputs, diagnostics, and a clean exit."""

import ctypes
import functools
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions

from lidar_detection_py.compute.device import select_gpu
from lidar_detection_py.messages import Fields, geometry
from lidar_detection_py.messages.clouds import LIVOX_ADVICE
from lidar_detection_py.pipelines.health import ERROR, OK, Health
from lidar_detection_py.pipelines.topics import (
    CLOUD_TYPE,
    Delivery,
    Input,
    Output,
    Wiring,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros.conversion import build, interface
from lidar_detection_py.ros.worker import Worker

DIAGNOSTICS = {"/diagnostics": Output("diagnostic_msgs/msg/DiagnosticArray")}
_TF_PATIENCE, _HEAD_START = 0.05, 0.003  # seconds
_OVERRIDABLE = QoSOverridingOptions(
    [
        QoSPolicyKind.HISTORY,
        QoSPolicyKind.DEPTH,
        QoSPolicyKind.RELIABILITY,
        QoSPolicyKind.DURABILITY,
    ]
)
_log = logging.getLogger("lidar_detection_py")


def qos(depth: int, reliable: bool = True, latched: bool = False) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


class PipelineNode(Node):
    """A pipeline's outlet. A subclass builds the pipeline, calls `start`, and subscribes."""

    health: Health

    def __init__(self, name: str, config_type: Any, topics: Mapping[str, Output]) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        _log.setLevel(logging.INFO)
        _log.handlers, _log.propagate = [_RosLog(self.get_logger())], False
        given = {name: p.value for name, p in self.get_parameters_by_prefix("").items()}
        self.config = config_type.of(given)
        for key, value in self.config.as_parameters().items():
            about = self.config.about()[key]
            if key in given:
                self.undeclare_parameter(key)
            # The settings check types themselves, and take 1 for 1.0.
            described = ParameterDescriptor(
                description=about.description, read_only=not about.live, dynamic_typing=True
            )
            self.declare_parameter(key, value, described, ignore_override=True)
        select_gpu(self.config.gpu)

        self.frames, self.worker = TransformTree(_TF_PATIENCE), Worker()
        self._outputs = {
            topic: (kind.type, self._advertise(topic, kind))
            for topic, kind in {**topics, **DIAGNOSTICS}.items()
            if interface(kind.type)
        }
        self._needed: list[str] = []
        self._reported: dict[str, tuple[int, str]] = {}

    def wants(self, topic: str) -> bool:
        return topic in self._outputs and self._outputs[topic][1].get_subscription_count() > 0

    def send(self, topic: str, message: Fields | bytes) -> None:
        kind, publisher = self._outputs[topic]
        publisher.publish(message if isinstance(message, bytes) else build(kind, message))

    def start(self, pipeline: Any) -> None:
        _log.info(
            "Warming up; the very first start compiles the kernels, which takes up to a minute"
        )
        pipeline.warm_up()
        self.health, self._heard_at = pipeline.health, time.monotonic()
        self.health.values |= {
            "device": pipeline.device,
            "frames": 0,
            "dropped_frames": 0,
            "bad_inputs": 0,
        }
        # On the steady clock, since a paused bag stops the simulated one.
        self.create_timer(1.0, self.tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def subscribe(self, wiring: Wiring, pipeline: object, needed: set[str]) -> None:
        for entry in wiring.inputs.values():
            if entry.delivery is Delivery.FRAME:
                self.listen_to_frames(entry, entry.handler_of(pipeline), entry.topic in needed)
            else:
                self.listen(entry, entry.handler_of(pipeline))

    def listen(self, entry: Input, handle: Callable[[Any], object]) -> None:
        """Handle small messages at once, or rare ones `queued` behind the frame in hand."""
        topic = entry.topic

        def work(message: Any) -> None:
            self.guarded(topic, handle, message)
            self.health.note(topic, None)  # reported once, as no later message may come to clear it

        def take(message: Any) -> None:
            if entry.delivery is Delivery.QUEUED:
                self.worker.submit(topic, functools.partial(work, message))
            else:
                work(message)

        self.create_subscription(
            interface(entry.type),
            topic,
            take,
            qos(entry.depth, entry.reliable, entry.latched),
            qos_overriding_options=_OVERRIDABLE,
        )

    def listen_to_frames(
        self, entry: Input, handle: Callable[[Any], object], is_needed: bool
    ) -> None:
        """Hand the worker the newest cloud. One of the needed topics must not fall silent."""
        topic = entry.topic

        def work(message: Any) -> None:
            began = time.perf_counter()
            if self.guarded(topic, handle, message) and is_needed:
                self.health.count("frames")
                self.health.values["processing_ms"] = 1e3 * (time.perf_counter() - began)

        def take(message: Any) -> None:
            if is_needed:
                self._note_arrival(message)
            replaced = self.worker.submit(topic, functools.partial(work, message))
            self.health.count("dropped_frames", replaced)
            self.worker.give_way(0 if replaced else _HEAD_START)

        subscription = self.create_subscription(
            interface(CLOUD_TYPE),
            topic,
            take,
            qos(entry.depth, entry.reliable),
            qos_overriding_options=_OVERRIDABLE,
        )
        self._needed += [subscription.topic_name] * is_needed

    def guarded(self, subject: str, handle: Callable[[Any], object], message: Any) -> bool:
        """Return whether the message was handled. Bad input and a full memory are survived."""
        try:
            handle(message)
        except (ValueError, MemoryError) as error:
            cause = f"out of memory ({error})" if isinstance(error, MemoryError) else error
            self.health.note(subject, f"{subject}: {cause}", ERROR)
            self.health.count("bad_inputs")
            return False
        self.health.note(subject, None)
        return True

    def tick(self) -> None:
        silence = time.monotonic() - self._heard_at
        self.health.note("input", silence > self.config.input_timeout and self._why_silent(), ERROR)
        problems = self.health.report()
        for subject, (level, text) in problems.items():
            if subject not in self._reported:
                _log.log(logging.ERROR if level == ERROR else logging.WARNING, "%s", text)
        self._reported = problems
        values = {
            k: f"{v:.4g}" if isinstance(v, float) else str(v)
            for k, v in self.health.values.copy().items()
        }
        status = {
            "level": bytes([max((level for level, _ in problems.values()), default=OK)]),
            "name": self.get_fully_qualified_name(),
            "message": "; ".join(text for _, text in problems.values()) or "OK",
            "hardware_id": values["device"],
            "values": [{"key": key, "value": value} for key, value in values.items()],
        }
        self.send(
            "/diagnostics",
            {"header": geometry.header(self.get_clock().now().nanoseconds, ""), "status": [status]},
        )

    def close(self) -> None:
        self.worker.stop()

    def _advertise(self, topic: str, kind: Output) -> Any:
        profile = qos(kind.depth, latched=kind.latched)
        return self.create_publisher(
            interface(kind.type), topic, profile, qos_overriding_options=_OVERRIDABLE
        )

    def _note_arrival(self, message: Any) -> None:
        self._heard_at = time.monotonic()
        delay = self.get_clock().now().nanoseconds / 1e9 - geometry.seconds_of(message.header)
        self.health.values["delay_s"] = delay
        problem = None
        if abs(delay) > self.config.input_timeout:
            cause = (
                "it is late" if 0 < delay < 60 else "they come from another clock; see use_sim_time"
            )
            problem = f"the input's stamps are {abs(delay):.1f} s from the node's time: {cause}"
        self.health.note("stamps", problem)

    def _why_silent(self) -> str:
        kinds = {
            info.topic_type
            for topic in self._needed
            for info in self.get_publishers_info_by_topic(topic)
        }
        problem = f"nothing arrives on {' or '.join(self._needed)}"
        if any(kind.endswith("CustomMsg") for kind in kinds):
            return f"{problem}: {LIVOX_ADVICE}"
        if kinds - {CLOUD_TYPE}:
            return f"{problem}: it carries {min(kinds - {CLOUD_TYPE})}, not PointCloud2"
        return f"{problem}: " + (
            "its publisher is silent, or DDS drops it" if kinds else "it has no publisher"
        )


class _RosLog(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # One call site may not change its severity.
        if record.levelno >= logging.ERROR:
            self._logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def _keep_large_buffers() -> None:
    """Have malloc reuse a cloud's buffers. Fresh pages for each cost more than its alignment."""
    mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
    mallopt(mmap_threshold, 2**25)
    mallopt(trim_threshold, 2**27)


def run(make_node: Callable[[], Any]) -> None:
    """Spin until Ctrl-C, and exit 0. A fault that the worker cannot survive exits 1."""
    stops: list[int] = []
    node = None

    def stop(number: int, _: object) -> None:
        stops.append(number)
        if node is None:  # still loading or compiling, with nothing to save
            os._exit(0)

    _keep_large_buffers()
    # A flag, since an exception or a shutdown at a random moment would break a publish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make_node()
    except ValueError as error:
        rclpy.logging.get_logger("lidar_detection_py").fatal(str(error))
        sys.exit(2)
    node.get_logger().info("Ready")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stops and not node.worker.failure:
        executor.spin_once(timeout_sec=0.2)
    for number in (signal.SIGINT, signal.SIGTERM):  # launch repeats the terminal's Ctrl-C
        signal.signal(number, signal.SIG_IGN)
    node.close()
    node.destroy_node()
    rclpy.shutdown()
    if isinstance(node.worker.failure, ValueError):
        sys.exit(str(node.worker.failure))
    if node.worker.failure:
        raise node.worker.failure
