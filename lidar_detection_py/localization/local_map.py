"""The rolling map of the last scans, which lidar odometry aligns with."""

import collections
import functools
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.maps.layout import FINE_SHAPING
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap
from lidar_detection_py.localization.ndt.scan import PreparedScan

KEYFRAMES = 20
KEYFRAME_GAP = 0.05  # radians by which the view must change, as a turn or as parallax
_OFFSET = 0.2617  # cells: keeps the sensor's own plane away from voxel edges

# A few rings that cut across a corner look like a surface that faces along the corridor, and move
# with the sensor. Odometry would take that for standing still, so sparse voxels must be planes.
_SHAPING = FINE_SHAPING.copy()
_SHAPING["fewest_points"] = 4
_SHAPING["fewest_in_clutter"] = 12


@dataclass(frozen=True, eq=False)
class Keyframe:
    scan: PreparedScan
    T_local_sensor: np.ndarray

    @functools.cached_property
    def points(self) -> np.ndarray:
        """Deskewed, in the local frame."""
        return transforms.apply(self.T_local_sensor, self.scan.deskewed()).astype(np.float32)


class LocalMap:
    """Scans from the latest distinct viewpoints. They are voxelised only when that is asked for.

    Args:
        voxelise: Makes the voxels.
        gap: The change of view between two keyframes, once there are a few.
    """

    def __init__(self, voxelise: Voxeliser, gap: float = KEYFRAME_GAP) -> None:
        self.keyframes: collections.deque[Keyframe] = collections.deque(maxlen=KEYFRAMES)
        self._gap = gap
        self._voxelise = voxelise
        self._voxels: VoxelMap | None = None

    def novelty(self, T_local_sensor: np.ndarray, reach: float) -> tuple[float, float]:
        """Return the metres and radians from the last keyframe, or zeros if the view is not new.

        `reach` is how far away the scan's points typically are.
        """
        metres, radians = transforms.separation(T_local_sensor, self.keyframes[-1].T_local_sensor)
        gap = min(self._gap, KEYFRAME_GAP * len(self.keyframes))  # one scan alone is sparse
        return (metres, radians) if metres / reach + radians >= gap else (0.0, 0.0)

    def add(self, scan: PreparedScan, T_local_sensor: np.ndarray, reach: float) -> None:
        """Keep a scan if its view is new."""
        if not self.keyframes or any(self.novelty(T_local_sensor, reach)):
            self.keyframes.append(Keyframe(scan, T_local_sensor))
            self._voxels = None

    def rescale(self, voxelise: Voxeliser) -> None:
        """Keep the scans, and make voxels of another size from them."""
        self._voxelise = voxelise
        self._voxels = None

    def points(self) -> np.ndarray:
        return np.concatenate([keyframe.points for keyframe in self.keyframes])

    def voxels(self) -> VoxelMap:
        if self._voxels is None:
            origin = self.keyframes[-1].T_local_sensor[:3, 3] - _OFFSET * self._voxelise.resolution
            self._voxels, _ = self._voxelise.build(self.points(), origin, _SHAPING)
        return self._voxels
