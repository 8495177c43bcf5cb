"""Listening to a running system for what keeps the nodes from working."""

import collections
import time
from collections.abc import Iterator

import rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.clouds import LIVOX_ADVICE
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.health import OK
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, INPUTS, TF, TF_STATIC, Message
from lidar_detection_py.ros.conversion import interface
from lidar_detection_py.ros.diagnostics import DIAGNOSTICS, DIAGNOSTICS_TYPE
from lidar_detection_py.ros.qos import qos

# A reader that asks for one of these gets nothing from a writer that does not offer it.
_DEMANDS = {
    "reliability": ReliabilityPolicy.RELIABLE,
    "durability": DurabilityPolicy.TRANSIENT_LOCAL,
}


def inspect(seconds: float) -> list[str]:
    """Listen for so long, and return the problems that the graph shows or the nodes report."""
    rclpy.init()
    listener = _Listener()
    try:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            rclpy.spin_once(listener, timeout_sec=0.1)
        return [*listener.graph_problems(), *listener.node_problems(), *listener.tf_problems()]
    finally:
        listener.destroy_node()
        rclpy.try_shutdown()


class _Listener(Node):
    def __init__(self) -> None:
        super().__init__("lidar_detection_doctor")
        self._statuses: dict[str, Message] = {}  # the latest of each of our nodes
        self._parents: dict[str, set[str]] = collections.defaultdict(set)  # by child frame
        self.create_subscription(
            interface(DIAGNOSTICS_TYPE), DIAGNOSTICS, self._on_diagnostics, qos(100, reliable=False)
        )
        for entry in (INPUTS[TF], INPUTS[TF_STATIC]):
            profile = qos(entry.depth, entry.reliable, entry.latched)
            self.create_subscription(interface(entry.type), entry.topic, self._on_tf, profile)

    def graph_problems(self) -> Iterator[str]:
        for topic, types in sorted(self.get_topic_names_and_types()):
            if CLOUD_TYPE in types and any(name.endswith("CustomMsg") for name in types):
                yield f"{topic} carries Livox's CustomMsg: {LIVOX_ADVICE}"
            yield from self._qos_mismatches(topic)

    def node_problems(self) -> Iterator[str]:
        if not self._statuses:
            yield "no detector or localizer reports on /diagnostics; check ROS_DOMAIN_ID"
        for name, status in sorted(self._statuses.items()):
            if status.level != bytes([OK]):
                yield f"{name}: {status.message}"

    def tf_problems(self) -> Iterator[str]:
        for child, parents in sorted(self._parents.items()):
            if len(parents) > 1:
                names = " and ".join(sorted(parents))
                yield f"{child} has a second broadcaster: its parents are {names}"

    def _qos_mismatches(self, topic: str) -> Iterator[str]:
        readers = self.get_subscriptions_info_by_topic(topic)
        names = [(reader.node_namespace, reader.node_name) for reader in readers]
        for reader, name in zip(readers, names, strict=True):
            if names.count(name) > 1:  # as our nodes do, it reads each kind of publisher its way
                continue
            for writer in self.get_publishers_info_by_topic(topic):
                for policy, demand in _DEMANDS.items():
                    wanted = getattr(reader.qos_profile, policy)
                    offered = getattr(writer.qos_profile, policy)
                    if wanted == demand and offered != demand:
                        yield (
                            f"QoS mismatch on {topic}: {reader.node_name} asks for {wanted.name}, "
                            f"but {writer.node_name} offers {offered.name}"
                        )

    def _on_diagnostics(self, message: Message) -> None:
        for status in message.status:
            # Our nodes may have any name, so they are known by a value that both report.
            if any(value.key == "dropped_frames" for value in status.values):
                self._statuses[status.name] = status

    def _on_tf(self, message: TFMessage) -> None:
        for entry in message.transforms:
            self._parents[entry.child_frame_id].add(geometry.frame_of(entry.header.frame_id))
