"""What the detection and localization pipelines have in common."""

import abc

from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.health import Health
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.transform_tree import TransformTree


class Pipeline(abc.ABC):
    """Takes messages through its `on_...` handlers, which `topics.py` lists, and sends results.

    A handler raises InputError for a message that it cannot use, and is then ready for the next.
    Those that are delivered at once may run on one thread while another runs the rest.

    Args:
        frames: The TF tree, which pipelines may share.
        outlet: Where the results go.
    """

    device: str  # "cuda" or "cpu"

    def __init__(self, frames: TransformTree, outlet: Outlet) -> None:
        self.health = Health()
        self._frames = frames
        self._outlet = outlet

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first frame is as fast as the rest."""

    @property
    def has_result(self) -> bool:
        """Whether the last frame that was handled without an error gave consumers a result."""
        return True

    @property
    def is_starting(self) -> bool:
        """Whether the last frame was passed over, for something that is often late at a start."""
        return False

    @abc.abstractmethod
    def publish_debug(self, stamp: int, milliseconds: float) -> None:
        """Send Autoware's debug topics for the frame just handled, which took so long."""

    def on_tf(self, message: TFMessage) -> None:
        self._frames.add_message(message, is_static=False)

    def on_tf_static(self, message: TFMessage) -> None:
        self._frames.add_message(message, is_static=True)

    def _publish_number(self, topic: str, stamp: int, value: float) -> None:
        if self._outlet.wants(topic):
            self._outlet.send(topic, {"stamp": geometry.stamp(stamp), "data": value})
