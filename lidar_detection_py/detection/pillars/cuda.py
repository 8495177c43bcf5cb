"""Pillars on the GPU, in buffers that are kept."""

from collections.abc import Callable

import cupy as cp
import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    Struct,
    Upload,
    blocks_for,
    by_value,
    synchronize,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS, WARPS
from lidar_detection_py.detection.config import DetectorConfig
from lidar_detection_py.detection.pillars import layout
from lidar_detection_py.detection.pillars.layout import JOB, PLACE, Packed, Sweep

_MOST_WRITING_BLOCKS = 1024

_gather = Kernel("detection/pillars/pillars.cu", "gather")
_write_pillars = Kernel("detection/pillars/pillars.cu", "write_pillars")
_scatter = Kernel("detection/pillars/pillars.cu", "scatter")


class Backend(layout.Backend):
    def __init__(self, config: DetectorConfig) -> None:
        points = config.cloud_capacity
        pillars = config.max_pillars
        grid = config.pillar_grid
        self._features = cp.zeros(config.pillars_shape, np.float32)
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
            "used": cp.zeros(2, np.int32),
        }
        order = layout.feature_order(config)
        key_factor = layout.KEY_FACTORS[config.pillar_sampling]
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
            first_centre=layout.first_centre(config),
            slots=config.points_per_pillar,
            key_factor=key_factor,
            key_inverse=pow(key_factor, -1, 2**32),
            feature_count=len(order),
        )
        self._job.fields["feature_order"][: len(order)] = order
        self._writing_blocks = min(blocks_for(pillars, WARPS), _MOST_WRITING_BLOCKS)
        self._intake = by_value(self._job.fields["intake"])
        self._points_table = by_value(self._job.fields["new_points"])
        self._upload_points = Upload()
        self._attributes = [
            (by_value(self._job.fields[name]), Upload())
            for name in ("new_intensity", "new_elongation")
        ]
        self._canvas = cp.empty((1, 0), np.float32)

    def pack(
        self, points: Array, intensity: Array | None, elongation: Array | None, intake: np.ndarray
    ) -> Packed:
        if intensity is None and elongation is None:
            points = points[:, :3]
        self._points_table[:] = self._upload_points.start(points)
        for (table, upload), values in zip(self._attributes, (intensity, elongation), strict=True):
            column = self._upload_points.sent_along(values)
            table[:] = upload(values) if column is None else column
        self._intake[:] = intake.view(self._intake.dtype)
        packed = cp.ndarray((len(points), 4), np.float32)
        return Packed(packed, None if elongation is None else cp.ndarray(len(points), np.float32))

    def gather(self, sweeps: list[Sweep]) -> tuple[cp.ndarray, cp.ndarray, Callable[[], int]]:
        self._upload_points.finish()
        entries = self._job.fields["sweeps"]
        end = 0
        for i, ((points, elongation), T_target_sensor, lag) in enumerate(sweeps):
            end += len(points)
            elongation_at = 0 if elongation is None else elongation.data.ptr
            entries[i] = points.data.ptr, elongation_at, T_target_sensor[:3], lag, end
        self._job.members.points = end
        _gather.together_on(MAX_BLOCKS, self._job)
        _write_pillars.on(self._writing_blocks, self._job)
        return self._features, self._index_of_cell, self._wait

    def _wait(self) -> int:
        synchronize()
        return self._occupied.array.item()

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
