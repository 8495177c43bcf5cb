"""Turning a schedule's tasks into launches on the GPU."""

import functools
from collections.abc import Callable, Mapping

import cupy as cp
import numpy as np

from lidar_detection_py.compute import cudnn
from lidar_detection_py.compute.cudnn import Note, Pointwise, Tensor
from lidar_detection_py.compute.kernels import Kernel, blocks_for, by_value
from lidar_detection_py.compute.layout import WARPS
from lidar_detection_py.detection.networks.fused import layout, weights
from lidar_detection_py.detection.networks.fused.layout import Format
from lidar_detection_py.detection.networks.fused.schedule import (
    Blend,
    Buffer,
    ClearOutside,
    Convolve,
    CutPatches,
    Export,
    Rejoin,
    Schedule,
    Task,
    Upconvolve,
)

_FILE = "detection/networks/fused/layers.cu"
_blend = Kernel(_FILE, "blend")
_export_all = Kernel(_FILE, "export_all")
_export_hot = Kernel(_FILE, "export_hot")
_cut_patches = Kernel(_FILE, "cut_patches")
_clear_outside = Kernel(_FILE, "clear_outside")
_UPCONVOLVE = {
    inputs: Kernel("detection/networks/fused/upconvolve.cu", f"upconvolve_{inputs}")
    for inputs in layout.UPCONVOLVED_INPUTS
}

_HALF = np.dtype(np.float16)
_FLOAT = np.dtype(np.float32)
_DATA_CENTRE_GPUS = ("90", "100", "103")  # compute capabilities
_UNSOUND = {Note.NONDETERMINISTIC, Note.REDUCED_PRECISION_REDUCTION}
_TF32 = {Note.TENSOR_CORE, Note.DOWN_CONVERT_INPUTS}

Launch = Callable[[], None]


def record(dtype: np.dtype, **fields: object) -> np.ndarray:
    """Return a struct of layout.py with these fields."""
    values = np.zeros((), dtype)
    for name, value in fields.items():
        values[name] = value
    return values


class Launches:
    """A schedule's memory, weights and launches, on the current GPU.

    Args:
        schedule: The tasks.
        outputs: The (channels, rows, columns) of each output. Those of a branch lie in a row.
        hot_cells: A layout.HOT_CELLS, for the tasks on patches.

    Raises:
        CudnnError: cuDNN cannot run one of the convolutions in the schedule's format.
    """

    def __init__(
        self, schedule: Schedule, outputs: Mapping[str, cp.ndarray], hot_cells: np.ndarray
    ) -> None:
        self._schedule = schedule
        self._outputs = outputs
        self._handle = cudnn.Handle()
        self._aside = cp.cuda.Stream(non_blocking=True)
        self._memory = cp.zeros(schedule.size, np.uint8)
        self._constants: list[cp.ndarray] = []
        self._workspace_sizes: dict[cudnn.Fusion, int] = {}
        self._first_hot_cell = np.zeros(1, np.int32)
        self._batch = by_value(hot_cells), by_value(self._first_hot_cell)
        self._on_grid = [self._prepare(task) for task in schedule.on_grid]
        self._on_patches = [self._prepare(task) for task in schedule.on_patches]
        self._instead_of_patches = [self._prepare(task) for task in schedule.instead_of_patches]
        self._workspace = cp.zeros(max(1, *self._workspace_sizes.values()), np.uint8)
        for fusion in self._workspace_sizes:
            fusion.bind(self._workspace.data.ptr)

    def run_on_grid(self) -> None:
        """Queue the tasks on whole images."""
        for launch in self._on_grid:
            launch()

    def run_on_patches(self, first: int) -> None:
        """Queue the tasks on the patches around the hot cells from `first` on."""
        self._first_hot_cell[0] = first
        for launch in self._on_patches:
            launch()

    def run_instead_of_patches(self) -> None:
        """Queue the tasks that give the same outputs for every cell."""
        for launch in self._instead_of_patches:
            launch()

    def check_split(self) -> None:
        """After `run_on_grid`, raise CudnnError if cuDNN has optimised the low parts away."""
        last = [task for task in self._schedule.on_grid if isinstance(task, Export)][-1].source
        if self._schedule.format == Format.SPLIT:
            memory = self._memory[self._schedule.offsets[last] :].data
            cells = cp.ndarray((min(last.rows * last.columns, 64), 3, last.channels), _HALF, memory)
            low, high, _ = cells.get().any(axis=(0, 2))
            if high and not low:
                raise cudnn.CudnnError("cuDNN does not round where it is told to")

    def image(self, buffer: Buffer) -> np.ndarray:
        """Return a buffer as a layout.IMAGE."""
        return record(
            layout.IMAGE,
            data=self._address(buffer),
            format=self._schedule.format,
            rows=buffer.patches * buffer.rows,
            columns=buffer.columns,
            channels=buffer.channels,
        )

    def _prepare(self, task: Task) -> Launch:
        aside = self._aside
        match task:
            case Convolve():
                return self._convolve(task)
            case Upconvolve(is_aside=True):
                return functools.partial(_run_on, aside, self._upconvolve(task))
            case Rejoin():
                return lambda: cp.cuda.get_current_stream().wait_event(aside.record())
            case Upconvolve():
                return self._upconvolve(task)
            case Blend():
                return self._blend(task)
            case Export():
                return self._export(task)
            case CutPatches(source, target):
                return self._on_pieces(_cut_patches, source, target)
            case ClearOutside(target):
                return self._on_pieces(_clear_outside, target)

    def _convolve(self, task: Convolve) -> Launch:
        number_format = self._schedule.format
        address = self._address(task.target)
        if number_format == Format.HALF:
            is_large_gpu = cp.cuda.Device().compute_capability in _DATA_CENTRE_GPUS
            task = weights.widened(task, is_quick_to_multiply=is_large_gpu)
        stored = weights.stored_weights(task, number_format)
        dtype = stored.weights.dtype
        source = Tensor(
            _shape(task.source, stored.weights.shape[3]), dtype, self._address(task.source)
        )
        target = Tensor(_shape(task.target, task.target.channels), dtype, address)

        fusion = cudnn.Fusion(self._handle)
        kernel = self._tensor(stored.weights)
        sums = Tensor(target.shape, _FLOAT)
        sums = fusion.convolve(source, kernel, sums, task.layer.strides, task.layer.pads)
        if stored.factors is not None:
            sums = fusion.apply(Pointwise.MULTIPLY, sums, self._tensor(stored.factors))
        end = None if number_format == Format.SPLIT else target
        bias = self._tensor(stored.bias)
        if task.layer.has_relu:
            sums = fusion.apply(Pointwise.RELU, fusion.apply(Pointwise.ADD, sums, bias), result=end)
        else:
            sums = fusion.apply(Pointwise.ADD, sums, bias, result=end)
        if number_format == Format.SPLIT:
            self._store_split(fusion, sums, target)

        avoided = _UNSOUND | _TF32 if number_format == Format.FLOAT else _UNSOUND
        self._workspace_sizes[fusion] = fusion.plan(avoided)
        return lambda: fusion.launch(cp.cuda.get_current_stream().ptr)

    def _store_split(self, fusion: cudnn.Fusion, values: Tensor, target: Tensor) -> None:
        channels = target.shape[3]
        low, *highs = (
            Tensor(
                target.shape, _HALF, target.address + i * channels * _HALF.itemsize, 3 * channels
            )
            for i in range(3)
        )
        rounded = fusion.apply(Pointwise.COPY, values, result=Tensor(target.shape, _HALF))
        rest = fusion.apply(Pointwise.SUBTRACT, values, rounded)
        scale = self._tensor(np.full(channels, layout.LOW_SCALE, np.float32))
        fusion.apply(Pointwise.MULTIPLY, rest, scale, result=low)
        for high in highs:
            fusion.apply(Pointwise.COPY, values, result=high)

    def _upconvolve(self, task: Upconvolve) -> Launch:
        layer = task.layer
        rows, columns, tiles = np.indices(
            (layer.factor, layer.factor, layer.channels // layout.TILE_OUTPUTS)
        )
        offsets = (rows * task.target.columns + columns) * task.target.channels
        offsets += task.first_channel + tiles * layout.TILE_OUTPUTS
        job = record(
            layout.UPCONVOLUTION,
            source=self.image(task.source),
            target=self.image(task.target),
            weights=self._upload(weights.fragments(layer, task.source.channels)),
            bias=self._upload(np.tile(layer.bias, layer.factor**2)),
            tile_offsets=self._upload(offsets.astype(np.uint32)),
            tiles=offsets.size,
            factor=layer.factor,
            has_relu=layer.has_relu,
        )
        kernel = _UPCONVOLVE[task.source.channels]
        down = blocks_for(task.source.rows * task.source.columns, WARPS * layout.TILE_CELLS)
        across = min(max(kernel.resident_blocks() // down, 1), offsets.size)
        return functools.partial(kernel, (down, across), by_value(job))

    def _blend(self, task: Blend) -> Launch:
        job = record(
            layout.BLEND,
            target=self.image(task.target),
            first_channel=task.first_channel,
            channels=task.channels,
            has_relu=task.has_relu,
        )
        for i, (buffer, factor, is_shuffled) in enumerate(task.terms):
            job["terms"][i] = record(
                layout.TERM, image=self.image(buffer), factor=factor, is_shuffled=is_shuffled
            )
        groups = task.target.rows * task.target.columns * task.channels // layout.GROUP
        return functools.partial(_blend, blocks_for(groups), by_value(job))

    def _export(self, task: Export) -> Launch:
        branch = task.branch
        is_logarithm = [name in branch.logarithms for name in branch.channels]
        by_channel = np.repeat(is_logarithm, list(branch.channels.values()))
        job = record(
            layout.EXPORT,
            source=self.image(task.source),
            planes=self._outputs[next(iter(branch.channels))].data.ptr,
            bias=self._upload(branch.layer.bias),
            takes_logarithm=self._upload(by_channel.astype(np.int32)),
            channels=branch.layer.channels,
        )
        blocks = blocks_for(task.source.size // task.source.channels)
        if task.source.patches > 1:
            return functools.partial(_export_hot, blocks, by_value(job), *self._batch)
        return functools.partial(_export_all, blocks, by_value(job))

    def _on_pieces(self, kernel: Kernel, *buffers: Buffer) -> Launch:
        images = [by_value(self.image(buffer)) for buffer in buffers]
        blocks = blocks_for(buffers[-1].size // layout.GROUP)
        return functools.partial(kernel, blocks, *images, *self._batch)

    def _address(self, buffer: Buffer) -> int:
        return self._memory.data.ptr + self._schedule.offsets[buffer]

    def _upload(self, array: np.ndarray) -> int:
        self._constants.append(cp.asarray(array, order="C"))
        return self._constants[-1].data.ptr

    def _tensor(self, array: np.ndarray) -> Tensor:
        """Upload a kernel, or a number for each channel."""
        outputs, rows, columns, channels = (1, 1, 1, *array.shape)[-4:]
        return Tensor((outputs, rows, columns, channels), array.dtype, self._upload(array))


def _run_on(stream: "cp.cuda.Stream", launch: Launch) -> None:
    """Queue a launch on another stream, behind what the current one has so far."""
    stream.wait_event(cp.cuda.get_current_stream().record())
    with stream:
        launch()


def _shape(buffer: Buffer, channels: int) -> tuple[int, int, int, int]:
    return buffer.patches, buffer.rows, buffer.columns, channels
