"""From points on the host to objects, with the networks on the GPU."""

import functools
import tempfile
from pathlib import Path

import cupy as cp
import numpy as np
import onnxruntime
import torch

from benchmarks import full_size, inputs
from benchmarks.timing import Row, times_of
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.decode.heads import NAMES
from lidar_detection_py.detection.models import STARTER
from lidar_detection_py.detection.networks.providers import CPU, best_providers


def rows():
    yield row("The starter model", STARTER, "fp32", {})
    with tempfile.TemporaryDirectory() as name:
        peers = {"PyTorch": in_torch(*full_size.export(Path(name)))}
        for precision in ("fp16", "fp32"):
            torch.backends.cudnn.allow_tf32 = precision == "fp16"
            yield row(f"A model of Autoware's size, {precision}", Path(name), precision, peers)


def row(name, folder, precision, peers):
    points, free = inputs.full_scans()[0][0], cp.cuda.runtime.memGetInfo()[0]
    ours = Detector.load(folder, "cuda", precision=precision)
    assert ours.network.provider != CPU
    times = times_of(lambda: ours.detect(points), 1)
    memory = free - cp.cuda.runtime.memGetInfo()[0]
    pillars, theirs = Pillarizer(ours.config, "cuda")(points), {}
    for peer, network in ({"Unbound": unbound(folder, precision)} | peers).items():
        found, expected = (to_host(run(pillars)["dim"]) for run in (ours.network, network))
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
        detector = Detector(network, ours.config, "cuda")
        theirs[peer] = times_of(functools.partial(detector.detect, points), 1)
    return Row(name, times, theirs, f"{ours.network.provider}, {memory / 1e6:.0f} MB")


def unbound(folder, precision):
    """Return the same networks on the same provider, with tensors that pass through the host."""
    encoder, head = (
        onnxruntime.InferenceSession(file, providers=best_providers(file, "cuda", may_round))
        for file, may_round in [
            (folder / "pts_voxel_encoder.onnx", False),
            (folder / "pts_backbone_neck_head.onnx", precision == "fp16"),
        ]
    )

    def run(session, array):
        return session.run(None, {session.get_inputs()[0].name: array.get()})

    def network(pillars):
        canvas = pillars.scatter(run(encoder, pillars.features)[0])
        return dict(zip(NAMES, run(head, canvas), strict=True))

    return network


def in_torch(encoder, head):
    encoder, head = encoder.cuda(), head.cuda()

    @torch.no_grad()
    def network(pillars):
        canvas = pillars.scatter(encoder(torch.from_dlpack(pillars.features)))
        return dict(zip(NAMES, head(torch.from_dlpack(canvas)), strict=True))

    return network
