"""The fused networks on the GPU, against ONNX Runtime on the CPU."""

import concurrent.futures
import logging

import numpy as np
import oracles
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import sample_centerpoints
from round_weights import round_weights

from lidar_detection_py.compute import cudnn
from lidar_detection_py.compute.device import to_host
from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.fused.layout import Format
from lidar_detection_py.detection.networks.fused.schedule import PATCHES

pytestmark = pytest.mark.usefixtures("cupy")

WITH_PATCHES = {"grid": (172, 196), "task_sizes": (1, 2)}


def tensors_of(detector, points):
    tensors = detector.network(Pillarizer(detector.config, detector.device)(points))
    return np.hstack([to_host(tensor) for tensor in tensors.values()])


@pytest.fixture(params=Format, ids=lambda each: each.name)
def load(request, monkeypatch):
    """Return a function that loads a model in each format."""
    from lidar_detection_py.detection.networks.fused import cuda

    def in_format(model, config):
        return cuda.FusedNetwork(model, config, request.param)

    def load_fused(model, **settings):
        if request.param == Format.PAIR:
            round_weights(find_model(model).head)
        detector = Detector.load(model, "cuda", **settings)
        assert detector.network.format == request.param
        return detector

    monkeypatch.setattr("lidar_detection_py.detection.networks.fused.weights._LEAST_WIDENED", 10**6)
    monkeypatch.setattr(cuda, "load", in_format)
    return load_fused


@pytest.mark.parametrize(
    "options",
    [
        WITH_PATCHES,
        {"grid": (44, 68), "task_sizes": (5,), "hidden_width": 64},
        {"task_sizes": (1, 2, 2), "downsample": 2, "style": "masked", "width": 70},
        {"neck": 24, "width": 6, "style": "tile", "pillars": 4000, "ending": "Log"},
    ],
)
def test_cuda_gives_onnx_runtimes_tensors(tmp_path, load, options):
    folder = sample_centerpoints.write(tmp_path, **options)
    detector = load(folder)
    reference = Detector.load(folder, "cpu")
    tolerance = 3e-3 if detector.network.format == Format.HALF else 1e-5
    for points in (sample_centerpoints.cloud(detector.config), np.empty((0, 3))):
        expected = tensors_of(reference, points)
        error = np.abs(tensors_of(detector, points) - expected).max()
        assert error < tolerance * np.abs(expected).max()


def test_cuda_skips_only_the_boxes_that_the_decoder_ignores(tmp_path, load):
    every_cell = {"circle_nms_distance": None, "iou_nms_threshold": None, "max_objects": 10**5}
    detector = load(sample_centerpoints.write(tmp_path, **WITH_PATCHES), min_range=0, **every_cell)
    points = sample_centerpoints.cloud(detector.config)
    pillars = Pillarizer(detector.config, "cuda")(points)
    whole = {name: tensor.get() for name, tensor in detector.network(pillars).items()}
    logits = np.sort(np.hstack([whole["hm_0"], whole["hm_1"]]).max(axis=1), axis=None)[::-1]

    # Each count follows both a smaller and a larger one.
    counts = [0, 40, PATCHES, PATCHES + 1, 2 * PATCHES - 9, 3 * PATCHES, 5 * PATCHES]
    first_boxes = {}
    for hot_cells in counts + counts[::-1]:
        threshold = 1 / (1 + np.exp(-float(logits[hot_cells]) - 1e-5))
        detector.decoder.config = detector.config.updated({"score_threshold": threshold})
        expected = detector.decoder.decode(whole)
        tensors_of(detector, sample_centerpoints.cloud(detector.config, seed=1))  # other boxes
        found = detector.detect(points)
        assert len(found) >= 0.9 * hot_cells
        np.testing.assert_array_equal(found.scores, expected.scores)
        oracles.assert_same_boxes(found.boxes, expected.boxes, 5e-3, 5e-3)
        np.testing.assert_array_equal(found.boxes, first_boxes.setdefault(hot_cells, found.boxes))


@pytest.mark.parametrize(
    ("precision", "metres", "score"), [("fp32", 1e-3, 1e-4), ("fp16", 0.02, 0.01)]
)
def test_cuda_gives_the_starters_boxes(dataset, street, precision, metres, score):
    detector = Detector.load("starter", "cuda", precision=precision, score_threshold=0.3)
    reference = Detector.load("starter", "cpu")
    assert detector.network.provider == "cuDNN"
    for points in (street, dataset.full_scans[0][0]):
        found = detector.detect(points)
        expected = reference.detect(points)
        assert len(expected) >= 3
        errors = np.abs(expected.boxes[:, None, :6] - found.boxes[:, :6]).max(axis=2)
        assert errors.min(axis=1).max() < metres
        np.testing.assert_allclose(found.scores[errors.argmin(axis=1)], expected.scores, atol=score)


def test_cuda_repeats_exactly_on_any_thread_and_stream(tmp_path, load, cupy):
    folder = sample_centerpoints.write(tmp_path, **WITH_PATCHES)
    first, second = load(folder, score_threshold=0.1), load(folder, score_threshold=0.1)
    points = sample_centerpoints.cloud(first.config)
    expected = first.detect(points)
    assert len(expected)

    def after_other_clouds():
        with cupy.cuda.Stream(non_blocking=True):
            for other in (points[:0], -points, points[:100]):
                second.detect(other)
            return second.detect(cupy.asarray(points))

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        found = thread.submit(after_other_clouds).result()
    np.testing.assert_array_equal(found.boxes, expected.boxes)
    np.testing.assert_array_equal(found.scores, expected.scores)


def test_cuda_gives_the_same_tensors_at_any_pace(tmp_path):
    from lidar_detection_py.detection.networks.fused.pacing import Pace

    folder = sample_centerpoints.write(tmp_path, grid=(60, 76))
    found = []
    for pace in (Pace(), Pace(1, 3), Pace(0.5, 40)):
        detector = Detector.load(folder, "cuda", precision="fp16")
        first, second = detector.network._launches._levels_aside
        first.pace = second.pace = pace
        found.append(tensors_of(detector, sample_centerpoints.cloud(detector.config)))
        np.testing.assert_array_equal(found[-1], found[0])


def test_cuda_takes_pillars_from_the_cpu_but_not_of_other_settings(tmp_path):
    detector = Detector.load(sample_centerpoints.write(tmp_path), "cuda")
    points = sample_centerpoints.cloud(detector.config)
    expected = tensors_of(detector, points)
    tensors = detector.network(Pillarizer(detector.config, "cpu")(points))
    np.testing.assert_allclose(np.hstack([x.get() for x in tensors.values()]), expected, atol=1e-4)
    with pytest.raises(ValueError, match="other settings"):
        detector.network(Pillarizer(detector.config.updated({"points_per_pillar": 8}))(points))


def test_cuda_runs_an_unknown_graph_in_onnx_runtime_and_says_so(tmp_path, caplog):
    folder = sample_centerpoints.write(tmp_path, ending="Softsign")
    with caplog.at_level(logging.WARNING):
        detector = Detector.load(folder, "cuda")
    assert "in ONNX Runtime" in caplog.text
    assert "since it has the operator Softsign" in caplog.text
    points = sample_centerpoints.cloud(detector.config)
    expected = tensors_of(Detector.load(folder, "cpu"), points)
    np.testing.assert_allclose(tensors_of(detector, points), expected, atol=1e-3)


def test_cuda_without_cudnn_says_how_to_get_it(tmp_path, caplog, monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(cudnn, "library", cudnn.library.__wrapped__)
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", missing)
    assert Detector.load(sample_centerpoints.write(tmp_path), "cuda").network.provider != "cuDNN"
    assert "the extras cuda12 and cuda13 install it" in caplog.text
