"""Pillars on the GPU, in buffers that are kept."""

import cupy as cp
import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    Struct,
    Upload,
    blocks_for,
    synchronize,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS
from lidar_detection_py.detection.config import MAX_SWEEPS, DetectorConfig
from lidar_detection_py.detection.pillars.layout import SLOTS, Sweep

# Mirror Sweep and Job in pillars.cu.
_SWEEP = np.dtype([("points", "u8"), ("T", "f8", (3, 4)), ("lag", "f4"), ("end", "i4")])
_JOB = np.dtype(
    [
        ("sweeps", _SWEEP, MAX_SWEEPS),
        ("buffers", "u8", 11),
        ("geometry", "f4", 9),
        ("sizes", "i4", 4),
        ("points", "i4"),
        ("used_before", "i4"),
    ],
    align=True,
)

_pack = Kernel("detection/pillars/pillars.cu", "pack")
_gather = Kernel("detection/pillars/pillars.cu", "gather")
_scatter = Kernel("detection/pillars/pillars.cu", "scatter")


class Backend:
    def __init__(self, config: DetectorConfig) -> None:
        points, pillars, grid = config.cloud_capacity, config.max_pillars, config.pillar_grid
        self._features = cp.zeros((pillars, SLOTS, config.point_features), np.float32)
        self._index_of_cell, self._occupied = cp.empty(grid, np.int32), Pinned(1, np.int32)
        self._buffers = [
            *(cp.empty((points, width), np.int32) for width in (4, 2, 1)),
            *(cp.zeros(grid, np.int32), cp.empty(grid, np.int32), self._index_of_cell),
            *(cp.empty(pillars, np.int32), self._features),
            *(cp.empty(2 * MAX_BLOCKS, np.int32), cp.zeros(1, np.uint32)),
        ]
        self._argument = Struct(_JOB)
        self._job = job = self._argument.fields
        job["buffers"] = [*(buffer.data.ptr for buffer in self._buffers), self._occupied.pointer]
        job["geometry"] = config.point_cloud_range + config.voxel_size
        job["sizes"] = *grid, pillars, config.point_features
        self._upload_points, self._upload_intensity = Upload(), Upload()
        self._canvas = cp.empty((1, 0), np.float32)

    def pack(self, points: Array, intensity: Array | None) -> cp.ndarray:
        packed = cp.empty((len(points), 4), np.float32)
        tables = self._upload_points(points), self._upload_intensity(intensity)
        _pack(blocks_for(len(points)), *tables, packed)
        return packed

    def gather(self, sweeps: list[Sweep]) -> tuple[cp.ndarray, cp.ndarray, int]:
        job, end = self._job, 0
        for i, (points, T, lag) in enumerate(sweeps):
            end += len(points)
            job["sweeps"][i] = points.data.ptr, T[:3], lag, end
        job["points"] = end
        _gather.together_on(MAX_BLOCKS, self._argument)
        synchronize()
        occupied = int(self._occupied.array[0])
        job["used_before"] = min(occupied, len(self._features))
        return self._features, self._index_of_cell, occupied

    def scatter(self, encoded: Array, index_of_cell: cp.ndarray) -> cp.ndarray:
        encoded, cells = cp.asarray(encoded, np.float32, order="C"), index_of_cell.size
        channels = encoded.shape[1]
        if channels != self._canvas.shape[1]:
            self._canvas = cp.empty((1, channels, *index_of_cell.shape), np.float32)
        _scatter(
            blocks_for(cells),
            encoded,
            np.int32(channels),
            index_of_cell,
            np.int32(cells),
            self._canvas,
        )
        return self._canvas
