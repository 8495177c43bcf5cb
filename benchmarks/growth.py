"""Time and memory at each size and at ten times that, on the best device."""

import functools
import itertools
import time
import tracemalloc

import numpy as np

from benchmarks import inputs
from benchmarks.inputs import pair, workloads
from benchmarks.timing import Row, finish, times_of
from lidar_detection_py import ops
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.detection import BoxDecoder, DecoderConfig, DetectorConfig, Pillarizer
from lidar_detection_py.localization import Localizer, Ndt

DEVICE = choose_device("auto")


def put(array):
    if DEVICE == "cpu":
        return array
    import cupy

    return cupy.asarray(array)


def measured(name, make):
    """Time what `make` returns. The memory is of making it and calling it once, on the device."""
    make()()
    if DEVICE == "cuda":
        from benchmarks.gpu import pool_megabytes

        memory, call = pool_megabytes(lambda: make()()), make()
        return Row(name, times_of(lambda: (call(), finish()), 0.2), remark=f"{memory:.1f} MB")
    tracemalloc.start()
    make()()
    memory = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return Row(name, times_of(make(), 0.2), remark=f"{memory:.1f} MB")


def decoding(head):
    return functools.partial(BoxDecoder(DecoderConfig(max_objects=20_000), DEVICE).decode, head)


def gathering(points):
    config = DetectorConfig(cloud_capacity=len(points))
    return functools.partial(Pillarizer(config, DEVICE), points)


def aligning(points):
    return functools.partial(Ndt(pair["target"], device=DEVICE).align, points)


def tracking(map_points, points):
    localizer, clock = Localizer(map_points, device=DEVICE), itertools.count()
    localizer.set_pose(inputs.full_scans()[0][1])
    return lambda: inputs.check_pose(
        localizer.update(points, next(clock) / 10).T_map_base, inputs.full_scans()[0][1]
    )


def denser(points, factor):
    return (
        (points[:, :3] + np.random.default_rng(0).normal(0, 0.005, (factor, len(points), 3)))
        .reshape(-1, 3)
        .astype("f4")
    )


def rows():
    for objects in (100, 1000, 10_000):
        head = {name: put(tensor) for name, tensor in workloads.head_tensors(objects).items()}
        yield measured(
            f"Decode with both NMS, {objects:,} objects", functools.partial(decoding, head)
        )
    for count in (4096, 40_960) if DEVICE == "cuda" else (1000, 10_000):
        boxes = put(workloads.proposals(count)[0])
        yield measured(
            f"BEV IoU, {count:,} squared", lambda b=boxes: functools.partial(ops.iou_bev, b, b)
        )
    for nms, count in itertools.product((ops.nms_rotated, ops.nms_aligned), (100_000, 1_000_000)):
        call = functools.partial(nms, *map(put, workloads.proposals(count)), 0.1)
        yield measured(f"{nms.__name__}, {count:,} boxes", lambda call=call: call)
    for factor in (2, 20):
        points = put(denser(inputs.full_scans()[0][0], factor))
        yield measured(f"Pillars, {len(points):,} points", functools.partial(gathering, points))
    for factor in (1, 10):
        source, scan = denser(pair["source"], factor), denser(inputs.full_scans()[0][0], factor)
        yield measured(f"Ndt.align, {len(source):,} points", functools.partial(aligning, source))
        yield measured(
            f"Localizer.update, {len(scan):,} points",
            functools.partial(tracking, inputs.drive().map, scan),
        )
    yield from large_map()


def large_map():
    """Track the KITTI drive on its own map, and on 175 copies of that side by side."""
    drive = inputs.drive()
    shifts = np.pad(np.indices((25, 7)).reshape(2, -1).T * 256, ((0, 0), (0, 1))).astype("f4")
    for points in (drive.map, (drive.map + shifts[:, None]).reshape(-1, 3)):
        began = time.perf_counter()
        localizer = Localizer(points, device=DEVICE)
        loading, clock = time.perf_counter() - began, []
        localizer.set_pose(drive.poses[0])
        for scan, stamp, T in 3 * list(zip(drive.scans, drive.stamps, drive.poses, strict=True)):
            began = time.perf_counter()
            estimate = localizer.update(scan, stamp)
            clock.append(1e3 * (time.perf_counter() - began))
            inputs.check_pose(estimate.T_map_base, T, 0.1)
        memory = (localizer.grid.slots.nbytes + localizer.grid.voxels.nbytes) / 1e6
        times = np.array(clock)[np.arange(len(clock)) % len(drive.scans) > 1]
        yield Row(
            f"The drive on a map of {len(points):,} points",
            times,
            remark=f"{memory:.0f} MB, voxelised in {loading:.2f} s",
        )
