"""The CPU's rows, against small_gicp, NumPy and Shapely."""

import itertools
import time

import numpy as np
import oracles
import workloads

from benchmarks import peers
from benchmarks.inputs import check_pose, dataset, even_sample
from benchmarks.timing import Row, compared, times_of
from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import BoxDecoder, DecoderConfig, Detector
from lidar_detection_py.localization import Localizer, LocalizerConfig, Ndt, NdtConfig


def rows():
    yield tracking()
    yield alignment(NdtConfig().max_points)
    yield alignment(len(dataset.pair["source"]))
    yield decoding()
    yield overlaps()
    yield starter_model()
    for row in localizer_rows("cpu"):
        yield Row(f"CPU: {row.name}", row.ours)


def timed_drive(update, *more_arguments):
    """Return the result for each scan of the drive, and the milliseconds of all but the start."""
    results = []
    times = []
    for arguments in zip(dataset.drive.scans, dataset.drive.stamps, *more_arguments, strict=True):
        start = time.perf_counter()
        results.append(update(*arguments))
        times.append(1e3 * (time.perf_counter() - start))
    return results, times[2:]


def tracking():
    """Both thin each scan and align it. small_gicp takes as many points of it as we did."""
    drive = dataset.drive
    config = LocalizerConfig()
    localizer = Localizer(drive.map, config, "cpu")
    localizer.warm_up()
    vgicp = peers.Vgicp(drive.map, config)
    vgicp.choose_threads(even_sample(drive.scans[0], config.max_points), drive.poses[0])

    our_times = []
    their_times = []
    for _ in range(3):
        localizer.set_pose(drive.poses[0])
        estimates, times = timed_drive(localizer.update)
        our_times += times
        counts = [estimate.fit.points for estimate in estimates]
        their_poses, times = timed_drive(peers.VgicpTracker(vgicp, drive.poses[0]).update, counts)
        their_times += times

    our_rmse = np.sqrt(np.mean(drive.errors([e.T_map_base for e in estimates]) ** 2))
    their_rmse = np.sqrt(np.mean(drive.errors(their_poses) ** 2))
    assert our_rmse <= 0.025
    return Row(
        f"CPU: Localizer.update, {np.median(counts):,.0f} points aligned",
        np.array(our_times),
        {vgicp.name: np.array(their_times)},
        f"RMSE {100 * our_rmse:.1f} cm, theirs {100 * their_rmse:.1f} cm",
    )


def alignment(count):
    """Both align the same `count` points from the identity, on a map prepared beforehand."""
    pair = dataset.pair
    source = even_sample(pair["source"], count)
    guess = np.eye(4)
    config = NdtConfig(max_points=count)
    ndt = Ndt(pair["target"], config, "cpu")
    vgicp = peers.Vgicp(pair["target"], config)
    vgicp.choose_threads(source, guess)

    our_error = check_pose(ndt.align(source, guess).T_map_scan, pair["T_target_source"])
    their_error = check_pose(vgicp.align(source, guess), pair["T_target_source"], 0.1)
    return compared(
        f"CPU: Ndt.align, {len(source):,} points",
        lambda: ndt.align(source, guess),
        {vgicp.name: lambda: vgicp.align(source, guess)},
        f"off by {our_error}; theirs by {their_error}, on {vgicp.threads} thread(s)",
    )


def decoding():
    config = DecoderConfig(iou_nms_threshold=None)
    head = workloads.head_tensors(100)
    decoder = BoxDecoder(config, "cpu")
    expected = oracles.decode(head, config)[0]
    oracles.assert_same_boxes(decoder.decode(head).boxes, expected)
    oracles.assert_same_boxes(peers.numpy_decode(head, config)[0], expected)
    return compared(
        "CPU: decode, 100 objects",
        lambda: decoder.decode(head),
        {"NumPy": lambda: peers.numpy_decode(head, config)},
    )


def overlaps():
    boxes, _ = workloads.proposals(1000)
    np.testing.assert_allclose(ops.iou_bev(boxes, boxes), peers.shapely_iou(boxes), atol=1e-4)
    return Row(
        "CPU: BEV IoU, 1,000 x 1,000",
        times_of(lambda: ops.iou_bev(boxes, boxes)),
        {"Shapely": times_of(lambda: peers.shapely_iou(boxes))},
    )


def starter_model():
    detector = Detector.load("starter", "cpu")
    points, _ = dataset.full_scans[0]
    assert len(detector.detect(points))
    times = times_of(lambda: detector.detect(points), 3)
    return Row(f"CPU: the starter model, {len(points):,} points", times)


def localizer_rows(device):
    localizer = Localizer(dataset.drive.map, device=device)
    first_scan, T_first = dataset.full_scans[0]
    T_rough = T_first @ transforms.from_xyz_rpy(2.1, 2.1, 9, yaw=2)
    clock = itertools.count()

    def update():
        """Take the two scans in turn, as if the car went back and forth: no prediction is right."""
        tick = next(clock)
        points, T_true = dataset.full_scans[tick % 2]
        return localizer.update(points, tick / 10), T_true

    def with_wheel_odometry():
        tick = next(clock)
        points, T_true = dataset.full_scans[tick % 2]
        return localizer.update(points, tick / 10, T_odom_base=T_true), T_true

    def from_a_rough_pose():
        localizer.set_pose(T_rough)
        return update()

    def from_no_pose():
        localizer.relocalize()
        return update()

    for _ in range(4):
        estimate, T_true = update()
        check_pose(estimate.T_map_base, T_true)
    name = f"Localizer.update, {estimate.fit.points:,} of {len(first_scan):,} points"
    yield Row(name, times_of(update))
    for name, search in [("A rough pose", from_a_rough_pose), ("The whole map", from_no_pose)]:
        estimate, T_true = search()
        check_pose(estimate.T_map_base, T_true)
        yield Row(f"{name}, searched", times_of(search))
    # Arrive by the road, so that lidar odometry has its usual map of the last scans.
    localizer.relocalize()
    for i in range(30, 1, -1):
        T_odom_base = dataset.drive.poses[i]
        localizer.update(dataset.drive.scans[i], next(clock) / 10, T_odom_base=T_odom_base)
    yield Row("Localizer.update with wheel odometry", times_of(with_wheel_odometry))
    localizer.set_map(dataset.drive.map + 1000)
    times = times_of(with_wheel_odometry)
    estimate, T_true = with_wheel_odometry()
    assert not estimate.on_map
    yield Row("The same off the map", times, remark=check_pose(estimate.T_map_base, T_true, 0.1))
