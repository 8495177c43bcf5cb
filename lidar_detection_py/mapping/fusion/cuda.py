"""Summing points and tracing rays on the GPU. Only the totals come back to the host."""

from collections.abc import Iterator

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import Kernel, blocks_for, by_value
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.mapping.fusion.layout import (
    CELL,
    COLUMNS,
    EVIDENCE,
    ROWS,
    SCAN,
    TALLY,
    TRANSFORM,
)
from lidar_detection_py.mapping.sweeps import PlacedScans
from lidar_detection_py.mapping.tiled_points import TiledPoints
from lidar_detection_py.mapping.voxels import VoxelMeans

_LEAST_ROOM = 2**20  # cells in a table, which is handed to the host whenever it is full
_BLOCKS_PER_TILE = 8

_add_points = Kernel("mapping/fusion/sums.cu", "add_points")
_list_cells = Kernel("mapping/fusion/sums.cu", "list_cells")
_draw_ranges = Kernel("mapping/fusion/rays.cu", "draw_ranges")
_free_ranges = Kernel("mapping/fusion/rays.cu", "free_ranges")
_vote = Kernel("mapping/fusion/rays.cu", "vote")


def voxel_sums(scans: PlacedScans, voxels: VoxelMeans) -> Iterator[np.ndarray]:
    """Yield the scans' points summed by voxel, for `voxels.add`."""
    table = _CellTable(_LEAST_ROOM)
    for scan, T_map_sensor in scans.prepared("cuda"):
        points = len(scan.cloud.rows)
        if points > table.room:
            yield table.sums()
            table = _CellTable(max(_LEAST_ROOM, points))
        if not table.add(scan, voxels.to_cells(T_map_sensor)):
            raise voxels.too_large()
    yield table.sums()


def evidence_of(scans: PlacedScans, tiled: TiledPoints) -> np.ndarray:
    """Return the EVIDENCE for each of the map's points."""
    points = cp.asarray(tiled.points)
    evidence = cp.zeros(len(points) * EVIDENCE.itemsize, np.uint8)
    ranges = cp.empty((ROWS, COLUMNS), np.float32)
    free = cp.empty_like(ranges)
    for scan, T_map_sensor in scans.prepared("cuda"):
        spans, T_sensor_tiled = tiled.around(T_map_sensor)
        if not len(spans):
            continue
        ranges.fill(np.inf)
        _draw_ranges(blocks_for(len(scan.cloud.rows)), _scan(scan), ranges)
        _free_ranges(blocks_for(ranges.size), ranges, free)
        blocks = _BLOCKS_PER_TILE, len(spans)
        _vote(blocks, points, cp.asarray(spans), _transform(T_sensor_tiled), free, evidence)
    return evidence.get().view(EVIDENCE)


class _CellTable:
    """A hash table of the sums in each cell.

    Attributes:
        room: How many more cells it can take.
    """

    def __init__(self, room: int) -> None:
        self.room = self._most = room
        self._slots = 2 ** (2 * room - 1).bit_length()
        self._cells = cp.zeros((self._slots, CELL.itemsize // 8), np.int64)
        self._cells[:, 0] = -1  # the key of a free slot
        self._tally = cp.zeros(TALLY.itemsize, np.uint8)

    def add(self, scan: PreparedScan, T_cells_sensor: np.ndarray) -> bool:
        """Return False if a point is too far out to have a key."""
        table = self._cells, np.int32(self._slots), self._tally
        blocks = blocks_for(len(scan.cloud.rows))
        _add_points(blocks, _scan(scan), _transform(T_cells_sensor), *table)
        (tally,) = self._tally.get().view(TALLY)
        self.room = self._most - int(tally["cells"])
        return not tally["beyond_keys"]

    def sums(self) -> np.ndarray:
        """Return x, y, z in cells and the count, in an order that is the same on every run."""
        count = self._most - self.room
        keys = cp.empty(count, np.int64)
        sums = cp.empty((count, 4), np.float64)
        listed = cp.zeros(1, np.int32)
        _list_cells(blocks_for(self._slots), self._cells, np.int32(self._slots), listed, keys, sums)
        return sums.take(keys.argsort(), axis=0).get()


def _scan(scan: PreparedScan) -> np.ndarray:
    cloud = scan.cloud
    fields = cloud.rows.data.ptr, cloud.count.data.ptr, scan.twist, scan.time
    return by_value(np.array(fields, SCAN))


def _transform(T: np.ndarray) -> np.ndarray:
    return by_value(np.array((T[:3],), TRANSFORM))
