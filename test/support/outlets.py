"""Running the pipelines without ROS, with their messages really serialized."""

import collections
import dataclasses

import numpy as np

from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.topics import (
    AUTOWARE_OBJECTS,
    AUTOWARE_TRACKS,
    DETECTOR,
    LOCALIZER,
)
from lidar_detection_py.recordings import types

TOPICS = {**DETECTOR.outputs, **LOCALIZER.outputs}


class Recorder(Outlet):
    def __init__(self, wanted=None):
        self.sent = collections.defaultdict(lambda: collections.deque(maxlen=200))
        self._wanted = (
            TOPICS.keys() - {AUTOWARE_OBJECTS, AUTOWARE_TRACKS} if wanted is None else wanted
        )

    def wants(self, topic):
        return topic in self._wanted

    def send(self, topic, message):
        kind, store = TOPICS[topic].type, types.ros2()
        if not isinstance(message, bytes):
            message = store.serialize_cdr(types.build(kind, message), kind)
        self.sent[topic].append(store.deserialize_cdr(message, kind))
        assert is_finite(self.sent[topic][-1]), topic


def is_finite(value):
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list):
        return all(map(is_finite, value))
    return isinstance(value, str) or np.isfinite(value).all()
