"""Where a pipeline's messages go: to a node's publishers, or into a replay's bag."""

from collections.abc import Callable
from typing import Protocol

from lidar_detection_py.messages import Fields

# It makes a message from values that no longer change, and can be pickled.
Builder = Callable[[], Fields | bytes]


class Outlet(Protocol):
    def wants(self, topic: str) -> bool:
        """Return whether anyone reads the topic. If not, its message need not be built."""

    def send(self, topic: str, message: Fields | bytes) -> None:
        """Publish a message, given by its fields or already serialized as CDR."""

    def send_later(self, topic: str, build: Builder) -> None:
        """Publish a message that takes long to build. Replay does that beside the pipelines."""
        self.send(topic, build())
