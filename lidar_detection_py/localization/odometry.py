"""Lidar odometry: the motion from scan to scan, by NDT on a rolling map of the last scans."""

import math

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.localization.config import NdtConfig
from lidar_detection_py.localization.hypotheses import Area
from lidar_detection_py.localization.local_map import KEYFRAME_GAP, LocalMap
from lidar_detection_py.localization.maps.voxel_map import Voxeliser
from lidar_detection_py.localization.motion import Step, columns_of
from lidar_detection_py.localization.ndt.fit import WELL_MEASURED, Fit
from lidar_detection_py.localization.ndt.matcher import FINE, WEAK_RATIO, WIDE, Matcher
from lidar_detection_py.localization.scans import MountedScan
from lidar_detection_py.localization.search import find_places
from lidar_detection_py.localization.swings import swung_fits

# A weak ratio. It is stricter than on a surveyed map, as the normals of a few scans are noisier.
BARELY_MEASURED = 0.015

# What rings make of a corridor's corners moves with the sensor, and so says that it stands still.
# That is believed only along directions that are measured this well.
_WEAK_RATIO_AT_REST = WELL_MEASURED
_AT_REST = 0.2  # metres from every keyframe
_LEAST_OVERLAP = 0.45
_SURE_OVERLAP = 0.6
_HELD_OVERLAP = 0.2  # where the pose is partly known, and most of the scan may be traffic
_OVERLAP_DROP = 0.72  # of the usual overlap score
_LEAST_SCORE = 0.1
_SMALL_METRES = 1.0  # a larger correction may have ended in the wrong place
_SMALL_RADIANS = 0.2

# Standard deviations of the drift. Angles are these metres over the scene's reach.
_DRIFT = 0.007  # of the distance
_VEER = 0.003  # for each metre
_TURN_NOISE = 0.1  # after one radian, growing with the square root
_TURN_SHIFT = 0.05  # of the position, likewise


class LidarOdometry:
    """Follows the base in a frame of its own, which begins at the first scan after a `restart`.

    Args:
        config: The settings of alignment.
        device: "cuda" or "cpu".
        keyframe_gap: See `LocalMap`. Dense scans can be farther apart, and then drift less.
    """

    def __init__(self, config: NdtConfig, device: str, keyframe_gap: float = KEYFRAME_GAP) -> None:
        self._device = device
        self._keyframe_gap = keyframe_gap
        self._matcher = Matcher(config, device, BARELY_MEASURED)
        self._strict_matcher = Matcher(config, device, _WEAK_RATIO_AT_REST)
        self._voxelise = Voxeliser(config.resolution, device)
        self.restart()

    def restart(self, R_level_base: np.ndarray | None = None) -> None:
        """Forget every scan. The base's tilt, if known, helps to tell the ground."""
        self.local_map = LocalMap(self._voxelise, self._keyframe_gap)
        self.T_local_base = np.eye(4)
        if R_level_base is not None:
            self.T_local_base[:3, :3] = R_level_base
        self._usual_overlap = 0.65

    def set_scene(self, resolution: float, is_wide: bool) -> None:
        """Go on in another kind of place, as when the vehicle leaves a building.

        Args:
            resolution: The voxels' edge, in metres.
            is_wide: The place is no corridor, so a few poles are believed, as on a motorway.
        """
        weak_ratio = WEAK_RATIO if is_wide else BARELY_MEASURED
        self._matcher = Matcher(self._matcher.config, self._device, weak_ratio)
        self._voxelise = Voxeliser(resolution, self._device)
        self.local_map.rescale(self._voxelise)

    def align(self, scan: MountedScan, predicted: Step, is_rough: bool = False) -> Fit | None:
        """Align the scan from a prediction. Return None unless the fit can be believed."""
        if not self.local_map.keyframes:
            return None
        guess = scan.sensor_pose(self.T_local_base @ predicted.T_previous_current)
        levels = WIDE if is_rough else FINE
        fit = self._matcher.refine(self.local_map.voxels(), scan.prepared, guess, levels)
        if fit.least_ratio < _WEAK_RATIO_AT_REST and self._has_never_moved(fit.T_map_scan):
            fit = self._strict_matcher.refine(self.local_map.voxels(), scan.prepared, guess)
        metres, radians = transforms.separation(fit.T_map_scan, guess)
        if metres <= _SMALL_METRES and radians <= _SMALL_RADIANS:
            needed = max(_LEAST_OVERLAP, _OVERLAP_DROP * self._usual_overlap)
        elif is_rough and metres <= predicted.reach:
            needed = _SURE_OVERLAP
        else:
            return None
        return fit if _is_sound(fit, needed) else None

    def align_swung(self, scan: MountedScan, predicted: Step) -> Fit | None:
        """Align a scan whose position is about as predicted, but which may have turned far."""
        guess = scan.sensor_pose(self.T_local_base @ predicted.T_previous_current)
        T_last = scan.sensor_pose(self.T_local_base)
        voxels = self.local_map.voxels()
        limits = predicted.reach, predicted.seconds
        fits = swung_fits(self._matcher, voxels, scan.prepared, T_last, guess, *limits)
        return next((fit for fit in fits if _is_sound(fit, _SURE_OVERLAP)), None)

    def align_held(self, scan: MountedScan, guess: np.ndarray, held: np.ndarray) -> Fit | None:
        """Align from a pose of the sensor that is known along the directions `held` projects on."""
        config = self._matcher.config
        voxels = self.local_map.voxels()
        limits = config.max_points, config.max_iterations
        fit = self._matcher.settle(voxels, scan.prepared, guess, held, *limits)
        return fit if _is_sound(fit, _HELD_OVERLAP) else None

    def search(self, scan: MountedScan, predicted: Step) -> Fit | None:
        """Look for the scan as far as the vehicle can have moved, with any heading."""
        if not self.local_map.keyframes:
            return None
        guess = scan.sensor_pose(self.T_local_base @ predicted.T_previous_current)
        area = Area(guess, predicted.reach, climb=1 + predicted.reach / 4)
        places = find_places(self._matcher, self.local_map.voxels(), scan.prepared, area)
        if len(places) != 1 or places[0].fit.overlap_score < _SURE_OVERLAP:
            return None
        return places[0].fit

    def step_of(self, scan: MountedScan, fit: Fit, predicted: Step) -> Step:
        """Return the motion that a fit shows. Along its weak directions, that is the predicted."""
        T_local_base = scan.base_pose(fit)
        T_previous_current = transforms.inverse(self.T_local_base) @ T_local_base
        # Drift sets in only with a new keyframe, and so not while the vehicle stands.
        moved, turned = self.local_map.novelty(fit.T_map_scan, fit.reach)
        bias = np.diag(np.repeat([_DRIFT * moved, _VEER * moved / fit.reach], 3))
        noise = turned * np.repeat([_TURN_SHIFT, _TURN_NOISE / fit.reach], 3) ** 2
        if fit.degenerate:
            to_local = np.kron(np.eye(2), T_local_base[:3, :3])
            unmeasured = to_local.T @ fit.weak @ to_local @ columns_of(predicted.bias)
            bias = np.hstack([bias, unmeasured])
        spread = 0.02 * math.hypot(*T_previous_current[:3, 3].tolist())
        if fit.degenerate:
            spread += predicted.spread - 1
        return Step(
            T_previous_current, predicted.twist, predicted.seconds, spread, True, bias, noise
        )

    def advance(self, scan: MountedScan, T_previous_current: np.ndarray, fit: Fit | None) -> None:
        """Move on to this scan, whose motion is known. `fit` is its fit on any map."""
        self.T_local_base = transforms.chained(self.T_local_base, T_previous_current)
        prepared = scan.prepared if fit is None else scan.prepared.moving_at(fit.twist)
        reach = math.inf if fit is None else fit.reach
        self.local_map.add(prepared, scan.sensor_pose(self.T_local_base), reach)

    def _has_never_moved(self, T_local_sensor: np.ndarray) -> bool:
        return all(
            transforms.separation(T_local_sensor, keyframe.T_local_sensor)[0] < _AT_REST
            for keyframe in self.local_map.keyframes
        )

    def note_overlap(self, fit: Fit) -> None:
        """Learn from one of this object's own fits how well scans usually overlap."""
        self._usual_overlap += 0.3 * (fit.overlap_score - self._usual_overlap)


def _is_sound(fit: Fit, least_overlap: float) -> bool:
    return fit.converged and fit.overlap_score >= least_overlap and fit.score >= _LEAST_SCORE
