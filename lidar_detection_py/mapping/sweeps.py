"""Reading a recording's scans, once for their poses and again for their points."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from lidar_detection_py.clouds import Sieve, as_points
from lidar_detection_py.clouds.sieve import Sifter, sifter_for
from lidar_detection_py.compute.threads import ahead
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.scans import Scans
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Record, Recording
from lidar_detection_py.replay.scheduling import FrameRecords, schedule

Result = TypeVar("Result")


class Sweep(NamedTuple):
    """One scan, as it was recorded."""

    number: int  # among the recording's clouds
    name: str  # of its file, if it has one
    nanoseconds: int
    frame: str
    points: np.ndarray  # (N, 3), with any non-returns
    times: np.ndarray | None  # of each point, in seconds after the stamp

    @property
    def stamp(self) -> float:
        return self.nanoseconds / 1e9


class Placement(NamedTuple):
    """Where the sensor was during one sweep."""

    nanoseconds: int  # the scan's stamp
    T_map_sensor: np.ndarray  # in the middle of the sweep
    middle: float  # in seconds after the stamp
    twist: np.ndarray  # the sensor's velocity, in its own frame

    def at_stamp(self) -> np.ndarray:
        return self.T_map_sensor @ transforms.exp(-self.middle * self.twist)


Placements = Mapping[int, Placement]  # by the scan's number, in order


@dataclass
class FirstPass:
    """Reads every scan of a recording, and notes what it held."""

    recording: Recording
    on_scan: Callable[[], object]
    numbers: list[int] = field(default_factory=list)  # of the scans that could be read
    broken: list[str] = field(default_factory=list)  # why each of the others could not
    damage: str = ""  # why part of the recording is missing, if it is
    names: list[str] = field(default_factory=list)  # of all scans
    _stamps: list[int] = field(default_factory=list)

    @property
    def scans(self) -> Scans:
        """Those that could be read."""
        names = [self.names[number] for number in self.numbers]
        return Scans(names, np.array(self._stamps, np.int64), self.recording.is_timed)

    def sweeps(self, deliver: Callable[[Record], object]) -> Iterator[Sweep]:
        """Yield the scans. Other messages go to `deliver`, a little before their scans.

        Raises:
            InputError: If no scan can be read.
        """
        for sweep in ahead(_try_reading, enumerate(self._clouds(deliver))):
            self.on_scan()
            if isinstance(sweep, InputError):
                self.broken.append(str(sweep))
                continue
            self.numbers.append(sweep.number)
            self._stamps.append(sweep.nanoseconds)
            yield sweep
        if not self.numbers:
            cause = self.broken[0] if self.broken else self.damage or "none is there"
            raise InputError(f"no scan can be read: {cause}")

    def _clouds(self, deliver: Callable[[Record], object]) -> Iterator[Record]:
        try:
            for item in schedule(self.recording, [CLOUD]):
                if isinstance(item, FrameRecords):
                    self.names.append(item.by_role[CLOUD].name)
                    yield item.by_role[CLOUD]
                else:
                    with contextlib.suppress(InputError):  # the scans can do without it
                        deliver(item)
        except TruncatedError as error:
            self.damage = str(error)


@dataclass(frozen=True)
class PlacedScans:
    """The scans that have a placement, read again and cropped by a sieve."""

    recording: Recording
    placements: Placements
    sieve: Sieve
    on_scan: Callable[[], object]

    def deskewed(self, work: Callable[[np.ndarray, np.ndarray], Result]) -> Iterator[Result]:
        """Yield `work(points, T_map_sensor)` for each scan. Several threads call it."""

        def place(numbered: tuple[int, Record]) -> Result:
            scan, T_map_sensor = self._prepare(_read(*numbered), sifter_for("cpu"))
            return work(scan.deskewed(), T_map_sensor)

        return self._each(place)

    def prepared(self, device: str) -> Iterator[tuple[PreparedScan, np.ndarray]]:
        """Yield each scan on a device, with its T_map_sensor."""
        sifter = sifter_for(device)
        for sweep in self._each(lambda numbered: _read(*numbered)):
            yield self._prepare(sweep, sifter)

    def _prepare(self, sweep: Sweep, sifter: Sifter) -> tuple[PreparedScan, np.ndarray]:
        placement = self.placements[sweep.number]
        sieve = replace(self.sieve, most=len(sweep.points))
        cloud = sifter.sift(as_points(sweep.points), sweep.times, sieve)
        return PreparedScan(cloud, placement.twist, placement.middle), placement.T_map_sensor

    def _each(self, work: Callable[[tuple[int, Record]], Result]) -> Iterator[Result]:
        for result in ahead(work, self._records()):
            yield result
            self.on_scan()

    def _records(self) -> Iterator[tuple[int, Record]]:
        records = (record for record in self.recording.records() if record.role == CLOUD)
        with contextlib.suppress(TruncatedError):  # the first pass has noted it
            yield from (item for item in enumerate(records) if item[0] in self.placements)


def _read(number: int, record: Record) -> Sweep:
    message = record.read()
    cloud = clouds.cloud_from_message(message)
    nanoseconds = geometry.nanoseconds_of(message.header)
    frame = geometry.frame_of(message.header.frame_id)
    times = clouds.point_times(cloud, nanoseconds / 1e9)
    return Sweep(number, record.name, nanoseconds, frame, clouds.xyz_of(cloud), times)


def _try_reading(numbered: tuple[int, Record]) -> Sweep | InputError:
    try:
        return _read(*numbered)
    except InputError as error:
        return error
