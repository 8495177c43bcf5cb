"""From ONNX graphs to the fused networks' steps, tasks, weights and memory. No GPU is needed."""

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import fused_oracle
import sample_centerpoints
import sample_models
from round_weights import round_weights

from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.models import find_model
from lidar_detection_py.detection.networks.exports import standard_encoder, standard_head
from lidar_detection_py.detection.networks.fused import schedule, weights
from lidar_detection_py.detection.networks.fused.encoder_steps import EncoderKernel
from lidar_detection_py.detection.networks.fused.encoder_tracing import trace_encoder
from lidar_detection_py.detection.networks.fused.head_tracing import trace_head
from lidar_detection_py.detection.networks.fused.layers import Canvas
from lidar_detection_py.detection.networks.fused.layout import Format
from lidar_detection_py.detection.networks.fused.model import Model
from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError
from lidar_detection_py.detection.networks.graphs import Graph

TOLERANCES = {Format.HALF: 0.02, Format.SPLIT: 1e-4, Format.FLOAT: 3e-4, Format.PAIR: 1e-4}


def traced(folder, config):
    files = find_model(folder)
    head = standard_head(Graph.read(files.head))
    return Model.trace(standard_encoder(Graph.read(files.encoder)), head, config)


def assert_as_onnx_runtime(folder, points, number_format):
    if number_format == Format.PAIR:
        round_weights(find_model(folder).head)
    detector = Detector.load(folder, "cpu")
    config = detector.config
    pillars = Pillarizer(config, "cpu")(
        sample_centerpoints.cloud(config) if points is None else points
    )
    machine = fused_oracle.Machine(traced(folder, config), number_format)
    expected = detector.network(pillars)
    ways = [True, False] if machine.schedule.on_patches else [False]
    for found in [machine(pillars, uses_patches) for uses_patches in ways]:
        assert list(found) == list(expected)
        for name, tensor in expected.items():
            np.testing.assert_allclose(found[name], tensor, atol=TOLERANCES[number_format], rtol=0)
    return machine.schedule


@pytest.mark.parametrize("number_format", Format)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"task_sizes": (1, 2, 2), "downsample": 2, "style": "masked", "width": 70},
        {"neck": 24, "width": 6, "style": "tile", "pillars": 4000, "ending": "Log"},
    ],
)
def test_the_tasks_give_onnx_runtimes_tensors(tmp_path, monkeypatch, options, number_format):
    monkeypatch.setattr(weights, "_LEAST_WIDENED", 5000)
    plan = assert_as_onnx_runtime(
        sample_centerpoints.write(tmp_path, **options), None, number_format
    )
    assert sum(isinstance(task, schedule.Export) for task in plan.on_grid) == 2
    assert plan.size < sum(buffer.size for buffer in plan.offsets) * (2, 6, 4, 4)[number_format]


def test_boxes_from_patches_are_the_same_up_to_the_grids_edge(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "CELLS_PER_PATCH", 0)
    monkeypatch.setattr(schedule, "PATCHES", 200)
    folder = sample_centerpoints.write(tmp_path, task_sizes=(1, 2))
    plan = assert_as_onnx_runtime(folder, None, Format.SPLIT)
    assert sum(isinstance(task, schedule.Convolve) for task in plan.on_patches) == 1


def test_a_narrow_last_layer_is_part_of_its_export(tmp_path):
    folder = sample_centerpoints.write(tmp_path, task_sizes=(5,), hidden_width=64)
    plan = assert_as_onnx_runtime(folder, None, Format.HALF)
    assert sum(isinstance(task, schedule.ExportNarrow) for task in plan.on_grid) == 1


def test_weights_are_short_only_after_rounding_which_changes_little(tmp_path):
    folder = sample_centerpoints.write(tmp_path)
    before = Detector.load(folder, "cpu")
    assert not traced(folder, before.config).has_short_weights
    round_weights(find_model(folder).head)
    assert traced(folder, before.config).has_short_weights
    pillars = Pillarizer(before.config, "cpu")(sample_centerpoints.cloud(before.config))
    expected = before.network(pillars)
    for name, tensor in Detector.load(folder, "cpu").network(pillars).items():
        np.testing.assert_allclose(tensor, expected[name], atol=0.01)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_a_head_that_reorders_and_negates_its_outputs_as_autowares_exporter_does(
    tmp_path, auto_pad
):
    folder = sample_centerpoints.write(tmp_path, downsample=2)
    network = sample_centerpoints.Layers(canvas=[1, 32, 20, 28])
    weights = network.random(16, 32, 3, 3, inputs=300)
    shared = network.add("Conv", "canvas", weights, strides=[2, 2], auto_pad=auto_pad)
    hm, reg, height, dim, rot = (network.convolve(shared, 16, count) for count in (2, 2, 1, 3, 2))
    outputs = [
        network.add("Div", hm, np.float32(3), name="hm"),
        network.add("Slice", reg, [-1], [-9], [1], [-1], name="reg"),
        network.add("Sub", np.float32(1), height, name="height"),
        network.add("Gather", dim, [1, 0, 2], axis=1, name="dim"),
        network.add("Gather", network.add("Neg", rot), [1, 0], axis=1, name="rot"),
    ]
    network.save(find_model(folder).head, *outputs)
    assert_as_onnx_runtime(folder, None, Format.FLOAT)


def test_the_starter_model_runs_fused(street):
    assert_as_onnx_runtime("starter", street, Format.FLOAT)


@pytest.mark.parametrize("export", [sample_models.encoder, sample_models.convolutional_encoder])
@pytest.mark.parametrize("pillars", [2, 20, 32000])
def test_encoders_with_a_fixed_batch(tmp_path, rng, export, pillars):
    graph = standard_encoder(Graph.read(export(tmp_path / "encoder.onnx", 10, pillars)))
    features = rng.normal(size=(5, 20, 10))
    found = fused_oracle.encode(trace_encoder(graph, 20, 10), features)
    expected = (features @ sample_models.encoder_weights(10)).clip(0).max(axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("model", ["starter", "masked"])
def test_an_encoders_kernel_compiles_for_the_oldest_gpu(tmp_path, model):
    compiler = pytest.importorskip("cupy.cuda.compiler")
    from lidar_detection_py.compute import kernels

    if model == "masked":
        model = sample_centerpoints.write(tmp_path, style="masked", width=70)
    graph = standard_encoder(Graph.read(find_model(model).encoder))
    shape = graph.shape(graph.inputs[0])[1:]
    kernel = EncoderKernel(trace_encoder(graph, *shape), *shape)
    source = kernels.source_of("detection/networks/fused/encoder.cuh") + kernel.source
    program = compiler._NVRTCProgram(source, "encoder.cu", method="cubin")
    assert program.compile((*kernels.OPTIONS, "-arch=sm_75"))[0].startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "cause"),
    [
        ("Softmax", [], {}, "the operator Softmax"),
        ("Cast", [], {"to": 7}, "a Cast that rounds"),
        ("Slice", [[0], [10], [1]], {}, "mixes pillars or points"),
        ("Mul", [np.arange(20, dtype="f4")[:, None]], {}, "mixes pillars or points"),
        ("ReduceMean", [], {"axes": [0]}, "mixes pillars or points"),
        ("MatMul", [np.ones((7, 4), "f4")], {}, "a MatMul whose inputs do not fit"),
    ],
)
def test_an_unusual_encoder_is_not_guessed_at(tmp_path, operator, inputs, attributes, cause):
    network = sample_models.Network(points=["n", 20, 9])
    changed = network.add(operator, "points", *inputs, **attributes)
    path = network.save(tmp_path / "encoder.onnx", network.add("ReduceMax", changed, axes=[1]))
    with pytest.raises(UnknownGraphError, match=cause):
        trace_encoder(Graph.read(path), 20, 9)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "cause"),
    [
        ("LeakyRelu", [], {}, "the operator LeakyRelu"),
        ("Conv", [np.ones((8, 4, 3, 3), "f4")], {"group": 2}, "with groups"),
        ("Conv", [np.ones((8, 8, 3, 3), "f4")], {"dilations": [2, 2]}, "with dilation"),
        ("ConvTranspose", [np.ones((8, 8, 3, 3), "f4")], {"strides": [2, 2]}, "whose stride"),
        ("Pad", [[0, 0, 1, 1] * 2], {"mode": "edge"}, "does not put zeros"),
        ("Pad", [[0, 0, 1, 1] * 2, np.float32(1)], {}, "does not put zeros"),
        ("Resize", [np.float32([]), np.float32([1, 1, 2, 2])], {"mode": "linear"}, "interpolates"),
        ("Resize", [np.float32([]), np.float32([1, 1, 1.5, 1.5])], {}, "no whole factor"),
        ("Slice", [[-1], [-99], [3], [-1]], {}, "not along the channels"),
        ("Gather", [[1, 0, 2, 3, 4, 5]], {"axis": 2}, "not along the channels"),
        ("Concat", ["canvas"], {"axis": 2}, "not along the channels"),
        ("Add", [np.ones((6, 6), "f4")], {}, "differs from cell to cell"),
        ("Mul", ["canvas"], {}, "not constant"),
    ],
)
def test_an_unusual_head_is_not_guessed_at(tmp_path, operator, inputs, attributes, cause):
    network = sample_models.Network(canvas=[1, 8, 6, 6])
    path = network.save(
        tmp_path / "head.onnx", network.add(operator, "canvas", *inputs, **attributes)
    )
    with pytest.raises(UnknownGraphError, match=cause):
        trace_head(Graph.read(path), Canvas(6, 6, 8))
