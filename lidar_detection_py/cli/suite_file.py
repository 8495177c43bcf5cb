"""Reading a suite's YAML file, whose keys are the options of replay and evaluate."""

import argparse
import collections
import difflib
import glob
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lidar_detection_py.cli import evaluate, replay
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import numbers_in, read_yaml
from lidar_detection_py.replay.suite import pages

_SET_BY_SUITE = ("help", "out", "folder", "overwrite")
_READ_PATHS = ("recording", "map", "poses", "boxes", "baseline")
_BAG_ENDING = re.compile(r"(/metadata\.yaml|\.(bag|db3|mcap)(\.zstd?|\.active)?)$", re.IGNORECASE)
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")

Options = dict[str, Any]  # as argparse gives them


@dataclass(frozen=True)
class Run:
    """One entry.

    Attributes:
        name: Its name, and that of its folder of results.
        home: The folder that its paths are relative to.
        arguments: The options of both commands. `out` is its folder.
    """

    name: str
    home: Path
    arguments: argparse.Namespace


class _TextLoader(yaml.SafeLoader):
    """Leaves values as text, as a command line does: 007 and 2024_05_01 are folders."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:  # YAML would drop the first, and a run or a limit with it
                raise yaml.MarkedYAMLError(None, None, f"{key.value} comes twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_suite(path: Path, out: Path, baselines: Path | None = None) -> list[Run]:
    """Return a suite's runs, in order.

    Args:
        path: The file.
        out: Where the runs' folders go.
        baselines: An earlier suite's results, for each run that names no baseline of its own.

    Raises:
        InputError: The file is wrong. What is wrong with a file that it names is left to that run.
    """
    content = read_yaml(path, _TextLoader)
    home = path.expanduser().absolute().parent
    try:
        entries = [each for entry in _entries(content) for each in _expanded(entry, home)]
        runs = []
        for name, options in zip(_names(entries), entries, strict=True):
            if baselines and not options["baseline"]:
                earlier = baselines.absolute() / name
                # A new recording with a reference of its own is checked without a baseline.
                if earlier.exists() or not (options["poses"] or options["boxes"]):
                    options["baseline"] = earlier
            runs.append(Run(name, home, argparse.Namespace(**options, out=out.absolute() / name)))
        _check_apart(runs)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return runs


def _actions() -> dict[str, argparse.Action]:
    """Return the options that a run may have, by key."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--name")
    replay.add_arguments(parser)
    evaluate.add_arguments(parser)
    return {action.dest: action for action in parser._actions if action.dest not in _SET_BY_SUITE}


def _entries(content: Mapping[object, object]) -> list[Options]:
    """Return every option of each run."""
    for key in content.keys() - {"defaults", "runs"}:
        raise InputError(f"its keys are defaults and runs, and {key!r} is neither")
    listed = content.get("runs")
    if not listed or not isinstance(listed, list):
        raise InputError("runs must be a list of entries such as '- recording: my_bag'")
    actions = _actions()
    defaults = {key: action.default for key, action in actions.items()}
    defaults |= _options(content.get("defaults") or {}, actions, "defaults")
    entries = []
    for number, entry in enumerate(listed, start=1):
        given = {"recording": entry} if isinstance(entry, str) else entry
        entries.append(defaults | _options(given, actions, f"run {number}"))
        if entries[-1]["recording"] is None:
            raise InputError(f"run {number} has no recording")
    return entries


def _expanded(entry: Options, home: Path) -> list[Options]:
    """Return one entry for each match of a pattern such as bags/*.mcap."""
    pattern = str(entry["recording"])
    if "*" not in pattern:
        return [entry]
    matches = sorted(glob.glob(pattern, root_dir=home))
    if not matches:
        raise InputError(f"no recording matches {pattern}")
    return [entry | {"recording": Path(match)} for match in matches]


def _options(given: object, actions: Mapping[str, argparse.Action], place: str) -> Options:
    if not isinstance(given, dict):
        raise InputError(f"{place} must be pairs of 'key: value'")
    options = {}
    for written, value in given.items():
        key = str(written).lstrip("-").replace("-", "_")
        if key in _SET_BY_SUITE:
            raise InputError(f"{place}: {written} is not for a suite's file; see suite --help")
        if key.isdecimal():  # YAML has split {max_rmse: 0,05} at its comma
            raise InputError(f"{place}: write the number before {written!r} with a decimal point")
        if key not in actions:
            [nearest] = difflib.get_close_matches(key, actions, n=1, cutoff=0)
            raise InputError(f"{place}: there is no option {written!r}; the nearest is {nearest!r}")
        try:
            options[key] = _value(actions[key], value)
        except (ValueError, argparse.ArgumentTypeError) as error:  # as an option's type raises
            raise InputError(f"{place}: {written}: {error}") from None
    return options


def _value(action: argparse.Action, given: object) -> object:
    """Return what the command would make of a value. No value stands for the option's default."""
    if given is None:
        return action.default
    if action.nargs == 0:
        if str(given).lower() not in yaml.SafeLoader.bool_values:
            raise InputError(f"must be true or false, not {given!r}")
        return yaml.SafeLoader.bool_values[str(given).lower()]
    if action.nargs == "+" and isinstance(given, str):
        given = given.replace(",", " ").split()
    if action.nargs == "+" or isinstance(action.default, list):
        items = [_item(action, item) for item in (given if isinstance(given, list) else [given])]
        if action.dest == "initial_pose":
            numbers_in(" ".join(map(str, items)))
        return items
    return _item(action, given)


def _item(action: argparse.Action, text: object) -> object:
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"must be one plain value, not {text!r}")
    if action.choices:
        if text.lower() not in action.choices:
            raise InputError(f"must be one of {', '.join(action.choices)}, not {text!r}")
        return text.lower()
    if action.type is Path:
        return Path(os.path.expanduser(text))
    return action.type(text) if callable(action.type) else text


def _names(entries: Sequence[Options]) -> list[str]:
    """Return each run's name. Unless one is given, it is the recording's."""
    given = collections.Counter(entry["name"] for entry in entries if entry["name"])
    for name, count in given.items():
        if count > 1:
            raise InputError(f"{count} runs have the name {name!r}")
        if "/" in name or name.startswith(".") or name in (pages.JUNIT, pages.INDEX):
            raise InputError(f"the name {name!r} cannot be that of a run's folder")

    paths = [_parts_of(entry["recording"]) for entry in entries]
    unnamed = {parts for parts, entry in zip(paths, entries, strict=True) if not entry["name"]}
    endings = collections.Counter(parts[i:] for parts in unnamed for i in range(len(parts)))
    taken = {*given, pages.JUNIT, pages.INDEX}
    names = []
    for parts, entry in zip(paths, entries, strict=True):
        name = entry["name"]
        if not name:
            # car1/monday and car2/monday differ by their folders, in whatever order they come.
            tails = (parts[i:] for i in reversed(range(len(parts))))
            stem = "_".join(next((tail for tail in tails if endings[tail] == 1), parts))
            numbered = (f"{stem}-{number}" for number in itertools.count(2))
            name = next(each for each in itertools.chain([stem], numbered) if each not in taken)
            taken.add(name)
        names.append(name)
    return names


def _parts_of(recording: Path) -> tuple[str, ...]:
    parts = (part.lstrip(".") for part in _BAG_ENDING.sub("", str(recording)).split("/"))
    return tuple(filter(None, parts)) or ("recording",)


def _check_apart(runs: Sequence[Run]) -> None:
    """Refuse an input that the suite would write over, such as a baseline among its results."""
    owners = {Path(os.path.realpath(run.arguments.out)): run.name for run in runs}
    for run, key in itertools.product(runs, _READ_PATHS):
        if given := getattr(run.arguments, key):
            path = Path(os.path.realpath(run.home / os.path.expanduser(given)))
            for folder in owners.keys() & {path, *path.parents}:
                raise InputError(
                    f"the {key} of {run.name}, {given}, is where the result of {owners[folder]} "
                    "goes; choose another --out"
                )
