"""Choosing which of a bag's topics feed the pipelines' inputs."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE, TENSORS, TF, TF_STATIC, Delivery
from lidar_detection_py.recordings.bag_files import Channel, Entry
from lidar_detection_py.recordings.bag_tf import ROOT, TfChoice, links_in
from lidar_detection_py.recordings.bags import Bag, deserialize, standard_type
from lidar_detection_py.recordings.recording import Record, Recording
from lidar_detection_py.recordings.topic_options import (
    NEAREST_TOPIC,
    NO_TOPIC,
    TOPIC_OPTIONS,
    flag_of,
)

_UNNAMED_FRAME = "lidar"
_MOST_SAMPLED = 50  # messages of a topic, in search of one that shows what the topic carries


class _CloudTopic(NamedTuple):
    role: str  # CLOUD or TENSORS, which share a message type
    frame: str


def recording_of(bag: Bag, asked: Mapping[str, str], tf_namespace: str | None) -> Recording:
    """Return the messages of a bag that the pipelines read.

    Args:
        bag: The open bag.
        asked: The topics that the user named, by the keys of `TOPIC_OPTIONS`.
        tf_namespace: Whose TF to read. Empty: that of the cloud's robot. None: no TF.

    Raises:
        InputError: The bag has no cloud, lacks a named topic, or leaves the choice open.
    """
    clouds = _cloud_topics(bag)
    roles: dict[Channel, str] = {}
    for option, entry in TOPIC_OPTIONS.items():
        name = asked.get(option, "")
        if entry.delivery is Delivery.FRAME:
            offered = [channel for channel, cloud in clouds.items() if cloud.role == entry.topic]
        else:
            offered = _channels_of_type(bag, entry.type) if name else []
        if name == NEAREST_TOPIC:
            name = _nearest_topic(offered, _channel_with(CLOUD, roles))
        for channel in _chosen(option, name, offered):
            if roles.setdefault(channel, entry.topic) != entry.topic:
                raise InputError(f"{channel.topic} can feed only one input")
    main = _channel_with(CLOUD, roles) or _channel_with(TENSORS, roles)
    if main is None:
        topics = ", ".join(sorted(channel.topic for channel in bag.counts)) or "no message"
        raise InputError("; ".join([f"the bag has no point cloud; it has {topics}", *bag.problems]))

    namespace = ROOT
    if tf_namespace is not None:
        tf = TfChoice(bag, [c.topic for c, cloud in clouds.items() if cloud.role == CLOUD])
        if tf_namespace:
            namespace, tf_roles = tf.named(tf_namespace)
        else:
            namespace, tf_roles = tf.of_cloud(main.topic, clouds[main].frame)
        roles |= tf_roles
    roles = _well_known_topics(bag, asked, namespace) | roles
    return _recording(bag, roles, clouds[main].frame if roles[main] == CLOUD else "")


def _channels_of_type(bag: Bag, kind: str) -> list[Channel]:
    return [channel for channel in sorted(bag.counts) if standard_type(channel.kind) == kind]


def _channel_with(role: str, roles: Mapping[Channel, str]) -> Channel | None:
    return next((channel for channel in roles if roles[channel] == role), None)


def _cloud_topics(bag: Bag) -> dict[Channel, _CloudTopic]:
    """Tell clouds from tensors, by each topic's first message that is neither broken nor blank."""
    topics = {}
    for channel in _channels_of_type(bag, CLOUD_TYPE):
        topics[channel] = _CloudTopic(CLOUD, "")
        for message in itertools.islice(bag.sound_messages([channel]), _MOST_SAMPLED):
            is_head = any(field.name.startswith("heatmap") for field in message.fields)
            frame = geometry.frame_of(message.header.frame_id)
            topics[channel] = _CloudTopic(TENSORS if is_head else CLOUD, frame)
            if message.fields and frame:
                break
    return topics


def _nearest_topic(offered: list[Channel], cloud: Channel | None) -> str:
    """Return the topic whose name is most like the cloud's: /ouster/imu for /ouster/points."""
    topics = [channel.topic for channel in offered]
    words = set(cloud.topic.split("/") if cloud else ())
    return max(topics, key=lambda topic: len(words & set(topic.split("/"))), default=NO_TOPIC)


def _chosen(option: str, name: str, offered: list[Channel]) -> list[Channel]:
    """Return the channels of the named topic or, with no name, of the only topic on offer."""
    if name == NO_TOPIC:
        return []
    topics = sorted({channel.topic for channel in offered})
    if not name and len(topics) <= 1:
        return offered
    named = [channel for channel in offered if channel.topic == "/" + name.lstrip("/")]
    if not named:
        raise InputError(
            f"name the {option.replace('_', ' ')} with {flag_of(option)}; "
            f"the bag has: {', '.join(topics) or 'none'}"
        )
    return named


def _well_known_topics(
    bag: Bag, asked: Mapping[str, str], namespace: PurePosixPath
) -> dict[Channel, str]:
    """Return the inputs that a node reads without remapping, such as /initialpose."""
    roles = {}
    for option, entry in TOPIC_OPTIONS.items():
        if entry.topic.startswith("/") and not asked.get(option):
            channel = Channel(str(namespace / entry.topic.lstrip("/")), entry.type)
            if channel in bag.counts:
                roles[channel] = entry.topic
    return roles


def _recording(bag: Bag, roles: Mapping[Channel, str], cloud_frame: str) -> Recording:
    static = {channel for channel, role in roles.items() if role == TF_STATIC}
    moving = {channel for channel, role in roles.items() if role == TF}
    # Scripts that convert scans often leave the frame blank. Without TF, any name will do.
    needs_frame = not (cloud_frame or static or moving) and CLOUD in roles.values()
    if needs_frame:
        cloud_frame = _UNNAMED_FRAME

    def read(entry: Entry) -> object:
        message = deserialize(entry)
        if needs_frame and roles[entry.channel] in (CLOUD, TENSORS):
            message.header.frame_id = message.header.frame_id or _UNNAMED_FRAME
        return message

    def records() -> Iterator[Record]:
        # Static transforms hold from the start, however late the recorder got them.
        entries = itertools.chain(bag.sound_entries(static), bag.entries(roles.keys() - static))
        for entry in entries:
            yield Record(entry.time, roles[entry.channel], functools.partial(read, entry))

    def tf_links() -> Iterator[tuple[str, str]]:
        yield from links_in(bag, static)
        yield from links_in(bag, moving)

    counts: collections.Counter[str] = collections.Counter()
    for channel, role in roles.items():
        counts[role] += bag.counts[channel]
    is_plain = not bag.problems and all(c.kind == standard_type(c.kind) for c in roles)
    plain_topics = {channel.topic: role for channel, role in roles.items()} if is_plain else {}
    return Recording(
        records, dict(counts), cloud_frame, tf_links=tf_links, plain_topics=plain_topics
    )
