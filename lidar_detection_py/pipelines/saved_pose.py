"""The file that carries the last good pose over to the next start."""

import os
from pathlib import Path

import numpy as np
import yaml

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml

FORMAT = 1


def load_pose(path: Path) -> np.ndarray:
    content = read_yaml(path)
    if content.get("format") != FORMAT:
        raise InputError(f"{path} is no saved pose of format {FORMAT}")
    try:
        numbers = np.array([*content["position"], *content["orientation"]], float).reshape(7)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} must hold a position and an orientation") from None
    return transforms.checked(
        transforms.from_position_quaternion(numbers[:3], numbers[3:]), str(path)
    )


def save_pose(path: Path, T_map_base: np.ndarray) -> None:
    """Replace the file in one step, so that a power cut leaves the old pose or the new."""
    content = {
        "format": FORMAT,
        "position": T_map_base[:3, 3].tolist(),
        "orientation": transforms.quaternion_of(T_map_base).tolist(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    with draft.open("w") as file:
        yaml.safe_dump(content, file, default_flow_style=None, sort_keys=False)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
