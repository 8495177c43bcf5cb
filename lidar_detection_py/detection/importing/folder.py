"""Writing the folder of an imported model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import written_whole
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.detector import Detector
from lidar_detection_py.detection.folders import ENCODER_FILE, HEAD_FILE, PACKAGE_FILE
from lidar_detection_py.detection.importing.configs import read_config
from lidar_detection_py.detection.importing.frameworks import describe
from lidar_detection_py.detection.importing.networks import read_networks


def import_model(
    config_file: Path, networks: Sequence[Path], out: Path, changes: Mapping[str, object]
) -> tuple[str, DetectorConfig]:
    """Write a model folder, once the model has run. Return the framework's name and the settings.

    Args:
        config_file: The framework's.
        networks: The encoder and the head in any order, or the whole model.
        out: A folder that is new or empty.
        changes: Settings that win over the config's.
    """
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists")
    description = describe(read_config(config_file))
    settings = description.settings | dict(changes)
    config = DetectorConfig().updated(settings)
    encoder, head = read_networks(networks, description, config)

    _, points, features = encoder.shape(encoder.inputs[0])
    names = config.feature_names
    if features not in (None, len(names)):
        raise InputError(
            f"{encoder.path.name} takes {features} features for each point, but the config gives "
            f"{len(names)}: {', '.join(names)}. If the two belong together, name the features "
            "with --set point_features=[...]"
        )
    config = dataclasses.replace(config, points_per_pillar=points or config.points_per_pillar)
    stated = {*settings, "points_per_pillar", "intensity_scale", "tanh_features"}
    parameters = {name: value for name, value in config.as_parameters().items() if name in stated}
    text = yaml.safe_dump(
        {"/**": {"ros__parameters": parameters}},
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
    )
    with written_whole(out.resolve()) as draft:
        draft.mkdir()
        encoder.write(draft / ENCODER_FILE)
        head.write(draft / HEAD_FILE)
        preface = f"# Imported from {description.framework}. false turns a setting off.\n"
        (draft / PACKAGE_FILE).write_text(preface + text, "utf-8")
        Detector.load(draft, "cpu")  # its trial runs refuse networks that do not fit the settings
    return description.framework, config
