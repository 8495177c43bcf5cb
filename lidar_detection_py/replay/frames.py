"""Running one frame through the pipelines, and noting what came of it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detections
from lidar_detection_py.localization import Estimate
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.protocols import PointCloud2
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.topics import CLOUD, TENSORS
from lidar_detection_py.pipelines.tracking import Tracked
from lidar_detection_py.replay.offline_nodes import OfflineNodes
from lidar_detection_py.replay.scheduling import FrameRecords


@dataclass
class Outcome:
    """What came of a frame.

    Attributes:
        scan: Its file's name, or its number in the bag.
        time: When it was recorded, in nanoseconds.
        row: Its cells in frames.csv.
        errors: Why it could not be read or processed.
    """

    scan: str
    time: int
    row: dict[str, str | float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    cloud: PointCloud2 | None = None
    tensors: PointCloud2 | None = None
    estimate: Estimate | None = None
    found: Detections | None = None
    tracked: Tracked | None = None

    @contextlib.contextmanager
    def attempt(self, column: str = "") -> Iterator[None]:
        """Note a step's InputError or, if it succeeds, its milliseconds in `column`."""
        began = time.perf_counter()
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))
        else:
            if column:
                self.row[column] = round(1e3 * (time.perf_counter() - began), 3)


def process_frame(nodes: OfflineNodes, frame: FrameRecords, index: int) -> Outcome:
    """Read, localize and detect. The localizer is first, since the detector may use its TF."""
    outcome = _read(frame, index)
    if nodes.localizer and CLOUD in frame.by_role:
        _localize(nodes.localizer, outcome)
    if nodes.detector:
        _detect(nodes.detector, outcome)
    return outcome


def _read(frame: FrameRecords, index: int) -> Outcome:
    records = frame.by_role
    main = records.get(CLOUD) or records[TENSORS]
    outcome = Outcome(main.name or f"{index:06d}", main.time)
    if CLOUD in records:
        with outcome.attempt():
            outcome.cloud = records[CLOUD].read()
    if TENSORS in records:
        with outcome.attempt():
            outcome.tensors = records[TENSORS].read()
    message = outcome.cloud or outcome.tensors
    outcome.row["scan"] = outcome.scan
    outcome.row["stamp"] = geometry.seconds_of(message.header) if message else main.time / 1e9
    return outcome


def _localize(localizer: LocalizationPipeline, outcome: Outcome) -> None:
    if outcome.cloud:
        with outcome.attempt("localizer_ms"):
            outcome.estimate = localizer.on_cloud(outcome.cloud)
    estimate = outcome.estimate
    outcome.row["state"] = "error" if estimate is None else str(localizer.health.values["state"])
    if estimate and estimate.fit:
        outcome.row["score"] = round(estimate.fit.score, 4)


def _detect(detector: DetectionPipeline, outcome: Outcome) -> None:
    if outcome.cloud:
        # A cloud that only waits for its tensors is not worth timing.
        with outcome.attempt("detector_ms" if detector.config.detects_in_clouds else ""):
            outcome.found = detector.on_cloud(outcome.cloud)
    if outcome.tensors:
        with outcome.attempt("detector_ms"):
            outcome.found = detector.on_tensors(outcome.tensors)
    if outcome.found is not None:
        outcome.row["objects"] = len(outcome.found)
        outcome.tracked = detector.tracking.latest if detector.tracking else None
