"""Playing a recording through the nodes' pipelines, without dropping a frame."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lidar_detection_py import __version__
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import Fields, geometry, points_from_message
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import (
    CLOUD,
    DETECTOR,
    IMU,
    LOCALIZER,
    TENSORS,
    TF,
    TF_STATIC,
    TF_TYPE,
    Output,
)
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Record, Recording, drop_children_of
from lidar_detection_py.replay.plots import Snapshot
from lidar_detection_py.replay.report import write_report
from lidar_detection_py.replay.results import COMPLETE, REPORT, Result, ResultWriter

_LEAD, _MOST_HELD = 25 * 10**7, 16  # nanoseconds for which frames wait for later TF, and frames
_SNAPSHOTS = 4


class _BagOutlet:
    def __init__(self, replay: "Replay", node: str, topics: Mapping[str, Output]) -> None:
        self._replay, self._node, self._topics = replay, node, topics

    def wants(self, topic: str) -> bool:
        return self._replay.has_bag and self._topics[topic].type in types.ros2().types

    def send(self, topic: str, message: Fields | bytes) -> None:
        if topic == TF or self.wants(topic):
            kind = self._topics[topic]
            built = message if isinstance(message, bytes) else types.build(kind.type, message)
            self._replay.publish(topic.replace("~", f"/{self._node}"), kind, built)


class Replay:
    """Loads the map and the model at once, so that a bad one leaves any earlier result alone."""

    def __init__(
        self,
        recording: Recording,
        detector: Mapping[str, Any],
        localizer: Mapping[str, Any],
        has_bag: bool = True,
    ) -> None:
        self._recording, self.has_bag, self._frames = recording, has_bag, TransformTree()
        self._outbox: list[tuple[str, Output, Any, int]] = []
        self._problems: collections.Counter[str] = collections.Counter()
        self._time = self._failures = 0
        self._detector = self._localizer = None
        self.snapshots: list[Snapshot] = []
        self.is_stopping = False  # may be set at any time
        if localizer.get("map"):
            if CLOUD not in recording.counts:
                raise InputError("the recording has tensors, but no cloud to localize with")
            # With no TF at all, the sensor is all there is of the vehicle.
            bare = (
                {}
                if recording.has_tf
                else {"base_frame": recording.cloud_frame or "base_link", "tf_mode": "map_base"}
            )
            config = LocalizerNodeConfig.of(
                {**localizer, **bare, "start_active": True, "pose_file": ""}
            )
            outlet = _BagOutlet(self, "localizer_node", LOCALIZER.outputs)
            self._localizer = LocalizationPipeline(
                config, self._frames, outlet, wait_for_tiles=True
            )
        if detector.get("model") or TENSORS in recording.counts:
            outlet = _BagOutlet(self, "detector_node", DETECTOR.outputs)
            self._detector = DetectionPipeline(
                DetectorNodeConfig.of(detector), self._frames, outlet
            )
        named = {"detector_node": self._detector, "localizer_node": self._localizer}
        self._pipelines = {name: pipeline for name, pipeline in named.items() if pipeline}
        if not self._pipelines:
            raise InputError("the recording has no tensors, so give a map, a model or both")
        self._uses_tensors = bool(self._detector and not self._detector.config.model)
        self.total = recording.counts.get(CLOUD) or recording.counts[TENSORS]

    def warm_up(self) -> None:
        for pipeline in self._pipelines.values():
            pipeline.warm_up()

    def run(self, folder: Path, on_frame: Callable[[], object] = lambda: None) -> Result:
        settings = {
            name: pipeline.config.as_parameters() for name, pipeline in self._pipelines.items()
        }
        writer, status, began = (
            ResultWriter(folder, settings, self.has_bag),
            COMPLETE,
            time.perf_counter(),
        )
        try:
            with contextlib.closing(writer):
                for index, records in enumerate(self._frames_of_recording()):
                    writer.check_space()
                    self._process(writer, index, records)
                    on_frame()
                    if self.is_stopping:
                        status = "it was interrupted"
                        break
        except (TruncatedError, OSError) as error:
            status = str(error)
        result = Result.read(folder)
        result.summary.update(self._summary(result, status, time.perf_counter() - began))
        writer.summarize(result.summary)
        write_report(folder / REPORT, result, self.map_points(), self.snapshots)
        return result

    def map_points(self) -> np.ndarray:
        grid = self._localizer and self._localizer.localizer.grid
        return grid.surface[0] if grid else np.zeros((0, 3))

    def publish(self, name: str, topic: Output, message: Any) -> None:
        if name in (TF, TF_STATIC):
            self._frames.add_message(message, name == TF_STATIC)
        if self.has_bag:
            self._outbox.append((name, topic, message, self._time))

    def _frames_of_recording(self) -> Iterator[dict[str, Record]]:
        """Yield each cloud with the tensors of its stamp, once the TF after it has been read."""
        held: dict[Any, dict[str, Record]] = {}
        try:
            for record in self._recording.records():
                if record.role == CLOUD or (record.role == TENSORS and self._uses_tensors):
                    self._hold(held, record)
                elif record.role != TENSORS:
                    self._take_small(record)
                while held and (
                    len(held) > _MOST_HELD or self._is_due(next(iter(held.values())), record.time)
                ):
                    yield held.pop(next(iter(held)))
        except TruncatedError:
            yield from held.values()
            raise
        yield from held.values()

    def _hold(self, held: dict[Any, dict[str, Record]], record: Record) -> None:
        key: Any = object()
        if self._uses_tensors:
            with contextlib.suppress(ValueError):  # it is reported in its turn
                message = record.read()
                record = record._replace(read=lambda: message)
                stamp = geometry.nanoseconds_of(message.header)
                key = key if record.role in held.get(stamp, ()) else stamp
        held.setdefault(key, {})[record.role] = record

    def _is_due(self, records: dict[str, Record], now: int) -> bool:
        is_whole = len(records) == (CLOUD in self._recording.counts) + self._uses_tensors
        return is_whole and now - min(record.time for record in records.values()) > _LEAD

    def _take_small(self, record: Record) -> None:
        try:
            message, self._time = record.read(), 0 if record.role == TF_STATIC else record.time
            if record.role != IMU:
                if self._localizer:
                    drop_children_of(self._localizer.config.map_frame, message)
                self.publish(
                    record.role, Output(TF_TYPE, latched=record.role == TF_STATIC), message
                )
            elif self._localizer:
                self._localizer.on_imu(message)
        except ValueError as error:
            self._note(str(error))

    def _process(self, writer: ResultWriter, index: int, records: dict[str, Record]) -> None:
        first = records.get(CLOUD) or records[TENSORS]
        scan, self._time = first.name or f"{index:06d}", first.time
        row: dict[str, Any] = {"scan": scan, "stamp": first.time / 1e9}
        problems: list[str] = []

        def attempt(column: str, call: Callable[..., Any], *arguments: Any) -> Any:
            began = time.perf_counter()
            try:
                outcome = call(*arguments)
            except ValueError as error:
                problems.append(str(error))
                return None
            row.update({column: round(1e3 * (time.perf_counter() - began), 3)} if column else {})
            return outcome

        cloud, tensors = (
            attempt("", records[role].read) if role in records else None
            for role in (CLOUD, TENSORS)
        )
        if message := cloud or tensors:
            row["stamp"] = geometry.seconds_of(message.header)
        if self._localizer and CLOUD in records:
            estimate = cloud and attempt("localizer_ms", self._localizer.on_cloud, cloud)
            row["state"] = self._localizer.health.values["state"] if estimate else "error"
            if cloud and estimate and estimate.fit:
                row["score"] = round(estimate.fit.score, 4)
                writer.add_pose(geometry.nanoseconds_of(cloud.header), estimate.T_map_base)
        found = None
        if self._detector and cloud:
            found = attempt(
                "" if self._uses_tensors else "detector_ms", self._detector.on_cloud, cloud
            )
        if self._detector and tensors:
            found = attempt("detector_ms", self._detector.on_tensors, tensors)
        if found is not None:
            row["objects"] = len(found)
            writer.add_objects(scan, found)

        if problems:
            self._failures += 1
        problems += [
            text for p in self._pipelines.values() for _, text in p.health.report().values()
        ]
        for problem in problems:
            self._note(problem)
        writer.add_frame(row | {"problem": "; ".join(problems)})
        for name, topic, message, when in self._outbox:
            writer.add_message(name, topic, when or first.time, message)
        self._outbox.clear()
        if (
            cloud
            and index >= (len(self.snapshots) + 0.5) * self.total / _SNAPSHOTS - 0.5
            and len(self.snapshots) < _SNAPSHOTS
        ):
            with contextlib.suppress(ValueError):
                self.snapshots.append(self._snapshot(scan, cloud, found))

    def _snapshot(self, scan: str, cloud: Any, found: Any) -> Snapshot:
        sensor, stamp = geometry.frame_of(cloud.header.frame_id), geometry.seconds_of(cloud.header)
        target = (
            self._detector and not self._uses_tensors and self._detector.config.target_frame
        ) or sensor
        points = points_from_message(cloud)
        T = self._frames.lookup(target, sensor, stamp, may_hold=True)
        return Snapshot(scan, transforms.apply(T, points[:: len(points) // 150_000 + 1]), found)

    def _note(self, problem: str) -> None:
        if problem in self._problems or len(self._problems) < 100:
            self._problems[problem] += 1

    def _summary(self, result: Result, status: str, seconds: float) -> dict[str, Any]:
        summary = {
            "status": status,
            "version": __version__,
            "device": next(iter(self._pipelines.values())).device,
            "frames": len(result.frames),
            "timed": self._recording.is_timed,
            "failed_frames": self._failures,
            "seconds": round(seconds, 2),
        }
        if self._localizer:
            summary["poses"] = len(result.trajectory.stamps)
        if self._detector:
            summary |= {
                "objects": int(np.nansum(result.column("objects"))),
                "classes": list(self._detector.class_names),
            }
        for column in ("localizer_ms", "detector_ms"):
            times = result.column(column)
            if np.isfinite(times).any():
                summary[column] = dict(
                    zip(
                        ("median", "p99"),
                        np.nanpercentile(times, (50, 99)).round(3).tolist(),
                        strict=True,
                    )
                )
        return summary | {"problems": dict(self._problems.most_common(10))}
