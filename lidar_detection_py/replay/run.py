"""Playing a recording through the nodes' pipelines, without dropping a frame."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.pipelines.topics import LOCALIZER
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.recording import Recording
from lidar_detection_py.replay import report, results, summary
from lidar_detection_py.replay.frames import Frame, Snapshot
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.ownership import OutputFolder
from lidar_detection_py.replay.stages import Stages
from lidar_detection_py.replay.writer import ResultWriter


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
        self._stages = Stages(recording, detector, localizer, out.has_bag, loaded)
        self.total = self._stages.total
        self._tally = summary.Tally()
        self._snapshots: list[Snapshot] = []
        self.is_stopping = False

    def warm_up(self) -> None:
        """Compile the kernels, so that no frame's time includes that."""
        self._stages.warm_up()

    def run(self, on_frame: Callable[[], object] = lambda: None) -> results.Result:
        """Play to the end, or until stopped, and return what was written.

        Raises:
            InputError: The run could not start. An earlier result is then as it was.
        """
        began = time.perf_counter()
        with contextlib.closing(self._stages.frames()) as frames:
            scans = self._scans(frames)
            first = next(scans, None)
            if first is None:
                raise InputError("the recording has no frame")
            writer = ResultWriter(self._out, self._stages.settings)
            status = self._play(itertools.chain([first], scans), writer, on_frame)
        with contextlib.closing(self._stages):  # their processes leave while the report is drawn
            return self._finish(writer, status, time.perf_counter() - began)

    def _scans(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            for refusal in frame.refusals:
                self._tally.add_problem(refusal)
            if frame.scan:
                yield frame

    def _play(
        self, scans: Iterator[Frame], writer: ResultWriter, on_frame: Callable[[], object]
    ) -> str:
        """Write each frame, and return the run's status."""
        try:
            with contextlib.closing(writer):
                for frame in scans:
                    writer.check_space()
                    self._write(writer, frame)
                    on_frame()
                    if self.is_stopping:
                        return "it was interrupted"
        except (TruncatedError, OSError) as error:
            return str(error)
        return results.COMPLETE

    def _write(self, writer: ResultWriter, frame: Frame) -> None:
        problems = frame.errors + frame.warnings
        for problem in problems:
            self._tally.add_problem(problem)
        self._tally.add_frame(frame)
        writer.add_rows(frame.tables)
        writer.add_frame(frame.row | {"problem": "; ".join(problems)})
        writer.add_messages(frame.publications, frame.time)
        if frame.snapshot:
            self._snapshots.append(frame.snapshot)

    def _finish(self, writer: ResultWriter, status: str, seconds: float) -> results.Result:
        """Write the summary, the report and the picture."""
        result = results.Result.read(self._out.path)
        facts = self._stages.facts()
        localizer = self._stages.localizer
        map_points = facts[LOCALIZER.node].map_points if localizer else np.zeros((0, 3))
        result.summary.update(
            status=status, seconds=round(seconds, 2), timed=self._recording.is_timed
        )
        result.summary.update(summary.summarize(result, facts, self._tally))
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
