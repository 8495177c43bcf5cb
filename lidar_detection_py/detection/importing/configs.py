"""Reading a framework's config as data. Python configs are parsed, and never run."""

import ast
import contextlib
import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.settings import read_yaml

Tree = dict[str, Any]

_LONGEST_LIST = 10_000
_REQUIRED = object()
_FUNCTIONS: dict[str, Callable[..., object]] = {
    function.__name__: function
    for function in (dict, list, tuple, len, int, float, round, min, max)
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
# What goes wrong where an expression is more than data.
_NOT_DATA = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class _Code:
    """Stands for a value that only running the config would give."""

    place: str

    def __bool__(self) -> bool:
        raise TypeError


class Section:
    """A mapping in a config, whose errors tell where it is."""

    def __init__(self, tree: object, place: str) -> None:
        if not isinstance(tree, dict):
            _check_is_data(tree, place)
            raise InputError(f"{place} must be a mapping")
        self._tree = tree
        self._place = place

    def has(self, key: str) -> bool:
        return self._tree.get(key) is not None

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """Return a value, or raise InputError if it is missing or is code."""
        if not self.has(key):
            if default is _REQUIRED:
                raise InputError(f"{self._place} has no {key}")
            return default
        _check_is_data(self._tree[key], f"{key} in {self._place}")
        return self._tree[key]

    def section(self, *keys: str) -> "Section":
        """Return the mapping that these keys lead to."""
        inner = Section(self.get(keys[0]), f"{keys[0]} in {self._place}")
        return inner.section(*keys[1:]) if keys[1:] else inner

    def sections(self, key: str) -> list["Section"]:
        """Return a list of mappings."""
        return [Section(tree, f"{key} in {self._place}") for tree in self.get(key)]


def read_config(path: Path) -> Section:
    """Read OpenPCDet's YAML, or the Python of mmdetection3d or det3d, with the files it extends."""
    try:
        tree = _read_python(path) if path.suffix == ".py" else _with_base(read_yaml(path), path)
    except RecursionError:
        raise InputError(f"{path} extends or contains itself") from None
    return Section(tree, path.name)


def _check_is_data(value: object, name: str) -> None:
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, _Code):
            raise InputError(
                f"{name} comes from code at {each.place}, which is not run. Write its value "
                "there, or give the config that training saved in its work folder"
            )


def _merged(base: Tree, changes: Tree) -> Tree:
    result = dict(base)
    for key, value in changes.items():
        extends = isinstance(value, dict) and isinstance(base.get(key), dict)
        if extends and not value.get("_delete_"):
            result[key] = _merged(base[key], value)
        else:
            result[key] = value
    return result


def _with_base(tree: Tree, path: Path) -> Tree:
    """Put in what OpenPCDet's _BASE_CONFIG_ names. That path starts in its folder tools/."""
    own = {
        key: _with_base(value, path) if isinstance(value, dict) else value
        for key, value in tree.items()
    }
    name = str(own.get("_BASE_CONFIG_", ""))
    if not name:
        return own
    above = path.absolute().parents
    # Training copies the config into output/, which lies beside tools/.
    folders = [*above, *(folder / "tools" for folder in above), Path()]
    places = [*(folder / name for folder in folders), path.parent / Path(name).name]
    base = next(filter(Path.is_file, places), None)
    if base is None:
        raise InputError(f"{path} extends {name}, which is missing. Put that file beside it")
    return _merged(read_yaml(base), own)


def _python_base(path: Path, name: str) -> Path:
    """Return the file that an entry of _base_ names. `mmdet3d::` stands for its folder configs/."""
    package, _, inner = name.rpartition("::")
    if package:
        places = [folder / "configs" / inner for folder in path.resolve().parents]
    else:
        places = [path.parent / name]
    base = next(filter(os.path.isfile, places), None)
    if base is None:
        raise InputError(
            f"{path} extends {name}, which is missing. Leave the config in its repository, or "
            "give the one that training saved in its work folder"
        )
    return base


def _read_python(path: Path) -> Tree:
    try:
        # In mmengine's {{_base_.name}}, the braces mean nothing more.
        source = re.sub(rb"\{\{\s*(_base_[\w.]+)\s*\}\}", rb"\1", path.read_bytes())
        statements = ast.parse(source, path.name).body
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    reader = _PythonReader(path)
    for statement in statements:
        reader.read(statement)
    own = dict(reader.names)
    return _merged(own.pop("_base_"), own)


class _PythonReader:
    """Follows assignments of literals, dict(...), earlier names, indexing and arithmetic."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.names: Tree = {"_base_": {}}

    def read(self, statement: ast.stmt) -> None:
        with contextlib.suppress(_Unreadable):
            match statement:
                case ast.Assign([ast.Name("_base_")], value):
                    return self._inherit(self._value(value))
                case ast.Assign(targets, value):
                    for target in targets:
                        self._assign(target, self._value(value))
                    return None
                case ast.Expr(ast.Call(ast.Attribute(owner, "update"), arguments, keywords)):
                    as_dict = ast.Call(ast.Name("dict"), arguments, keywords)
                    changes = self._value(ast.copy_location(as_dict, statement))
                    old = self._value(owner)
                    if isinstance(old, dict) and isinstance(changes, dict):
                        return old.update(_merged(old, changes))
                case ast.With(_, body) if all(isinstance(each, ast.ImportFrom) for each in body):
                    raise InputError(
                        f"{self._path.name} imports its bases as code. Give the config that "
                        "training saved in its work folder"
                    )
        self._forget_what_may_change(statement)
        return None

    def _inherit(self, files: object) -> None:
        _check_is_data(files, f"_base_ in {self._path.name}")
        for file in files if isinstance(files, list | tuple) else [files]:
            self.names["_base_"] |= _read_python(_python_base(self._path, str(file)))

    def _assign(self, target: ast.expr, value: object) -> None:
        try:
            match target:
                case ast.Name(name):
                    self.names[name] = value
                case ast.Attribute(owner, key):
                    self._value(owner)[key] = value
                case ast.Subscript(owner, index):
                    self._value(owner)[self._value(index)] = value
                case _:
                    raise _Unreadable
        except _NOT_DATA:
            raise _Unreadable from None

    def _forget_what_may_change(self, statement: ast.stmt) -> None:
        """Mark what a statement assigns to, or calls a method of, so that nothing stale is used."""
        for node in ast.walk(statement):
            root = None
            if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                root = node
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                root = node.func
            while isinstance(root, ast.Attribute | ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name) and root.id == "_base_":
                self.names["_base_"] = dict.fromkeys(self.names["_base_"], self._code(statement))
            elif isinstance(root, ast.Name):
                self.names[root.id] = self._code(statement)

    def _code(self, node: ast.expr | ast.stmt) -> _Code:
        return _Code(f"line {node.lineno} of {self._path.name}")

    def _value(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except _NOT_DATA:
            return self._code(node)

    def _evaluate(self, node: ast.expr) -> Any:
        value = self._value
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self.names[name]
            case ast.List(items) | ast.Tuple(items):
                return [value(item) for item in items]
            case ast.Dict(keys, values) if None not in keys:
                return dict(zip(map(value, keys), map(value, values), strict=True))  # type: ignore[arg-type]
            case ast.Attribute(owner, key):
                return value(owner)[key]
            case ast.Subscript(owner, index):
                return value(owner)[value(index)]
            case ast.Slice(start, stop, step):
                return slice(*(part and value(part) for part in (start, stop, step)))
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right):
                return _calculate(value(left), type(sign), value(right))
            case ast.IfExp(condition, then, otherwise):
                return value(then if value(condition) else otherwise)
            case ast.Call(ast.Name(name), arguments, keywords):
                named: Tree = {}
                for keyword in keywords:
                    given = value(keyword.value)
                    named |= {keyword.arg: given} if keyword.arg else given
                return _FUNCTIONS[name](*map(value, arguments), **named)
        raise TypeError


class _Unreadable(Exception):
    """A statement is more than data."""


def _calculate(left: Any, sign: type, right: Any) -> object:
    """Do arithmetic, and join or repeat lists, but never into anything huge."""
    operands = (left, right)
    sizes = [len(each) if isinstance(each, list | str) else abs(each) for each in operands]
    has_list = any(isinstance(each, list | str) for each in operands)
    if sizes[0] * sizes[1] > (_LONGEST_LIST if has_list else 1e30):
        raise OverflowError
    return _ARITHMETIC[sign](left, right)
