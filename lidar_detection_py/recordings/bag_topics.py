"""Choosing which of a bag's topics feed the pipelines."""

import contextlib
from collections.abc import Iterator

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import (
    CLOUD,
    CLOUD_TYPE,
    IMU,
    IMU_TYPE,
    TENSORS,
    TF,
    TF_STATIC,
)
from lidar_detection_py.recordings import bags
from lidar_detection_py.recordings.recording import Record, Recording


def recording_of(bag: bags.Bag, asked: dict[str, str]) -> Recording:
    offered: dict[str, list[str]] = {CLOUD: [], TENSORS: [], IMU: []}
    roles, frames = {}, {}
    for topic, (kind, count) in sorted(bag.topics.items()):
        if kind == CLOUD_TYPE and (entry := next(bag.entries([topic]), None)):
            first = entry.message()
            is_head = any(field.name.startswith("heatmap") for field in first.fields)
            offered[TENSORS if is_head else CLOUD].append(topic)
            frames[topic] = geometry.frame_of(first.header.frame_id)
        elif count and kind == IMU_TYPE:
            offered[IMU].append(topic)
        elif count and kind.lower().endswith("/tfmessage"):
            roles[topic] = TF_STATIC if topic.endswith("static") else TF

    for role, option in [(CLOUD, "cloud"), (TENSORS, "tensor"), (IMU, "IMU")]:
        choices = [t for t in offered[role] if t.lstrip("/") == asked[role].lstrip("/")]
        choices = choices if asked[role] or role == IMU else offered[role]
        if len(choices) > 1 or (asked[role] and not choices):
            raise InputError(
                f"name the {option} topic; the bag has: {', '.join(offered[role]) or 'none'}"
            )
        roles |= dict.fromkeys(choices, role)
    if not frames:
        is_livox = any(kind.endswith("CustomMsg") for kind, _ in bag.topics.values())
        advice = (
            f"record it again and {clouds.LIVOX_ADVICE}"
            if is_livox
            else f"it has {', '.join(bag.topics) or 'no topic'}"
        )
        raise InputError(f"the bag has no PointCloud2; {advice}")

    def records() -> Iterator[Record]:
        static = [topic for topic, role in roles.items() if role == TF_STATIC]
        with contextlib.suppress(bags.TruncatedError):  # the second pass meets it again
            for entry in bag.entries(static):
                yield Record(entry.time, TF_STATIC, entry.message)
        for entry in bag.entries(roles.keys() - static):
            yield Record(entry.time, roles[entry.topic], entry.message)

    counts = {role: bag.topics[topic][1] for topic, role in roles.items()}
    return Recording(records, counts, next((frames[t] for t in roles if roles[t] == CLOUD), ""))
