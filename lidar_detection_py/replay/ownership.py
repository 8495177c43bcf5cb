"""Which files in an output folder a run may replace.

summary.json lists each file that its run wrote, with its digest. A file that is not listed,
or has changed since, is the user's. The tables of a killed run and the results of release 0.1.0
have no digests, and are recognised by their content instead.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.replay import recognition, results
from lidar_detection_py.replay.hashed_file import has_digest


@dataclass(frozen=True)
class OutputFolder:
    """Where a run writes, and what it must leave alone.

    Attributes:
        path: The folder, which need not exist.
        overwrite: Whether an earlier result may be replaced.
        inputs: The files and folders that the run reads.
        has_bag: Whether the run writes a bag of its outputs.
        has_picture: Whether the run writes demo.png.
    """

    path: Path
    overwrite: bool = False
    inputs: Collection[Path] = ()
    has_bag: bool = True
    has_picture: bool = False

    def replaceable(self) -> list[str]:
        """Return the names of the earlier result's files that this run may delete.

        Raises:
            InputError: Something else is where the run must write.
        """
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is no folder")
        earlier = self.earlier_files()
        if earlier and not self.overwrite:
            raise InputError(
                f"{self.path / earlier[0]} exists; choose another folder, or add --overwrite"
            )
        replaceable = [name for name in earlier if not self._is_input(name)]
        for name in self._needed_names():
            if name not in replaceable and os.path.lexists(self.path / name):
                raise self._refusal(name)
        if self.has_bag:
            self._check_bag_folders(replaceable)
        self.settings_name(replaceable)
        return replaceable

    def earlier_files(self) -> list[str]:
        """Return the names of the files that are still as the last run here left them."""
        try:
            summary = results.read_summary(self.path)
        except InputError:
            return []
        digests = summary.get("files", dict.fromkeys(results.FILES))
        if "status" not in summary or not isinstance(digests, dict):
            return []
        listed = [name for name in results.FILES if name in digests]
        return [results.SUMMARY, *(name for name in listed if self._matches(name, digests[name]))]

    def settings_name(self, replaceable: Collection[str]) -> str:
        """Return where the settings go: beside settings.yaml, if that must be kept."""
        for name in (results.SETTINGS, results.SPARE_SETTINGS):
            if name in replaceable or not os.path.lexists(self.path / name):
                return name
        raise self._refusal(results.SPARE_SETTINGS)

    def _matches(self, name: str, digest: str | None) -> bool:
        path = self.path / name
        is_linked = Path(os.path.realpath(path)) != self.path.resolve() / name
        if is_linked or not path.is_file():
            return False
        if digest is None:
            return recognition.is_from_run(self.path, name)
        return has_digest(path, digest)

    def _needed_names(self) -> list[str]:
        names = [results.SUMMARY, *results.TABLES, results.REPORT]
        if self.has_bag:
            names += [*results.BAG_FILES, *results.DRAFT_BAG_FILES]
        if self.has_picture:
            names.append(results.PICTURE)
        return names

    def _check_bag_folders(self, replaceable: Collection[str]) -> None:
        """A bag folder is used only if it is empty, or an earlier run's bag is in it."""
        for name in (results.BAG, results.DRAFT_BAG):
            folder = self.path / name
            if not os.path.lexists(folder):
                continue
            if folder.is_symlink() or not folder.is_dir():
                raise self._refusal(name)
            is_ours = any(file.startswith(f"{name}/") for file in replaceable)
            if not is_ours and any(folder.iterdir()):
                raise self._refusal(name)

    def _is_input(self, name: str) -> bool:
        path = (self.path / name).resolve()
        for given in self.inputs:
            sources = [given, *filter(Path.is_symlink, given.glob("*"))]
            for source in map(Path.resolve, sources):
                # Results may lie in a recording's own folder, without being part of it.
                if path.is_relative_to(source) and not self.path.resolve().is_relative_to(source):
                    return True
        return False

    def _refusal(self, name: str) -> InputError:
        path = self.path / name
        if self._is_input(name):
            return InputError(f"{path} is an input, and is never replaced; choose another folder")
        return InputError(
            f"{path} was not written by an earlier run, or has changed since, and is never "
            "replaced; move it, or choose another folder"
        )
