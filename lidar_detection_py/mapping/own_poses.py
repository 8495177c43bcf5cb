"""Placing the scans by odometry and loops, in a level frame."""

import dataclasses
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.clouds.sieve import sifter_for
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization import acceptance
from lidar_detection_py.localization.config import LocalizerConfig
from lidar_detection_py.localization.levelling import find_floor, level_rotation
from lidar_detection_py.localization.motion import Instant
from lidar_detection_py.localization.scans import MountedScan, ScanPreparer
from lidar_detection_py.mapping.aids import Aids
from lidar_detection_py.mapping.stretch import Followed, Stretch
from lidar_detection_py.mapping.sweeps import FirstPass, Placement, Placements, Sweep
from lidar_detection_py.pipelines.stance import Stance

_KEYFRAME_POINTS = 16_000  # more than are aligned, so that few keyframes make whole surfaces
_RESOLUTIONS = (0.35, 0.5, 0.7, 1.0)  # metres
_CELLS_TO_SURFACE = 14  # voxels from the sensor to the typical surface
_RESCALE_RATIO = 1.4
_RESCALE_STEP = 10  # scans
_MOST_MISSED = 5  # scans in a row with no pose, after which odometry has broken
_FEWEST_SCANS = 3  # of a stretch that is more than a false start
_LONGEST_OPEN = 2.0  # seconds for which a velocity may stand in for a measurement
_FLAT = math.cos(math.radians(2))  # a floor within this of level is truer than an accelerometer


@dataclass(frozen=True)
class Survey:
    """The poses of a recording's scans."""

    placements: Placements
    loops: np.ndarray = field(default_factory=lambda: np.zeros((0, 2, 3)))  # both ends of each
    notes: list[tuple[str, str]] = field(default_factory=list)  # headings and texts
    faults: list[str] = field(default_factory=list)  # why the map may be bent, or is not whole


def survey(reading: FirstPass, ranges: tuple[float, float], device: str, way_up: str) -> Survey:
    """Follow a recording's scans. If odometry breaks, only the longest stretch is placed.

    Args:
        reading: The recording.
        ranges: The least and the most metres from the sensor at which a point is used.
        device: "cuda" or "cpu".
        way_up: As for `Stance`.

    Raises:
        InputError: If no scan has enough points.
    """
    surveyor = _Surveyor(reading, ranges, device, Stance(way_up))
    for sweep in reading.sweeps(surveyor.aids.deliver):
        surveyor.add(sweep)
    return surveyor.finish()


@dataclass
class _Attempt:
    """A stretch, with what is known of up."""

    stretch: Stretch
    up: np.ndarray | None  # in the frame of its first scan
    forces: list[np.ndarray] = field(
        default_factory=list
    )  # the accelerometer's, in odometry's frame


class _Surveyor:
    def __init__(
        self, reading: FirstPass, ranges: tuple[float, float], device: str, stance: Stance
    ) -> None:
        self.aids = Aids(reading.recording.cloud_frame)
        self._reading = reading
        self._device = device
        self._config = LocalizerConfig(
            min_range=ranges[0], max_range=min(ranges[1], 2000), max_points=_KEYFRAME_POINTS
        )
        self._prepare = ScanPreparer(self._config, device)
        self._sifter = sifter_for(device)
        self._scout = Sieve(1000, 0.5, *ranges)
        self._current: _Attempt | None = None
        self._longest: _Attempt | None = None
        self._missed = 0
        self._breaks: list[str] = []
        self._has_false_start = False
        self._has_wheels = False
        self._stance = stance

    def add(self, sweep: Sweep) -> None:
        if self._current is None or sweep.number % _RESCALE_STEP == 0:
            self._fit_resolution(sweep)
        T_base_sensor = None
        if sweep.frame and sweep.frame != self.aids.frame:  # several lidars may share a topic
            frames = self.aids.frames
            T_base_sensor = frames.lookup(self.aids.frame, sweep.frame, sweep.stamp, may_hold=True)
        scan = self._prepare(sweep.points, sweep.stamp, T_base_sensor, sweep.times)
        if len(scan.prepared.cloud.on_host) < acceptance.FEWEST_POINTS:
            return
        if T_base_sensor is None and self.aids.up(sweep.stamp) is None:
            self._stance.add(sweep.points)
        T_odom_base = self.aids.wheel_pose(sweep.stamp)
        self._has_wheels |= T_odom_base is not None
        now = Instant(sweep.stamp, scan.prepared.time, scan.prepared.duration, T_odom_base)

        attempt = self._current or self._begin(scan, now)
        stretch = attempt.stretch
        if stretch.follow(sweep.number, sweep.nanoseconds, scan, now):
            self._missed = 0
            force = self.aids.specific_force(now.mid_sweep)
            if force is not None:
                attempt.forces.append(stretch.odometry.T_local_base[:3, :3] @ force)
            if not self._longest or len(stretch.followed) > len(self._longest.stretch.followed):
                self._longest = attempt
            return
        self._missed += 1
        if self._missed >= _MOST_MISSED:
            if len(stretch.followed) >= _FEWEST_SCANS:
                self._breaks.append(self._name_of(stretch.followed[-1]))
            else:
                self._has_false_start = True
            self._current = None

    def finish(self) -> Survey:
        if self._longest is None:
            raise InputError(
                f"no scan has {acceptance.FEWEST_POINTS} points between "
                f"{self._config.min_range:g} and {self._config.max_range:g} m from the sensor"
            )
        stretch = self._longest.stretch
        placements = stretch.finish()
        start = next(iter(placements.values()))
        T_map_local, floor_note = _level_frame(self._longest, start, self._stance)
        placements = {
            number: placement._replace(T_map_sensor=T_map_local @ placement.T_map_sensor)
            for number, placement in placements.items()
        }
        nodes = transforms.apply(T_map_local, np.array(stretch.graph.map_poses)[:, :3, 3])
        ends = np.array([loop[:2] for loop in stretch.graph.loops], int).reshape(-1, 2)
        notes = [("Odometry", self._sources()), ("Loops", str(len(ends))), ("Floor", floor_note)]
        if self._stance.doubt and self._longest.up is None:
            notes.append(("Problem", f"{self._stance.doubt}; to be sure, give --way-up"))
        return Survey(placements, nodes[ends], notes, self._faults(stretch))

    def _begin(self, scan: MountedScan, now: Instant) -> _Attempt:
        """Start a stretch, in a frame that is roughly level, as alignment and search expect."""
        up = self.aids.up(now.stamp)
        rough_up = up
        if rough_up is None:
            points = transforms.apply(scan.T_base_sensor, scan.prepared.deskewed())
            floor = find_floor(points, None, self._stance.is_upturned)
            rough_up = floor.normal if floor else np.array([0.0, 0.0, 1.0])
        stretch = Stretch(self._device, self.aids.gyro, level_rotation(rough_up))
        stretch.set_resolution(self._config.resolution)
        self._current = _Attempt(stretch, up)
        return self._current

    def _fit_resolution(self, sweep: Sweep) -> None:
        """Choose the voxels' size by how far away the scene's surfaces are."""
        points = self._sifter.sift(as_points(sweep.points), None, self._scout).on_host
        if not len(points):
            return
        wanted = np.median(np.linalg.norm(points[:, :3], axis=1)) / _CELLS_TO_SURFACE
        resolution = min(_RESOLUTIONS, key=lambda size: abs(math.log(size / wanted)))
        if resolution == self._config.resolution:
            return
        if self._current:
            if abs(math.log(wanted / self._config.resolution)) < math.log(_RESCALE_RATIO):
                return
            self._current.stretch.set_resolution(resolution)
        self._config = dataclasses.replace(self._config, resolution=resolution)
        self._prepare = ScanPreparer(self._config, self._device)

    def _sources(self) -> str:
        sources = ["the scans"]
        if self._has_wheels:
            sources.append("wheel odometry")
        if self.aids.has_imu:
            sources.append("the IMU")
        unused = f"; not the IMU, since {self.aids.imu_problem}" if self.aids.imu_problem else ""
        return f"from {', '.join(sources)}{unused}"

    def _faults(self, stretch: Stretch) -> list[str]:
        faults = []
        if self._breaks:
            first, last = (self._name_of(stretch.followed[i]) for i in (0, -1))
            more = f" and in {len(self._breaks) - 3} more places" if len(self._breaks) > 3 else ""
            faults.append(
                f"odometry broke after {', '.join(self._breaks[:3])}{more}; "
                f"the map holds only the longest stretch, from {first} to {last}; "
                "if the scene there is bare, all foliage or mostly traffic, give --poses"
            )
        elif self._has_false_start and len(stretch.followed) < _FEWEST_SCANS:
            faults.append(
                "odometry could not start, since the scans show too few flat surfaces besides "
                "the ground, as on an empty road or among foliage; give --poses"
            )
        if leaps := [scan for scan in stretch.followed if scan.is_leap]:
            more = f" and {len(leaps) - 1} later ones" if len(leaps) > 1 else ""
            faults.append(
                f"{self._name_of(leaps[0])}{more} came after a gap or too fast a turn, "
                "so the map may be bent there; record wheel odometry or more scans, or give --poses"
            )
        if span := _longest_open_span(stretch.followed):
            faults.append(
                f"from {self._name_of(span[0])} to {self._name_of(span[1])} the scene does not "
                "show the motion, as in a bare corridor or among traffic, "
                "so the map may be bent there; record wheel odometry, or give --poses"
            )
        return faults

    def _name_of(self, scan: Followed) -> str:
        seconds = (scan.nanoseconds - self._start) / 1e9
        return f"scan {self._reading.names[scan.number] or scan.number} ({seconds:.1f} s)"

    @property
    def _start(self) -> int:
        return int(self._reading.scans.nanoseconds[0])


def _longest_open_span(followed: list[Followed]) -> tuple[Followed, Followed] | None:
    """Return the ends of the worst run of scans whose motion was mostly guessed, if it is long."""
    worst = None
    most = min(_LONGEST_OPEN, abs(followed[-1].now.stamp - followed[0].now.stamp) / 2)
    guessed = 0.0  # seconds, less those that were measured
    start = followed[0]
    for previous, scan in itertools.pairwise(followed):
        seconds = abs(scan.now.stamp - previous.now.stamp)
        guessed = max(guessed + (seconds if scan.is_open else -seconds), 0)
        if not guessed:
            start = scan
        if guessed > most:
            most = guessed
            worst = start, scan
    return worst


def _level_frame(attempt: _Attempt, start: Placement, stance: Stance) -> tuple[np.ndarray, str]:
    """Return T_map_local, whose origin is on the floor under the first scan, and a note on it."""
    T_sensor_local = transforms.inverse(start.at_stamp())
    gravity = _gravity(attempt)
    up = attempt.up if gravity is None else T_sensor_local[:3, :3] @ gravity
    surroundings = transforms.apply(T_sensor_local, attempt.stretch.surroundings)
    floor = find_floor(surroundings, up, stance.is_upturned)

    T_map_sensor = np.eye(4)
    if floor is None or not floor.height:
        note = "none is in view at the start, so z = 0 is at the lidar"
        if up is None and floor and not stance.is_stated:
            other_way = "upright" if stance.is_upturned else "upside_down"
            note += f"; a ceiling is, and if that is really the floor, give --way-up {other_way}"
        if up is None:
            up = floor.normal if floor else np.array([0, 0, -1.0 if stance.is_upturned else 1.0])
        T_map_sensor[:3, :3] = level_rotation(up)
        return T_map_sensor @ T_sensor_local, note
    if gravity is None or up is None or floor.normal @ up > _FLAT:
        up = floor.normal
    T_map_sensor[:3, :3] = level_rotation(up)
    T_map_sensor[2, 3] = floor.height / (floor.normal @ up)
    tilt = math.degrees(math.acos(np.clip(up[2], -1, 1)))
    note = (
        f"{T_map_sensor[2, 3]:.2f} m under the lidar, which starts {tilt:.1f} degrees from upright"
    )
    return T_map_sensor @ T_sensor_local, note


def _gravity(attempt: _Attempt) -> np.ndarray | None:
    """Return up in odometry's frame: the mean specific force, less the mean acceleration."""
    followed = attempt.stretch.followed
    seconds = followed[-1].now.stamp - followed[0].now.stamp
    if len(attempt.forces) < max(0.9 * len(followed), _FEWEST_SCANS) or seconds < 1:
        return None
    change = _velocity(*followed[-2:]) - _velocity(*followed[:2])
    up = np.mean(attempt.forces, axis=0) - change / seconds
    return up / np.linalg.norm(up)


def _velocity(first: Followed, second: Followed) -> np.ndarray:
    shift = second.T_local_base[:3, 3] - first.T_local_base[:3, 3]
    return shift / max(second.now.stamp - first.now.stamp, 0.01)
