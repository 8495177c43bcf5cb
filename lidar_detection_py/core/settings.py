"""Frozen settings that check themselves, and their form as ROS parameters."""

import dataclasses
import difflib
import fnmatch
import functools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from lidar_detection_py.core.errors import InputError

SettingsT = TypeVar("SettingsT", bound="Settings")


@dataclasses.dataclass(frozen=True)
class About:
    """What a setting means and allows. Bounds hold for each number of a list."""

    description: str
    above: float = -math.inf
    at_least: float = -math.inf
    at_most: float = math.inf
    choices: tuple[str, ...] = ()
    live: bool = False  # may change while a node runs


def setting(default: Any, description: str, **allowed: Any) -> Any:
    return dataclasses.field(default=default, metadata={"about": About(description, **allowed)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of all settings: converts each value to its field's type, or raises ValueError."""

    def __post_init__(self) -> None:
        for name, about in self.about().items():
            given, hint = getattr(self, name), _hints(type(self))[name]
            try:
                value = _convert(given, hint)
            except (TypeError, OverflowError):
                raise InputError(f"{name} must be {_in_words(hint)}, not {given!r}") from None
            _check(name, value, about)
            object.__setattr__(self, name, value)

    @classmethod
    def about(cls) -> dict[str, About]:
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
    """Reads 1e-3 as a number, as ROS does and YAML 1.1 does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: str | os.PathLike[str]) -> dict[Any, Any]:
    try:
        content = yaml.load(Path(path).expanduser().read_bytes(), _Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a YAML mapping")
    return content


def read_parameters(path: str | os.PathLike[str], node: str = "") -> dict[str, Any]:
    """Return the parameters in a ROS parameter file, under their dotted names.

    With a `node` name, sections for other nodes are left out.
    """
    split = [
        (*name.partition(".ros__parameters"), value) for name, value in _dotted(read_yaml(path))
    ]
    if not any(marker for _, marker, _, _ in split):
        raise InputError(f"{path} has nothing under ros__parameters")
    return {
        name[1:]: value
        for section, _, name, value in split
        if name and (not node or fnmatch.fnmatch(node, re.split("[/.]", section)[-1]))
    }


def numbers_in(text: str) -> list[float]:
    """Read a list as people type it on a command line: "[1, 2]", "1,2" or "1 2"."""
    return [float(word) for word in text.strip("[]").replace(",", " ").split()]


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
    elif hint is float and isinstance(value, numbers.Real):
        return float(value)
    elif hint is int and isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    elif hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    elif hint is bool and isinstance(value, np.bool_):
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


def _check(name: str, value: Any, about: About) -> None:
    for leaf in _leaves(value):
        if isinstance(leaf, str):
            needs = {
                f"one of {', '.join(about.choices)}": not about.choices or leaf in about.choices
            }
        else:
            needs = {
                "finite": math.isfinite(leaf),
                f"above {about.above:g}": leaf > about.above,
                f"at least {about.at_least:g}": leaf >= about.at_least,
                f"at most {about.at_most:g}": leaf <= about.at_most,
            }
        for need, met in needs.items():
            if not met:
                raise InputError(f"{name} must be {need}, not {leaf!r}")
