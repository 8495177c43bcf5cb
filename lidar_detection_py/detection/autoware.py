"""Reading the parameter files of Autoware's lidar_centerpoint."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection.config import DecoderConfig

PACKAGE_FILE = "ml_package.param.yaml"

# The values of autoware_perception_msgs/ObjectClassification.
LABELS = ("UNKNOWN", "CAR", "TRUCK", "BUS", "TRAILER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN")
_SYNONYMS = {"MOTORBIKE": "MOTORCYCLE"}

# Older spellings come first, so that newer ones win.
_SETTINGS = {
    "model_params.class_names": "class_names",
    "model_params.point_cloud_range": "point_cloud_range",
    "model_params.voxel_size": "voxel_size",
    "model_params.downsample_factor": "downsample_factor",
    "model_params.has_twist": "has_twist",
    "post_process_params.circle_nms_dist_threshold": "circle_nms_distance",
    "post_process_params.iou_nms_threshold": "iou_nms_threshold",
    "post_process_params.yaw_norm_thresholds": "yaw_norm_thresholds",
    "model_params.yaw_norm_thresholds": "yaw_norm_thresholds",
    "post_process_params.score_threshold": "score_threshold",
    "post_process_params.score_thresholds": "score_threshold",
}
_PILLAR_SETTINGS = {
    "model_params.encoder_in_feature_size": "point_features",
    "model_params.max_voxel_size": "max_pillars",
    "densification_params.num_past_frames": "past_sweeps",
    "cloud_capacity": "cloud_capacity",
    "trt_precision": "precision",
}
_BINNED = (
    "post_process_params.detection_score_thresholds",
    "model_params.detection_score_thresholds",
)
_MATRICES = ("allow_remapping_by_area_matrix", "min_area_matrix", "max_area_matrix")


def autoware_label(class_name: str) -> int:
    name = _SYNONYMS.get(class_name.upper(), class_name.upper())
    return LABELS.index(name) if name in LABELS else 0


def read_autoware_settings(*paths: str | os.PathLike[str], pillars: bool = False) -> dict[str, Any]:
    """Return arguments for DecoderConfig, or with `pillars` for DetectorConfig. Later files win.

    A folder stands for the ml_package.param.yaml in it.
    """
    known = _SETTINGS | _PILLAR_SETTINGS if pillars else _SETTINGS
    settings: dict[str, Any] = {}
    by_class: dict[str, Any] = {}
    for path in map(Path, paths):
        file = path / PACKAGE_FILE if path.is_dir() else path
        theirs = read_parameters(file)
        found = {ours: theirs[key] for key, ours in known.items() if key in theirs}
        if "score_threshold" in found:
            by_class, found["distance_bins"] = {}, ()
        for group in _BINNED:
            if f"{group}.distance_bin_upper_limits" in theirs:
                found["distance_bins"] = theirs[f"{group}.distance_bin_upper_limits"]
                prefix = f"{group}.min_confidence_scores."
                by_class = {
                    k.removeprefix(prefix): v for k, v in theirs.items() if k.startswith(prefix)
                }
        if _MATRICES[0] in theirs:
            found["class_remapper"] = file
        elif remapper := str(theirs.get("class_remapper_param_path", "")):
            found["class_remapper"] = file.parent / remapper.removeprefix("$(var model_path)/")
        if not found:
            raise InputError(f"{file} holds none of lidar_centerpoint's decoding parameters")
        settings |= found
    if settings.get("distance_bins"):
        names = settings.get("class_names", DecoderConfig.class_names)
        if missing := [name for name in names if name not in by_class]:
            raise InputError(f"min_confidence_scores has no entry for {missing[0]}")
        settings["score_threshold"] = [by_class[name] for name in names]
    return settings


class AreaRemapper:
    """Relabels objects by the area of their footprint, such as a huge car as a truck."""

    def __init__(self, path: str, class_names: tuple[str, ...]) -> None:
        parameters = read_parameters(path)
        try:
            matrices = np.array([parameters[name] for name in _MATRICES], np.float64)
            allowed, smallest, largest = matrices.reshape(3, len(LABELS), len(LABELS))
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} must hold {', '.join(_MATRICES)}, of 64 numbers each"
            ) from None
        smallest, largest = (np.where(np.isfinite(m), m, np.inf) for m in (smallest, largest))
        names, labels = list(class_names), [autoware_label(name) for name in class_names]
        self._rules = []
        for old, row in enumerate(labels[:]):
            for column in np.flatnonzero(allowed[row]).tolist():
                if column not in labels:
                    names.append(LABELS[column])
                    labels.append(column)
                bounds = np.float32(smallest[row, column]), np.float32(largest[row, column])
                self._rules.append((old, labels.index(column), *bounds))
        self.class_names = tuple(names)  # the head's, then those that only remapping gives

    def relabel(self, labels: np.ndarray, areas: np.ndarray) -> np.ndarray:
        result = labels.copy()
        for old, new, smallest, largest in reversed(self._rules):  # so that the first one wins
            result[(labels == old) & (areas >= smallest) & (areas <= largest)] = new
        return result
