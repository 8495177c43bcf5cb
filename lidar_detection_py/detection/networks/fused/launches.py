"""Turning a schedule's tasks into launches on the GPU."""

import functools
from collections.abc import Callable, Mapping

import cupy as cp
import numpy as np

from lidar_detection_py.compute import cudnn
from lidar_detection_py.compute.cudnn import Note, Pointwise, Tensor
from lidar_detection_py.compute.kernels import Kernel, blocks_for, by_value
from lidar_detection_py.compute.layout import MAX_BLOCKS, WARPS
from lidar_detection_py.detection.networks.fused import layout, weights
from lidar_detection_py.detection.networks.fused.layout import Format
from lidar_detection_py.detection.networks.fused.pacing import Level, choose_paces
from lidar_detection_py.detection.networks.fused.schedule import (
    Blend,
    Buffer,
    Convolve,
    CutPatches,
    Export,
    ExportHot,
    ExportNarrow,
    Rejoin,
    Schedule,
    Task,
    Upconvolve,
)

_FILE = "detection/networks/fused/layers.cu"
_blend = Kernel(_FILE, "blend")
_cut_patches = Kernel(_FILE, "cut_patches")
_EXPORTS = "detection/networks/fused/exports.cu"
_export_all = Kernel(_EXPORTS, "export_all")
_export_hot = Kernel(_EXPORTS, "export_hot")
_export_narrow = Kernel(_EXPORTS, "export_narrow")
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
        self._is_large_gpu = cp.cuda.Device().compute_capability in _DATA_CENTRE_GPUS
        self._handle = cudnn.Handle()
        self._aside = cp.cuda.Stream(non_blocking=True)
        self._levels_aside: list[Level] = []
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

    def tune(self) -> None:
        """After `run_on_grid`, find the quickest of the ways to launch it that round alike."""
        if self._is_large_gpu:
            choose_paces(self._levels_aside, self.run_on_grid)

    def check_split(self) -> None:
        """After `run_on_grid`, raise CudnnError if cuDNN has optimised the low parts away."""
        parts = self._schedule.format.parts
        if parts > 1:
            last = [task for task in self._schedule.on_grid if isinstance(task, Export)][-1].source
            memory = self._memory[self._schedule.offsets[last] :].data
            shape = min(last.rows * last.columns, 64), parts, last.channels
            low, high, *_ = cp.ndarray(shape, _HALF, memory).get().any(axis=(0, 2))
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
                self._levels_aside.append(self._upconvolve(task))
                return functools.partial(_run_on, aside, self._levels_aside[-1])
            case Rejoin():
                return lambda: cp.cuda.get_current_stream().wait_event(aside.record())
            case Upconvolve():
                return self._upconvolve(task)
            case Blend():
                return self._blend(task)
            case ExportHot():
                return self._export_hot(task)
            case ExportNarrow():
                return self._export_narrow(task)
            case Export():
                blocks = blocks_for(task.source.rows * task.source.columns)
                return functools.partial(_export_all, blocks, self._export_job(task))
            case CutPatches(source, target):
                images = by_value(self.image(source)), by_value(self.image(target))
                blocks = min(blocks_for(target.size // layout.GROUP), MAX_BLOCKS)
                return functools.partial(_cut_patches, blocks, *images, *self._batch)

    def _convolve(self, task: Convolve) -> Launch:
        number_format = self._schedule.format
        address = self._address(task.target)
        if number_format == Format.HALF:
            task = weights.widened(task, is_quick_to_multiply=self._is_large_gpu)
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
        is_split = number_format.parts > 1
        end = None if is_split else target
        bias = self._tensor(stored.bias)
        if task.layer.has_relu:
            sums = fusion.apply(Pointwise.RELU, fusion.apply(Pointwise.ADD, sums, bias), result=end)
        else:
            sums = fusion.apply(Pointwise.ADD, sums, bias, result=end)
        if is_split:
            self._store_split(fusion, sums, target)

        avoided = _UNSOUND | _TF32 if number_format == Format.FLOAT else _UNSOUND
        self._workspace_sizes[fusion] = fusion.plan(avoided)
        return lambda: fusion.launch(cp.cuda.get_current_stream().ptr)

    def _store_split(self, fusion: cudnn.Fusion, values: Tensor, target: Tensor) -> None:
        channels = target.shape[3]
        parts = self._schedule.format.parts
        addresses = [target.address + i * channels * _HALF.itemsize for i in range(parts)]
        low, *highs = (Tensor(target.shape, _HALF, each, parts * channels) for each in addresses)
        rounded = fusion.apply(Pointwise.COPY, values, result=Tensor(target.shape, _HALF))
        rest = fusion.apply(Pointwise.SUBTRACT, values, rounded)
        scale = self._tensor(np.full(channels, layout.LOW_SCALE, np.float32))
        fusion.apply(Pointwise.MULTIPLY, rest, scale, result=low)
        for high in highs:
            fusion.apply(Pointwise.COPY, values, result=high)

    def _upconvolve(self, task: Upconvolve) -> Level:
        layer = task.layer
        rows, columns, tiles = np.indices(
            (layer.factor, layer.factor, layer.channels // layout.TILE_OUTPUTS)
        )
        offsets = (rows * task.target.columns + columns) * task.target.channels
        offsets += task.first_channel + tiles * layout.TILE_OUTPUTS
        matrix = weights.square_by_square(layer)
        job = record(
            layout.UPCONVOLUTION,
            source=self.image(task.source),
            target=self.image(task.target),
            weights=self._upload(weights.fragments(matrix, task.source.channels)),
            bias=self._upload(np.tile(layer.bias, layer.factor**2)),
            tile_offsets=self._upload(offsets.astype(np.uint32)),
            tiles=offsets.size,
            factor=layer.factor,
            has_relu=layer.has_relu,
        )
        batches = blocks_for(task.source.rows * task.source.columns, WARPS * layout.TILE_CELLS)
        return Level(_UPCONVOLVE[task.source.channels], by_value(job), batches, offsets.size)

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

    def _export_hot(self, task: ExportHot) -> Launch:
        runs, starts = weights.used_inputs(task.branch.layer, task.source.channels)
        addresses = np.uintp(self._upload(runs)), np.uintp(self._upload(starts))
        groups = np.int32(runs.shape[3] // layout.GROUP)
        job = self._export_job(task)
        blocks = blocks_for(task.source.patches * len(runs) * layout.HOT_LANES)
        return functools.partial(_export_hot, blocks, job, *addresses, groups, *self._batch)

    def _export_narrow(self, task: ExportNarrow) -> Launch:
        shares = task.branch.layer.weights.reshape(-1, layout.NARROW_INPUTS)
        address = np.uintp(self._upload(weights.fragments(shares, layout.NARROW_INPUTS)))
        across = blocks_for(task.source.columns, layout.TILE_CELLS - 2)  # tiles share their rims
        down = blocks_for(task.source.rows, WARPS - 2)
        return functools.partial(_export_narrow, (across, down), self._export_job(task), address)

    def _export_job(self, task: Export) -> np.ndarray:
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
        return by_value(job)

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
