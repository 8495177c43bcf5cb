"""A folder of scans as a recording."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lidar_detection_py.clouds import MAX_POINTS, files
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE
from lidar_detection_py.recordings import tables, types
from lidar_detection_py.recordings.recording import PERIOD, Record, Recording


def open_folder(folder: Path, frame: str, bin_columns: int | None = None) -> Recording:
    def scans_in(place: Path) -> list[Path]:
        found = (f for f in place.glob("[!.]*") if f.suffix.lower() in files.SUFFIXES)
        return sorted(found, key=tables.natural_order)

    home = next(
        filter(scans_in, [folder / "scans", folder / "velodyne", folder / "data", folder]), None
    )
    if home is None:
        raise InputError(f"{folder} is no bag, and holds no {', '.join(files.SUFFIXES)} scans")
    scans = scans_in(home)
    if len(kinds := {scan.suffix.lower() for scan in scans}) > 1:
        raise InputError(f"{home} mixes {' and '.join(sorted(kinds))} files; keep the scans apart")
    beside = [file for place in (home, home.resolve().parent) for file in sorted(place.glob("*"))]
    listed = next((f for f in beside if f.name.lower() in ("times.txt", "timestamps.txt")), None)
    times = tables.read_times(listed) if listed else [i * PERIOD for i in range(len(scans))]
    if len(times) != len(scans):
        raise InputError(f"{listed} has {len(times)} times, but {home} has {len(scans)} scans")

    def read(scan: Path, time: int) -> Any:
        fields = files.read_fields(scan, bin_columns, MAX_POINTS)
        columns = clouds.xyz_columns(fields["positions"])
        columns |= {
            name: fields[name] for name in ("intensity", *clouds.TIME_FIELDS) if name in fields
        }
        return types.build(CLOUD_TYPE, clouds.cloud_fields(geometry.header(time, frame), columns))

    def records() -> Iterator[Record]:
        for scan, time in zip(scans, times, strict=True):
            yield Record(time, CLOUD, functools.partial(read, scan, time), scan.stem)

    return Recording(records, {CLOUD: len(scans)}, frame)
