"""NDT alignment in Numba."""

import math
import weakref

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit, scramble
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.compute.threads import in_parallel
from lidar_detection_py.core.linalg import cross, invert, zeros
from lidar_detection_py.localization.maps.cpu import key_of
from lidar_detection_py.localization.maps.layout import STEEP
from lidar_detection_py.localization.maps.voxel_map import VoxelMap
from lidar_detection_py.localization.ndt import cpu_cost
from lidar_detection_py.localization.ndt.cpu_cost import BATCH, LANE_SUMS, LANES, NOWHERE, SUMS
from lidar_detection_py.localization.ndt.cpu_statistics import match_up, sum_up
from lidar_detection_py.localization.ndt.layout import (
    DAMPING,
    LEVER,
    LONGEST_STEP,
    MATCH,
    RESULT,
    WIDEST_TURN,
    Stage,
)
from lidar_detection_py.localization.ndt.scan import PreparedScan, deskew


class Backend:
    def __init__(self) -> None:
        self._spare_batches: list[np.ndarray] = []  # kept, as fresh pages cost more than a step
        self._marks: weakref.WeakKeyDictionary[VoxelMap, np.ndarray] = weakref.WeakKeyDictionary()

    def align(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        guesses: np.ndarray,
        stages: tuple[Stage, ...],
        prior: np.ndarray,
        with_matches: bool,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        results = np.zeros(len(guesses), RESULT)
        results["pose"] = guesses
        if len(guesses) == 1:
            matches = self._align(voxel_map, scan, stages, prior, results[0])
            return results, matches if with_matches else None

        def align_some(start: int, stop: int) -> None:
            for result in results[start:stop]:
                self._align(voxel_map, scan, stages, prior, result)

        in_parallel(align_some, len(results), piece=4)
        return results, None

    def count_hits(
        self, voxel_map: VoxelMap, level: int, anchors: np.ndarray, probes: np.ndarray
    ) -> np.ndarray:
        marks = self._steep_marks(voxel_map)
        by_axis = probes.transpose(0, 2, 1).copy()
        hits = np.zeros((len(anchors), len(probes)), np.int16)

        def count_some(start: int, stop: int) -> None:
            _count_hits(marks, level, anchors[start:stop], by_axis, hits[start:stop])

        in_parallel(count_some, len(anchors), piece=128)
        return hits

    def _align(
        self,
        voxel_map: VoxelMap,
        scan: PreparedScan,
        stages: tuple[Stage, ...],
        prior: np.ndarray,
        result: np.void,
    ) -> np.ndarray:
        """Improve one result's pose stage by stage, and return the matches at the last."""
        slots, voxels, resolution = voxel_map.slots, voxel_map.voxels, voxel_map.resolution
        points = scan.cloud.on_host
        spare = self._borrow_batches(-(-len(points) // LANES))
        sums = np.empty(1, LANE_SUMS)[0]
        for stage in stages:
            count = min(len(points), stage.points)
            batches = spare[: -(-count // LANES)]
            _deskew(points, scan.twist, float(scan.time), count, batches)
            _iterate(slots, voxels, resolution, batches, count, stage, prior, sums, result)
        matches = np.empty(count, MATCH)
        match_up(batches, voxels, matches)
        self._spare_batches.append(spare)
        sum_up(matches, resolution, result)
        return matches

    def _steep_marks(self, voxel_map: VoxelMap) -> np.ndarray:
        """Return a Bloom filter of the voxels that are not level.

        It is read without a branch, unlike the hash table, and is wrong for under 1% of cells.
        """
        if voxel_map not in self._marks:
            marks = np.zeros(min(len(voxel_map.slots), 2**26), np.int64)
            _mark_steep(voxel_map.slots, voxel_map.voxels, marks)
            self._marks[voxel_map] = marks
        return self._marks[voxel_map]

    def _borrow_batches(self, count: int) -> np.ndarray:
        try:
            batches = self._spare_batches.pop()
        except IndexError:
            return np.zeros(count, BATCH)
        return batches if len(batches) >= count else np.zeros(count, BATCH)


@jit(short_loops=True)
def _deskew(
    points: np.ndarray, twist: np.ndarray, time: float, count: int, batches: np.ndarray
) -> None:
    """Fill the batches with an even sample of the points, each moved to where it was at `time`."""
    for j in range(count):
        batch = batches[j // LANES]
        i = j % LANES
        row = j * len(points) // count
        point = deskew(points, row, twist, time)
        batch.time[i] = points[row, 3] - time
        for a in range(3):
            batch.point[a, i] = point[a]
            batch.loaded_cell[a, i] = NOWHERE
    # The lanes that are left over must add nothing.
    for j in range(count, len(batches) * LANES):
        for corner in range(8):
            for k in range(6):
                batches[j // LANES].information[corner, k, j % LANES] = 0


@jit(short_loops=True)
def _iterate(
    slots: np.ndarray,
    voxels: np.ndarray,
    resolution: float,
    batches: np.ndarray,
    count: int,
    stage: Stage,
    prior: np.ndarray,
    sums: Record,
    result: Record,
) -> None:
    """Take Newton's steps on one level. The batches are left as they are at the final pose."""
    level, _, iterations, sharpness, epsilon = stage
    cell_size = resolution * (1 << level)
    result.converged = False
    result.points = count
    for iteration in range(iterations + 1):
        is_done = result.converged or iteration == iterations
        if is_done and level:  # only the finest level's matches are of use
            return
        for k in range(SUMS):
            for i in range(LANES):
                sums.of[k, i] = 0
        for b in range(len(batches)):
            batch = batches[b]
            cpu_cost.place(batch, result.pose, cell_size)
            cpu_cost.load_voxels(batch, min(LANES, count - b * LANES), slots, voxels, level)
            cpu_cost.differentiate(batch, np.float32(sharpness))
            cpu_cost.accumulate(batch, sums)
        if is_done:
            return
        result.iterations += 1
        result.converged = _step(sums, prior, cell_size, result) < epsilon


@jit(short_loops=True)
def _step(sums: Record, prior: np.ndarray, cell_size: float, result: Record) -> float:
    """Take one damped Newton step, turning about the sensor. Return its length in metres."""
    totals = zeros(1, SUMS)[0]
    for k in range(SUMS):
        for i in range(LANES):
            totals[k] += sums.of[k, i]
    hessian = zeros(6, 6)
    k = 0
    for a in range(6):
        for b in range(a, 6):
            result.hessian[k] = totals[6 + k]
            hessian[a, b] = hessian[b, a] = totals[6 + k]
            k += 1
    traces = (
        hessian[0, 0] + hessian[1, 1] + hessian[2, 2],
        hessian[3, 3] + hessian[4, 4] + hessian[5, 5],
    )
    for a in range(6):
        hessian[a, a] += DAMPING * traces[a // 3] + 1e-6
        for b in range(6):
            hessian[a, b] += prior[a, b]
    invert(hessian)
    step = zeros(1, 6)[0]
    for a in range(6):
        for b in range(6):
            step[a] -= hessian[a, b] * totals[b]

    shift = math.hypot(math.hypot(step[0], step[1]), step[2])
    turn = math.hypot(math.hypot(step[3], step[4]), step[5])
    if not math.isfinite(shift + turn):
        return 0.0
    scale = 1 / max(1.0, max(shift / LONGEST_STEP, turn / WIDEST_TURN))

    # Cayley's rotation needs no sine, and is orthogonal.
    pose = result.pose
    gibbs = scale * step[3] / 2, scale * step[4] / 2, scale * step[5] / 2
    factor = 2 / (1 + scale * turn * scale * turn / 4)
    for b in range(3):
        once = cross(gibbs, (pose[0, b], pose[1, b], pose[2, b]))
        twice = cross(gibbs, once)
        for a in range(3):
            pose[a, b] += factor * (once[a] + twice[a])
        pose[b, 3] += scale * step[b] * cell_size
    return max(shift * cell_size, turn * LEVER)


@jit(short_loops=True)
def _mark_steep(slots: np.ndarray, voxels: np.ndarray, marks: np.ndarray) -> None:
    for at in range(len(slots)):
        slot = slots[at]
        if slot.index >= 0 and abs(voxels[slot.index].normal[2]) < STEEP:
            mark = scramble(slot.key) & (64 * len(marks) - 1)
            marks[mark >> 6] |= 1 << (mark & 63)


@jit(fastmath=FAST)
def _count_hits(
    marks: np.ndarray, level: int, anchors: np.ndarray, probes: np.ndarray, hits: np.ndarray
) -> None:
    """Take the probes as (headings, 3, points)."""
    mask = 64 * len(marks) - 1
    for i in range(len(anchors)):
        T = anchors[i]
        for heading in range(len(probes)):
            probe = probes[heading]
            count = 0
            for k in range(probe.shape[1]):
                x, y, z = probe[0, k], probe[1, k], probe[2, k]
                key = key_of(
                    level,
                    math.floor(T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]),
                    math.floor(T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]),
                    math.floor(T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3]),
                )
                mark = scramble(key) & mask
                count += marks[np.uint64(mark >> 6)] >> (mark & 63) & 1
            hits[i, heading] = count
