"""Choosing how a model's networks run."""

import logging
from typing import TYPE_CHECKING

from lidar_detection_py.compute.device import backend_of
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.folders import ModelFiles
from lidar_detection_py.detection.networks.contract import Network
from lidar_detection_py.detection.networks.onnx import CPU, OnnxNetwork
from lidar_detection_py.detection.networks.runtime import onnx_runtime

if TYPE_CHECKING:
    from lidar_detection_py.detection.networks.graphs import Graph

_log = logging.getLogger(__name__)


def load_network(files: ModelFiles, config: DetectorConfig, device: str) -> Network:
    """Return a model's networks on "cuda" or "cpu". Refuses those that do not fit the settings.

    On the GPU they run fused where they can. Otherwise ONNX Runtime runs them, with a warning.
    """
    onnx_runtime()  # the modules below need its packages
    from lidar_detection_py.compute.cudnn import CudnnError

    encoder, head = _read_graphs(files, config)
    if device == "cpu":
        return OnnxNetwork(encoder, head, config, device)

    from lidar_detection_py.detection.networks.fused.model import Model
    from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError

    try:
        model = Model.trace(encoder, head, config)
        return backend_of(f"{__package__}.fused", device).load(model, config)
    except UnknownGraphError as error:
        reason = f"it has {error}"
    except CudnnError as error:
        reason = str(error)
    network = OnnxNetwork(encoder, head, config, device)
    place = "the GPU"
    if network.provider == CPU:
        place = "the CPU (with the extra onnx-gpu, on the GPU)"
    _log.warning("The model runs more slowly, in ONNX Runtime on %s, since %s", place, reason)
    return network


def why_not_fused(files: ModelFiles, config: DetectorConfig) -> str | None:
    """Return what in a model keeps it from running fused, or None. This needs no GPU."""
    from lidar_detection_py.detection.networks.fused.layout import Format
    from lidar_detection_py.detection.networks.fused.model import Model
    from lidar_detection_py.detection.networks.fused.schedule import Schedule
    from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError

    try:
        model = Model.trace(*_read_graphs(files, config), config)
        Schedule(model.canvas, model.branches, Format.FLOAT)
    except UnknownGraphError as error:
        return f"it has {error}"
    return None


def _read_graphs(files: ModelFiles, config: DetectorConfig) -> tuple["Graph", "Graph"]:
    """Return the encoder and the head, in the standard form."""
    from lidar_detection_py.detection.networks.exports import standard_encoder, standard_head
    from lidar_detection_py.detection.networks.graphs import Graph

    encoder = standard_encoder(Graph.read(files.encoder))
    head = standard_head(Graph.read(files.head), tasks=len(config.task_sizes) or 1)
    return encoder, head
