"""Reading a model's parameter file, and the others of Autoware's lidar_centerpoint."""

import difflib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection.classes import LABELS, autoware_label
from lidar_detection_py.detection.config import FROM_CENTRE, FROM_MEAN, POSITION, DetectorConfig
from lidar_detection_py.detection.decode.config import DecoderConfig
from lidar_detection_py.detection.folders import REMAPPER_FILE, find_files

# Releases have moved the parameters between these groups. A later one wins.
_GROUPS = ("densification_params.", "post_process_params.", "model_params.")
# Those that we name otherwise. A file may also hold any of our settings under its own name.
_RENAMED = {
    "circle_nms_dist_threshold": "circle_nms_distance",
    "yaw_norm_threshold": "yaw_norm_thresholds",
    "score_thresholds": "score_threshold",
    "encoder_in_feature_size": "point_features",
    "max_voxel_size": "max_pillars",
    "max_point_in_voxel_size": "points_per_pillar",
    "num_past_frames": "past_sweeps",
    "world_frame_id": "world_frame",
    "densification_num_past_frames": "past_sweeps",
    "densification_world_frame_id": "world_frame",
    "trt_precision": "precision",
}
_BINS = "detection_score_thresholds.distance_bin_upper_limits"
_BINNED_SCORES = "detection_score_thresholds.min_confidence_scores."
_EARLIER_SPELLINGS = {
    "score_thresholds.upper_bounds": _BINS,
    "score_thresholds.thresholds.": _BINNED_SCORES,
}
_MATRICES = ("allow_remapping_by_area_matrix", "min_area_matrix", "max_area_matrix")
# The starts of the names that are read elsewhere, or that mean nothing here.
_OTHERS = (
    *(_BINS, _BINNED_SCORES, *_MATRICES, "class_remapper_param_path", "point_feature_size"),
    *("encoder_onnx_path", "head_onnx_path", "encoder_engine_path", "head_engine_path"),
    *("version", "has_variance", "iou_nms_search_distance_2d", "iou_nms_target_class_names"),
    *("build_only", "diagnostics.", "logger_name", "encoder_out_feature_size"),
)
_log = logging.getLogger(__name__)


def read_autoware_settings(*paths: str | os.PathLike[str], pillars: bool = False) -> dict[str, Any]:
    """Translate Autoware's parameter files into this package's settings.

    Args:
        paths: The files, of which later ones win. A model's folder stands for its own.
        pillars: Whether to read the settings that only DetectorConfig has.

    Returns:
        Arguments for DecoderConfig, or with `pillars` for DetectorConfig.

    Raises:
        InputError: A file has no such parameter, or a misspelt one. Other unknown keys are logged.
    """
    settings: dict[str, Any] = {}
    # Binned thresholds go by class name, and the names may come from another file.
    thresholds: dict[str, object] | None = None
    for path in map(Path, paths):
        file = find_files(path).parameters if path.is_dir() else path
        theirs = _respelt(_ungrouped(read_parameters(file)))
        found = _translated(theirs, file)
        if "score_threshold" in found:  # it replaces an earlier file's bins
            found.setdefault("distance_bins", ())
            thresholds = None
        if _BINS in theirs:
            found["distance_bins"] = theirs[_BINS]
            thresholds = _under(theirs, _BINNED_SCORES)
        # Some releases' centerpoint_common.param.yaml holds only keys that mean nothing here.
        if not found and not any(key.startswith(_OTHERS) for key in theirs):
            raise InputError(f"{file} holds none of lidar_centerpoint's decoding parameters")
        settings |= found
    if thresholds is not None:
        names = settings.get("class_names", DecoderConfig.class_names)
        if missing := [name for name in names if name not in thresholds]:
            raise InputError(f"min_confidence_scores has no entry for {missing[0]}")
        settings["score_threshold"] = [thresholds[name] for name in names]
    known = (DetectorConfig if pillars else DecoderConfig).about()
    return {name: value for name, value in settings.items() if name in known}


def _ungrouped(parameters: Mapping[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in parameters.items() if not name.startswith(_GROUPS)}
    for group in _GROUPS:
        flat |= _under(parameters, group)
    return flat


def _respelt(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters under the names that the latest release gives them."""
    for earlier, latest in _EARLIER_SPELLINGS.items():
        parameters = {name.replace(earlier, latest): value for name, value in parameters.items()}
    return dict(parameters)


def _translated(theirs: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """Return the settings in one file, but for the binned thresholds."""
    ours = DetectorConfig.about()
    found = {name: theirs[name] for name in ours if name in theirs}
    found |= {name: theirs[key] for key, name in _RENAMED.items() if key in theirs}
    if "point_features" in theirs:  # names say more than Autoware's count
        found["point_features"] = theirs["point_features"]
    if theirs.get("point_feature_size") == 5 and found.get("point_features") == 10:
        found["point_features"] = (*POSITION, "intensity", "time_lag", *FROM_MEAN, *FROM_CENTRE[:2])

    listed = theirs.get("class_remapper_param_path") or theirs.get("class_remapper")
    if _MATRICES[0] in theirs:
        found["class_remapper"] = file
    elif listed:
        found["class_remapper"] = file.parent / str(listed).removeprefix("$(var model_path)/")
    elif "_ml_package" in file.name and file.with_name(REMAPPER_FILE).is_file():
        found["class_remapper"] = file.with_name(REMAPPER_FILE)  # as those releases' launch does

    known = [*ours, *_RENAMED]
    unknown = [key for key in theirs if key not in known and not key.startswith(_OTHERS)]
    for key in unknown:
        if nearest := difflib.get_close_matches(key, known, n=1, cutoff=0.88):
            raise InputError(f"{file} has the unknown key {key!r}; the nearest is {nearest[0]!r}")
    if unknown and len(unknown) < len(theirs):  # or else the whole file is refused
        _log.warning("These keys of %s are unknown, and not used: %s", file, ", ".join(unknown))
    return found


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
