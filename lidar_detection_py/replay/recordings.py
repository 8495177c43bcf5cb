"""Bags, folders of scans and the simulated drive, as one stream of the nodes' inputs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lidar_detection_py import transforms
from lidar_detection_py.clouds import files
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.base import (
    CLOUD,
    CLOUD_TYPE,
    IMU,
    IMU_TYPE,
    TENSORS,
    TF,
    TF_STATIC,
    TF_TYPE,
)
from lidar_detection_py.replay import bags, tables, types
from lidar_detection_py.simulation import Drive, Frame

KINDS = {CLOUD: CLOUD_TYPE, TENSORS: CLOUD_TYPE, IMU: IMU_TYPE, TF: TF_TYPE, TF_STATIC: TF_TYPE}
_PERIOD = 10**8  # nanoseconds between scans that have no times


class Record(NamedTuple):
    time: int  # of recording, in nanoseconds
    role: str  # a key of KINDS
    read: Callable[[], Any]  # returns the message, or raises ValueError for a broken one
    name: str = ""  # of a scan's file


@dataclass(frozen=True)
class Recording:
    records: Callable[[], Iterator[Record]]  # static transforms come first
    counts: dict[str, int]  # by role
    cloud_frame: str

    @property
    def has_tf(self) -> bool:
        return TF in self.counts or TF_STATIC in self.counts


@contextlib.contextmanager
def open_recording(
    path: Path,
    cloud_topic: str = "",
    tensor_topic: str = "",
    imu_topic: str = "",
    frame: str = "base_link",
) -> Iterator[Recording]:
    """Open a bag, or a folder of scans, which are then in `frame`."""
    if not path.exists():
        raise ValueError(f"there is no {path}")
    suffixes = {file.suffix.lower() for file in path.glob("*")}
    if path.is_dir() and not (suffixes & set(bags.SUFFIXES) or (path / "metadata.yaml").exists()):
        yield _of_folder(path, frame)
    else:
        with contextlib.closing(bags.Bag(path)) as bag:
            yield _of_bag(bag, {CLOUD: cloud_topic, TENSORS: tensor_topic, IMU: imu_topic})


def simulated(
    drive: Drive, scans: int, start: int = 0, on_scan: Callable[[int, Frame], object] | None = None
) -> Recording:
    """Return a drive at 10 Hz, with odometry that drifts. `on_scan` gets each scan's truth."""

    def tf(*link: Any) -> Callable[[], Any]:
        return lambda: types.build(TF_TYPE, {"transforms": [geometry.transform(*link)]})

    def cloud(index: int) -> Any:
        frame = drive.frame(index / 10)
        if on_scan:
            on_scan(index, frame)
        columns = clouds.xyz_columns(frame.points) | {"time": frame.times.astype(np.float32)}
        return types.build(
            CLOUD_TYPE,
            clouds.cloud_fields(geometry.header(start + index * _PERIOD, "lidar"), columns),
        )

    def records() -> Iterator[Record]:
        yield Record(start, TF_STATIC, tf(start, "base_link", "lidar", drive.T_base_sensor))
        T_odom_base, slip = np.eye(4), transforms.from_xyz_rpy(0.01, yaw=0.001)
        for index in range(scans):
            time = start + index * _PERIOD
            yield Record(time, TF, tf(time, "odom", "base_link", T_odom_base))
            yield Record(time, CLOUD, functools.partial(cloud, index))
            step = transforms.inverse(drive.pose(index / 10)) @ drive.pose((index + 1) / 10)
            T_odom_base = T_odom_base @ step @ slip

    return Recording(records, {CLOUD: scans, TF: scans, TF_STATIC: 1}, "lidar")


def _of_folder(folder: Path, frame: str) -> Recording:
    def scans_in(place: Path) -> list[Path]:
        found = (f for f in place.glob("[!.]*") if f.suffix.lower() in files.SUFFIXES)
        return sorted(found, key=tables.natural_order)

    home = next(
        filter(scans_in, [folder / "scans", folder / "velodyne", folder / "data", folder]), None
    )
    if home is None:
        raise ValueError(f"{folder} is no bag, and holds no {', '.join(files.SUFFIXES)} scans")
    scans = scans_in(home)
    if len(kinds := {scan.suffix.lower() for scan in scans}) > 1:
        raise ValueError(f"{home} mixes {' and '.join(sorted(kinds))} files; keep the scans apart")
    beside = [file for place in (home, home.resolve().parent) for file in sorted(place.glob("*"))]
    listed = next((f for f in beside if f.name.lower() in ("times.txt", "timestamps.txt")), None)
    times = tables.read_times(listed) if listed else [i * _PERIOD for i in range(len(scans))]
    if len(times) != len(scans):
        raise ValueError(f"{listed} has {len(times)} times, but {home} has {len(scans)} scans")

    def read(scan: Path, time: int) -> Any:
        fields = files.read_fields(scan)
        columns = clouds.xyz_columns(fields["positions"])
        columns |= {
            name: fields[name] for name in ("intensity", *clouds.TIME_FIELDS) if name in fields
        }
        return types.build(CLOUD_TYPE, clouds.cloud_fields(geometry.header(time, frame), columns))

    def records() -> Iterator[Record]:
        for scan, time in zip(scans, times, strict=True):
            yield Record(time, CLOUD, functools.partial(read, scan, time), scan.stem)

    return Recording(records, {CLOUD: len(scans)}, frame)


def _of_bag(bag: bags.Bag, asked: dict[str, str]) -> Recording:
    offered: dict[str, list[str]] = {CLOUD: [], TENSORS: [], IMU: []}
    roles, frames = {}, {}
    for topic, (kind, count) in sorted(bag.topics.items()):
        if kind == CLOUD_TYPE and (entry := next(bag.entries([topic]), None)):
            first = entry.message()
            is_head = any(field.name.startswith("heatmap") for field in first.fields)
            offered[TENSORS if is_head else CLOUD].append(topic)
            frames[topic] = geometry.frame_of(first.header.frame_id)
        elif count and kind == IMU_TYPE:
            offered[IMU].append(topic)
        elif count and kind.lower().endswith("/tfmessage"):
            roles[topic] = TF_STATIC if topic.endswith("static") else TF

    for role, option in [(CLOUD, "cloud"), (TENSORS, "tensor"), (IMU, "IMU")]:
        choices = [t for t in offered[role] if t.lstrip("/") == asked[role].lstrip("/")]
        choices = choices if asked[role] or role == IMU else offered[role]
        if len(choices) > 1 or (asked[role] and not choices):
            raise ValueError(
                f"name the {option} topic; the bag has: {', '.join(offered[role]) or 'none'}"
            )
        roles |= dict.fromkeys(choices, role)
    if not frames:
        is_livox = any(kind.endswith("CustomMsg") for kind, _ in bag.topics.values())
        advice = (
            f"record it again and {clouds.LIVOX_ADVICE}"
            if is_livox
            else f"it has {', '.join(bag.topics) or 'no topic'}"
        )
        raise ValueError(f"the bag has no PointCloud2; {advice}")

    def records() -> Iterator[Record]:
        static = [topic for topic, role in roles.items() if role == TF_STATIC]
        with contextlib.suppress(bags.TruncatedError):  # the second pass meets it again
            for entry in bag.entries(static):
                yield Record(entry.time, TF_STATIC, entry.message)
        for entry in bag.entries(roles.keys() - static):
            yield Record(entry.time, roles[entry.topic], entry.message)

    counts = {role: bag.topics[topic][1] for topic, role in roles.items()}
    return Recording(records, counts, next((frames[t] for t in roles if roles[t] == CLOUD), ""))


def drop_children_of(parent: str, message: Any) -> None:
    """Take a recorded localizer's transforms out of a TFMessage, since ours takes its place."""
    message.transforms = [
        t for t in message.transforms if geometry.frame_of(t.header.frame_id) != parent
    ]
