"""Constants and struct layouts, defined in Python and written out as CUDA C++.

A kernel file has `#include "clouds/layout.py"`, and gets that module's upper-case numbers, its
IntEnums, and the members of each of its structs, as in `struct Job { FIELDS(Job) };`.
"""

import enum
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Record: TypeAlias = Any  # one struct inside compiled code, where its fields are attributes

_C_TYPES = {
    "f4": "float",
    "f8": "double",
    "i2": "short",
    "i4": "int",
    "i8": "long long",
    "u4": "unsigned",
    "u8": "unsigned long long",
}


def pointer(target: str) -> np.dtype:
    """Return the type of a field that holds the address of a C++ `target`."""
    return np.dtype(np.uint64, metadata={"c_type": f"{target}*"})


def struct(name: str, /, **fields: DTypeLike) -> np.dtype:
    """Return a dtype with C's padding. A field is a number, pointer, struct or (one, shape)."""
    return np.dtype(list(fields.items()), align=True, metadata={"c_type": name})


def structs_in(module: ModuleType) -> dict[str, np.dtype]:
    """Return a module's structs by their C++ names."""
    dtypes = [value for value in vars(module).values() if isinstance(value, np.dtype)]
    return {_c_type(dtype): dtype for dtype in dtypes if dtype.names and dtype.metadata}


def definitions_in(module: ModuleType) -> list[str]:
    """Return a line of C++ for each of a module's constants, enums and structs."""
    lines = []
    for name, value in vars(module).items():
        if name.startswith("_") or value is enum.IntEnum:
            continue
        if isinstance(value, type) and issubclass(value, enum.IntEnum):
            members = ", ".join(f"{member.name} = {member.value}" for member in value)
            lines.append(f"enum {name} {{ {members} }};")
        elif name.isupper() and isinstance(value, float):
            lines.append(f"constexpr float {name} = {value!r};")
        elif name.isupper() and isinstance(value, int):
            lines.append(f"constexpr auto {name} = {_integer_literal(value)};")
    for name, dtype in structs_in(module).items():
        members = " ".join(_declaration(field, dtype[field]) for field in dtype.names or ())
        lines.append(f"#define {name}_FIELDS {members}")
    return lines


def layout_checks(name: str, dtype: np.dtype) -> list[str]:
    """Return assertions that the compiler lays a struct out as NumPy does."""
    conditions = [f"sizeof({name}) == {dtype.itemsize}"]
    for field, (_, offset, *_) in (dtype.fields or {}).items():
        conditions.append(f"__INTADDR__(&(({name}*)0)->{field}) == {offset}")
    return [f'static_assert({condition}, "{name} differs in Python");' for condition in conditions]


def _integer_literal(value: int) -> str:
    """Make a number unsigned where it fills its 32 or 64 bits, as a hash factor does."""
    if value >= 2**63:
        return f"{value}ull"
    if 2**31 <= value < 2**32:
        return f"{value}u"
    return str(value)


def _declaration(name: str, dtype: np.dtype) -> str:
    extents = "".join(f"[{extent}]" for extent in dtype.shape)
    return f"{_c_type(dtype.base)} {name}{extents};"


def _c_type(dtype: np.dtype) -> str:
    return dtype.metadata["c_type"] if dtype.metadata else _C_TYPES[dtype.str[1:]]
