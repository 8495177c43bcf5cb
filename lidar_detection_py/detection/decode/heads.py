"""The forms in which a head's tensors arrive: their names, tasks, shapes and sparsity."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from lidar_detection_py.compute.device import Array, ArrayInput, as_array, callers_stream, to_host
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.threads import parallel_jit, prange
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.decode.layout import MAX_TASKS, Tensor

NAMES = tuple(tensor.name.lower() for tensor in Tensor)
CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}  # twice as many with variances

_ALIASES = {"hm": "heatmap", "center": "reg", "center_z": "height"}
_CELLS_PER_PIECE = 2048  # so few that interleaved channels stay in the cache

# A head by its tensors' names, or one such mapping for each task.
Tensors = Mapping[str, ArrayInput] | Sequence[Mapping[str, ArrayInput]]
# All that a layout depends on: each tensor's name, shape, dtype and GPU.
_Signature = tuple[tuple[str, tuple[int, ...], np.dtype, int | None], ...]


@dataclass(frozen=True)
class SparseTensors:
    """Some cells of a head, as `sparsify` returns them.

    Attributes:
        tensors: The head's tensors by name, each (channels, cells).
        cells: The index of each cell, row * columns + column, in rising order.
        grid: The whole head's rows and columns.
    """

    tensors: Mapping[str, np.ndarray]
    cells: np.ndarray
    grid: tuple[int, int]

    def __post_init__(self) -> None:
        cells = self.cells
        if not len(cells):
            return
        is_within_grid = cells[0] >= 0 and cells[-1] < self.grid[0] * self.grid[1]
        if not is_within_grid or (cells[1:] <= cells[:-1]).any():
            raise InputError(f"sparse cells must rise, each once, within the grid of {self.grid}")


@dataclass(frozen=True)
class HeadLayout:
    """Which tensors make up a head, and what they hold."""

    keys: tuple[str, ...]  # the caller's names, task by task, in the order of NAMES
    channels: tuple[int, ...]  # of each of those
    class_counts: tuple[int, ...]  # of each task
    extent: tuple[int, ...]  # (rows, columns), or (cells,) if sparse
    names: tuple[str, ...]  # those of NAMES that each task has
    has_variance: bool
    dtypes: frozenset[np.dtype]
    any_on_host: bool
    gpu: int | None  # that holds the others

    @property
    def per_task(self) -> int:
        """The number of tensors in a task."""
        return len(self.names)

    @property
    def has_velocity(self) -> bool:
        return "vel" in self.names

    @property
    def standard_names(self) -> list[str]:
        """What this package calls the tensors of `keys`."""
        tasks = len(self.class_counts)
        suffixes = [f"_{task}" for task in range(tasks)] if tasks > 1 else [""]
        return [name + suffix for suffix in suffixes for name in self.names]


def arrange(tensors: Tensors | SparseTensors) -> tuple[HeadLayout, list[Array]]:
    """Check that the tensors form a head. Return its layout, and its arrays in that order."""
    named: object = tensors
    sparse_cells = None
    if isinstance(tensors, SparseTensors):
        named = tensors.tensors
        sparse_cells = len(tensors.cells)
    elif isinstance(tensors, (list, tuple)) and all(isinstance(task, Mapping) for task in tensors):
        named = {
            f"{name}_{number}": tensor
            for number, task in enumerate(tensors)
            for name, tensor in task.items()
        }
    if not isinstance(named, (dict, Mapping)):  # dict is the quicker to check
        raise InputError("tensors must be a mapping from names to arrays, or one for each task")
    arrays = {name: as_array(tensor) for name, tensor in named.items()}
    signature = [
        (name, a.shape, a.dtype, None if isinstance(a, np.ndarray) else a.data.device_id)
        for name, a in arrays.items()
    ]
    layout = _layout_of(tuple(signature), sparse_cells)
    return layout, [arrays[key] for key in layout.keys]


def standard_name(key: str) -> tuple[str, int] | None:
    """Return which of NAMES a tensor such as hm_2 is, and its task; None for any other tensor."""
    match = re.fullmatch(r"(?P<name>[a-z_]+?)(?:_(?P<task>\d+))?", str(key))
    if match is None:
        return None
    name = _ALIASES.get(match["name"], match["name"])
    return (name, int(match["task"] or 0)) if name in NAMES else None


def sparsify(tensors: Tensors, min_score: float = 0.1) -> SparseTensors:
    """Cut a head down to the cells that matter, for sending or storing it.

    Args:
        tensors: A dense head, on the host or a GPU.
        min_score: Cells that score less in every class are dropped. Those with NaN stay, since the
            decoder counts them.

    Returns:
        The remaining cells, on the host.
    """
    if not 0 <= min_score <= 1:
        raise InputError(f"min_score must be between 0 and 1, not {min_score}")
    layout, arrays = arrange(tensors)
    if layout.any_on_host:
        arrays = [to_host(array) for array in arrays]
    with callers_stream(arrays[0]):
        cells, columns = hot_cells(layout, arrays, np.float32(lowest_logits(min_score)))
        named = dict(zip(layout.standard_names, map(to_host, columns), strict=True))
        return SparseTensors(named, to_host(cells), (layout.extent[0], layout.extent[1]))


def hot_cells(
    layout: HeadLayout, arrays: list[Array], lowest: np.float32
) -> tuple[Array, list[Array]]:
    """Return the cells where any logit is not below `lowest`, and every tensor's values there."""
    flat = [array.reshape(c, -1) for array, c in zip(arrays, layout.channels, strict=True)]
    is_hot = np.zeros_like(flat[0][0], dtype=bool)  # NumPy hands this to CuPy for a GPU's array
    for heatmap in flat[:: layout.per_task]:
        logits = heatmap.astype(np.float32, copy=False)
        if isinstance(logits, np.ndarray):
            _mark_hot(logits, lowest, is_hot)
        else:
            is_hot |= ~(logits.max(axis=0) < float(lowest))
    (cells,) = is_hot.nonzero()
    # take is the quicker, but would first copy a whole interleaved tensor.
    return cells, [a.take(cells, axis=1) if a.flags.c_contiguous else a[:, cells] for a in flat]


def lowest_logits(scores: float | np.ndarray) -> np.ndarray:
    """Turn score thresholds into logits, which every device compares exactly alike."""
    return np.maximum(logit(scores), np.finfo(np.float32).min).astype(np.float32)


@parallel_jit
def _mark_hot(heatmap: np.ndarray, lowest: np.float32, is_hot: np.ndarray) -> None:
    for piece in prange(len(is_hot) // _CELLS_PER_PIECE + 1):
        start = int(np.int64(piece)) * _CELLS_PER_PIECE
        _mark_piece(heatmap, lowest, is_hot, start, start + _CELLS_PER_PIECE)


@jit()
def _mark_piece(
    heatmap: np.ndarray, lowest: np.float32, is_hot: np.ndarray, start: int, stop: int
) -> None:
    """Read five channels side by side, which gets twice as much out of memory as one by one."""
    marks = is_hot[start:stop]
    last = len(heatmap) - 1
    for channel in range(0, len(heatmap), 5):
        a = heatmap[channel, start:stop]
        b = heatmap[min(channel + 1, last), start:stop]
        c = heatmap[min(channel + 2, last), start:stop]
        d = heatmap[min(channel + 3, last), start:stop]
        e = heatmap[min(channel + 4, last), start:stop]
        for i in range(len(marks)):
            are_low = (a[i] < lowest) & (b[i] < lowest) & (c[i] < lowest)
            are_low &= (d[i] < lowest) & (e[i] < lowest)
            marks[i] |= not are_low  # true for NaN too


@functools.lru_cache(maxsize=32)
def _layout_of(signature: _Signature, sparse_cells: int | None) -> HeadLayout:
    given = [key for key, *_ in signature]
    tasks = _keys_by_task(given)
    optional = [name for name in NAMES[Tensor.VEL :] if any(name in task for task in tasks)]
    names = (*NAMES[: Tensor.VEL], *optional)
    for number, task in enumerate(tasks):
        if missing := [name for name in names if name not in task]:
            where = f" of task {number}" if len(tasks) > 1 else ""
            raise InputError(f"the tensor {missing[0]}{where} is missing among {given}")
    keys = tuple(task[name] for task in tasks for name in names)

    shapes = {}
    dtypes = set()
    places = set()
    for key, shape, dtype, gpu in signature:
        if key not in keys:
            continue
        if dtype.kind != "f":
            raise InputError(f"the tensor {key} must hold floating-point numbers")
        shapes[key] = _without_batch(key, shape, is_sparse=sparse_cells is not None)
        dtypes.add(dtype)
        places.add(gpu)
    gpus = places - {None}
    if len(gpus) > 1:
        raise InputError("the tensors are on more than one GPU")

    extent = shapes[keys[Tensor.HEATMAP]][1:] if sparse_cells is None else (sparse_cells,)
    has_variance = shapes[keys[Tensor.REG]][0] == 2 * CHANNELS["reg"]
    for task in tasks:
        _check_shapes(task, shapes, extent, has_variance)
    return HeadLayout(
        keys=keys,
        channels=tuple(shapes[key][0] for key in keys),
        class_counts=tuple(shapes[task["heatmap"]][0] for task in tasks),
        extent=extent,
        names=names,
        has_variance=has_variance,
        dtypes=frozenset(dtypes),
        any_on_host=None in places,
        gpu=gpus.pop() if gpus else None,
    )


def _keys_by_task(keys: list[str]) -> list[dict[str, str]]:
    """Return, for each task, the caller's key for each of NAMES. Other tensors are ignored."""
    tasks: list[dict[str, str]] = [{}]
    for key in keys:
        if not (known := standard_name(key)):
            continue
        name, number = known
        if number >= MAX_TASKS:
            raise InputError(f"the tensor {key} is past the limit of {MAX_TASKS} tasks")
        while len(tasks) <= number:
            tasks.append({})
        if name in tasks[number]:
            raise InputError(f"{tasks[number][name]} and {key} name the same tensor")
        tasks[number][name] = key
    return tasks


def _without_batch(key: str, shape: tuple[int, ...], is_sparse: bool) -> tuple[int, ...]:
    rank = 2 if is_sparse else 3
    has_one_sample = len(shape) >= rank and shape[:-rank] in ((), (1,))
    if not has_one_sample or shape[-rank] == 0:
        form = "(C, cells)" if is_sparse else "(C, H, W) or (1, C, H, W)"
        raise InputError(f"the tensor {key} has shape {shape}, but must be {form}")
    return shape[-rank:]


def _check_shapes(
    task: dict[str, str],
    shapes: dict[str, tuple[int, ...]],
    extent: tuple[int, ...],
    has_variance: bool,
) -> None:
    for name, key in task.items():
        if name == "heatmap":
            channels = shapes[key][0]
        elif name == "iou":
            channels = 1
        else:
            channels = 2 * CHANNELS[name] if has_variance else CHANNELS[name]
        if shapes[key] != (channels, *extent):
            raise InputError(
                f"the tensor {key} has shape {shapes[key]}, "
                f"but must be {(channels, *extent)} to fit the others"
            )
