"""From points on the host to objects, with the networks on the GPU."""

import copy
import functools
import gc
import tempfile
from pathlib import Path

import cupy as cp
import numpy as np
import reference_data
import torch
import torch._inductor.config

from benchmarks import full_size
from benchmarks.inputs import dataset
from benchmarks.timing import compared
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.detection import Detector, Pillarizer

_OBJECTS = 100
MODELS = [
    ("Autoware's size", full_size.BASE, ("fp16", "fp32")),
    ("Autoware's tiny size", full_size.TINY, ("fp16",)),
    ("Six tasks", full_size.SIX_TASKS, ("fp16",)),
]


def rows():
    for precision in ("fp32", "fp16"):
        yield from rows_of("The starter model", "starter", precision)
    for name, design, precisions in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            modules = full_size.export(Path(folder), design, dataset.full_scans[0][0])
            for precision in precisions:
                peer = functools.partial(tuned_torch, *modules, design.names, precision)
                if dataset.is_real and precision == "fp16" and len(design.task_sizes) == 1:
                    peer = functools.partial(reference_torch, *modules)
                yield from rows_of(name, folder, precision, peer)


@functools.cache
def scans():
    """Return a scan of each kind, by name."""
    first = dataset.full_scans[0][0]
    if not dataset.is_real:
        return {"simulated": first}
    all_round, *_ = reference_data.module("data/unpack.py").argoverse().values()
    return {"KITTI": first, "Argoverse": all_round}


def rows_of(name, folder, precision, make_peer=None):
    """Time a model on each scan. The peer is a network, run between our pillars and decoder."""
    free_before = free_memory()
    ours = Detector.load(folder, "cuda", precision=precision)
    assert ours.network.provider == "cuDNN"
    ours.detect(dataset.full_scans[0][0])
    megabytes = (free_before - free_memory()) / 1e6

    for scan, points in scans().items():
        peers = {}
        see_many_objects(ours, points)
        if make_peer:
            pillars = Pillarizer(ours.config, "cuda")(points)
            network = make_peer(pillars)
            assert_alike(network(pillars), ours.network(pillars))
            theirs = Detector(network, ours.decoder.config, "cuda")
            peers["tuned PyTorch"] = functools.partial(theirs.detect, points)
        remark = f"{len(points):,} points, {len(ours.detect(points))} objects, {megabytes:.0f} MB"
        detect = functools.partial(ours.detect, points)
        yield compared(f"{name}, {precision}, {scan}", detect, peers, remark)


def free_memory():
    gc.collect()
    cp.get_default_memory_pool().free_all_blocks()
    return cp.cuda.runtime.memGetInfo()[0]


def see_many_objects(detector, points):
    """Set the score threshold so that the detector finds about _OBJECTS."""
    low, high = 0.0, 1.0
    for _ in range(16):
        middle = (low + high) / 2
        detector.decoder.config = detector.config.updated({"score_threshold": middle})
        if len(detector.detect(points)) >= _OBJECTS:
            low = middle
        else:
            high = middle
    detector.decoder.config = detector.config.updated({"score_threshold": low})


def assert_alike(found, expected):
    for name, tensor in expected.items():
        assert np.abs(to_host(found[name]) - to_host(tensor)).max() < 0.05, name


def reference_torch(encoder, head, pillars):
    """Return the reference data's own form of `tuned_torch`, which is for float16 and one task."""
    torch.compiler.reset()
    tuned = reference_data.module("bench/tuned_torch.py").tuned
    return tuned(copy.deepcopy(encoder), copy.deepcopy(head), pillars)


def tuned_torch(encoder, head, names, precision, pillars):
    """Return the layers with channels last, compiled with frozen weights, as one CUDA graph.

    The graph has room for just as many pillars as these, which is to PyTorch's advantage.
    """
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # it has float16's 11 bits
    torch._inductor.config.freezing = True
    torch.compiler.reset()
    dtype = torch.float16 if precision == "fp16" else torch.float32
    encoder = copy.deepcopy(encoder).cuda()
    head = copy.deepcopy(head).to("cuda", dtype, memory_format=torch.channels_last)

    @torch.compile(dynamic=False)
    def run(features, index_of_cell):
        vectors = encoder(features)[:, 0].to(dtype)
        is_used = index_of_cell[..., None] >= 0
        canvas = torch.where(is_used, vectors[index_of_cell.clamp(min=0)], 0)
        return [tensor.contiguous() for tensor in head(canvas.permute(2, 0, 1)[None])]

    def tensors_of(pillars):
        return torch.from_dlpack(pillars.features), torch.from_dlpack(pillars.index_of_cell)

    inputs = [tensor.clone() for tensor in tensors_of(pillars)]
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            run(*inputs)
        with torch.cuda.graph(graph):
            outputs = dict(zip(names, run(*inputs), strict=True))

    def network(pillars):
        for kept, given in zip(inputs, tensors_of(pillars), strict=True):
            kept.copy_(given)
        graph.replay()
        return outputs

    network.compiled = run  # the graph reads the weights that it holds
    return network
