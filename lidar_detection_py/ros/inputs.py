"""Subscribing to a pipeline's inputs, and delivering each message as its table says."""

import functools
import time
from collections.abc import Collection

from rclpy.node import Node
from rclpy.subscription import Subscription

from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.topics import Delivery, Input, Message
from lidar_detection_py.ros.conversion import interface
from lidar_detection_py.ros.diagnostics import Diagnostics
from lidar_detection_py.ros.qos import OVERRIDABLE, qos
from lidar_detection_py.ros.worker import Worker

_HEAD_START = 0.003  # seconds for which the executor leaves the interpreter to a new frame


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

    def subscribe(self, node: Node, entry: Input) -> Subscription:
        """Have a node deliver one input."""
        subscription = node.create_subscription(
            interface(entry.type),
            entry.topic,
            functools.partial(self.deliver, entry),
            qos(entry.depth, entry.reliable, entry.latched),
            qos_overriding_options=OVERRIDABLE,
        )
        if entry.topic in self._main_topics:
            self._diagnostics.expect_frames(subscription.topic_name)
        return subscription

    def deliver(self, entry: Input, message: Message) -> None:
        """Take a message on the executor's thread, whichever subscription received it."""
        if entry.delivery is Delivery.AT_ONCE:
            self._handle(entry, message)
        elif entry.delivery is Delivery.QUEUED:
            self._worker.submit(entry.topic, lambda: self._handle(entry, message))
        else:
            self._submit_frame(entry, message)

    def _submit_frame(self, entry: Input, message: Message) -> None:
        if entry.topic in self._main_topics:
            self._diagnostics.frame_arrived(message.header)
        has_replaced = self._worker.submit(entry.topic, lambda: self._handle_frame(entry, message))
        if has_replaced:
            self._diagnostics.frame_dropped()
        else:
            self._worker.give_way(_HEAD_START)

    def _handle_frame(self, entry: Input, message: Message) -> None:
        began = time.perf_counter()
        if self._handle(entry, message) and entry.topic in self._main_topics:
            self._diagnostics.frame_done(time.perf_counter() - began)

    def _handle(self, entry: Input, message: Message) -> bool:
        job = functools.partial(entry.handler_of(self._pipeline), message)
        return self._diagnostics.attempt(entry.topic, job, lasting=entry.delivery is Delivery.FRAME)
