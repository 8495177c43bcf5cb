"""Following a vehicle through a map, scan by scan."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lidar_detection_py.compute.device import callers_stream, choose_device
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.acceptance import (
    FEWEST_POINTS,
    TOO_FEW_POINTS,
    Acceptance,
    Verdict,
)
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.covariance import base_covariance
from lidar_detection_py.localization.maps.sources import open_map
from lidar_detection_py.localization.maps.tiles import TiledMap
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap
from lidar_detection_py.localization.motion import (
    STILL,
    Gyro,
    Prediction,
    Track,
    advanced,
    twist_of_part,
)
from lidar_detection_py.localization.ndt.fit import Fit
from lidar_detection_py.localization.ndt.matcher import Matcher
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.localization.scans import ScanPreparer

ROUGH_POSE = 4.0  # metres by which a given pose may be off, unless it says more

_LATE = 1.0  # seconds: a stamp further back than this means that time has run backwards
_LONGEST_STEP = 3.0  # seconds between two poses that still give a velocity
_MOST_DOUBT = 50.0  # metres of dead reckoning's error, past which the vehicle is lost
_UNKNOWN_TWIST = np.array([2, 2, 0.5, 0.2, 0.2, 0.2])  # the error of one measured in a single sweep
_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Estimate:
    """The result of one scan. Unless it is `ok`, it has no pose, and `reason` says why."""

    ok: bool
    reason: str = ""
    T_map_base: np.ndarray | None = None
    covariance: np.ndarray | None = None  # x, y, z and turns about x, y, z, in the map frame
    twist: np.ndarray | None = None  # linear, then angular, in the base frame
    fit: Fit | None = None


class _Scan(NamedTuple):
    stamp: float
    T_base_sensor: np.ndarray
    T_odom_base: np.ndarray | None
    middle: float  # of the sweep, in seconds after the stamp
    duration: float


class _Hint(NamedTuple):
    T_map_base: np.ndarray
    radius: float
    tentative: bool
    unrivalled: bool = False


class Localizer:
    """Takes a map as points, a file or a folder of tiles. For one thread at a time.

    With `wait_for_tiles`, results do not depend on how fast tiles load.
    """

    def __init__(
        self,
        map_points_or_path: Any,
        config: LocalizerConfig | None = None,
        device: str = "auto",
        wait_for_tiles: bool = False,
    ) -> None:
        self.config = config or LocalizerConfig()
        self.device = choose_device(device)
        self.gyro = Gyro()
        self._wait_for_tiles = wait_for_tiles
        self._prepare = ScanPreparer(self.config, self.device)
        self._matcher = Matcher(self.config, self.device)
        self._voxelise = Voxeliser(self.config.resolution, self.device)
        self._accepted: tuple[PreparedScan, Fit] | None = None
        self._first_hint: _Hint | None = None
        self._first_stamp: float | None = None
        self._last_stamp, self._has_tracked_ever = -math.inf, False
        self.set_map(map_points_or_path)
        self.relocalize()

    def set_map(self, source: Any) -> None:
        """Replace the map and keep the pose. If that fails, the old map stays."""
        opened = open_map(source, self._voxelise, self.config.map_radius)
        self.tiles = opened if isinstance(opened, TiledMap) else None
        self.map = opened if isinstance(opened, VoxelMap) else None

    def aligned_points(self) -> np.ndarray:
        """Return the last scan that got a pose, thinned and deskewed, in the map frame."""
        if not (self.map and self._accepted):
            return np.zeros((0, 3))
        return self._matcher.placed(self.map, *self._accepted)

    def set_pose(
        self,
        T_map_base: ArrayLike,
        radius: float = ROUGH_POSE,
        tentative: bool = False,
        unrivalled: bool = False,
    ) -> None:
        """Start from near this pose. Its heading and height may be wrong.

        If a `tentative` pose does not fit the next scan, the whole map is searched. Of several
        places that fit, the nearest is taken, unless it must be `unrivalled`.
        """
        if not 0 <= radius < math.inf:
            raise InputError(f"radius must be finite and at least 0, not {radius}")
        self._restart(
            _Hint(transforms.checked(T_map_base, "the pose"), radius, tentative, unrivalled)
        )
        if not self._has_tracked_ever:
            self._first_hint = self._hint

    def relocalize(self) -> None:
        """Forget the pose, so that the next scan is looked for on the whole map."""
        self._restart(None)

    @property
    def has_tracked(self) -> bool:
        """Whether a pose has been found since the start, `set_pose` or `relocalize`."""
        return self._track is not None and self._hint is None

    @property
    def has_given_pose(self) -> bool:
        return self._hint is not None

    def warm_up(self) -> None:
        """Compile or load every kernel, by localizing in a made-up corner."""
        rng = np.random.default_rng(0)
        corner = rng.uniform(-1, 5, (3, 1000, 3)) * (1 - np.eye(3))[:, None] - np.eye(3)[:, None]
        trial = Localizer(corner.reshape(-1, 3), device=self.device)
        trial.set_pose(np.eye(4), radius=0)
        for stamp, dtype in enumerate([np.float32, np.float64]):
            points = corner.reshape(-1, 3)[::8].astype(dtype)
            trial.update(points, stamp, point_times=np.linspace(0, 0.1, len(points)))

    def update(
        self,
        points: Any,
        stamp_seconds: float,
        T_base_sensor: ArrayLike | None = None,
        T_odom_base: ArrayLike | None = None,
        point_times: ArrayLike | None = None,
        guess: ArrayLike | None = None,
    ) -> Estimate:
        """Return the pose at the stamp.

        `point_times` are seconds after the stamp. A `guess` of T_map_base, as from a filter, takes
        the place of the prediction.
        """
        stamp = float(stamp_seconds)
        if not math.isfinite(stamp):
            raise InputError(f"the stamp must be finite, not {stamp}")
        mounting = (
            _IDENTITY
            if T_base_sensor is None
            else transforms.checked(T_base_sensor, "T_base_sensor")
        )
        odometry = None if T_odom_base is None else transforms.checked(T_odom_base, "T_odom_base")
        outside = None if guess is None else transforms.checked(guess, "the guess")
        with callers_stream(points):
            prepared = self._prepare(points, stamp, mounting, point_times)
            scan = _Scan(stamp, mounting, odometry, prepared.time, prepared.duration)
            self._notice_time(stamp)
            if not self.has_tracked and len(prepared.cloud.on_host) < FEWEST_POINTS:
                return Estimate(False, TOO_FEW_POINTS)
            prediction = self._predict(scan, outside)
            if problem := self._fetch_map(prediction):
                return Estimate(False, problem)
            prepared = prepared.moving_at(self._sweep(scan, prediction))
            verdict = self._judge(scan, prepared, prediction)
            if verdict.fit is None:
                return Estimate(False, verdict.reason)
            self._accepted = prepared, verdict.fit
            return self._accept(scan, verdict.fit, verdict.jumped, prediction)

    def _restart(self, hint: _Hint | None) -> None:
        self._hint = hint
        self._track: Track | None = None
        self._middle: tuple[float, np.ndarray] | None = None  # the last pose in mid-sweep
        self._acceptance = Acceptance(
            self._matcher, self.config.max_speed, self.config.search_radius
        )

    def _notice_time(self, stamp: float) -> None:
        if self._first_stamp is None:
            self._first_stamp = stamp
        is_loop = stamp < self._last_stamp and abs(stamp - self._first_stamp) < _LATE / 20
        # With no track, any given pose came after the last scan, and so is meant for this one.
        if self._track and (is_loop or stamp < self._last_stamp - _LATE):
            if abs(stamp - self._first_stamp) < 5 * _LATE:
                self._restart(self._first_hint)
            else:  # the clock was set, or a bag was rewound
                self._restart(_Hint(self._track.T_map_base, ROUGH_POSE, True))
        self._last_stamp = stamp

    def _predict(self, scan: _Scan, guess: np.ndarray | None) -> Prediction | None:
        if self._track is None and self._hint:
            hint = self._hint
            self._track = Track(hint.T_map_base, scan.stamp, scan.T_odom_base, doubt=hint.radius)
        elif self._track is None and guess is not None:
            self._track = Track(guess, scan.stamp)
        if self._track is None:
            return None
        own = self._track.predict(scan.stamp, scan.T_odom_base, self.gyro, self.config.max_speed)
        return own if guess is None else own._replace(T_map_base=guess, is_fresh=True)

    def _fetch_map(self, prediction: Prediction | None) -> str:
        """Give the matcher its voxels, or return why there are none."""
        if self.tiles:
            if not prediction and not self.tiles.is_searchable:
                return "the tiled map is too large to search whole; give a rough position"
            position = prediction.T_map_base[:3, 3] if prediction else None
            self.map = self.tiles.around(position, self._wait_for_tiles or not self.has_tracked)
            if self.map is None and self._hint and self._hint.tentative:
                self._restart(None)
            if self.map is None:
                return self.tiles.problem
        return ""

    def _sweep(self, scan: _Scan, prediction: Prediction | None) -> np.ndarray:
        """Points are moved to mid-sweep, where a wrong velocity shifts the pose least."""
        if not scan.duration:
            return STILL
        twist, middle = prediction.twist if prediction else STILL, scan.stamp + scan.middle
        spin = self.gyro.mean(middle - scan.duration / 2, middle + scan.duration / 2)
        if spin is not None:
            twist = np.concatenate([twist[:3], spin])
        return twist_of_part(twist, scan.T_base_sensor)

    def _judge(self, scan: _Scan, prepared: PreparedScan, prediction: Prediction | None) -> Verdict:
        assert self.map
        if prediction is None:
            return self._acceptance.anywhere(self.map, prepared, scan.T_base_sensor[:3, :3])
        at_stamp = prediction.T_map_base @ scan.T_base_sensor
        T_map_sensor = advanced(at_stamp, prepared.twist, scan.middle)
        if self._hint is None:
            return self._acceptance.follow(self.map, prepared, T_map_sensor, prediction, scan.stamp)
        is_stale = prediction.spread > self._hint.radius + 2  # the vehicle may have moved on since
        unrivalled = self._hint.unrivalled or is_stale
        verdict = self._acceptance.near_given_pose(
            self.map, prepared, T_map_sensor, prediction.spread, unrivalled
        )
        if verdict.fit is None and self._hint.tentative:
            self._restart(None)
        return verdict

    def _accept(
        self, scan: _Scan, fit: Fit, jumped: bool, prediction: Prediction | None
    ) -> Estimate:
        doubt = 0.0
        if fit.degenerate and self._track and prediction:
            doubt = max(self._track.doubt, 1.0) + prediction.drift
        if doubt > _MOST_DOUBT:
            return Estimate(False, "the scene has left a direction unmeasured for too long")

        T_sensor_base, time = transforms.inverse(scan.T_base_sensor), scan.stamp + scan.middle
        T_middle = fit.T_map_scan @ T_sensor_base
        twist = None if jumped else self._twist_to(T_middle, time)
        in_sweep = twist_of_part(fit.twist, T_sensor_base) if scan.duration else STILL
        T_map_base = advanced(T_middle, in_sweep, -scan.middle)
        slip = (_UNKNOWN_TWIST if twist is None else twist - in_sweep) * scan.middle

        self._middle, self._hint, self._has_tracked_ever = (time, T_middle), None, True
        self._track = Track(T_map_base, scan.stamp, scan.T_odom_base, twist, doubt)
        covariance = base_covariance(fit, T_middle, self.config.epsilon, doubt, slip)
        velocity = in_sweep if twist is None else twist
        return Estimate(True, "", T_map_base.copy(), covariance, velocity.copy(), fit)

    def _twist_to(self, T_map_base: np.ndarray, time: float) -> np.ndarray | None:
        if not self._middle or not self._track:
            return None
        elapsed = time - self._middle[0]
        if elapsed < 0.01:
            return self._track.twist
        step = transforms.inverse(self._middle[1]) @ T_map_base
        return transforms.log(step) / elapsed if elapsed <= _LONGEST_STEP else None
