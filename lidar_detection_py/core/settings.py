"""Frozen settings that check themselves, and their form as ROS parameters.

Launch files read parameter files with it, so it imports nothing heavier than YAML.
"""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lidar_detection_py.core.errors import InputError

SettingsT = TypeVar("SettingsT", bound="Settings")

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MARKER = ".ros__parameters"  # between a section's name and a parameter's
_TYPO_LIKENESS = 0.8  # others' names come close: robot_base_frame is 0.77 like base_frame


@dataclasses.dataclass(frozen=True)
class About:
    """What a setting means and allows. Bounds hold for each number of a list."""

    description: str
    when: str = ""  # the situation in which to change it
    above: float = -math.inf
    at_least: float = -math.inf
    at_most: float = math.inf
    choices: tuple[str, ...] = ()
    live: bool = False  # may change while a node runs


def setting(default: Any, description: str, **allowed: Any) -> Any:
    """Declare a field of a `Settings` class. `allowed` are the other fields of `About`."""
    return dataclasses.field(default=default, metadata={"about": About(description, **allowed)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of all settings: converts each value to its field's type, or raises InputError."""

    def __post_init__(self) -> None:
        for name, about in self.about().items():
            given = getattr(self, name)
            hint = _hints(type(self))[name]
            try:
                value = _convert(given, hint)
            except (TypeError, OverflowError):
                raise InputError(f"{name} must be {_in_words(hint)}, not {given!r}") from None
            if isinstance(value, str) and value.lower() in about.choices:
                value = value.lower()  # as in "device: CPU"
            _check(name, value, about)
            object.__setattr__(self, name, value)

    @classmethod
    def about(cls) -> dict[str, About]:
        """Return what each setting means and allows, by its name."""
        return {field.name: field.metadata["about"] for field in dataclasses.fields(cls)}

    def updated(self: SettingsT, values: Mapping[str, Any]) -> SettingsT:
        """Return a copy with these values. A misspelt name is refused, with the nearest one."""
        known = self.about()
        for name in sorted(values.keys() - known.keys()):
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise InputError(f"there is no setting {name!r}; the nearest is {nearest!r}")
        return dataclasses.replace(self, **values)

    def as_parameters(self) -> dict[str, Any]:
        """Return values that ROS can hold: it has no null and no nested lists."""
        return {name: _as_parameter(getattr(self, name)) for name in self.about()}


class _Loader(yaml.SafeLoader):
    """Reads scalars as ROS does, and merges a section that comes twice instead of dropping one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        sections: dict[str, yaml.MappingNode] = {}
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.MappingNode):
                if key.value in sections:
                    value.value = sections[key.value].value + value.value
                sections[key.value] = value
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 and -.5 for text, and a folder named 2024-05-01 for a date.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*[eE][-+]?\d+|\.\d+([eE][-+]?\d+)?)$"),
    list("-+.0123456789"),
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def likely_meant(name: str, known: Collection[str]) -> str | None:
    """Return the known name of which `name` looks like a misspelling, or None."""
    name = name.lower()
    for candidate in known:
        if sorted(candidate) == sorted(name):  # in a short name, one swap leaves little likeness
            return candidate
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=_TYPO_LIKENESS)
    return nearest[0] if nearest else None


def read_yaml(
    path: str | os.PathLike[str], loader: type[yaml.SafeLoader] = _Loader
) -> dict[Any, Any]:
    """Return the mapping in a YAML file, or raise InputError with the line that is wrong."""
    try:
        with Path(path).expanduser().open("rb") as file:
            documents = [each for each in yaml.load_all(file, loader) if each is not None]
    except yaml.reader.ReaderError as error:
        raise InputError(f"cannot read {path}; save it as UTF-8 text: {error}") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path} must hold one YAML mapping")
    return documents[0]


def read_parameters(path: str | os.PathLike[str], node: str = "") -> dict[str, Any]:
    """Return the parameters in a ROS parameter file, under their dotted names.

    Args:
        path: The file.
        node: A node's full name, such as "/front/detector_node". Only the sections that ROS would
            give it are read. A name with no slash first stands for the file's only node of that
            name, in whatever namespace. Empty: every section is read.

    Raises:
        InputError: If the file is no YAML, or has a value outside `ros__parameters`. ROS refuses
            that too, and it is how a slip in the indentation or in that word shows.
    """
    sections = read_sections(path)
    if node and not node.startswith("/"):
        node = _full_name(node, sections, path)
    parameters: dict[str, Any] = {}
    for pattern, values in sections.items():
        if not node or is_meant(node, pattern):
            parameters |= values
    return parameters


def read_sections(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """Return a ROS parameter file's parameters by section, such as "/**/detector_node"."""
    try:
        entries = list(_dotted(read_yaml(path)))
    except RecursionError:
        raise InputError(f"{path} has a section that contains itself") from None
    if not any(_MARKER in key for key, _ in entries):
        raise InputError(f"{path} has nothing under ros__parameters")
    sections: dict[str, dict[str, Any]] = {}
    for key, value in entries:
        section, _, name = key.partition(f"{_MARKER}.")
        if not name and value is not None:
            raise InputError(
                f"{path}: {key} is {value!r}, which is no 'name: value' under ros__parameters; "
                "check its indentation, its spelling and the space after the colon"
            )
        if name:
            pattern = "/" + "/".join(filter(None, re.split("[/.]", section)))
            sections.setdefault(pattern, {})[name] = value
    return sections


def is_meant(node: str, pattern: str) -> bool:
    """As in ROS, * stands for one part of a name, and ** for any number of parts."""
    wildcards = {"*": "/[^/]+", "**": "(/[^/]+)*"}
    parts = [wildcards.get(part, f"/{re.escape(part)}") for part in pattern.split("/")[1:]]
    return re.fullmatch("".join(parts), node) is not None


def _full_name(node: str, patterns: Iterable[str], path: str | os.PathLike[str]) -> str:
    """Return the name under which a file knows a node whose namespace is not given."""
    names = [name for name in patterns if name.endswith(f"/{node}") and "*" not in name]
    if not names or f"/{node}" in names:
        return f"/{node}"
    if len(names) > 1:
        raise InputError(f"{path} has sections for {' and '.join(names)}; keep only one of them")
    return names[0]


def numbers_in(text: str) -> list[float]:
    """Read a list as people type it on a command line: "[1, 2]", "1,2" or "1 2"."""
    words = text.strip().strip("[]()").replace(",", " ").split()
    try:
        return [float(word) for word in words]
    except ValueError:
        raise InputError(f"{text!r} must be numbers, with spaces or commas between them") from None


def _dotted(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _as_parameter(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(_leaves(value)) or False
    return False if value is None else value


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _convert(value: Any, hint: Any) -> Any:
    """Return a value as the type `hint`, or raise TypeError. False stands for None and ()."""
    if isinstance(hint, types.UnionType):
        for option in typing.get_args(hint):
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif isinstance(value, bool):
        if hint is bool:
            return value
        if not value and hint is types.NoneType:
            return None
        if not value and typing.get_origin(hint) is tuple:
            return ()
    elif typing.get_origin(hint) is tuple:
        if not isinstance(value, str | Mapping):
            return tuple(_convert(item, typing.get_args(hint)[0]) for item in value)
    elif hint in (float, int) and isinstance(value, str) and _NUMBER.fullmatch(value):
        return _convert(float(value), hint)  # it was typed in quotes
    elif hint is float and isinstance(value, numbers.Real):
        return float(value)
    elif hint is int and isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    elif hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    elif hint is bool and type(value).__name__ in ("bool", "bool_"):  # NumPy's, without its import
        return bool(value)
    elif hint is types.NoneType and value is None:
        return None
    raise TypeError


def _in_words(hint: Any) -> str:
    if isinstance(hint, types.UnionType):
        return " or ".join(dict.fromkeys(map(_in_words, typing.get_args(hint))))
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    if typing.get_origin(hint) is tuple:
        return "a list of names" if typing.get_args(hint)[0] is str else "a list of numbers"
    return words.get(hint, "off")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _check(name: str, value: object, about: About) -> None:
    for leaf in _leaves(value):
        if need := _unmet_need(leaf, about):
            raise InputError(f"{name} must be {need}, not {leaf!r}")


def _unmet_need(value: str | float, about: About) -> str:
    if isinstance(value, str):
        is_allowed = not about.choices or value in about.choices
        return "" if is_allowed else f"one of {', '.join(about.choices)}"
    if not math.isfinite(value):
        return "finite"
    if value <= about.above:
        return f"above {about.above:g}"
    if value < about.at_least:
        return f"at least {about.at_least:g}"
    if value > about.at_most:
        return f"at most {about.at_most:g}"
    return ""
