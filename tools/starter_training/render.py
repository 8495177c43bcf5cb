"""Scanning views on the GPU, into tensors whose shapes and addresses never change."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lidar_detection_py.compute import structs
from lidar_detection_py.detection import DetectorConfig
from starter_training import layout
from starter_training.layout import CROP, MAX_RAYS, MAX_THINGS

_THREADS = 128
# Room for the average view in a batch, with a margin.
_PILLARS = 1600
_POINTS = 11000


def source(config: DetectorConfig) -> str:
    """Return render.cu, with the constants that it needs."""
    _, _, lowest, _, _, highest = config.point_cloud_range
    lines = [
        *structs.definitions_in(layout),
        f"constexpr float PILLAR = {config.voxel_size[0]}, MIN_RANGE = {config.min_range};",
        f"constexpr float LOWEST = {lowest}, HIGHEST = {highest};",
        f"constexpr int STRIDE = {config.downsample_factor}, SLOTS = {config.points_per_pillar};",
        f"constexpr int CLASSES = {len(config.class_names)};",
        Path(__file__).with_suffix(".cu").read_text(),
    ]
    return "\n".join(lines)


class Renderer:
    """Turns a batch of views into the encoder's input and the head's targets.

    Unused pillars have no points, and lie in one spare cell after the real ones.

    Attributes:
        features: (points, 9), pillar after pillar.
        cell_of_pillar: (pillars,), counted through the batch's views, rows and columns.
        count_of_pillar: (pillars,), its points.
        targets: (views, rows, columns, classes + 10); see `label` in render.cu.
    """

    def __init__(self, config: DetectorConfig, parts: np.ndarray, size: int, device: str) -> None:
        self.size = size
        self.cells = size * CROP**2
        self._source = source(config)
        pillars = size * _PILLARS
        points = size * _POINTS
        side = CROP // config.downsample_factor
        with torch.device(device):
            self.features = torch.zeros(points, 9)
            self.cell_of_pillar = torch.zeros(pillars, dtype=torch.int64)
            self.count_of_pillar = torch.zeros(pillars, dtype=torch.int64)
            self.targets = torch.zeros(size, side, side, len(config.class_names) + 10)
            self._points = torch.zeros(size, MAX_RAYS, 3)
            self._voxels = torch.zeros(size, MAX_RAYS, dtype=torch.int32)
            self._counts = torch.zeros(self.cells, dtype=torch.int32)
            self._members = torch.zeros(self.cells, config.points_per_pillar, dtype=torch.int32)
            self._hits = torch.zeros(size, MAX_THINGS, dtype=torch.int32)
            self._totals = torch.zeros(1, dtype=torch.int64)
        self._parts = torch.from_numpy(parts.view(np.uint8)).to(device)
        self._module = None
        self._streams = torch.get_device_module(device)
        self._scanning = self._streams.Stream()
        self._gathered = self._streams.Event()
        self._gathered.record()

    def render(self, views: Tensor, things: Tensor) -> None:
        """Fill the tensors from the bytes of a batch."""
        cloud = self._points, self._counts, self._members
        # Rays are cast on a stream of their own, while the networks learn from the last batch.
        with self._streams.stream(self._scanning):
            self._gathered.wait()
            views = views.to(self._parts.device, non_blocking=True)
            things = things.to(self._parts.device, non_blocking=True)
            self._counts.zero_()
            self._hits.zero_()
            rays = self.size * MAX_RAYS
            self._launch("scan", rays, views, things, self._parts, self._voxels, *cloud, self._hits)
        self._streams.current_stream().wait_stream(self._scanning)

        self._totals.zero_()
        self.count_of_pillar.zero_()
        self.cell_of_pillar.fill_(self.cells)
        room = len(self.cell_of_pillar), len(self.features), self._totals
        pillars = self.features, self.cell_of_pillar, self.count_of_pillar
        self._launch("gather", self.cells, views, *cloud, *room, *pillars)
        self._launch("label", self.targets[..., 0].numel(), views, things, self._hits, self.targets)
        self._gathered.record()

    def _launch(self, name: str, threads: int, *arguments: Tensor | int) -> None:
        """Run a kernel on PyTorch's current stream."""
        import cupy

        if self._module is None:
            options = "--std=c++17", "--use_fast_math"
            self._module = cupy.RawModule(code=self._source, options=options)
        values = [
            np.uint64(each.data_ptr()) if isinstance(each, Tensor) else np.int32(each)
            for each in arguments
        ]
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            self._module.get_function(name)((threads // _THREADS,), (_THREADS,), tuple(values))
