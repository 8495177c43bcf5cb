"""Writing a replay's folder frame by frame, so that it is readable whenever the run stops."""

import contextlib
import csv
import functools
import io
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from lidar_detection_py.core.files import GrowingFile, digest_of, written_whole
from lidar_detection_py.core.settings import Settings
from lidar_detection_py.detection import Detections
from lidar_detection_py.recordings import tables, trajectories
from lidar_detection_py.replay import results
from lidar_detection_py.replay.bag_process import BagProcess
from lidar_detection_py.replay.output_bag import OutputBag, Publication, remove_empty_bag_folders
from lidar_detection_py.replay.ownership import OutputFolder
from lidar_detection_py.tracking import Tracks

_RESERVE = 2**24  # bytes: enough to finish the bag and write the report


class ResultWriter:
    """Replaces the earlier result in a folder, and then adds to the new one.

    Args:
        out: The folder, and what must be left alone in it.
        settings: Each running node's settings, by its name.
        bag_process: What writes the bag; by default threads of this process.

    Raises:
        InputError, OSError: The run cannot start. The earlier result is as it was.
    """

    def __init__(
        self,
        out: OutputFolder,
        settings: Mapping[str, Settings],
        bag_process: BagProcess | None = None,
    ) -> None:
        self.folder = out.path
        self._growing = [*results.TABLES]
        if out.has_bag:
            self._growing += [*results.BAG_FILES, *results.DRAFT_BAG_FILES]
        self._summary: results.Summary = {"status": results.KILLED}
        self._digests: dict[str, str | None] = dict.fromkeys(self._growing)
        self._bag: OutputBag | BagProcess | None = None
        self._replace_earlier(out, _settings_text(settings))

        self._stack = contextlib.ExitStack()
        self._trajectory = self._open_table(results.TRAJECTORY)
        self._objects = self._open_table(results.OBJECTS)
        self._objects.append(_csv_text([results.OBJECT_COLUMNS]))
        self._tracks = self._open_table(results.TRACKS)
        self._tracks.append(_csv_text([results.TRACK_COLUMNS]))
        self._frames = self._open_table(results.FRAMES)
        self._frames.append(_csv_text([results.FRAME_COLUMNS]))
        if out.has_bag:
            self._bag = bag_process.open(self.folder) if bag_process else OutputBag(self.folder)
            self._stack.callback(self._bag.close)

    def check_space(self) -> None:
        """Raise OSError while there is still room to end the run in good order."""
        backlog = self._bag.backlog if self._bag else 0
        if shutil.disk_usage(self.folder).free < _RESERVE + backlog:
            raise OSError("the disk is full")

    def add_pose(self, stamp: int, T_map_base: np.ndarray) -> None:
        self._trajectory.append(trajectories.tum_line(stamp, T_map_base))

    def add_objects(self, scan: str, found: Detections) -> None:
        first = _cell(scan)
        starts = [f"{first},{_cell(found.class_names[label])}" for label in found.labels.tolist()]
        self._objects.append(_rows_text(starts, found.boxes, found.scores))

    def add_tracks(self, scan: str, tracks: Tracks) -> None:
        first = _cell(scan)
        pairs = zip(tracks.ids.tolist(), tracks.labels.tolist(), strict=True)
        starts = [f"{first},{number},{_cell(tracks.class_names[label])}" for number, label in pairs]
        self._tracks.append(_rows_text(starts, tracks.boxes, tracks.scores, tracks.velocities))

    def add_frame(self, row: Mapping[str, str | float]) -> None:
        cells = []
        for column in results.FRAME_COLUMNS:
            cell = row.get(column, "")
            if isinstance(cell, str):
                cell = tables.as_text(" ".join(cell.split()))
            cells.append(cell)
        self._frames.append(_csv_text([cells]))

    def add_messages(self, publications: Sequence[Publication], frame_time: int) -> None:
        if self._bag:
            self._bag.add(publications, frame_time)

    def close(self) -> None:
        """End the tables and the bag."""
        self._stack.close()

    def summarize(self, summary: results.Summary) -> None:
        """Write the final summary, with the digests of the closed tables and bag."""
        for name in self._growing:
            if self._bag and self._bag.digest and name == f"{results.BAG}/{results.BAG_DATA}":
                self._digests[name] = self._bag.digest
            elif (self.folder / name).is_file():
                self._digests[name] = digest_of(self.folder / name)
            else:
                del self._digests[name]
        self._summary |= summary
        self._write_summary()

    @contextlib.contextmanager
    def new_file(self, name: str) -> Iterator[Path]:
        """Yield the draft of one more file, which the summary then lists as this run's."""
        with written_whole(self.folder / name) as draft:
            yield draft
            self._digests[name] = digest_of(draft)
            self._write_summary()

    def _replace_earlier(self, out: OutputFolder, settings: bytes) -> None:
        earlier = out.replaceable()
        if earlier:
            self.check_space()
        name = out.settings_name(earlier)
        kept = self.folder / results.SETTINGS
        is_repeat = name != results.SETTINGS and kept.is_file() and kept.read_bytes() == settings
        with contextlib.ExitStack() as drafts:
            if not is_repeat:
                draft = drafts.enter_context(written_whole(self.folder / name))
                draft.write_bytes(settings)
                self._digests[name] = digest_of(draft)
                self._summary["settings"] = name
            elif results.SETTINGS in out.earlier_files():
                self._digests[results.SETTINGS] = digest_of(kept)
            draft = drafts.enter_context(written_whole(self.folder / results.SUMMARY))
            draft.write_text(self._summary_text())
            # Nothing is deleted until the folder has proved writable.
            for old in earlier:
                if old != results.SUMMARY:
                    (self.folder / old).unlink()
        if earlier or out.has_bag:
            remove_empty_bag_folders(self.folder)

    def _open_table(self, name: str) -> GrowingFile:
        return self._stack.enter_context(contextlib.closing(GrowingFile(self.folder / name)))

    def _summary_text(self) -> str:
        summary = {"format": results.FORMAT, **self._summary, "files": self._digests}
        return json.dumps(summary, indent=2) + "\n"

    def _write_summary(self) -> None:
        with written_whole(self.folder / results.SUMMARY) as draft:
            draft.write_text(self._summary_text())


def _settings_text(settings: Mapping[str, Settings]) -> bytes:
    """Return a ROS parameter file."""
    nested = {node: {"ros__parameters": own.as_parameters()} for node, own in settings.items()}
    return yaml.safe_dump(nested, default_flow_style=None).encode()


@functools.lru_cache(maxsize=256)
def _cell(text: str) -> str:
    return _csv_text([[tables.as_text(text)]]).removesuffix("\n")


def _rows_text(starts: Sequence[str], *columns: np.ndarray) -> str:
    """Return rows that go on from these starts with numbers. It is thrice as fast as `csv`."""
    numbers = np.column_stack(columns)
    pattern = "%s" + ",%.4f" * numbers.shape[1] + "\n"
    rows = zip(starts, numbers.tolist(), strict=True)
    return "".join([pattern % (start, *row) for start, row in rows])


def _csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
