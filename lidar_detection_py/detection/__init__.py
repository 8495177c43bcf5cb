"""From the outputs of a CenterPoint head to objects."""

from lidar_detection_py.detection.autoware import read_autoware_settings
from lidar_detection_py.detection.config import DecoderConfig
from lidar_detection_py.detection.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.heads import SparseTensors, sparsify

__all__ = [
    "BoxDecoder",
    "DecoderConfig",
    "Detections",
    "SparseTensors",
    "read_autoware_settings",
    "sparsify",
]
