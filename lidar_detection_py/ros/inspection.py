"""Listening to a running system for what keeps the nodes from working."""

import time
from collections.abc import Iterator
from typing import Any

import rclpy
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.clouds import LIVOX_ADVICE
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF, TF_STATIC, TF_TYPE
from lidar_detection_py.ros.conversion import interface
from lidar_detection_py.ros.node import DIAGNOSTICS, qos


def inspect(seconds: float) -> list[str]:
    """Return the problems: those that the graph shows, and those that the nodes report."""
    rclpy.init()
    node = rclpy.create_node("lidar_detection_doctor")
    statuses: dict[str, Any] = {}
    parents: dict[str, set[str]] = {}

    def on_diagnostics(message: Any) -> None:
        ours = (s for s in message.status if any(v.key == "dropped_frames" for v in s.values))
        statuses.update({status.name: status for status in ours})

    def on_tf(message: Any) -> None:
        for entry in message.transforms:
            parents.setdefault(entry.child_frame_id, set()).add(
                geometry.frame_of(entry.header.frame_id)
            )

    try:
        for topic, kind in DIAGNOSTICS.items():
            node.create_subscription(
                interface(kind.type), topic, on_diagnostics, qos(100, reliable=False)
            )
        for topic in (TF, TF_STATIC):
            node.create_subscription(
                interface(TF_TYPE), topic, on_tf, qos(100, latched=topic == TF_STATIC)
            )
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            rclpy.spin_once(node, timeout_sec=0.1)
        problems = list(_mismatches(node))
    finally:
        node.destroy_node()
        rclpy.try_shutdown()
    if not statuses:
        problems.append("no detector or localizer reports on /diagnostics; check ROS_DOMAIN_ID")
    problems += [
        f"{name}: {status.message}"
        for name, status in sorted(statuses.items())
        if status.level != b"\0"
    ]
    return problems + [
        f"{child} has a second broadcaster: its parents are {' and '.join(sorted(names))}"
        for child, names in sorted(parents.items())
        if len(names) > 1
    ]


def _mismatches(node: Any) -> Iterator[str]:
    for topic, kinds in sorted(node.get_topic_names_and_types()):
        if CLOUD_TYPE in kinds and any(kind.endswith("CustomMsg") for kind in kinds):
            yield f"{topic} carries Livox's CustomMsg: {LIVOX_ADVICE}"
        for reader in node.get_subscriptions_info_by_topic(topic):
            for writer in node.get_publishers_info_by_topic(topic):
                for policy, strong in [
                    ("reliability", ReliabilityPolicy.RELIABLE),
                    ("durability", DurabilityPolicy.TRANSIENT_LOCAL),
                ]:
                    wanted, offered = (getattr(end.qos_profile, policy) for end in (reader, writer))
                    if wanted == strong and offered != strong:
                        yield (
                            f"QoS mismatch on {topic}: {reader.node_name} asks for {wanted.name}, "
                            f"but {writer.node_name} offers {offered.name}"
                        )
