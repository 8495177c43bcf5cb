"""Finding a sensor's pose in a point-cloud map."""

from lidar_detection_py.localization.config import LocalizerConfig, NdtConfig
from lidar_detection_py.localization.localizer import Estimate, Localizer
from lidar_detection_py.localization.ndt.aligner import Ndt
from lidar_detection_py.localization.ndt.fit import Fit

__all__ = ["Estimate", "Fit", "Localizer", "LocalizerConfig", "Ndt", "NdtConfig"]
