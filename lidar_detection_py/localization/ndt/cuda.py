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
        self._partial_sums = cp.empty((MAX_BLOCKS, 64), np.float32)
        self._gate = cp.zeros(1, np.uint32)
        self._argument.set(partial_sums=self._partial_sums.data.ptr, gate=self._gate.data.ptr)
        # Views of the job's arrays, since looking a field up takes as long as filling it.
        self._twist = self._argument.fields["twist"]
        self._prior = self._argument.fields["prior"]
        self._stages: tuple[Stage, ...] = ()
        self._make_room(1)

    def align(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        prior: np.ndarray,
        with_matches: bool,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        count = len(guesses)
        points = stages[-1].points
        if count > len(self._poses):
            self._make_room(count)
        if stages != self._stages:
            self._argument.fields["stages"][: len(stages)] = list(stages)
            self._stages = stages
        self._poses[:count] = guesses
        self._twist[:] = scan.twist
        self._prior[:] = prior
        matches = Pinned(points, MATCH) if with_matches else None

        job = self._argument.members
        job.map.slots = voxel_map.slots.data.ptr
        job.map.slot_mask = len(voxel_map.slots) - 1
        job.map.voxels = voxel_map.voxels.data.ptr
        job.resolution = voxel_map.resolution
        job.scan = scan.cloud.rows.data.ptr
        job.count = scan.cloud.count.data.ptr
        job.time = scan.time
        job.stage_count = len(stages)
        job.matches = matches.pointer if matches else 0
        if count == 1:
            _align_one.together_on(blocks_for(8 * points), self._argument)
        else:
            _align_each(count, by_value(self._argument.fields))
        synchronize()
        results = self._results.array[:count]
        return results, matches.array[: results[0]["points"]] if matches else None

    def _make_room(self, guesses: int) -> None:
        results = Pinned(guesses, RESULT)
        self._patches = cp.zeros((guesses, 6, PATCHES), np.int64)
        self._results = results
        self._poses = results.array["pose"]
        self._argument.set(results=results.pointer, patches=self._patches.data.ptr)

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
