"""A model on the GPU: one kernel for the encoder, and one CUDA graph for the head."""

import contextlib

import cupy as cp
import numpy as np

from lidar_detection_py.compute.cudnn import CudnnError
from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    blocks_for,
    by_value,
    captured,
    synchronize,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.networks.fused.branches import is_heatmap
from lidar_detection_py.detection.networks.fused.encoder_steps import EncoderKernel
from lidar_detection_py.detection.networks.fused.launches import Launches, record
from lidar_detection_py.detection.networks.fused.layout import ENCODING, HOT_CELLS, Format
from lidar_detection_py.detection.networks.fused.model import Model
from lidar_detection_py.detection.networks.fused.schedule import PATCHES, Schedule
from lidar_detection_py.detection.pillars import Pillars

_list_hot_cells = Kernel("detection/networks/fused/layers.cu", "list_hot_cells")


def load(model: Model, config: DetectorConfig) -> "FusedNetwork":
    """Return a network in the fastest format that keeps the settings' precision on this GPU."""
    if config.precision == "fp16":
        return FusedNetwork(model, config, Format.HALF)
    with contextlib.suppress(CudnnError):  # it takes engines that not every GPU has
        return FusedNetwork(model, config, Format.SPLIT)
    return FusedNetwork(model, config, Format.FLOAT)


class FusedNetwork:
    """An encoder, the scatter and a head, on the current GPU. For one thread at a time."""

    provider = "cuDNN"

    def __init__(self, model: Model, config: DetectorConfig, number_format: Format) -> None:
        self.format = number_format
        self._device = cp.cuda.Device()
        self._pillar_shape = config.pillars_shape[1:]
        self._pillar_grid = config.pillar_grid
        schedule = Schedule(model.canvas, model.branches, number_format)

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

        encoder = EncoderKernel(model.encoder)
        self._encode = Kernel("detection/networks/fused/encoder.cuh", "encode", encoder.source)
        self._encoder_weights = cp.asarray(encoder.weights)
        self._encoding = record(
            ENCODING,
            weights=self._encoder_weights.data.ptr,
            canvas=self._launches.image(schedule.canvas),
            slots=self._pillar_shape[0],
            feature_count=self._pillar_shape[1],
        )
        self._encoding_bytes = by_value(self._encoding)

        # Kernels are compiled and loaded at their first launch, which a graph cannot hold.
        self._launches.run_on_grid()
        self._launches.run_on_patches(0)
        synchronize()
        self._head = captured(self._launches.run_on_grid)

    def __call__(self, pillars: Pillars) -> dict[str, cp.ndarray]:
        """Return the head's tensors by name. The next call overwrites them."""
        return self.above(pillars, np.float32(-np.inf))

    def above(self, pillars: Pillars, lowest_logit: np.float32) -> dict[str, cp.ndarray]:
        """As a call, but the boxes may be stale in cells where every logit is below this one."""
        features, index_of_cell = pillars.padded, pillars.index_of_cell
        if (features.shape[1:], index_of_cell.shape) != (self._pillar_shape, self._pillar_grid):
            raise InputError("the pillars were made with other settings than the network's")
        with self._device:
            features, index_of_cell = cp.asarray(features), cp.asarray(index_of_cell)
            self._encoding["features"] = features.data.ptr
            self._encoding["index_of_cell"] = index_of_cell.data.ptr
            self._encode(blocks_for(index_of_cell.size), self._encoding_bytes)
            self._head.launch(cp.cuda.get_current_stream())
            if self._hot_cells:
                self._hot_cells.find(lowest_logit)
                # The GPU works on the first patches while the host learns if there are more.
                self._launches.run_on_patches(0)
                for first in range(PATCHES, self._hot_cells.count(), PATCHES):
                    self._launches.run_on_patches(first)
        return dict(self._outputs)


class _HotCells:
    """Lists the cells that need a box. The heatmaps must lie one after another in memory."""

    def __init__(self, heatmaps: list[cp.ndarray]) -> None:
        *_, rows, columns = heatmaps[0].shape
        self._logits = heatmaps[0]
        self._classes = np.int32(sum(heatmap.shape[1] for heatmap in heatmaps))
        self._cells = cp.zeros(rows * columns, np.int32)
        self._count = cp.zeros(1, np.int32)
        self._host_count = Pinned(1, np.int32)
        self._block_totals = cp.zeros(MAX_BLOCKS, np.int32)
        self._gate = cp.zeros(1, np.uint32)
        self._listed = cp.cuda.Event(disable_timing=True)
        self.record = record(
            HOT_CELLS,
            cells=self._cells.data.ptr,
            count=self._count.data.ptr,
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
        self._listed.record()

    def count(self) -> int:
        """Wait for the search, and return how many cells it found."""
        self._listed.synchronize()
        return self._host_count.array.item()
