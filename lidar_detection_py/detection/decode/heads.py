"""The forms in which a head's tensors arrive: their names, tasks, shapes and sparsity."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import prange
from scipy.special import logit

from lidar_detection_py.compute.device import Array, as_array, to_host
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError

NAMES = ("heatmap", "reg", "height", "dim", "rot", "vel")
CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}  # twice as many with variances
MAX_TASKS = 16

_ALIASES = {"hm": "heatmap", "center": "reg", "center_z": "height"}

Tensors = Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class SparseTensors:
    """Some cells of a head. Each tensor is (channels, cells)."""

    tensors: Mapping[str, np.ndarray]
    cells: np.ndarray  # row * columns + column, rising
    grid: tuple[int, int]

    def __post_init__(self) -> None:
        cells, size = self.cells, self.grid[0] * self.grid[1]
        if len(cells) and (cells[0] < 0 or cells[-1] >= size or (cells[1:] <= cells[:-1]).any()):
            raise InputError(f"sparse cells must rise, each once, within the grid of {self.grid}")


@dataclass(frozen=True)
class Layout:
    """Which tensors make up a head, and what they hold."""

    keys: tuple[str, ...]  # the caller's names, task by task, in the order of NAMES
    channels: tuple[int, ...]  # of each of those
    class_counts: tuple[int, ...]  # of each task
    extent: tuple[int, ...]  # (rows, columns), or (cells,) if sparse
    has_velocity: bool
    has_variance: bool
    dtypes: frozenset[np.dtype]
    any_on_host: bool

    @property
    def per_task(self) -> int:
        return len(NAMES) - (not self.has_velocity)

    @property
    def standard_names(self) -> list[str]:
        tasks = len(self.class_counts)
        suffixes = [f"_{task}" for task in range(tasks)] if tasks > 1 else [""]
        return [name + suffix for suffix in suffixes for name in NAMES[: self.per_task]]


def arrange(tensors: Tensors | SparseTensors) -> tuple[Layout, list[Array]]:
    """Check that the tensors form a head. Return its layout, and its arrays in that order."""
    named, sparse_cells = tensors, None
    if isinstance(tensors, SparseTensors):
        named, sparse_cells = tensors.tensors, len(tensors.cells)
    elif isinstance(named, (list, tuple)) and all(isinstance(task, Mapping) for task in named):
        named = {f"{name}_{i}": t for i, task in enumerate(named) for name, t in task.items()}
    if not isinstance(named, (dict, Mapping)):
        raise InputError("tensors must be a mapping from names to arrays, or one for each task")
    arrays = dict(zip(named, map(as_array, named.values()), strict=True))
    signature: Any = tuple([(name, a.shape, a.dtype, type(a)) for name, a in arrays.items()])
    layout = _layout_of(signature, sparse_cells)
    return layout, [arrays[key] for key in layout.keys]


def sparsify(tensors: Tensors, min_score: float = 0.1) -> SparseTensors:
    """Keep the cells that score at least `min_score`, and those with NaN, which must be counted."""
    if not 0 <= min_score <= 1:
        raise InputError(f"min_score must be between 0 and 1, not {min_score}")
    layout, arrays = arrange(tensors)
    cells, columns = hot_cells(layout, arrays, lowest_logits(min_score))
    named = dict(zip(layout.standard_names, map(to_host, columns), strict=True))
    return SparseTensors(named, to_host(cells), (layout.extent[0], layout.extent[1]))


def hot_cells(layout: Layout, arrays: list[Array], lowest: np.ndarray) -> tuple[Array, list[Array]]:
    """Return the cells where any logit is not below `lowest`, and every tensor's values there."""
    flat = [array.reshape(c, -1) for array, c in zip(arrays, layout.channels, strict=True)]
    hot = np.zeros_like(flat[0][0], dtype=bool)
    for heatmap in flat[:: layout.per_task]:
        if isinstance(heatmap, np.ndarray):
            _mark_hot(heatmap.astype(np.float32, copy=False), np.float32(lowest), hot)
        else:
            hot |= ~(heatmap.astype(np.float32, copy=False).max(axis=0) < float(lowest))
    (cells,) = hot.nonzero()
    # take is the quicker, but would first copy a whole interleaved tensor.
    return cells, [a.take(cells, axis=1) if a.flags.c_contiguous else a[:, cells] for a in flat]


def lowest_logits(scores: float | np.ndarray) -> np.ndarray:
    """Turn score thresholds into logits, which every device compares exactly alike."""
    return np.maximum(logit(scores), np.finfo(np.float32).min).astype(np.float32)


@jit(parallel=True)
def _mark_hot(heatmap: np.ndarray, lowest: np.float32, hot: np.ndarray) -> None:
    for piece in prange(-(-len(hot) // 1024)):  # small, so that interleaved channels stay cached
        start = np.int64(piece) * 1024
        marks = hot[start : start + 1024]
        for channel in range(len(heatmap)):
            logits = heatmap[channel, start : start + 1024]
            for i in range(len(marks)):
                marks[i] |= not logits[i] < lowest


@functools.lru_cache(maxsize=32)
def _layout_of(
    signature: tuple[tuple[str, tuple[int, ...], np.dtype, type], ...], sparse_cells: int | None
) -> Layout:
    shapes = {key: shape for key, shape, *_ in signature}
    tasks = _keys_by_task(list(shapes))
    has_velocity = any("vel" in task for task in tasks)
    names = NAMES if has_velocity else NAMES[:-1]
    for number, task in enumerate(tasks):
        if missing := [name for name in names if name not in task]:
            where = f" of task {number}" if len(tasks) > 1 else ""
            raise InputError(f"the tensor {missing[0]}{where} is missing among {list(shapes)}")

    keys = tuple(task[name] for task in tasks for name in names)
    rank = 3 if sparse_cells is None else 2
    for key, shape, dtype, _ in signature:
        if key in keys and dtype.kind != "f":
            raise InputError(f"the tensor {key} must hold floating-point numbers")
        if key in keys and (
            len(shape) < rank or shape[:-rank] not in ((), (1,)) or not shape[-rank]
        ):
            form = "(C, H, W) or (1, C, H, W)" if sparse_cells is None else "(C, cells)"
            raise InputError(f"the tensor {key} has shape {shape}, but must be {form}")
    shapes = {key: shapes[key][-rank:] for key in keys}
    extent = shapes[keys[0]][1:] if sparse_cells is None else (sparse_cells,)
    has_variance = shapes[keys[1]][0] == 2 * CHANNELS["reg"]
    for task in tasks:
        for name in names:
            shape = shapes[task[name]]
            channels = CHANNELS[name] * (1 + has_variance) if name in CHANNELS else shape[0]
            if shape != (channels, *extent):
                raise InputError(
                    f"the tensor {task[name]} has shape {shape}, "
                    f"but must be {(channels, *extent)} to fit the others"
                )
    counts = tuple(shapes[key][0] for key in keys)
    dtypes = frozenset(dtype for key, _, dtype, _ in signature if key in keys)
    on_host = any(issubclass(kind, np.ndarray) for key, *_, kind in signature if key in keys)
    return Layout(
        keys, counts, counts[:: len(names)], extent, has_velocity, has_variance, dtypes, on_host
    )


def _keys_by_task(keys: list[str]) -> list[dict[str, str]]:
    tasks: list[dict[str, str]] = [{}]
    for key in keys:
        match = re.fullmatch(r"([a-z_]+?)(?:_(\d+))?", str(key))
        name = _ALIASES.get(match[1], match[1]) if match else None
        if match is None or name not in NAMES:
            continue
        number = int(match[2] or 0)
        if number >= MAX_TASKS:
            raise InputError(f"the tensor {key} is past the limit of {MAX_TASKS} tasks")
        tasks += [{} for _ in range(number + 1 - len(tasks))]
        if tasks[number].setdefault(name, key) != key:
            raise InputError(f"{tasks[number][name]} and {key} name the same tensor")
    return tasks
