"""The file that carries the last good pose over to the next start."""

from pathlib import Path

import numpy as np
import yaml

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import written_whole
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.pipelines.health import Health

FORMAT = 1


class PoseFile:
    """The setting `pose_file`, which may be empty. One thread may remember while another saves."""

    def __init__(self, path: str, health: Health) -> None:
        self._path = Path(path).expanduser() if path else None
        self._health = health
        self._latest: np.ndarray | None = None
        self._saved: np.ndarray | None = None

    def load(self) -> np.ndarray | None:
        """Return the saved T_map_base, or None if there is none yet.

        Raises:
            InputError: The file holds something else, which `save` would destroy.
        """
        if self._path and self._path.exists() and self._path.stat().st_size:
            return load_pose(self._path)
        return None

    def remember(self, T_map_base: np.ndarray) -> None:
        self._latest = T_map_base

    def save(self) -> None:
        """Write the pose last remembered, unless it is there already. A failure is a warning."""
        T_map_base = self._latest
        if self._path is None or T_map_base is None or T_map_base is self._saved:
            return
        try:
            save_pose(self._path, T_map_base)
        except OSError as error:
            self._health.note("pose_file", f"cannot save the pose: {error}")
        else:
            self._health.clear("pose_file")
            self._saved = T_map_base


def load_pose(path: Path) -> np.ndarray:
    """Return the T_map_base that `save_pose` wrote."""
    content = read_yaml(path)
    if content.get("format") != FORMAT:
        raise InputError(f"{path} is no saved pose of format {FORMAT}")
    try:
        position = np.array(content["position"], float).reshape(3)
        orientation = np.array(content["orientation"], float).reshape(4)
        return transforms.checked(
            transforms.from_position_quaternion(position, orientation), "the pose"
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path} must hold a position and an orientation") from None


def save_pose(path: Path, T_map_base: np.ndarray) -> None:
    """Replace the file in one step, so that a power cut leaves the old pose or the new."""
    content = {
        "format": FORMAT,
        "position": T_map_base[:3, 3].tolist(),
        "orientation": transforms.quaternion_of(T_map_base).tolist(),
    }
    with written_whole(path) as draft:
        draft.write_text(yaml.safe_dump(content, default_flow_style=None, sort_keys=False))
