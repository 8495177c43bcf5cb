"""Playing a recording through the nodes' pipelines, without dropping a frame."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from lidar_detection_py.compute.threads import CORES
from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry, points_from_message
from lidar_detection_py.pipelines.topics import CLOUD, TENSORS
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Record, Recording
from lidar_detection_py.replay import report, results, summary
from lidar_detection_py.replay.bag_process import BagProcess
from lidar_detection_py.replay.frames import Outcome, process_frame
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.offline_nodes import OfflineNodes
from lidar_detection_py.replay.ownership import OutputFolder
from lidar_detection_py.replay.plots import Snapshot
from lidar_detection_py.replay.scheduling import FrameRecords, read_ahead, schedule
from lidar_detection_py.replay.writer import ResultWriter

_LONG_RUN = 500  # frames
_MANY_CORES = 4
_SNAPSHOTS = 4
_MOST_SNAPSHOT_POINTS = 75_000


class Replay:
    """One run. The map and the model load at once, so a bad one leaves an earlier result alone.

    Args:
        recording: What to play.
        detector: The detector node's parameters.
        localizer: The localizer node's parameters. It runs if they name a map.
        out: Where the result goes.
        loaded: The maps and networks of earlier runs, to use again.

    Attributes:
        total: The number of frames to expect.
        is_stopping: May be set at any time, to stop after the frame in hand.
    """

    def __init__(
        self,
        recording: Recording,
        detector: Mapping[str, object],
        localizer: Mapping[str, object],
        out: OutputFolder,
        loaded: Loaded | None = None,
    ) -> None:
        self._recording = recording
        self._out = out
        self.total = recording.counts.get(CLOUD) or recording.counts[TENSORS]
        is_worth_a_process = out.has_bag and self.total >= _LONG_RUN and CORES >= _MANY_CORES
        self._bag_process = BagProcess() if is_worth_a_process else None
        self._nodes = OfflineNodes(recording, detector, localizer, out.has_bag, loaded or Loaded())
        self._tally = summary.Tally()
        self._snapshots: list[Snapshot] = []
        self.is_stopping = False

    def warm_up(self) -> None:
        """Compile the kernels, so that no frame's time includes that."""
        for node in self._nodes.all:
            node.pipeline.warm_up()

    def run(self, on_frame: Callable[[], object] = lambda: None) -> results.Result:
        """Play to the end, or until stopped, and return what was written.

        Raises:
            InputError: The run could not start. An earlier result is then as it was.
        """
        began = time.perf_counter()
        roles = [CLOUD, TENSORS] if self._nodes.uses_tensors else [CLOUD]
        recorded_roles = [role for role in roles if role in self._recording.counts]
        scheduled = schedule(self._recording, recorded_roles)
        with contextlib.closing(read_ahead(scheduled, self._nodes.all[0].pipeline.device)) as items:
            outcomes = self._outcomes(items)
            first = next(outcomes, None)
            if first is None:
                raise InputError("the recording has no frame")
            settings = {node.wiring.node: node.pipeline.config for node in self._nodes.all}
            writer = ResultWriter(self._out, settings, self._bag_process)
            status = self._play(itertools.chain([first], outcomes), writer, on_frame)
        return self._finish(writer, status, time.perf_counter() - began)

    def _outcomes(self, items: Iterator[Record | FrameRecords]) -> Iterator[Outcome]:
        numbers = itertools.count()
        for item in items:
            if isinstance(item, FrameRecords):
                yield process_frame(self._nodes, item, next(numbers))
                continue
            try:
                self._nodes.deliver(item)
            except InputError as error:
                self._tally.add_problem(str(error))

    def _play(
        self, outcomes: Iterator[Outcome], writer: ResultWriter, on_frame: Callable[[], object]
    ) -> str:
        """Write each frame's outcome, and return the run's status."""
        try:
            with contextlib.closing(writer):
                for index, outcome in enumerate(outcomes):
                    writer.check_space()
                    self._write(writer, outcome)
                    self._take_snapshot(index, outcome)
                    on_frame()
                    if self.is_stopping:
                        return "it was interrupted"
        except (TruncatedError, OSError) as error:
            return str(error)
        return results.COMPLETE

    def _write(self, writer: ResultWriter, outcome: Outcome) -> None:
        problems = list(outcome.errors)
        is_coasting = outcome.row.get("state") == "coasting"  # a state, which the summary counts
        for node in self._nodes.all:
            for subject, (_, text) in node.pipeline.health.report().items():
                if not (is_coasting and subject == "pose"):
                    problems.append(text)
        for problem in problems:
            self._tally.add_problem(problem)
        self._tally.add_frame(outcome)

        if outcome.cloud and outcome.estimate and outcome.estimate.T_map_base is not None:
            stamp = geometry.nanoseconds_of(outcome.cloud.header)
            writer.add_pose(stamp, outcome.estimate.T_map_base)
        if outcome.found is not None:
            writer.add_objects(outcome.scan, outcome.found)
        if outcome.tracked:
            writer.add_tracks(outcome.scan, outcome.tracked.beside_objects())
        writer.add_frame(outcome.row | {"problem": "; ".join(problems)})
        writer.add_messages(self._nodes.outbox, outcome.time)
        self._nodes.outbox.clear()

    def _take_snapshot(self, index: int, outcome: Outcome) -> None:
        """Keep the scan in the middle of each quarter of the run, in the frame of its boxes."""
        taken = len(self._snapshots)
        due = (taken + 0.5) * self.total / _SNAPSHOTS - 0.5
        if outcome.cloud is None or taken == _SNAPSHOTS or index < due:
            return
        header = outcome.cloud.header
        sensor = geometry.frame_of(header.frame_id)
        detector = self._nodes.detector
        target = sensor
        if detector and detector.config.detects_in_clouds:
            target = detector.config.target_frame or sensor
        with contextlib.suppress(InputError):  # the frame's row has it, and a later scan will do
            points = points_from_message(outcome.cloud)
            points = points[:: len(points) // _MOST_SNAPSHOT_POINTS + 1]
            T_target_sensor = self._nodes.tf_tree.lookup(
                target, sensor, geometry.seconds_of(header), may_hold=True
            )
            points = transforms.apply(T_target_sensor, points)
            snapshot = Snapshot(outcome.scan, points, outcome.found, outcome.tracked)
            if self._nodes.localizer and outcome.estimate and outcome.estimate.ok:
                snapshot = snapshot._replace(on_map=self._nodes.localizer.aligned_points())
            self._snapshots.append(snapshot)

    def _finish(self, writer: ResultWriter, status: str, seconds: float) -> results.Result:
        """Write the summary, the report and the picture."""
        result = results.Result.read(self._out.path)
        localizer = self._nodes.localizer
        map_points = localizer.map_points() if localizer else np.zeros((0, 3))
        result.summary.update(
            status=status, seconds=round(seconds, 2), timed=self._recording.is_timed
        )
        result.summary.update(summary.summarize(result, self._nodes, self._tally))
        if localizer and not result.summary["poses"]:
            cause = summary.why_no_pose(localizer, self._tally, map_points, self._snapshots)
            result.summary["no_pose"] = cause
        try:
            writer.summarize(result.summary)
            with writer.new_file(results.REPORT) as draft:
                report.write_report(draft, result, map_points, self._snapshots)
            if self._out.has_picture:
                with writer.new_file(results.PICTURE) as draft:
                    report.write_picture(draft, result, map_points, self._snapshots)
        except OSError as error:
            if status == results.COMPLETE:
                result.summary["status"] = f"its report could not be written: {error}"
        return result
