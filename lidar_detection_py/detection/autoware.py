"""Reading the parameter files of Autoware's lidar_centerpoint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
_BINNED_THRESHOLDS = (
    "post_process_params.detection_score_thresholds",
    "model_params.detection_score_thresholds",
)
_MATRICES = ("allow_remapping_by_area_matrix", "min_area_matrix", "max_area_matrix")


def autoware_label(class_name: str) -> int:
    """Return the index in LABELS of a class, or that of UNKNOWN."""
    name = _SYNONYMS.get(class_name.upper(), class_name.upper())
    return LABELS.index(name) if name in LABELS else 0


def read_autoware_settings(*paths: str | os.PathLike[str], pillars: bool = False) -> dict[str, Any]:
    """Translate Autoware's parameter files into this package's settings.

    Args:
        paths: The files, of which later ones win. A folder stands for its ml_package.param.yaml.
        pillars: Whether to read the settings that only DetectorConfig has.

    Returns:
        Arguments for DecoderConfig, or with `pillars` for DetectorConfig.
    """
    known = _SETTINGS | _PILLAR_SETTINGS if pillars else _SETTINGS
    settings: dict[str, Any] = {}
    # Binned thresholds go by class name, and the names may come from another file.
    thresholds: dict[str, object] = {}
    for path in map(Path, paths):
        file = path / PACKAGE_FILE if path.is_dir() else path
        theirs = read_parameters(file)
        found = {ours: theirs[key] for key, ours in known.items() if key in theirs}
        if "score_threshold" in found:  # it replaces an earlier file's bins
            found["distance_bins"] = ()
        for group in _BINNED_THRESHOLDS:
            if f"{group}.distance_bin_upper_limits" in theirs:
                found["distance_bins"] = theirs[f"{group}.distance_bin_upper_limits"]
                thresholds = _under(theirs, f"{group}.min_confidence_scores.")
        if _MATRICES[0] in theirs:
            found["class_remapper"] = file
        elif remapper := str(theirs.get("class_remapper_param_path", "")):
            found["class_remapper"] = file.parent / remapper.removeprefix("$(var model_path)/")
        if not found:
            raise InputError(f"{file} holds none of lidar_centerpoint's decoding parameters")
        settings |= found
    if settings.get("distance_bins"):
        names = settings.get("class_names", DecoderConfig.class_names)
        if missing := [name for name in names if name not in thresholds]:
            raise InputError(f"min_confidence_scores has no entry for {missing[0]}")
        settings["score_threshold"] = [thresholds[name] for name in names]
    return settings


def _under(parameters: Mapping[str, object], prefix: str) -> dict[str, object]:
    return {
        name.removeprefix(prefix): value
        for name, value in parameters.items()
        if name.startswith(prefix)
    }


class _Rule(NamedTuple):
    old_label: int
    new_label: int
    smallest_area: np.float32
    largest_area: np.float32


class AreaRemapper:
    """Relabels objects by the area of their footprint, such as a huge car as a truck.

    Args:
        path: Autoware's file, whose matrices have a row for each old and a column for each new
            entry of LABELS.
        class_names: The head's. The attribute of that name adds those that only remapping gives.
    """

    def __init__(self, path: str, class_names: tuple[str, ...]) -> None:
        parameters = read_parameters(path)
        try:
            matrices = np.array([parameters[name] for name in _MATRICES], np.float64)
            allowed, smallest, largest = matrices.reshape(3, len(LABELS), len(LABELS))
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} must hold {', '.join(_MATRICES)}, of 64 numbers each"
            ) from None
        smallest = np.where(np.isfinite(smallest), smallest, np.inf)
        largest = np.where(np.isfinite(largest), largest, np.inf)

        names = list(class_names)
        autoware_labels = [autoware_label(name) for name in names]
        self._rules: list[_Rule] = []
        for old_label in range(len(class_names)):
            row = autoware_labels[old_label]
            for column in np.flatnonzero(allowed[row]).tolist():
                if column not in autoware_labels:
                    names.append(LABELS[column])
                    autoware_labels.append(column)
                new_label = autoware_labels.index(column)
                areas = np.float32(smallest[row, column]), np.float32(largest[row, column])
                self._rules.append(_Rule(old_label, new_label, *areas))
        self.class_names = tuple(names)

    def relabel(self, labels: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Return the new labels of objects with these footprints, in square metres."""
        result = labels.copy()
        for rule in reversed(self._rules):  # so that the first one wins
            fits = (areas >= rule.smallest_area) & (areas <= rule.largest_area)
            result[fits & (labels == rule.old_label)] = rule.new_label
        return result
