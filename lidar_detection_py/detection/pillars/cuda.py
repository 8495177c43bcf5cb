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
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars import layout
from lidar_detection_py.detection.pillars.layout import JOB, PLACE, SLOTS, Sweep

_pack = Kernel("detection/pillars/pillars.cu", "pack")
_gather = Kernel("detection/pillars/pillars.cu", "gather")
_scatter = Kernel("detection/pillars/pillars.cu", "scatter")


class Backend(layout.Backend):
    def __init__(self, config: DetectorConfig) -> None:
        points = config.cloud_capacity
        pillars = config.max_pillars
        grid = config.pillar_grid
        self._features = cp.zeros((pillars, SLOTS, config.point_features), np.float32)
        self._index_of_cell = cp.empty(grid, np.int32)
        self._occupied = Pinned(1, np.int32)
        self._buffers = {
            "moved": cp.empty((points, 4), np.float32),
            "places": cp.empty(points * PLACE.itemsize, np.uint8),
            "keys": cp.empty(points, np.uint32),
            "counts": cp.zeros(grid, np.int32),
            "starts": cp.empty(grid, np.int32),
            "index_of_cell": self._index_of_cell,
            "cell_of_pillar": cp.empty(pillars, np.int32),
            "features": self._features,
            "block_totals": cp.empty(2 * MAX_BLOCKS, np.int32),  # of pillars, and of points
            "gate": cp.zeros(1, np.uint32),
        }
        self._job = Struct(JOB)
        self._job.set(**{name: buffer.data.ptr for name, buffer in self._buffers.items()})
        self._job.set(
            occupied=self._occupied.pointer,
            low=config.point_cloud_range[:3],
            high=config.point_cloud_range[3:],
            size=config.voxel_size,
            rows=grid[0],
            columns=grid[1],
            max_pillars=pillars,
            feature_count=config.point_features,
        )
        self._upload_points = Upload()
        self._upload_intensity = Upload()
        self._canvas = cp.empty((1, 0), np.float32)

    def pack(self, points: Array, intensity: Array | None) -> cp.ndarray:
        packed = cp.empty((len(points), 4), np.float32)
        _pack(
            blocks_for(len(points)),
            self._upload_points(points),
            self._upload_intensity(intensity),
            packed,
        )
        return packed

    def gather(self, sweeps: list[Sweep]) -> tuple[cp.ndarray, cp.ndarray, int]:
        entries = self._job.fields["sweeps"]
        end = 0
        for i, sweep in enumerate(sweeps):
            end += len(sweep.points)
            entries[i] = sweep.points.data.ptr, sweep.T_target_sensor[:3], sweep.lag, end
        self._job.members.points = end
        _gather.together_on(MAX_BLOCKS, self._job)
        synchronize()
        occupied = self._occupied.array.item()
        self._job.members.used_before = min(occupied, len(self._features))
        return self._features, self._index_of_cell, occupied

    def scatter(self, encoded: Array, index_of_cell: cp.ndarray) -> cp.ndarray:
        encoded = cp.asarray(encoded, np.float32, order="C")
        channels = encoded.shape[1]
        cells = index_of_cell.size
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
