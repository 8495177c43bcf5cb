"""Delivering each message to a pipeline as its table says."""

import functools
import time
from collections.abc import Collection

from rclpy.node import Node

from lidar_detection_py.compute.mirror import Mirror
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.topics import Delivery, Input, Message
from lidar_detection_py.ros.diagnostics import Diagnostics
from lidar_detection_py.ros.feeds import Feeds
from lidar_detection_py.ros.worker import Worker

_HEAD_START = 0.003  # seconds for which the feeds' thread leaves the interpreter to a new frame


class Inputs:
    """Carries messages to a pipeline's handlers.

    Args:
        main_topics: The frames that give results. Only they are counted, timed and missed.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        worker: Worker,
        diagnostics: Diagnostics,
        main_topics: Collection[str],
    ) -> None:
        self._pipeline = pipeline
        self._worker = worker
        self._diagnostics = diagnostics
        self._main_topics = main_topics

    def subscribe(self, node: Node, entry: Input, feeds: Feeds) -> None:
        """Have a node's input delivered, from when `feeds` is next updated."""
        feeds.add(node, entry, functools.partial(self._deliver, entry, feeds))
        if entry.topic in self._main_topics:
            self._diagnostics.expect_frames(node.resolve_topic_name(entry.topic))

    def _deliver(self, entry: Input, feeds: Feeds, message: Message) -> None:
        """Take a message on the feeds' thread."""
        if entry.delivery is Delivery.AT_ONCE:
            self._handle(entry, message)
        elif entry.delivery is Delivery.QUEUED:
            self._worker.submit(entry.topic, lambda: self._handle(entry, message))
        else:
            self._submit_frame(entry, feeds, message)

    def _submit_frame(self, entry: Input, feeds: Feeds, serialized: bytes) -> None:
        try:
            _, message, mirror = feeds.frame_of(serialized)
        except InputError as error:
            self._diagnostics.bad_input(entry.topic, str(error), lasting=True)
            return
        is_main = entry.topic in self._main_topics
        if is_main:
            self._diagnostics.frame_arrived(entry.topic, message.header)
        job = functools.partial(self._handle_frame, entry, message, mirror)
        has_replaced = self._worker.submit(entry.topic, job)
        if not has_replaced:
            self._worker.give_way(_HEAD_START)
        elif is_main:
            self._diagnostics.frame_dropped()

    def _handle_frame(self, entry: Input, message: Message, mirror: Mirror) -> None:
        began = time.perf_counter()
        with mirror.in_use():
            is_handled = self._handle(entry, message)
        if entry.topic not in self._main_topics:
            return
        if not is_handled:
            self._diagnostics.frame_refused()
            return
        if self._pipeline.is_starting:
            self._diagnostics.frame_passed_over()
            return
        milliseconds = 1e3 * (time.perf_counter() - began)
        self._diagnostics.frame_done(message.header, milliseconds, self._pipeline.has_result)
        stamp = geometry.nanoseconds_of(message.header)
        job = functools.partial(self._pipeline.publish_debug, stamp, milliseconds)
        self._diagnostics.attempt("~/debug", job)

    def _handle(self, entry: Input, message: Message) -> bool:
        job = functools.partial(entry.handler_of(self._pipeline), message)
        return self._diagnostics.attempt(entry.topic, job, lasting=entry.delivery is Delivery.FRAME)
