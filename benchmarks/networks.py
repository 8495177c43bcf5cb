"""From points on the host to objects, with the networks on the GPU."""

import functools
import tempfile
from pathlib import Path

import cupy as cp
import numpy as np
import onnxruntime
import torch

from benchmarks import full_size
from benchmarks.inputs import dataset
from benchmarks.timing import Row, times_of
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.decode.heads import NAMES
from lidar_detection_py.detection.models import STARTER
from lidar_detection_py.detection.networks.providers import CPU, best_providers


def rows():
    torch.backends.cudnn.benchmark = True
    yield row("The starter model", STARTER, "fp32", {})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        encoder, head = full_size.export(folder)
        for precision in ("fp16", "fp32"):
            peers = {"PyTorch": in_torch(encoder, head, may_round=precision == "fp16")}
            yield row(f"A model of Autoware's size, {precision}", folder, precision, peers)


def row(name, folder, precision, peers):
    """Time a model. Each peer is a network, run between our own pillars and decoder."""
    points, _ = dataset.full_scans[0]
    free_before, _ = cp.cuda.runtime.memGetInfo()
    ours = Detector.load(folder, "cuda", precision=precision)
    assert ours.network.provider != CPU
    times = times_of(lambda: ours.detect(points), 1)
    free_after, _ = cp.cuda.runtime.memGetInfo()

    pillars = Pillarizer(ours.config, "cuda")(points)
    networks = {"ONNX Runtime, unbound": unbound(folder, precision)} | peers
    their_times = {}
    for peer, network in networks.items():
        found = to_host(ours.network(pillars)["dim"])
        expected = to_host(network(pillars)["dim"])
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
        detector = Detector(network, ours.config, "cuda")
        their_times[peer] = times_of(functools.partial(detector.detect, points), 1)
    memory = (free_before - free_after) / 1e6
    return Row(name, times, their_times, f"{ours.network.provider}, {memory:.0f} MB")


def unbound(folder, precision):
    """Return the same networks on the same provider, with tensors that pass through the host."""

    def session_of(file, may_round):
        return onnxruntime.InferenceSession(file, providers=best_providers(file, "cuda", may_round))

    encoder = session_of(folder / "pts_voxel_encoder.onnx", False)
    head = session_of(folder / "pts_backbone_neck_head.onnx", precision == "fp16")

    def run(session, array):
        return session.run(None, {session.get_inputs()[0].name: array.get()})

    def network(pillars):
        canvas = pillars.scatter(run(encoder, pillars.features)[0])
        return dict(zip(NAMES, run(head, canvas), strict=True))

    return network


def in_torch(encoder, head, may_round):
    """Return the same layers in PyTorch. Where they may round, it has TF32 with channels last."""
    torch.backends.cudnn.allow_tf32 = may_round
    layout = torch.channels_last if may_round else torch.contiguous_format
    encoder = encoder.cuda()
    head = head.cuda().to(memory_format=layout)

    @torch.no_grad()
    def network(pillars):
        canvas = pillars.scatter(encoder(torch.from_dlpack(pillars.features)))
        outputs = head(torch.from_dlpack(canvas).contiguous(memory_format=layout))
        return {name: output.contiguous() for name, output in zip(NAMES, outputs, strict=True)}

    return network
