"""Subscriptions that follow their publishers' reliability, and that nodes can share.

A reliable reader gets nothing from a best-effort writer. A best-effort reader loses the large
messages that a reliable writer would have sent again. So frames are read in each way that some
publisher offers and, while there is no publisher, in both, so that no first message is missed.
"""

import collections
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription, SubscriptionEventCallbacks

from lidar_detection_py.compute.mirror import Mirror
from lidar_detection_py.messages.protocols import PointCloud2
from lidar_detection_py.messages.serialized_clouds import read_cloud
from lidar_detection_py.pipelines.topics import Delivery, Handler, Input, Message
from lidar_detection_py.ros.conversion import interface
from lidar_detection_py.ros.listener import Unexecuted, listen
from lidar_detection_py.ros.qos import OVERRIDABLE, qos

if TYPE_CHECKING:
    from lidar_detection_py.ros.node import WorkerNode

_POLL = 0.1  # seconds between looks at the publishers
_REMEMBERED = 32  # messages whose second copy may still come
_HEADER_BYTES = 256  # of a frame's CDR: enough for its stamp and its frame_id
_BUT_RELIABILITY = QoSOverridingOptions(
    [kind for kind in OVERRIDABLE.policy_kinds if kind != QoSPolicyKind.RELIABILITY]
)


class Frame(NamedTuple):
    """A cloud or a head's tensors, as all nodes of a process share it."""

    serialized: bytes
    message: PointCloud2
    mirror: Mirror


class _Feed:
    """One topic, and all in this process that read it."""

    def __init__(self, node: Node, entry: Input, is_matched: bool, raw: bool) -> None:
        self.handlers: list[Handler] = []
        self._node = node
        self._entry = entry
        self._is_matched = is_matched
        self._raw = raw
        self._group = Unexecuted()
        self._topic = node.resolve_topic_name(entry.topic)
        self._subscriptions: dict[bool, Subscription] = {}  # by whether each is reliable
        self._spare: set[bool] = set()
        self._recent: collections.deque[Hashable] = collections.deque(maxlen=_REMEMBERED)

    @property
    def subscriptions(self) -> list[Subscription]:
        return list(self._subscriptions.values())

    def update(self) -> None:
        wanted = self._offered() if self._is_matched else {self._entry.reliable}
        for reliable in sorted(wanted - self._subscriptions.keys()):
            self._subscriptions[reliable] = self._subscribe(reliable)
        # One that is no longer needed stays for one more round, until its successor is connected.
        spare = self._subscriptions.keys() - wanted
        for reliable in spare & self._spare:
            self._node.destroy_subscription(self._subscriptions.pop(reliable))
        self._spare = spare

    def _offered(self) -> set[bool]:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        offered = {p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in publishers}
        return offered or {False, True}

    def _subscribe(self, reliable: bool) -> Subscription:
        entry = self._entry
        return self._node.create_subscription(
            interface(entry.type),
            entry.topic,
            lambda message: self._receive(message, reliable),
            qos(entry.depth, reliable, entry.latched),
            qos_overriding_options=_BUT_RELIABILITY if self._is_matched else OVERRIDABLE,
            callback_group=self._group,
            # They need an executor. A mismatch shows in the diagnostics, and on the other side.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            raw=self._raw,
        )

    def _receive(self, message: Message, reliable: bool) -> None:
        if self._is_matched and self._is_second_copy(message, reliable):
            return
        for handler in self.handlers:
            handler(message)

    def _is_second_copy(self, message: bytes, reliable: bool) -> bool:
        """A reliable publisher reaches both subscriptions."""
        identity = message[:_HEADER_BYTES]
        if (identity, not reliable) in self._recent:
            self._recent.remove((identity, not reliable))
            return True
        if len(self._subscriptions) > 1:
            self._recent.append((identity, reliable))
        return False


class Feeds:
    """The subscriptions of one node, or of several. Their handlers run on one thread of its own.

    A topic that several nodes read is received once, by the first that added it.
    """

    def __init__(self) -> None:
        self._feeds: dict[Hashable, _Feed] = {}
        self._frame: Frame | None = None

    def add(self, node: Node, entry: Input, handler: Handler, raw: bool = False) -> None:
        """Have `handler` called with each message of a node's input.

        It gets a frame's CDR, for `frame_of`, and that of other messages if they are to be `raw`.
        """
        raw = raw or entry.delivery is Delivery.FRAME
        topic = node.resolve_topic_name(entry.topic)
        given = node.get_parameters_by_prefix(f"qos_overrides.{topic}.subscription")
        overrides = frozenset((policy, parameter.value) for policy, parameter in given.items())
        key = topic, entry.type, overrides, raw
        if key not in self._feeds:
            is_matched = entry.delivery is Delivery.FRAME and "reliability" not in given
            self._feeds[key] = _Feed(node, entry, is_matched, raw)
        self._feeds[key].handlers.append(handler)

    def start(self, node: "WorkerNode") -> None:
        """Subscribe, and deliver messages until the node is destroyed."""
        self._update()
        thread = node.new_worker()

        def deliver() -> None:
            while not thread.is_stopped and node.context.ok():
                subscriptions = [s for feed in self._feeds.values() for s in feed.subscriptions]
                listen(node.context, subscriptions, _POLL)
                self._update()

        thread.submit("deliver", deliver)

    def frame_of(self, serialized: bytes) -> Frame:
        """Return the one Frame of the message that is being delivered, or raise InputError."""
        if self._frame is None or self._frame.serialized is not serialized:
            self._frame = Frame(serialized, read_cloud(serialized), Mirror(serialized))
        return self._frame

    def _update(self) -> None:
        for feed in self._feeds.values():
            feed.update()
