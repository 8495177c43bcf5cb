"""The error of a pose that comes from not knowing just when each point was taken."""

import collections
import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.linalg import congruent, zeros
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.motion import twist_of_part
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.untimed_skew import UntimedSkew

_UNKNOWN_TWIST = np.array([2, 2, 0.5, 0.2, 0.2, 0.4])  # its error, before two poses have given it
_ONE_SWEEP = 0.15  # seconds: a longer scan was joined from several
_UNSHARED = np.outer(*2 * [np.repeat([0.15, 0.5], 3)])  # of the standard deviations
_SPILL = 0.1  # of one axis' variance that a bent scan passes on to the others


class TimingError:
    """Gives each pose's covariance from timing."""

    def __init__(self, matcher: Matcher) -> None:
        self._last = np.zeros((6, 6))
        self._matcher = matcher
        self._skew = UntimedSkew()
        self._twists: collections.deque[np.ndarray] = collections.deque(maxlen=8)

    @property
    def slack(self) -> np.ndarray:
        """The covariance by which timing may part the map's fit from odometry's.

        Both are made from the same scan, so they share most of its error.
        """
        return self._last * _UNSHARED

    def of(
        self,
        voxel_map: VoxelMap | None,
        scan: MountedScan,
        fit: Fit | None,
        T_map_base: np.ndarray,
        twist: np.ndarray | None,
        in_sweep: np.ndarray,
    ) -> np.ndarray:
        """Take the base's twist as measured between poses, and as the scan was deskewed with."""
        prepared = scan.prepared
        if twist is None:
            motion = _UNKNOWN_TWIST * (abs(prepared.time) or self._skew.half_sweep)
        elif not prepared.duration:
            # The pose is that of mid-sweep, and the stamp may be at either end.
            if fit and voxel_map:
                self._look_for_skew(voxel_map, scan, fit, twist)
            motion = twist * self._skew.half_sweep
        else:
            # Going from mid-sweep to the stamp takes a twist that is only known this well.
            motion = (twist - in_sweep) * prepared.time
            if prepared.duration > _ONE_SWEEP:  # the joined scans were given one twist
                self._twists.append(twist)
                motion = np.abs(motion) + np.ptp(self._twists, axis=0) * prepared.duration / 2
        self._last = _covariance(T_map_base, motion)
        return self._last

    def _look_for_skew(
        self, voxel_map: VoxelMap, scan: MountedScan, fit: Fit, twist: np.ndarray
    ) -> None:
        velocity, spin = twist.reshape(2, 3).tolist()
        if self._skew.wants_a_look(math.hypot(*velocity) + math.hypot(*spin) * fit.reach):
            matches = self._matcher.matches(voxel_map, scan.prepared, fit)
            sensor_twist = twist_of_part(twist, scan.T_base_sensor)
            self._skew.look(matches, fit, sensor_twist, voxel_map.resolution)


@jit(short_loops=True)
def _covariance(T_map_base: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Return the covariance of a pose that may be off by about this motion in the base frame."""
    variances = zeros(6, 6)
    to_map = zeros(6, 6)
    for first in (0, 3):
        for a in range(3):
            for b in range(3):
                share = 1.0 if a == b else _SPILL
                variances[first + a, first + a] += share * motion[first + b] * motion[first + b]
                to_map[first + a, first + b] = T_map_base[a, b]
    return congruent(to_map, variances)
