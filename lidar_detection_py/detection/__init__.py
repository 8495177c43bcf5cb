"""From points, or from the outputs of a CenterPoint head, to objects."""

from lidar_detection_py.detection.autoware import read_autoware_settings
from lidar_detection_py.detection.config import BodyConfig, DetectorConfig
from lidar_detection_py.detection.decode.config import DecoderConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.decode.heads import SparseTensors, sparsify
from lidar_detection_py.detection.detector import Detector
from lidar_detection_py.detection.obstacles.config import ObstacleConfig
from lidar_detection_py.detection.obstacles.detector import ObstacleDetector, Obstacles
from lidar_detection_py.detection.pillars import Pillarizer, Pillars

__all__ = [
    "BodyConfig",
    "BoxDecoder",
    "DecoderConfig",
    "Detections",
    "Detector",
    "DetectorConfig",
    "ObstacleConfig",
    "ObstacleDetector",
    "Obstacles",
    "Pillarizer",
    "Pillars",
    "SparseTensors",
    "read_autoware_settings",
    "sparsify",
]
