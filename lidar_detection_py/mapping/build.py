"""Building a map from a recording: find the poses, gather the points, remove what moved."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.clouds import MAX_POINTS, Sieve
from lidar_detection_py.compute.device import backend_of, choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.scans import Scans
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.mapping import fusion
from lidar_detection_py.mapping.cleaning import are_static
from lidar_detection_py.mapping.given_poses import KEYFRAME_STEP, place_by
from lidar_detection_py.mapping.occupancy import OccupancyGrid
from lidar_detection_py.mapping.own_poses import Survey, survey
from lidar_detection_py.mapping.sweeps import FirstPass, PlacedScans, Placements
from lidar_detection_py.mapping.voxels import VoxelMeans
from lidar_detection_py.pipelines.topics import CLOUD
from lidar_detection_py.recordings.recording import Recording

_FLOAT32_REACH = 8192.0  # metres within which float32 keeps a millimetre
_VIEW_SECONDS = 0.25  # between two scans whose rays are traced
_VIEW_METRES = 2.0

# Takes a stage's name and its count of scans. Returns what to call after each scan.
Progress = Callable[[str, int], Callable[[], object]]


@dataclass(frozen=True)
class MapOptions:
    voxel: float = 0.2  # metres: the map has one point in each
    min_range: float = 1.0  # metres from the sensor
    max_range: float = 100.0
    pose_frame: str = ""  # whose poses a given trajectory has; by default as it says
    keep_moving: bool = False
    with_grid: bool = False
    device: str = "auto"
    way_up: str = "auto"  # or "upright" or "upside_down", if neither TF nor an IMU tells


@dataclass(frozen=True)
class BuiltMap:
    points: np.ndarray  # (N, 3), one in each voxel
    removed: np.ndarray  # (N, 3) points of what moved
    survey: Survey
    grid: OccupancyGrid | None
    frame: str  # the sensor's
    scans: Scans  # those that could be read
    used: np.ndarray  # whether each of them had a pose
    broken: list[str]  # why each of the others could not
    damage: str  # why part of the recording is missing, if it is

    @property
    def trajectory(self) -> Trajectory:
        """The sensor's pose at the stamp of each scan that was used."""
        placements = self.survey.placements.values()
        poses = np.array([placement.at_stamp() for placement in placements])
        return Trajectory(self.scans.nanoseconds[self.used], poses)

    @property
    def coverage(self) -> float:
        """The share of the scans that were used, or lie between two keyframes that were."""
        stamps = self.scans.nanoseconds
        keyframes = np.sort(stamps[self.used])
        after = np.searchsorted(keyframes, stamps)
        steps = np.diff(keyframes / 1e9, prepend=-np.inf, append=np.inf)
        return float(np.mean(self.used | (steps[after] <= KEYFRAME_STEP)))


def build_map(
    recording: Recording,
    trajectory: Trajectory | None = None,
    options: MapOptions = MapOptions(),
    progress: Progress = lambda stage, count: lambda: None,
) -> BuiltMap:
    """Build a map. The recording is read once for each stage, so no scan stays in memory.

    Args:
        recording: The scans, with any TF and IMU.
        trajectory: Their poses, or None to find them by odometry.
        options: What to keep and what to make.
        progress: Is told how far each stage is.

    Raises:
        InputError: If the map would be empty.
    """
    ranges = options.min_range, options.max_range
    nothing_in_range = f"no point is between {ranges[0]:g} and {ranges[1]:g} m from the sensor"
    if not 0 <= options.min_range < options.max_range:
        raise InputError(nothing_in_range)
    reading = FirstPass(recording, progress("Poses", recording.counts.get(CLOUD, 0)))
    if trajectory is None:
        found = survey(reading, ranges, choose_device(options.device), options.way_up)
    else:
        found = Survey(place_by(trajectory, options.pose_frame, reading))

    stages = _Stages(recording, found.placements, options, progress)
    points = stages.gather()
    if not len(points):
        raise InputError(nothing_in_range)
    is_static = np.ones(len(points), bool) if options.keep_moving else stages.clean(points)
    grid = stages.trace_grid(points, is_static) if options.with_grid else None

    if np.abs(points).max() < _FLOAT32_REACH:
        points = points.astype(np.float32)
    used = np.isin(reading.numbers, list(found.placements))
    return BuiltMap(
        points=points.compress(is_static, axis=0),
        removed=points.compress(~is_static, axis=0),
        survey=found,
        grid=grid,
        frame=recording.cloud_frame,
        scans=reading.scans,
        used=used,
        broken=reading.broken,
        damage=reading.damage,
    )


class _Stages:
    """The passes over the scans that have a pose."""

    def __init__(
        self, recording: Recording, placements: Placements, options: MapOptions, progress: Progress
    ) -> None:
        self._recording = recording
        self._placements = placements
        self._views = _views_among(placements)
        self._progress = progress
        self._device = choose_device(options.device)
        self._sieve = Sieve(MAX_POINTS, 0, options.min_range, options.max_range)
        self._path = np.array([placement.T_map_sensor[:3, 3] for placement in placements.values()])
        centre = (self._path.min(axis=0) + self._path.max(axis=0)) / 2
        self._voxels = VoxelMeans(options.voxel, centre)

    def gather(self) -> np.ndarray:
        """Return one point for each voxel that any scan hit."""
        scans = self._pass_over(self._placements, "Points")
        for sums in backend_of(fusion.__name__, self._device).voxel_sums(scans, self._voxels):
            self._voxels.add(sums)
        return self._voxels.points()

    def clean(self, points: np.ndarray) -> np.ndarray:
        """Return which of the gathered points did not move."""
        return are_static(points, self._pass_over(self._views, "Cleaning"), self._device)

    def trace_grid(self, points: np.ndarray, is_static: np.ndarray) -> OccupancyGrid:
        """Return the 2D grid. It is finer than the voxels, and so is made from the scans."""

        def place(scan: np.ndarray, T_map_sensor: np.ndarray) -> tuple[np.ndarray, ...]:
            rows = self._voxels.find(scan, T_map_sensor)
            return transforms.apply(T_map_sensor, scan), is_static[rows], T_map_sensor[:3, 3]

        views = self._pass_over(self._views, "Grid")
        grid = OccupancyGrid(points[is_static], self._path)
        for placed in views.deskewed(place):
            grid.add(*placed)
        return grid

    def _pass_over(self, placements: Placements, stage: str) -> PlacedScans:
        advance = self._progress(stage, len(placements))
        return PlacedScans(self._recording, placements, self._sieve, advance)


def _views_among(placements: Placements) -> Placements:
    """Return the scans that differ enough from the one before, in time or in place."""
    views = {}
    last = None
    for number, placement in placements.items():
        if last is not None:
            seconds = abs(placement.nanoseconds - last.nanoseconds) / 1e9
            metres, _ = transforms.separation(placement.T_map_sensor, last.T_map_sensor)
            if seconds < _VIEW_SECONDS and metres < _VIEW_METRES:
                continue
        views[number] = last = placement
    return views
