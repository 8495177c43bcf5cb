"""The voxel map and NDT on the GPU: one launch and one wait for each alignment or batch."""

from collections.abc import Iterator

import cupy as cp
import numpy as np

from lidar_detection_py.clouds.cuda import Sifter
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
from lidar_detection_py.localization.layout import (
    EMPTY,
    GRADIENT,
    MATCH_LENGTH,
    MATCHES,
    MAX_LOAD,
    MAX_STAGES,
    MOMENTS,
    PATCHES,
    POSE,
    RESULT_LENGTH,
    SHAPING,
    VOXEL_LENGTH,
    Stage,
    Sweep,
)
from lidar_detection_py.localization.maps.voxel_map import VoxelMap

_CHUNK = 2**21  # map points on the GPU at a time

# Mirrors Job in align.cu.
_JOB = np.dtype(
    [
        ("map", "u8", 3),
        ("buffers", "u8", 7),
        ("resolution", "f8"),
        ("stages", "f4", (MAX_STAGES, len(Stage._fields))),
        ("hold", "f4", (6, 6)),
        ("twist", "f4", 6),
        ("time", "f4"),
        ("stage_count", "i4"),
    ],
    align=True,
)

_claim = Kernel("localization/map.cu", "claim")
_accumulate = Kernel("localization/map.cu", "accumulate")
_shape = Kernel("localization/map.cu", "shape")
_align_one = Kernel("localization/align.cu", "align_one")
_align_each = Kernel("localization/align.cu", "align_each")
_count_hits = Kernel("localization/search.cu", "count_hits")


class Backend:
    def __init__(self) -> None:
        self.sifter = Sifter()
        self._device = cp.cuda.Device()
        self._map_stream = cp.cuda.Stream(non_blocking=True)
        self._argument = Struct(_JOB)
        self._job = self._argument.fields
        self._partial_sums, self._gate = cp.empty((MAX_BLOCKS, 64), "f4"), cp.zeros(1, "u4")
        self._results, self._matches = Pinned(0, np.float64), Pinned(0, np.float32)
        self._patches = cp.zeros(0, np.int64)

    def build(self, points: np.ndarray, placement: np.ndarray) -> tuple[cp.ndarray, cp.ndarray]:
        """Return the hash table's slots (key, index) and the voxels. Any thread may call this."""
        with self._device, self._map_stream:
            slots, count = _claim_slots(points, placement)
            moments = cp.zeros((count, MOMENTS), np.int64)
            voxels = cp.zeros((count, VOXEL_LENGTH), np.float32)
            grid = by_value(_describe(slots, voxels))
            for blocks, chunk in _chunks(points):
                _accumulate(blocks, chunk, by_value(placement), grid, moments)
            _shape(blocks_for(len(slots)), grid, moments, by_value(SHAPING))
            synchronize()
        return slots, voxels

    def align(
        self,
        grid: VoxelMap,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        sweep: Sweep,
        hold: np.ndarray,
    ) -> np.ndarray:
        """Align the sifted scan from each guess (3 x 4). The next call overwrites the results."""
        count, points, job = len(guesses), stages[-1].points, self._job
        if count > len(self._patches):
            self._results = Pinned((count, RESULT_LENGTH), np.float64)
            self._patches = cp.zeros((count, 6, PATCHES), np.int64)
        if points > len(self._matches.array):
            self._matches = Pinned((points, MATCH_LENGTH), np.float32)
        results = self._results.array[:count]
        results[:, POSE:GRADIENT] = guesses.reshape(count, 12)
        buffers = (
            self.sifter.points,
            self.sifter.count,
            self._partial_sums,
            self._gate,
            self._patches,
        )
        matches = (
            self._matches.pointer
            if count == 1 and (sweep.duration or not stages[-1].iterations)
            else 0
        )
        job["map"] = _describe(grid.slots, grid.voxels)
        job["buffers"] = [*[buffer.data.ptr for buffer in buffers], self._results.pointer, matches]
        job["resolution"], job["stage_count"] = grid.resolution, len(stages)
        job["stages"][: len(stages)] = stages
        job["hold"], job["twist"], job["time"] = hold, sweep.twist, sweep.time
        if count == 1:
            _align_one.together_on(blocks_for(8 * points), self._argument)
        else:
            _align_each(count, by_value(job))
        synchronize()
        return results

    def matches(self) -> np.ndarray:
        """Return those of the last single alignment, if it deskewed or took no step."""
        return self._matches.array[: int(self._results.array[0, MATCHES])]

    def count_hits(
        self, grid: VoxelMap, level: int, anchors: np.ndarray, probes: np.ndarray
    ) -> np.ndarray:
        hits = cp.empty((len(anchors), len(probes)), np.int16)
        _count_hits(
            min(blocks_for(hits.size, WARPS), 2**16),
            *(by_value(_describe(grid.slots, grid.voxels)), np.int32(level)),
            *(cp.asarray(anchors), np.int32(len(anchors))),
            *(cp.asarray(probes), *map(np.int32, probes.shape[:2]), hits),
        )
        return hits.get()


def _claim_slots(points: np.ndarray, placement: np.ndarray) -> tuple[cp.ndarray, int]:
    capacity = 2**14
    while True:
        slots, count = cp.full((capacity, 2), EMPTY, np.int64), cp.zeros(1, np.int32)
        grid, most = by_value(_describe(slots, slots)), int(MAX_LOAD * capacity)
        for blocks, chunk in _chunks(points):
            _claim(blocks, chunk, by_value(placement), grid, count, np.int32(most))
            if int(count[0]) > most:
                break
        else:
            return slots, int(count[0])
        capacity *= 2


def _chunks(points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    upload = Upload()
    for start in range(0, len(points), _CHUNK):
        chunk = points[start : start + _CHUNK]
        yield blocks_for(len(chunk)), upload(chunk)


def _describe(slots: cp.ndarray, voxels: cp.ndarray) -> np.ndarray:
    """Mirrors Map in voxels.cuh."""
    return np.array([slots.data.ptr, len(slots) - 1, voxels.data.ptr], np.uint64)
