"""The GPU's rows. Each peer joins in where it is available."""

import contextlib
import shutil

import cupy as cp
import numpy as np
import oracles
import reference_data
import workloads

from benchmarks.cpu import localizer_rows
from benchmarks.inputs import check_pose, dataset
from benchmarks.timing import Row, finished, gpu_megabytes, times_of
from lidar_detection_py import ops
from lidar_detection_py.detection import BoxDecoder, DecoderConfig, DetectorConfig, Pillarizer
from lidar_detection_py.localization import Ndt

# The CUDA code of Autoware and of DOTA_devkit lies with the reference data, and needs nvcc.
# Autoware's circle NMS is not among it, and was rewritten for the benchmark.
AUTOWARE = "Autoware lidar_centerpoint"
cuda_peers = None
if shutil.which("nvcc") and reference_data.SHARED.is_dir():
    cuda_peers = reference_data.module("bench/seed_peers.py")

torchvision = None
pcdet = None
with contextlib.suppress(ImportError):
    import torch
    import torchvision
with contextlib.suppress(ImportError):
    from pcdet.ops.iou3d_nms import iou3d_nms_utils as pcdet

DECODER_CONFIG = DecoderConfig(iou_nms_threshold=None)  # Autoware's CUDA code has no IoU stage


def rows():
    for objects in workloads.HEAD_SCENES.values():
        yield decoding(objects, from_host=False)
    yield decoding(workloads.HEAD_SCENES["street"], from_host=True)
    yield saturated_decoding()
    yield overlaps()
    for count in (1000, 4096, 20_000, 100_000):
        yield suppression("Rotated", ops.nms_rotated, count)
    for count in (4096, 20_000):
        yield suppression("Aligned", ops.nms_aligned, count)
    yield from pillars()
    yield from alignment()
    yield from localizer_rows("cuda")


def uploaded(head):
    return {name: cp.asarray(tensor) for name, tensor in head.items()}


def decoding(objects, from_host):
    on_host = workloads.head_tensors(objects)
    head = on_host if from_host else uploaded(on_host)
    decoder = BoxDecoder(DECODER_CONFIG, "cuda")
    found = decoder.decode(head)
    oracles.assert_same_boxes(found.boxes, oracles.decode(on_host, DECODER_CONFIG)[0])

    peers = {}
    if cuda_peers:
        autoware = cuda_peers.AutowareDecoder()
        tensors = list(uploaded(on_host).values())

        def with_autoware():
            if from_host:
                for tensor, source in zip(tensors, on_host.values(), strict=True):
                    tensor.set(source)
            return autoware(*tensors)

        check_against_autoware(found, with_autoware())
        peers[AUTOWARE] = times_of(with_autoware)
    name = f"Decode, {objects:,} objects" + (", from the host" if from_host else "")
    return Row(name, times_of(lambda: decoder.decode(head)), peers)


def check_against_autoware(found, theirs):
    names = ("x", "y", "z", "length", "width", "height", "yaw")
    boxes = np.column_stack([theirs[name] for name in names])
    boxes[:, 6] = -boxes[:, 6] - np.pi / 2
    # Boxes are paired by position, since equal scores may come in any order.
    order = [np.abs(boxes[:, :2] - box[:2]).sum(axis=1).argmin() for box in found.boxes]
    assert sorted(order) == list(range(len(theirs)))
    theirs = theirs[order]
    oracles.assert_same_boxes(found.boxes, boxes[order])
    np.testing.assert_array_equal(found.labels, theirs["label"])
    np.testing.assert_allclose(found.scores, theirs["score"], atol=1e-4)
    np.testing.assert_allclose(found.velocities.T, [theirs["vel_x"], theirs["vel_y"]], atol=1e-4)


def saturated_decoding():
    head = uploaded(workloads.saturated_head())
    decoder = BoxDecoder(DECODER_CONFIG, "cuda")
    assert decoder.decode(head).overflow == 240 * 240 - 2000
    memory = gpu_megabytes(lambda: BoxDecoder(DECODER_CONFIG, "cuda").decode(head))
    times = times_of(lambda: decoder.decode(head))
    return Row("Decode, every cell passing", times, remark=f"{memory:.0f} MB")


def overlaps():
    on_host, _ = workloads.proposals(4096)
    boxes = cp.asarray(on_host)
    found = ops.iou_bev(boxes, boxes).get()
    np.testing.assert_allclose(found, ops.iou_bev(on_host, on_host), atol=1e-6)
    np.testing.assert_allclose(found[:200], oracles.iou_bev(on_host[:200], on_host), atol=1e-4)

    peers = {}
    if pcdet:
        tensor = torch.from_dlpack(boxes)
        peers["OpenPCDet"] = times_of(finished(lambda: pcdet.boxes_iou_bev(tensor, tensor)))
    if cuda_peers:
        flat = cp.ascontiguousarray(boxes[:, [0, 1, 3, 4, 6]])
        peers["DOTA_devkit"] = times_of(finished(lambda: cuda_peers.poly_overlaps(flat, flat)))
    times = times_of(finished(lambda: ops.iou_bev(boxes, boxes)))
    return Row("BEV IoU, 4,096 x 4,096", times, peers)


def suppression(kind, nms, count):
    on_host = workloads.proposals(count)
    boxes, scores = map(cp.asarray, on_host)
    assert nms(boxes, scores, 0.1).tolist() == nms(*on_host, 0.1).tolist()

    peers = {}
    if kind == "Rotated" and pcdet:
        tensors = torch.from_dlpack(boxes), torch.from_dlpack(scores)
        peers["OpenPCDet"] = times_of(finished(lambda: pcdet.nms_gpu(*tensors, 0.1)))
    if kind == "Aligned" and torchvision:
        corners = cp.hstack([boxes[:, :2] - boxes[:, 3:5] / 2, boxes[:, :2] + boxes[:, 3:5] / 2])
        tensors = torch.from_dlpack(corners), torch.from_dlpack(scores)
        peers["torchvision"] = times_of(finished(lambda: torchvision.ops.nms(*tensors, 0.1)))
    memory = gpu_megabytes(lambda: nms(boxes, scores, 0.1))
    times = times_of(finished(lambda: nms(boxes, scores, 0.1)))
    return Row(f"{kind} NMS, {count:,} boxes", times, peers, f"{memory:.1f} MB")


def pillars():
    points = np.vstack([scan for scan, _ in dataset.full_scans])[:240_000]
    on_gpu = cp.asarray(points)
    pillarize = Pillarizer(DetectorConfig(), "cuda")
    expected = Pillarizer(DetectorConfig(), "cpu")(points).features
    np.testing.assert_allclose(pillarize(on_gpu).features.get(), expected, atol=1e-4)
    yield Row(f"Pillars, {len(points):,} points", times_of(lambda: pillarize(on_gpu)))
    yield Row("Pillars, from the host", times_of(lambda: pillarize(points)))


def alignment():
    pair = dataset.pair
    source = pair["source"]
    identity = np.eye(4)
    ndt = Ndt(pair["target"], device="cuda")
    fit = ndt.align(source, identity)
    yield Row(
        f"Ndt.align, {fit.points:,} of {len(source):,} points",
        times_of(lambda: ndt.align(source, identity)),
        remark=check_pose(fit.T_map_scan, pair["T_target_source"]),
    )

    guesses = pair["guesses"].reshape(-1, 4, 4)
    for fit in ndt.align_batch(source, guesses):
        check_pose(fit.T_map_scan, pair["T_target_source"], 0.1)
    yield Row("Ndt.align_batch, 200 guesses", times_of(lambda: ndt.align_batch(source, guesses)))
