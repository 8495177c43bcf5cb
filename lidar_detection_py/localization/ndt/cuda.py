"""NDT alignment on the GPU: one launch and one wait for each alignment or batch."""

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import (
    Kernel,
    Pinned,
    Struct,
    blocks_for,
    by_value,
    synchronize,
)
from lidar_detection_py.compute.layout import MAX_BLOCKS, WARPS
from lidar_detection_py.localization.maps.cuda import describe
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt.layout import JOB, MATCH, PATCHES, RESULT, Stage
from lidar_detection_py.localization.ndt.scan import PreparedScan

_align_one = Kernel("localization/ndt/align.cu", "align_one")
_align_each = Kernel("localization/ndt/align.cu", "align_each")
_count_hits = Kernel("localization/ndt/search.cu", "count_hits")


class Backend:
    def __init__(self) -> None:
        self._argument = Struct(JOB)
        self._job = self._argument.fields
        self._partial_sums = cp.empty((MAX_BLOCKS, 64), np.float32)
        self._gate = cp.zeros(1, np.uint32)
        self._job["partial_sums"] = self._partial_sums.data.ptr
        self._job["gate"] = self._gate.data.ptr
        self._patches = cp.zeros(0, np.int64)

    def align(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        prior: np.ndarray,
        with_matches: bool,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        job = self._job
        points = stages[-1].points
        if len(guesses) > len(self._patches):
            self._patches = cp.zeros((len(guesses), 6, PATCHES), np.int64)
            job["patches"] = self._patches.data.ptr
        results = Pinned(len(guesses), RESULT)
        results.array["pose"] = guesses
        matches = Pinned(points, MATCH) if with_matches else None

        job["map"] = describe(voxel_map.slots, voxel_map.voxels)
        job["resolution"] = voxel_map.resolution
        job["scan"] = scan.cloud.rows.data.ptr
        job["count"] = scan.cloud.count.data.ptr
        job["twist"] = scan.twist
        job["time"] = scan.time
        job["stages"][: len(stages)] = list(stages)
        job["stage_count"] = len(stages)
        job["prior"] = prior
        job["results"] = results.pointer
        job["matches"] = matches.pointer if matches else 0
        if len(guesses) == 1:
            _align_one.together_on(blocks_for(8 * points), self._argument)
        else:
            _align_each(len(guesses), by_value(job))
        synchronize()
        return results.array, matches.array[: results.array[0]["points"]] if matches else None

    def count_hits(
        self, voxel_map: VoxelMap, level: int, anchors: np.ndarray, probes: np.ndarray
    ) -> np.ndarray:
        hits = cp.empty((len(anchors), len(probes)), np.int16)
        turns, points, _ = probes.shape
        _count_hits(
            min(blocks_for(hits.size, WARPS), 2**16),
            *(by_value(describe(voxel_map.slots, voxel_map.voxels)), np.int32(level)),
            *(cp.asarray(anchors), np.int32(len(anchors))),
            *(cp.asarray(probes), np.int32(turns), np.int32(points), hits),
        )
        return hits.get()
