"""Time and memory at each size and at ten times that, on the best device."""

import functools
import itertools
import time

import numpy as np
import workloads

from benchmarks.commands import LARGE, SEED, SMALL
from benchmarks.cpu import timed_drive
from benchmarks.inputs import check_pose, dataset, denser, side_by_side
from benchmarks.timing import Row, finished, gpu_megabytes, host_megabytes, times_of
from lidar_detection_py import ops
from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.detection import (
    BoxDecoder,
    DecoderConfig,
    Detector,
    DetectorConfig,
    ObstacleDetector,
    Pillarizer,
)
from lidar_detection_py.localization import Localizer, Ndt
from lidar_detection_py.simulation import Drive
from lidar_detection_py.tracking import ObjectTracker

DEVICE = choose_device("auto")


def rows():
    full_scan, _ = dataset.full_scans[0]
    for objects in (100, 1000, 10_000):
        head = {name: on_device(tensor) for name, tensor in workloads.head_tensors(objects).items()}
        yield measured(f"Decode with both NMS, {objects:,} objects", decoding, head)
    for count in (4096, 40_960) if DEVICE == "cuda" else (1000, 10_000):
        boxes = on_device(workloads.proposals(count)[0])
        yield measured(f"BEV IoU, {count:,} squared", functools.partial, ops.iou_bev, boxes, boxes)
    for nms, count in itertools.product((ops.nms_rotated, ops.nms_aligned), (100_000, 1_000_000)):
        boxes, scores = map(on_device, workloads.proposals(count))
        name = f"{nms.__name__}, {count:,} boxes"
        yield measured(name, functools.partial, nms, boxes, scores, 0.1)
    for factor in (2, 20):
        points = on_device(denser(full_scan, factor))
        yield measured(f"Pillars, {len(points):,} points", pillarizing, points)
    for lidar in (SMALL, LARGE):
        points = Drive(SEED, lidar).frame(3.0).points
        yield measured(f"The starter model, {len(points):,} points", detecting, points)
        yield measured(f"Obstacles, {len(points):,} points", finding_obstacles, points)
    for count in (100, 1000, 10_000):
        yield measured(f"Tracking {count:,} objects", tracking_objects, count)
    for factor in (1, 10):
        source = denser(dataset.pair["source"], factor)
        yield measured(f"Ndt.align, a scan of {len(source):,} points", aligning, source)
        scan = denser(full_scan, factor)
        yield measured(f"Localizer.update, a scan of {len(scan):,} points", localizing, scan)
        yield measured("The same off the map", coasting, scan)
    yield drive_on(dataset.drive.map)
    yield drive_on(side_by_side(dataset.drive.map, 50_000_000))


def on_device(array):
    if DEVICE == "cpu":
        return array
    import cupy

    return cupy.asarray(array)


def measured(name, prepare, *arguments):
    """Time the call that `prepare` returns. The memory is of preparing and calling it once."""

    def prepare_and_call():
        prepare(*arguments)()

    prepare_and_call()  # so that compiling is not counted
    if DEVICE == "cuda":
        memory = gpu_megabytes(prepare_and_call)
        call = finished(prepare(*arguments))
    else:
        memory = host_megabytes(prepare_and_call)
        call = prepare(*arguments)
    return Row(name, times_of(call, 0.2), remark=f"{memory:.1f} MB")


def decoding(head):
    decoder = BoxDecoder(DecoderConfig(max_objects=20_000), DEVICE)
    return lambda: decoder.decode(head)


def pillarizing(points):
    pillarize = Pillarizer(DetectorConfig(cloud_capacity=len(points)), DEVICE)
    return lambda: pillarize(points)


def detecting(points):
    detector = Detector.load("starter", DEVICE)
    return lambda: detector.detect(points)


def finding_obstacles(points):
    detector = ObstacleDetector(device=DEVICE)
    return lambda: detector.detect(points)


def tracking_objects(count):
    """The cars drive along x, in a square grid 8 m apart."""
    places = 8 * np.column_stack(np.divmod(np.arange(count), round(count**0.5)))
    boxes = np.column_stack([places, np.tile((0.8, 4.5, 1.8, 1.5, 0), (count, 1))])
    scores = np.full(count, 0.8)
    labels = np.zeros(count, int)
    tracker = ObjectTracker(["CAR"])
    clock = itertools.count()

    def update():
        boxes[:, 0] += 1
        tracker.update(boxes, scores, labels, next(clock) / 10, np.eye(4))

    return update


def aligning(points):
    ndt = Ndt(dataset.pair["target"], device=DEVICE)
    return lambda: ndt.align(points)


def localizing(points):
    _, T_true = dataset.full_scans[0]
    localizer = Localizer(dataset.drive.map, device=DEVICE)
    localizer.set_pose(T_true)
    clock = itertools.count()
    return lambda: check_pose(localizer.update(points, next(clock) / 10).T_map_base, T_true)


def coasting(points):
    _, T_true = dataset.full_scans[0]
    localizer = Localizer(dataset.drive.map, device=DEVICE)
    localizer.set_pose(T_true)
    localizer.update(points, 0)
    localizer.set_map(dataset.pair["target"] + 1000)
    clock = itertools.count(1)
    return lambda: check_pose(localizer.update(points, next(clock) / 10).T_map_base, T_true)


def drive_on(map_points):
    """Track the drive three times on a map that holds it."""
    start = time.perf_counter()
    localizer = Localizer(map_points, device=DEVICE)
    loading = time.perf_counter() - start

    all_times = []
    for _ in range(3):
        localizer.set_pose(dataset.drive.poses[0])
        estimates, times = timed_drive(localizer.update)
        all_times += times
        for estimate, T_true in zip(estimates, dataset.drive.poses, strict=True):
            check_pose(estimate.T_map_base, T_true, 0.1)
    memory = (localizer.map.slots.nbytes + localizer.map.voxels.nbytes) / 1e6
    return Row(
        f"The drive on a map of {len(map_points):,} points",
        np.array(all_times),
        remark=f"{memory:.0f} MB, voxelised in {loading:.2f} s",
    )
