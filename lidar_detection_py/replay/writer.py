"""Writing a replay's folder frame by frame, so that it is readable whenever the run stops."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from lidar_detection_py.core.files import GrowingFile, digest_of, written_whole
from lidar_detection_py.core.settings import Settings
from lidar_detection_py.replay import results, rows
from lidar_detection_py.replay.output_bag import OutputBag, Publication, remove_empty_bag_folders
from lidar_detection_py.replay.ownership import OutputFolder

_RESERVE = 2**24  # bytes: enough to finish the bag and write the report


class ResultWriter:
    """Replaces the earlier result in a folder, and then adds to the new one.

    Args:
        out: The folder, and what must be left alone in it.
        settings: Each running node's settings, by its name.

    Raises:
        InputError, OSError: The run cannot start. The earlier result is as it was.
    """

    def __init__(self, out: OutputFolder, settings: Mapping[str, Settings]) -> None:
        self.folder = out.path
        self._growing = [*results.TABLES]
        if out.has_bag:
            self._growing += [*results.BAG_FILES, *results.DRAFT_BAG_FILES]
        self._summary: results.Summary = {"status": results.KILLED}
        self._digests: dict[str, str | None] = dict.fromkeys(self._growing)
        self._bag: OutputBag | None = None
        self._replace_earlier(out, _settings_text(settings))

        self._stack = contextlib.ExitStack()
        self._tables = {name: self._open_table(name) for name in results.TABLES}
        self._tables[results.OBJECTS].append(rows.of_cells(results.OBJECT_COLUMNS))
        self._tables[results.TRACKS].append(rows.of_cells(results.TRACK_COLUMNS))
        self._tables[results.FRAMES].append(rows.of_cells(results.FRAME_COLUMNS))
        if out.has_bag:
            self._bag = OutputBag(self.folder)
            self._stack.callback(self._bag.close)

    def check_space(self) -> None:
        """Raise OSError while there is still room to end the run in good order."""
        backlog = self._bag.backlog if self._bag else 0
        if shutil.disk_usage(self.folder).free < _RESERVE + backlog:
            raise OSError(f"the disk is full: a run keeps {_RESERVE >> 20} MiB free, to end well")

    def add_rows(self, texts: Mapping[str, str]) -> None:
        """Add whole rows to the tables with these file names."""
        for name, text in texts.items():
            self._tables[name].append(text)

    def add_frame(self, row: Mapping[str, str | float]) -> None:
        self._tables[results.FRAMES].append(rows.of_frame(row))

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
