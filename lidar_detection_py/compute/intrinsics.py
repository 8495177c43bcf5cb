"""Machine instructions that Numba has no name for. Only compiled code can call these."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from lidar_detection_py.compute.numba_setup import numba

# isort: split
from llvmlite import ir
from numba.extending import intrinsic

CACHE_LINE = 64  # bytes

_WORD = ir.IntType(64)
_LINE = ir.VectorType(_WORD, CACHE_LINE // 8)
_INT = numba.types.int64


def _instruction(
    emit: Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value], arguments: int
) -> tuple[object, Callable[..., ir.Value]]:
    """Return what Numba wants of an intrinsic that takes integers and gives one."""
    return _INT(*[_INT] * arguments), lambda _, builder, __, values: emit(builder, values)


def _atomic(operation: str) -> Callable[[int, int], int]:
    def emit(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
        address, operand = values
        word = builder.inttoptr(address, _WORD.as_pointer())
        return builder.atomic_rmw(operation, word, operand, "seq_cst")

    return cast(Any, intrinsic(lambda _, address, operand: _instruction(emit, 2)))


# Each takes the address of an int64 and an operand, and returns the earlier value. All that a
# thread wrote before one is seen by a thread that reads its result.
atomic_add = _atomic("add")
atomic_exchange = _atomic("xchg")


def _stream_line(_: object, target: object, source: object) -> object:
    def emit(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
        to, start = (builder.inttoptr(value, _LINE.as_pointer()) for value in values)
        store = builder.store(builder.load(start, align=1), to, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return _WORD(0)

    return _instruction(emit, 2)


# Takes an aligned target and a source. Copies a cache line, and leaves the target uncached.
stream_line = cast(Callable[[int, int], int], intrinsic(_stream_line))
