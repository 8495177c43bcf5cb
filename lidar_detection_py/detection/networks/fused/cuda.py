"""A model on the GPU: the encoder's kernel and the head's launches, as one CUDA graph."""

import contextlib
import functools
import math

import cupy as cp
import numpy as np

from lidar_detection_py.compute.cudnn import CudnnError
from lidar_detection_py.compute.graphs import LaunchGraph
from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    Struct,
    blocks_for,
    by_value,
    synchronize,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.decode.decoder import BoxDecoder, Detections
from lidar_detection_py.detection.networks.contract import Network
from lidar_detection_py.detection.networks.fused import FUSED
from lidar_detection_py.detection.networks.fused.branches import is_heatmap
from lidar_detection_py.detection.networks.fused.encoder_steps import EncoderKernel
from lidar_detection_py.detection.networks.fused.launches import Launches, record
from lidar_detection_py.detection.networks.fused.layout import (
    ENCODED_CELLS,
    ENCODING,
    HOT_CELLS,
    Format,
)
from lidar_detection_py.detection.networks.fused.model import Model
from lidar_detection_py.detection.networks.fused.schedule import CELLS_PER_PATCH, Schedule
from lidar_detection_py.detection.pillars import Pillars

_NO_CELL_IS_HOT = np.float32(np.inf)

_list_hot_cells = Kernel("detection/networks/fused/layers.cu", "list_hot_cells")


def load(model: Model, config: DetectorConfig) -> "FusedNetwork":
    """Return a network in the fastest format that keeps the settings' precision on this GPU."""
    if config.precision == "fp16":
        return FusedNetwork(model, config, Format.HALF)
    split = Format.PAIR if model.has_short_weights else Format.SPLIT
    with contextlib.suppress(CudnnError):  # it takes engines that not every GPU has
        return FusedNetwork(model, config, split)
    return FusedNetwork(model, config, Format.FLOAT)


class FusedNetwork(Network):
    """An encoder, the scatter and a head, on the current GPU. For one thread at a time."""

    provider = FUSED

    def __init__(self, model: Model, config: DetectorConfig, number_format: Format) -> None:
        self.format = number_format
        self._device = cp.cuda.Device()
        self._pillar_shapes = config.pillars_shape[1:], config.pillar_grid
        schedule = Schedule(model.canvas, model.branches, number_format)
        self._patches = schedule.patches
        # Past this, it is quicker to take every cell.
        self._most_patches = max(math.prod(config.grid) // CELLS_PER_PATCH, 2 * self._patches)

        channels = {name: n for branch in model.branches for name, n in branch.channels.items()}
        planes = cp.zeros((1, sum(channels.values()), *config.grid), np.float32)
        parts = cp.split(planes, np.cumsum(list(channels.values()))[:-1].tolist(), axis=1)
        by_name = dict(zip(channels, parts, strict=True))
        self._outputs = {name: by_name[name] for name in model.names}
        self._hot_cells = None
        hot_cells = record(HOT_CELLS)
        if schedule.on_patches:
            self._hot_cells = _HotCells([by_name[name] for name in channels if is_heatmap(name)])
            hot_cells = self._hot_cells.record
        self._launches = Launches(schedule, by_name, hot_cells)

        encoder = EncoderKernel(model.encoder, *config.pillars_shape[1:])
        self._encode = Kernel("detection/networks/fused/encoder.cuh", "encode", encoder.source)
        self._encoder_weights = cp.asarray(encoder.weights)
        # Blocks that all run at once, and an odd number of them, so that a block's cells do not lie
        # in a few columns of an even grid.
        resident = encoder.blocks * self._device.attributes["MultiProcessorCount"]
        needed = blocks_for(math.prod(config.pillar_grid), ENCODED_CELLS)
        self._encoding_blocks = max(blocks_for(needed, resident) * resident - 2, needed) | 1
        self._was_filled = cp.zeros((self._encoding_blocks, ENCODED_CELLS), np.int32)
        self._encoding = Struct(ENCODING)
        self._encoding.set(
            weights=self._encoder_weights.data.ptr,
            was_filled=self._was_filled.data.ptr,
            canvas=self._launches.image(schedule.canvas),
        )

        # Kernels are compiled and loaded at their first use, which a graph cannot hold.
        self._encode.load()
        self._launches.run_on_grid()
        self._launches.check_split()
        self._launches.tune()
        self._find_first_boxes(_NO_CELL_IS_HOT)
        self._launches.run_instead_of_patches()
        synchronize()
        self._graph_inputs: tuple[object, ...] = ()

    def __call__(self, pillars: Pillars) -> dict[str, cp.ndarray]:
        """Return the head's tensors by name. The next call overwrites them."""
        with self._device:
            self._queue_frame(pillars, _NO_CELL_IS_HOT)
            self._launches.run_instead_of_patches()
        return dict(self._outputs)

    def detect(self, pillars: Pillars, decoder: BoxDecoder) -> Detections:
        """Return what the decoder makes of a call's tensors. It skips the boxes that score low."""
        self._queue_frame(pillars, decoder.lowest_logit)
        if not self._hot_cells:
            return decoder.decode(self._outputs)
        # Waiting for the number of hot cells would leave the GPU idle, so go by the last frame's.
        expected = self._hot_cells.count
        self._queue_boxes(expected, done=self._patches)
        try:
            found = decoder.decode(self._outputs)
            if self._has_done_boxes(expected, self._hot_cells.update_count()):
                return found
        except InputError:  # unless stale boxes caused it, it comes again below
            synchronize()
        self._queue_boxes(self._hot_cells.update_count(), done=0)
        return decoder.decode(self._outputs)

    def _queue_frame(self, pillars: Pillars, lowest_logit: np.float32) -> None:
        """Queue all but the boxes of the hot cells after the first batch of patches."""
        if (pillars.padded.shape[1:], pillars.index_of_cell.shape) != self._pillar_shapes:
            raise InputError("the pillars were made with other settings than the network's")
        features = cp.asarray(pillars.padded)
        index_of_cell = cp.asarray(pillars.index_of_cell)
        inputs = features.data.ptr, index_of_cell.data.ptr, lowest_logit
        if inputs != self._graph_inputs:  # a Pillarizer keeps its buffers, so this is rare
            self._encoding.set(features=features.data.ptr, index_of_cell=index_of_cell.data.ptr)
            self._graph = LaunchGraph(functools.partial(self._run_frame, lowest_logit))
            self._graph_inputs = inputs
        self._graph.launch()

    def _run_frame(self, lowest_logit: np.float32) -> None:
        self._encode.on(self._encoding_blocks, self._encoding)
        self._launches.run_on_grid()
        self._find_first_boxes(lowest_logit)

    def _find_first_boxes(self, lowest_logit: np.float32) -> None:
        if self._hot_cells:
            self._hot_cells.find(lowest_logit)
            self._launches.run_on_patches(0)

    def _queue_boxes(self, hot_cells: int, done: int) -> None:
        """Queue the boxes for so many hot cells, of which patches have given the first `done`."""
        if hot_cells > self._most_patches:
            self._launches.run_instead_of_patches()
            return
        for first in range(done, hot_cells, self._patches):
            self._launches.run_on_patches(first)

    def _has_done_boxes(self, expected: int, hot_cells: int) -> bool:
        """The two ways round differently, so only the one that is due gives a repeatable result."""
        if max(expected, hot_cells) > self._most_patches:
            return min(expected, hot_cells) > self._most_patches
        return blocks_for(hot_cells, self._patches) <= blocks_for(expected, self._patches)


class _HotCells:
    """Lists the cells that need a box. The heatmaps must lie one after another in memory."""

    def __init__(self, heatmaps: list[cp.ndarray]) -> None:
        *_, rows, columns = heatmaps[0].shape
        self.count = 0
        self._logits = heatmaps[0]
        self._classes = np.int32(sum(heatmap.shape[1] for heatmap in heatmaps))
        self._cells = cp.zeros(rows * columns, np.int32)
        self._device_count = cp.zeros(1, np.int32)
        self._host_count = Pinned(1, np.int32)
        self._block_totals = cp.zeros(MAX_BLOCKS, np.int32)
        self._gate = cp.zeros(1, np.uint32)
        self.record = record(
            HOT_CELLS,
            cells=self._cells.data.ptr,
            count=self._device_count.data.ptr,
            rows=rows,
            columns=columns,
        )

    def find(self, lowest_logit: np.float32) -> None:
        """Queue the search."""
        _list_hot_cells.together(
            blocks_for(len(self._cells)),
            self._logits,
            self._classes,
            np.float32(lowest_logit),
            by_value(self.record),
            np.uintp(self._host_count.pointer),
            self._block_totals,
            self._gate,
        )

    def update_count(self) -> int:
        """Set and return `count`, after the search has ended."""
        self.count = self._host_count.array.item()
        return self.count
