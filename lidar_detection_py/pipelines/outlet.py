"""Where a pipeline's messages go: to a node's publishers, or into a replay's bag."""

from collections.abc import Callable
from typing import Protocol

from lidar_detection_py.messages import Fields


class Outlet(Protocol):
    def wants(self, topic: str) -> bool:
        """Return whether anyone reads the topic. If not, its message need not be built."""

    def send(self, topic: str, message: Fields | bytes) -> None:
        """Publish a message, given by its fields or already serialized as CDR."""

    def send_later(self, topic: str, build: Callable[[], Fields]) -> None:
        """Publish a message that takes long to build. Replay does that on another thread."""
        self.send(topic, build())
