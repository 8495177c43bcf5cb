"""The GPU's rows. The seed peers need nvcc; torchvision and OpenPCDet run where installed."""

import contextlib
import functools
import shutil

import cupy as cp
import numpy as np
import oracles
import reference_data

from benchmarks import inputs
from benchmarks.cpu import localizer_rows
from benchmarks.inputs import pair, workloads
from benchmarks.timing import Row, finish, times_of
from lidar_detection_py import ops
from lidar_detection_py.detection import BoxDecoder, DecoderConfig, DetectorConfig, Pillarizer
from lidar_detection_py.localization import Ndt

seeds = reference_data.module("bench/seed_peers.py") if shutil.which("nvcc") else None
torchvision = pcdet = None
with contextlib.suppress(ImportError):
    import torch
    import torchvision
    from pcdet.ops.iou3d_nms import iou3d_nms_utils as pcdet


def rows():
    for section in (decoding, overlaps, suppression, pillars, localization):
        yield from section()


def pool_megabytes(call):
    """Return the GPU memory that a call takes at its peak."""
    pool = cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        call()
    return pool.total_bytes() / 1e6


def decoding():
    config = DecoderConfig(iou_nms_threshold=None)
    decoder, peer = BoxDecoder(config, "cuda"), seeds and seeds.AutowareDecoder()
    for scene, objects in workloads.HEAD_SCENES.items():
        head = workloads.head_tensors(objects)
        on_gpu = {name: cp.asarray(tensor) for name, tensor in head.items()}
        found, peers = decoder.decode(on_gpu), {}
        oracles.assert_same_boxes(found.boxes, oracles.decode(head, config)[0])
        if peer:
            check_against_seed(found, peer(*on_gpu.values()))
            peers = {"Autoware": times_of(functools.partial(peer, *on_gpu.values()))}
        yield Row(f"Decode, {scene}", times_of(functools.partial(decoder.decode, on_gpu)), peers)
        if scene == "street":
            np.testing.assert_array_equal(decoder.decode(head).boxes, found.boxes)
            peers = peer and {
                "Autoware": times_of(lambda head=head: peer(*map(cp.asarray, head.values())))
            }
            yield Row(
                "Decode, street, from the host",
                times_of(functools.partial(decoder.decode, head)),
                peers or {},
            )
    full = {name: cp.asarray(tensor) for name, tensor in workloads.saturated_head().items()}
    assert decoder.decode(full).overflow == 240 * 240 - 2000
    memory = pool_megabytes(lambda: BoxDecoder(config, "cuda").decode(full))
    yield Row(
        "Decode, every cell passing",
        times_of(lambda: decoder.decode(full)),
        remark=f"{memory:.0f} MB",
    )


def check_against_seed(found, theirs):
    boxes = np.column_stack(
        [theirs[name] for name in ("x", "y", "z", "length", "width", "height", "yaw")]
    )
    boxes[:, 6] = -boxes[:, 6] - np.pi / 2
    order = [
        np.abs(boxes[:, :2] - box[:2]).sum(axis=1).argmin() for box in found.boxes
    ]  # it has ties
    assert sorted(order) == list(range(len(theirs)))
    oracles.assert_same_boxes(found.boxes, boxes[order])
    np.testing.assert_array_equal(found.labels, theirs["label"][order])
    np.testing.assert_allclose(found.scores, theirs["score"][order], atol=1e-4)
    np.testing.assert_allclose(
        found.velocities.T, [theirs["vel_x"][order], theirs["vel_y"][order]], atol=1e-4
    )


def overlaps():
    host = workloads.proposals(4096)[0]
    boxes, peers = cp.asarray(host), {}
    found = ops.iou_bev(boxes, boxes).get()
    np.testing.assert_allclose(found, ops.iou_bev(host, host), atol=1e-6)
    np.testing.assert_allclose(found[:200], oracles.iou_bev(host[:200], host), atol=1e-4)
    if pcdet:
        tensor = torch.from_dlpack(boxes)
        peers["OpenPCDet"] = times_of(lambda: (pcdet.boxes_iou_bev(tensor, tensor), finish()))
    if seeds:
        flat = cp.ascontiguousarray(boxes[:, [0, 1, 3, 4, 6]])
        peers["DOTA"] = times_of(lambda: (seeds.poly_overlaps(flat, flat), finish()))
    yield Row(
        "BEV IoU, 4,096 x 4,096", times_of(lambda: (ops.iou_bev(boxes, boxes), finish())), peers
    )


def suppression():
    for count in (1000, 4096, 20_000, 100_000):
        yield suppression_row("Rotated", ops.nms_rotated, count)
    for count in (4096, 20_000):
        yield suppression_row("Aligned", ops.nms_aligned, count)


def suppression_row(kind, nms, count):
    host, peers = workloads.proposals(count), {}
    boxes, scores = map(cp.asarray, host)
    assert nms(boxes, scores, 0.1).tolist() == nms(*host, 0.1).tolist()
    if kind == "Rotated" and pcdet:
        theirs = torch.from_dlpack(boxes), torch.from_dlpack(scores)
        peers["OpenPCDet"] = times_of(lambda: (pcdet.nms_gpu(*theirs, 0.1), finish()))
    if kind == "Aligned" and torchvision:
        corners = cp.hstack([boxes[:, :2] - boxes[:, 3:5] / 2, boxes[:, :2] + boxes[:, 3:5] / 2])
        theirs = torch.from_dlpack(corners), torch.from_dlpack(scores)
        peers["torchvision"] = times_of(lambda: (torchvision.ops.nms(*theirs, 0.1), finish()))
    memory = pool_megabytes(lambda: nms(boxes, scores, 0.1))
    return Row(
        f"{kind} NMS, {count:,} boxes",
        times_of(lambda: (nms(boxes, scores, 0.1), finish())),
        peers,
        f"{memory:.1f} MB",
    )


def pillars():
    points = np.vstack([scan for scan, _ in inputs.full_scans()])[:240_000]
    pillarize, on_gpu = Pillarizer(DetectorConfig(), "cuda"), cp.asarray(points)
    expected = Pillarizer(DetectorConfig(), "cpu")(points).features
    np.testing.assert_allclose(pillarize(on_gpu).features.get(), expected, atol=1e-4)
    yield Row("Pillars, 240,000 points", times_of(lambda: pillarize(on_gpu)))
    yield Row("Pillars, from the host", times_of(lambda: pillarize(points)))


def localization():
    ndt, identity, source = Ndt(pair["target"], device="cuda"), np.eye(4), pair["source"]
    error = inputs.check_pose(ndt.align(source, identity).T_map_scan, pair["T_target_source"])
    yield Row("Ndt.align, the pair", times_of(lambda: ndt.align(source, identity)), remark=error)
    guesses = pair["guesses"].reshape(-1, 4, 4)
    for fit in ndt.align_batch(source, guesses):
        inputs.check_pose(fit.T_map_scan, pair["T_target_source"], 0.1)
    yield Row("Ndt.align_batch, 200 guesses", times_of(lambda: ndt.align_batch(source, guesses)))
    yield from localizer_rows("cuda")
