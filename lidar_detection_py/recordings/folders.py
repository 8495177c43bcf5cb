"""A folder of scans as a recording."""

import functools
from collections.abc import Iterator
from pathlib import Path

from lidar_detection_py.clouds import MAX_POINTS, files
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE
from lidar_detection_py.recordings import stamps, types
from lidar_detection_py.recordings.recording import PERIOD, Record, Recording
from lidar_detection_py.recordings.tables import natural_order

# Where the scans may be: also in a sequence of KITTI's odometry, or a drive of its raw data.
_SCAN_FOLDERS = ("scans", "velodyne", "velodyne_points/data", "data", ".")
_KITTI_COLUMNS = 4
_LONG_FOLDER = 30  # scans
_TIMES_FILES = ("times.txt", "timestamps.txt", "times.csv", "timestamps.csv")


def open_folder(folder: Path, frame: str, bin_columns: int | None = None) -> Recording:
    """Return the scans of a folder as clouds in `frame`.

    Their stamps come from a times.txt, or else from their names, or else are `PERIOD` apart.
    `bin_columns` is the floats in each row of a .bin file, where that cannot be told.
    """
    scans = _find_scans(folder)
    _check_readable(scans, bin_columns)
    if bin_columns is None and _are_kitti_scans(scans):
        bin_columns = _KITTI_COLUMNS  # recognising each file would take longer than reading it
    times = _listed_times(scans)
    if times is None and (times := stamps.stamps_in_names(scans)):
        time_of = dict(zip(scans, times, strict=True))
        scans = sorted(scans, key=time_of.__getitem__)
        times = sorted(times)

    def records() -> Iterator[Record]:
        for index, scan in enumerate(scans):
            time = times[index] if times else index * PERIOD
            read = functools.partial(_read_scan, scan, time, frame, bin_columns)
            yield Record(time, CLOUD, read, scan.stem)

    return Recording(
        records, {CLOUD: len(scans)}, frame, is_timed=times is not None, has_real_frames=False
    )


def folder_files(folder: Path) -> list[Path]:
    """Return the files that `open_folder` reads."""
    scans = _find_scans(folder)
    times = _times_file(scans[0].parent)
    return [*scans, times] if times else scans


def _find_scans(folder: Path) -> list[Path]:
    for name in _SCAN_FOLDERS:
        home = folder / name
        scans = [file for file in home.glob("[!.]*") if file.suffix.lower() in files.SUFFIXES]
        kinds = sorted({scan.suffix.lower() for scan in scans})
        if len(kinds) > 1:
            raise InputError(f"{home} mixes {' and '.join(kinds)} files; keep the scans apart")
        if scans:
            return sorted(scans, key=natural_order)
    raise InputError(f"{folder} is no bag, and holds no {', '.join(files.SUFFIXES)} scans")


def _samples(scans: list[Path]) -> list[Path]:
    return [scans[0], scans[len(scans) // 2], scans[-1]]


def _are_kitti_scans(scans: list[Path]) -> bool:
    """Return whether a long folder's first, middle and last scans are all in KITTI's layout."""
    if len(scans) < _LONG_FOLDER or scans[0].suffix.lower() != ".bin":
        return False
    try:
        counts = [
            len(files.read_fields(scan, None, MAX_POINTS)["positions"]) for scan in _samples(scans)
        ]
    except InputError:
        return False
    sizes = [scan.stat().st_size for scan in _samples(scans)]
    return all(counts) and sizes == [4 * _KITTI_COLUMNS * count for count in counts]


def _check_readable(scans: list[Path], bin_columns: int | None) -> None:
    """Refuse a folder whose scans all fail, as with an unknown layout. One bad scan is skipped."""
    errors = []
    for scan in _samples(scans):
        try:
            files.read_fields(scan, bin_columns, MAX_POINTS)
            return
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _times_file(home: Path) -> Path | None:
    """Return the file of times in or beside the scans' folder, if there is one."""
    for place in (home, home.resolve().parent):
        for file in sorted(place.glob("*"), reverse=True):  # .txt before .csv
            if file.name.lower() in _TIMES_FILES:
                return file
    return None


def _listed_times(scans: list[Path]) -> list[int] | None:
    """Return the scans' nanoseconds, if a file lists them."""
    home = scans[0].parent
    file = _times_file(home)
    if file is None:
        return None
    times = stamps.read_times(file)
    if len(times) != len(scans):
        raise InputError(f"{file} has {len(times)} times, but {home} has {len(scans)} scans")
    return times


def _read_scan(scan: Path, time: int, frame: str, bin_columns: int | None) -> object:
    fields = files.read_fields(scan, bin_columns, MAX_POINTS)
    columns = clouds.xyz_columns(fields["positions"])
    for name in ("intensity", *clouds.TIME_FIELDS):
        if name in fields:
            columns[name] = fields[name]
    return types.build(CLOUD_TYPE, clouds.cloud_fields(geometry.header(time, frame), columns))
