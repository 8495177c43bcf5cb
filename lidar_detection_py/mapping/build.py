"""Building a map from scans and their poses."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.clouds.sieve import one_per_cell
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation import trajectory as matching
from lidar_detection_py.evaluation.scans import Scans
from lidar_detection_py.evaluation.trajectory import Trajectory
from lidar_detection_py.messages import geometry, points_from_message
from lidar_detection_py.pipelines.topics import CLOUD, TF_STATIC
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Record, Recording

_TOLERANCE = 0.005  # seconds within which a pose is a scan's, where none can be interpolated
_KEYFRAME_STEP = 2.0  # seconds: scans between two poses this close leave no hole in the map
_FLOAT32_REACH = 8192.0  # metres within which float32 keeps a millimetre
_SMALLEST_BATCH = 10**6  # points that are gathered before they are thinned with the map


@dataclass(frozen=True)
class BuiltMap:
    points: np.ndarray  # (N, 3), one in each voxel
    scans: Scans  # those that could be read
    used: np.ndarray  # whether each of them had a pose
    broken: list[str]  # why each of the others could not
    damage: str  # why part of the recording is missing, if it is

    @property
    def coverage(self) -> float:
        """The share of the scans that were used, or lie between two keyframes that were."""
        stamps = self.scans.nanoseconds
        keyframes = np.sort(stamps[self.used])
        after = np.searchsorted(keyframes, stamps)
        steps = np.diff(keyframes / 1e9, prepend=-np.inf, append=np.inf)
        return float(np.mean(self.used | (steps[after] <= _KEYFRAME_STEP)))


def build_map(
    recording: Recording,
    trajectory: Trajectory,
    voxel: float,
    ranges: tuple[float, float],
    pose_frame: str = "",
    on_scan: Callable[[], object] = lambda: None,
) -> BuiltMap:
    """Place each scan that has a pose, and keep one point in each voxel.

    Args:
        recording: The scans.
        trajectory: The poses of `pose_frame`.
        voxel: The side of a voxel, in metres.
        ranges: The least and the most metres from the sensor at which a point is kept.
        pose_frame: A frame that the static TF places; by default the sensor's.
        on_scan: Called once for each scan.

    Raises:
        InputError: If the map would be empty.
    """
    numbered_poses = _poses_by_number(recording, trajectory)
    frames = TransformTree()
    voxels = _Voxels(voxel)
    names, stamps, used, broken = [], [], [], []
    damage = ""
    try:
        for index, record in enumerate(_scans_of(recording, frames)):
            on_scan()
            try:
                message = record.read()
                points = points_from_message(message).astype(np.float64)
            except InputError as error:
                broken.append(str(error))
                continue
            stamp = geometry.nanoseconds_of(message.header)
            if numbered_poses is None:
                poses = matching.poses_at(trajectory, np.array([stamp]), _TOLERANCE, True)
            else:
                poses = numbered_poses[index : index + 1]
            names.append(record.name)
            stamps.append(stamp)
            used.append(matching.has_pose(poses).any())
            if used[-1]:
                sensor = geometry.frame_of(message.header.frame_id)
                T_map_sensor = poses[0] @ frames.lookup(pose_frame or sensor, sensor, stamp / 1e9)
                distances = np.linalg.norm(points, axis=1)
                in_range = (distances >= ranges[0]) & (distances <= ranges[1])
                voxels.add(transforms.apply(T_map_sensor, points[in_range]))
    except TruncatedError as error:
        damage = str(error)

    scans = Scans(names, np.array(stamps, np.int64), recording.is_timed)
    points = voxels.points()
    if not names:
        raise InputError(
            f"no scan can be read: {broken[0] if broken else damage or 'none is there'}"
        )
    if not any(used):
        raise InputError(f"no scan has a pose: {matching.describe_spans(trajectory, scans)}")
    if not len(points):
        raise InputError(f"no point is between {ranges[0]:g} and {ranges[1]:g} m from the sensor")
    if np.abs(points).max() < _FLOAT32_REACH:
        points = points.astype(np.float32)
    return BuiltMap(points, scans, np.array(used), broken, damage)


class _Voxels:
    """Keeps the first point of each voxel, in memory that grows with the map and not the drive."""

    def __init__(self, size: float) -> None:
        self._size = size
        self._map = np.zeros((0, 3))
        self._batch: list[np.ndarray] = []

    def add(self, points: np.ndarray) -> None:
        self._batch.append(self._thinned(points))
        if sum(map(len, self._batch)) > max(len(self._map), _SMALLEST_BATCH):
            self.points()

    def points(self) -> np.ndarray:
        self._map = self._thinned(np.concatenate([self._map, *self._batch]))
        self._batch = []
        return self._map

    def _thinned(self, points: np.ndarray) -> np.ndarray:
        if not len(points):
            return points
        cells = np.floor(points / self._size)
        if np.prod(np.ptp(cells, axis=0) + 1) >= 2**62:
            span = np.ptp(points, axis=0).max()
            raise InputError(f"the map spans {span:.4g} m, too much for voxels of {self._size:g} m")
        firsts, _ = one_per_cell(cells, 1)
        return points[firsts]


def _scans_of(recording: Recording, frames: TransformTree) -> Iterator[Record]:
    """Yield the clouds, and hand the static transforms to `frames` on the way."""
    for record in recording.records():
        if record.role == CLOUD:
            yield record
        elif record.role == TF_STATIC:
            with contextlib.suppress(InputError):  # if it is needed, its lookup fails
                frames.add_message(record.read(), is_static=True)


def _poses_by_number(recording: Recording, trajectory: Trajectory) -> np.ndarray | None:
    """Return a pose or NaN for each scan, or None where they are to be matched by stamp."""
    count = recording.counts.get(CLOUD, 0)
    if matching.goes_by_stamp(trajectory, count, recording.is_timed):
        return None
    names: list[str] = []
    with contextlib.suppress(TruncatedError):  # it is reported when the scans are read
        for record in _scans_of(recording, TransformTree()):
            # A bag may have dropped scans, so only an index column goes by their numbers.
            names.append(record.name or (str(len(names)) if trajectory.scans else ""))
    return matching.poses_by_number(trajectory, names + [""] * (count - len(names)))
