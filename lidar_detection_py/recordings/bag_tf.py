"""Choosing the TF that belongs to a cloud, in a bag that may hold several robots."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import TF, TF_STATIC, TF_TYPE
from lidar_detection_py.recordings.bag_files import Channel
from lidar_detection_py.recordings.bags import Bag, standard_type

ROOT = PurePosixPath("/")


def namespace_of(topic: str) -> PurePosixPath:
    return PurePosixPath(topic).parent


def links_in(bag: Bag, channels: Collection[Channel]) -> Iterator[tuple[str, str]]:
    """Yield the parent and child frames of each transform on these channels."""
    for message in bag.sound_messages(channels):
        yield from map(geometry.link_of, message.transforms)


class TfChoice:
    """The TF topics of a bag, by namespace.

    Args:
        bag: The open bag.
        cloud_topics: All its cloud topics, which show the namespaces that are robots.
    """

    def __init__(self, bag: Bag, cloud_topics: Collection[str]) -> None:
        self._bag = bag
        self._cloud_topics = cloud_topics
        channels = [c for c in sorted(bag.counts) if standard_type(c.kind) == TF_TYPE]
        # Topics such as /tf_old, or a simulator's true poses, are not part of the TF tree.
        standard = [c for c in channels if c.topic.endswith((TF, TF_STATIC))]
        self._roles: dict[PurePosixPath, dict[Channel, str]] = {}
        for channel in standard or channels:
            role = TF_STATIC if channel.topic.endswith("static") else TF
            self._roles.setdefault(namespace_of(channel.topic), {})[channel] = role

    def named(self, name: str) -> tuple[PurePosixPath, dict[Channel, str]]:
        """Return a namespace that the user named, and the role of each of its TF channels."""
        namespace = ROOT / name
        has_cloud = any(PurePosixPath(t).is_relative_to(namespace) for t in self._cloud_topics)
        if namespace not in self._roles and not has_cloud:
            raise InputError(f"the bag has no TF in {namespace}; it has TF in {self._listed()}")
        return namespace, self._roles.get(namespace, {})

    def of_cloud(self, topic: str, frame: str) -> tuple[PurePosixPath, dict[Channel, str]]:
        """Return the namespace of a cloud's robot, and the role of each of its TF channels.

        Raises:
            InputError: The bag does not show whose TF is the cloud's.
        """
        enclosing = self._enclosing(topic)
        if not enclosing:
            return self._outside(topic, frame)
        own, *outer = enclosing
        has_others = len(enclosing) < len(self._roles)
        if own == ROOT and has_others and not self._knows(ROOT, frame):
            return self._outside(topic, frame)
        roles = dict(self._roles[own])
        for namespace in outer:
            shared = self._shared_by(namespace, has_others)
            # A frame that both place is a sign of two robots.
            if shared and self._children(shared).isdisjoint(self._children(roles)):
                roles |= shared
        return own, roles

    def _enclosing(self, topic: str) -> list[PurePosixPath]:
        """Return the namespaces with TF that a topic is in, innermost first."""
        return [parent for parent in PurePosixPath(topic).parents if parent in self._roles]

    def _has_own_cloud(self, namespace: PurePosixPath) -> bool:
        return any(self._enclosing(topic)[:1] == [namespace] for topic in self._cloud_topics)

    def _shared_by(self, namespace: PurePosixPath, has_others: bool) -> dict[Channel, str]:
        """Return the TF that an inner namespace may use too, as a driver uses its robot's."""
        if self._has_own_cloud(namespace):
            return {}
        roles = self._roles[namespace]
        if has_others:  # motion cannot be that of several robots
            return {channel: role for channel, role in roles.items() if role == TF_STATIC}
        return roles

    def _outside(self, topic: str, frame: str) -> tuple[PurePosixPath, dict[Channel, str]]:
        """Choose for a cloud whose own namespaces have no TF of its frame."""
        candidates = [namespace for namespace in self._roles if self._knows(namespace, frame)]
        if not candidates:
            return ROOT, self._roles.get(ROOT, {})
        namespace = candidates[0]
        is_clear = len(candidates) == 1 and namespace_of(topic) == ROOT
        if is_clear and not self._has_own_cloud(namespace):
            return namespace, self._roles[namespace]
        raise InputError(
            f"the bag has TF in {self._listed()}, and it is unclear which belongs to {topic}; "
            "name one with --tf-namespace, or the cloud's own namespace to use none"
        )

    def _knows(self, namespace: PurePosixPath, frame: str) -> bool:
        return any(frame in link for link in links_in(self._bag, self._roles[namespace]))

    def _children(self, channels: Collection[Channel]) -> set[str]:
        return {child for _, child in links_in(self._bag, channels)}

    def _listed(self) -> str:
        return " and ".join(map(str, self._roles)) or "no namespace"
