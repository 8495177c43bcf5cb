"""The CPU's rows, against small_gicp, NumPy and Shapely."""

import itertools
import os
import time

import numpy as np
import oracles
import shapely
import small_gicp

from benchmarks import inputs
from benchmarks.inputs import pair, workloads
from benchmarks.timing import Row, compared, times_of
from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import BoxDecoder, DecoderConfig, Detector
from lidar_detection_py.localization import Localizer, Ndt

THREADS = len(os.sched_getaffinity(0))


def rows():
    yield tracking()
    yield alignment()
    yield decoding()
    yield overlaps()
    starter, points = Detector.load("starter", "cpu"), inputs.full_scans()[0][0]
    assert len(starter.detect(points))
    yield Row("CPU: the starter model, 120,000 points", times_of(lambda: starter.detect(points), 3))
    for row in localizer_rows("cpu"):
        yield Row(f"CPU: {row.name}", row.ours)


def vgicp_map(points):
    cloud, voxels = small_gicp.PointCloud(points), small_gicp.GaussianVoxelMap(1.0)
    small_gicp.estimate_covariances(cloud, num_threads=THREADS)
    voxels.insert(cloud)
    return voxels


def tracking():
    drive = inputs.drive()
    localizer, voxels, track = Localizer(drive.map, device="cpu"), vgicp_map(drive.map), []
    localizer.warm_up()
    localizer.set_pose(drive.poses[0])

    def vgicp(points, stamp):
        guess = track[-1][1] if track else drive.poses[0]
        if len(track) > 1:
            (t0, T0), (t1, T1) = track[-2:]
            guess = T1 @ transforms.exp(
                transforms.log(transforms.inverse(T0) @ T1) * (stamp - t1) / (t1 - t0)
            )
        source, _ = small_gicp.preprocess_points(points, 0.5, num_threads=THREADS)
        track.append(
            (stamp, small_gicp.align(voxels, source, guess, num_threads=THREADS).T_target_source)
        )
        return track[-1][1]

    times, rmses = [], []
    for update in (lambda *scan: localizer.update(*scan).T_map_base, vgicp):
        poses, clock = [], [time.perf_counter()]
        for scan in zip(drive.scans, drive.stamps, strict=True):
            poses.append(update(*scan))
            clock.append(time.perf_counter())
        times.append(1e3 * np.diff(clock)[2:])
        rmses.append(100 * np.sqrt(np.mean(drive.errors(poses) ** 2)))
    assert rmses[0] <= 2.5
    remark = "RMSE {:.1f} cm, theirs {:.1f} cm".format(*rmses)
    return Row("CPU: Localizer.update, the KITTI drive", times[0], {"small_gicp": times[1]}, remark)


def even_sample(points, count):
    """Return at most `count` of the points, from all over the scan."""
    chosen = np.random.default_rng(0).permutation(len(points))[:count]
    return points[np.sort(chosen)]


def alignment():
    """Both align the same points from the identity, on a map that is prepared beforehand."""
    ndt = Ndt(pair["target"], device="cpu")
    voxels = vgicp_map(pair["target"])
    source = even_sample(pair["source"], ndt.config.max_points)

    def ours():
        return ndt.align(source).T_map_scan

    def theirs():
        cloud = small_gicp.PointCloud(source)
        small_gicp.estimate_covariances(cloud, num_threads=THREADS)
        return small_gicp.align(voxels, cloud, np.eye(4), num_threads=THREADS).T_target_source

    our_error = inputs.check_pose(ours(), pair["T_target_source"])
    their_error = inputs.check_pose(theirs(), pair["T_target_source"])
    return compared(
        f"CPU: Ndt.align, {len(source):,} points",
        ours,
        {"small_gicp VGICP": theirs},
        f"off by {our_error}; theirs by {their_error}",
    )


def decoding():
    config, head = DecoderConfig(iou_nms_threshold=None), workloads.head_tensors(100)
    decoder = BoxDecoder(config, "cpu")
    oracles.assert_same_boxes(decoder.decode(head).boxes, oracles.decode(head, config)[0])
    peers = {"NumPy": times_of(lambda: oracles.decode(head, config))}
    return Row("CPU: decode, street", times_of(lambda: decoder.decode(head)), peers)


def overlaps():
    boxes = workloads.proposals(1000)[0]

    def with_shapely():
        shapes, iou = oracles.footprints(boxes), np.zeros((len(boxes), len(boxes)))
        a, b = shapely.STRtree(shapes).query(shapes)
        shared, areas = (
            shapely.area(shapely.intersection(shapes[a], shapes[b])),
            shapely.area(shapes),
        )
        iou[a, b] = shared / (areas[a] + areas[b] - shared)
        return iou

    np.testing.assert_allclose(ops.iou_bev(boxes, boxes), with_shapely(), atol=1e-4)
    return Row(
        "CPU: BEV IoU, 1,000 x 1,000",
        times_of(lambda: ops.iou_bev(boxes, boxes)),
        {"Shapely": times_of(with_shapely)},
    )


def localizer_rows(device):
    localizer, scans, clock = (
        Localizer(inputs.drive().map, device=device),
        inputs.full_scans(),
        itertools.count(),
    )

    def update():
        """The two scans in turn, as if the car went back and forth: no prediction is right."""
        i = next(clock)
        return localizer.update(scans[i % 2][0], i / 10).T_map_base, scans[i % 2][1]

    for _ in range(4):
        inputs.check_pose(*update())
    yield Row("Localizer.update, 120,000 points", times_of(update))
    rough = scans[0][1] @ transforms.from_xyz_rpy(2.1, 2.1, 9, yaw=2)
    for name, restart in [
        ("A rough pose", lambda: localizer.set_pose(rough)),
        ("The whole map", localizer.relocalize),
    ]:
        inputs.check_pose(*(restart(), update())[1])
        yield Row(f"{name}, searched", times_of(lambda restart=restart: (restart(), update())))
