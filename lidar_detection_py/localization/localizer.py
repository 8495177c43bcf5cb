"""Following a vehicle through a map, scan by scan."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.clouds.sieve import SiftedCloud
from lidar_detection_py.compute.device import Device
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.following import Progress
from lidar_detection_py.localization.maps.sources import open_map
from lidar_detection_py.localization.maps.tiles import TiledMap
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap
from lidar_detection_py.localization.motion import Gyro, Instant, advanced, twist_of_part
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.odometry import LidarOdometry
from lidar_detection_py.localization.relocation import Hint
from lidar_detection_py.localization.scans import (
    FreezeDetector,
    MountedScan,
    PlacedScan,
    ScanPreparer,
)
from lidar_detection_py.localization.timing import TimingError
from lidar_detection_py.localization.trip import Trip

ROUGH_POSE = 4.0  # metres by which a given pose may be off, unless it says more

_LATE = 1.0  # seconds: a stamp further back than this means that time has run backwards
_MOST_DEVIATION_ON_MAP = 50.0  # metres, along a direction that the scene leaves open
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Estimate:
    """The result of localizing one scan.

    Attributes:
        ok: Whether there is a pose. If not, all but `reason` is None.
        reason: Why there is no pose.
        T_map_base: The vehicle's 4 x 4 pose at the scan's stamp.
        covariance: 6 x 6, of x, y, z and the rotations about x, y, z, in the map frame.
        twist: The linear, then the angular velocity, in the base frame.
        fit: The alignment with the map. It is None while odometry alone carries the pose.
    """

    ok: bool
    reason: str = ""
    T_map_base: np.ndarray | None = None
    covariance: np.ndarray | None = None
    twist: np.ndarray | None = None
    fit: Fit | None = None

    @property
    def on_map(self) -> bool:
        """False while odometry alone carries the pose, and when there is none."""
        return self.fit is not None


class Localizer:
    """Finds a vehicle in a map, and follows it. For one thread at a time.

    Args:
        map_points_or_path: (N, 3) points, a point file, or a folder of Autoware's tiles.
        config: The settings; by default those of `LocalizerConfig()`.
        device: "auto", "cuda" or "cpu".
        wait_for_tiles: Make the results independent of how fast tiles load.
    """

    def __init__(
        self,
        map_points_or_path: Any,
        config: LocalizerConfig | None = None,
        device: str = "auto",
        wait_for_tiles: bool = False,
    ) -> None:
        self.config = config or LocalizerConfig()
        self._device = Device.choose(device)
        self.device = self._device.name
        self.gyro = Gyro()
        self._wait_for_tiles = wait_for_tiles
        self._prepare = ScanPreparer(self.config, self.device)
        self._matcher = Matcher(self.config, self.device)
        self._odometry = LidarOdometry(self.config, self.device)
        self._voxelise = Voxeliser(self.config.resolution, self.device)
        self._freeze = FreezeDetector()
        self._timing = TimingError(self._matcher)
        self._placed: tuple[MountedScan, Progress] | None = None
        self._first_hints: list[Hint] = []  # for when time starts over
        self._first_stamp: float | None = None
        self._last_stamp = -math.inf
        self._has_ever_tracked = False
        self.set_map(map_points_or_path)
        self._start_trip([], is_requested=False)

    def set_map(self, source: Any) -> None:
        """Replace the map with points or a path, and keep the pose. On failure, nothing changes."""
        opened = open_map(source, self._voxelise, self.config.map_radius)
        self.tiles = opened if isinstance(opened, TiledMap) else None
        self.map = opened if isinstance(opened, VoxelMap) else None

    def set_pose(
        self,
        T_map_base: ArrayLike,
        radius: float = ROUGH_POSE,
        tentative: bool = False,
        unrivalled: bool = False,
    ) -> None:
        """Start again from near a pose, whose heading and height may be wrong.

        Args:
            T_map_base: The rough pose.
            radius: How far off it may be, in metres; by default 4.
            tentative: If the next scan does not fit there, go on with the pose that was given
                before, or with the whole map.
            unrivalled: If the scan fits several places within the radius, wait for a clearer
                scan. By default, a place that is clearly the nearest is taken.
        """
        if not 0 <= radius < math.inf:
            raise InputError(f"radius must be finite and at least 0, not {radius}")
        T = transforms.checked(T_map_base, "the pose")
        hint = Hint(T, radius, may_take_nearest=not unrivalled, is_tentative=tentative)
        earlier = self._trip.hints[-1:] if tentative and self.has_given_pose else []
        self._start_trip([hint, *earlier], is_requested=True)
        if not self._has_ever_tracked:
            self._first_hints = [hint, *earlier]

    def relocalize(self) -> None:
        """Forget the pose, so that the next scan is looked for on the whole map."""
        self._start_trip([], is_requested=True)

    @property
    def has_tracked(self) -> bool:
        """Whether a pose has been found since the start, `set_pose` or `relocalize`."""
        return self._trip.has_tracked

    @property
    def has_given_pose(self) -> bool:
        """Whether a pose from `set_pose` is still being looked around."""
        return bool(self._trip.hints) and not self.has_tracked

    def update(
        self,
        points: Any,
        stamp_seconds: float,
        T_base_sensor: ArrayLike | None = None,
        T_odom_base: ArrayLike | None = None,
        point_times: ArrayLike | None = None,
        guess: ArrayLike | None = None,
    ) -> Estimate:
        """Localize one scan.

        Args:
            points: (N, 3) or wider, in the sensor's frame, on the host or the GPU.
            stamp_seconds: The scan's time.
            T_base_sensor: The sensor's mounting; by default the sensor is the base.
            T_odom_base: Wheel odometry's pose at the stamp, if there is any.
            point_times: Each point's seconds after the stamp, for deskewing.
            guess: A filter's T_map_base at the stamp, to align from. It is passed over where it is
                far from the pose that is being tracked, or that was asked for.

        Returns:
            The pose at the stamp, or the reason why there is none.
        """
        stamp = float(stamp_seconds)
        if not math.isfinite(stamp):
            raise InputError(f"the stamp must be finite, not {stamp}")
        T_base_sensor = transforms.checked_or(T_base_sensor, "T_base_sensor", None)
        T_odom_base = transforms.checked_or(T_odom_base, "T_odom_base", None)
        guess = transforms.checked_or(guess, "the guess", None)
        with self._device.working_on(points):
            scan = self._prepare(points, stamp, T_base_sensor, point_times)
            self._notice_time(stamp)
            if T_odom_base is not None and self._freeze.is_frozen(points, T_odom_base):
                return Estimate(False, "the lidar repeats one scan while odometry moves on")

            if T_odom_base is None and self._trip.follows_guesses:
                T_odom_base = guess  # from scan to scan, a filter's poses serve as odometry
            now = Instant(stamp, scan.prepared.time, scan.prepared.duration, T_odom_base)
            predicted = self._trip.motion.predict(now)
            if now.duration:
                scan = scan.moving_at(twist_of_part(predicted.twist, scan.T_base_sensor))
            if guess is not None:
                guess = advanced(guess, predicted.twist, now.middle)
            problem = self._load_tiles(self._trip.expected_pose(predicted, guess))
            progress = self._trip.locate(self.map, scan, now, predicted, guess, self._timing.slack)
            if progress is None:
                return Estimate(False, problem or self._trip.reason)
            return self._estimate(scan, now, progress)

    def aligned_points(self) -> np.ndarray:
        """Return the last scan that got a pose, thinned and deskewed, in the map frame."""
        if self._placed is None:
            return np.zeros((0, 3))
        return self.placed_scan().points()

    def placed_scan(self) -> PlacedScan:
        """Return what `aligned_points` is made from, after a scan that got a pose."""
        assert self._placed
        scan, progress = self._placed
        prepared = scan.prepared
        cloud = SiftedCloud(prepared.cloud.on_host, np.array([len(prepared.cloud.on_host)]))
        moving = PreparedScan(cloud, progress.fit.twist.copy(), prepared.time, prepared.duration)
        return PlacedScan(moving, scan.sensor_pose(progress.published.T_map_base))

    def warm_up(self) -> None:
        """Compile or load every kernel, by localizing in a made-up corner."""
        rng = np.random.default_rng(0)
        walls = rng.uniform(-1, 5, (3, 1000, 3)) * (1 - np.eye(3))[:, None] - np.eye(3)[:, None]
        corner = walls.reshape(-1, 3)
        trial = Localizer(corner, device=self.device)
        assert trial.map
        trial.map.shown_points()
        trial.set_pose(_IDENTITY, radius=0)
        for stamp, dtype in enumerate([np.float32, np.float64]):
            points = corner[::8].astype(dtype)
            trial.update(points, stamp / 10, point_times=np.linspace(0, 0.1, len(points)))
        trial.set_map(corner.astype(np.float32) + 100)
        trial.update(corner, 0.2, T_odom_base=_IDENTITY)
        trial.aligned_points()

    def _start_trip(self, hints: list[Hint], is_requested: bool) -> None:
        self._trip = Trip(
            self._matcher,
            self._odometry,
            self._prepare,
            self.gyro,
            self.config,
            hints,
            is_requested,
        )

    def _notice_time(self, stamp: float) -> None:
        """Start again if time has run backwards."""
        if self._first_stamp is None:
            self._first_stamp = stamp
        since_start = abs(stamp - self._first_stamp)
        is_loop = stamp < self._last_stamp and since_start < _LATE / 20
        is_rewound = stamp < self._last_stamp - _LATE
        self._last_stamp = stamp
        # A pose that was given after the last scan is meant for this one.
        if not (is_loop or is_rewound) or not self._trip.has_begun:
            return
        if is_loop:
            self._start_trip(self._first_hints, is_requested=False)
            return
        # The clock was set, or a bag was rewound: try the likeliest place, then the whole map.
        hints = self._first_hints[-1:] if since_start < 5 * _LATE else []
        if not hints and self._trip.belief:
            hints = [Hint(self._trip.belief.T_map_base, ROUGH_POSE)]
        tentative = [dataclasses.replace(hint, is_tentative=True) for hint in hints]
        self._start_trip(tentative, is_requested=False)

    def _load_tiles(self, T_map_base: np.ndarray | None) -> str:
        """Bring `map` up to date for a pose, or for anywhere. Return why there is none."""
        if not self.tiles:
            return ""
        if T_map_base is None and not self.tiles.is_searchable:
            self.map = None
            return "the tiled map is too large to search whole; give a rough position"
        position = None if T_map_base is None else T_map_base[:3, 3]
        self.map = self.tiles.around(position, self._wait_for_tiles or not self.has_tracked)
        return "" if self.map else self.tiles.problem

    def _estimate(self, scan: MountedScan, now: Instant, progress: Progress) -> Estimate:
        """Take the pose from mid-sweep back to the stamp, unless it is too uncertain to give."""
        belief = progress.published
        limit = _MOST_DEVIATION_ON_MAP if progress.on_map else self.config.max_drift
        if belief.deviation > limit:
            self._trip.give_up(limit)
            cause = "the scene leaves a direction open" if progress.on_map else "off the map"
            return Estimate(False, f"{cause}, and the pose may have drifted by over {limit:g} m")
        self._has_ever_tracked = True
        self._placed = scan, progress

        in_sweep = progress.fit.twist
        if now.duration:
            in_sweep = twist_of_part(in_sweep, scan.T_sensor_base)
        twist = self._trip.motion.twist
        T_map_base = advanced(belief.T_map_base, in_sweep, -now.middle)
        fit = progress.fit if progress.on_map else None
        timing = self._timing.of(self.map, scan, fit, T_map_base, twist, in_sweep)
        velocity = in_sweep if twist is None else twist
        covariance = belief.full_covariance() + timing
        return Estimate(True, "", T_map_base.copy(), covariance, velocity.copy(), fit)
