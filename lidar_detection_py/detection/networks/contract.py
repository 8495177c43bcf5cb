"""What the detector asks of a model's networks."""

from collections.abc import Callable

from lidar_detection_py.compute.device import Array
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import Tensors
from lidar_detection_py.detection.pillars import Pillars


class Network:
    """An encoder, the scatter and a head.

    Attributes:
        provider: "cuDNN", or the execution provider of ONNX Runtime that runs the head.
    """

    provider: str

    def __call__(self, pillars: Pillars) -> dict[str, Array]:
        """Return the head's tensors by name. The next call overwrites them."""
        raise NotImplementedError

    def detect(self, pillars: Pillars, decoder: BoxDecoder) -> Detections:
        """Return what the decoder makes of a call's tensors. A GPU may still be making the pillars.

        A network may leave out whatever the decoder would not read.
        """
        return run_and_decode(self, pillars, decoder)


def run_and_decode(
    network: Callable[[Pillars], Tensors], pillars: Pillars, decoder: BoxDecoder
) -> Detections:
    """As `Network.detect`, for any function from pillars to tensors."""
    pillars.wait()  # the network may have a stream of its own
    return decoder.decode(network(pillars))
