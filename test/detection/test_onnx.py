"""Model folders, and their networks in ONNX Runtime."""

import shutil

import numpy as np
import oracles
import pytest

from lidar_detection_py.compute.device import to_host
from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.models import STARTER, find_model
from lidar_detection_py.detection.networks.onnx import CUDA, best_providers

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from lidar_detection_py.detection.networks.fused.model import Model  # noqa: E402
from lidar_detection_py.detection.networks.fused.tracing import UnknownGraphError  # noqa: E402


def head_of(detector, points):
    tensors = detector.network(Pillarizer(detector.config, detector.device)(points))
    return np.hstack([to_host(tensor) for tensor in tensors.values()])


def assert_same_objects(found, expected, metres):
    """Compare the confident ones, as others may fall either side of the threshold."""
    confident = expected.boxes[expected.scores > 0.5]
    assert len(confident) >= 3
    for box in confident:
        assert np.abs(found.boxes[:, :6] - box[:6]).max(axis=1).min() < metres


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"point_features": 10}, r"input_features .* \('pillars', 32, 9\).* \(40000, 32, 10\)"),
        (
            {"voxel_size": (0.16, 0.16, 9)},
            r"spatial_features .* \(1, 32, 320, 320\).* \(1, 32, 640, 640\)",
        ),
        ({"downsample_factor": 1}, r"heatmap .* \(1, 5, 160, 160\).* \(1, 5, 320, 320\)"),
        ({"class_names": ["CAR"], "yaw_norm_thresholds": 0}, r"heatmap .* \(1, 1, 160, 160\)"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(device, settings, cause):
    with pytest.raises(ValueError, match=cause):
        Detector.load("starter", device, **settings)


def test_autowares_bundle_with_a_fixed_batch_and_other_names(tmp_path, street, device):
    folder = shutil.copytree(STARTER, tmp_path / "lidar centerpoint/base")
    encoder = onnx.load(folder / "pts_voxel_encoder.onnx")
    encoder.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 9000
    onnx.save(encoder, folder / "pts_voxel_encoder.onnx")
    head = onnx.compose.add_prefix(onnx.load(folder / "pts_backbone_neck_head.onnx"), "other_")
    onnx.save(head, folder / "pts_backbone_neck_head.onnx")
    found = Detector.load(folder.parent, device, max_pillars=9000).detect(street)
    expected = Detector.load("starter", "cpu").detect(street)
    oracles.assert_same_boxes(found.boxes, expected.boxes, 1e-3, 1e-3)


def test_a_hugging_face_name_is_looked_up_in_its_cache(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / "models--owner--name"
    folder = shutil.copytree(STARTER, cached / "snapshots" / ("0" * 40) / "tiny")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    assert find_model("hf://owner/name/tiny").head.parent == folder
    assert find_model(f"hf://owner/name@{'0' * 40}/tiny").head.parent == folder
    assert constants.HF_HUB_DISABLE_TELEMETRY
    with pytest.raises(ValueError, match="cannot download owner/other from Hugging Face"):
        find_model("hf://owner/other")
    with pytest.raises(ValueError, match="write hf://owner/name/tiny"):
        find_model("owner/name/tiny")
    with pytest.raises(ValueError, match="must read hf://owner/name"):
        find_model("hf://owner/name/..")


def test_networks_that_take_and_give_float16(tmp_path, street, device):
    folder = shutil.copytree(STARTER, tmp_path / "half")
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    for file in folder.glob("*.onnx"):
        model = onnx.load(file)
        graph = model.graph
        for end in [*graph.input, *graph.output]:
            for names in (names for node in graph.node for names in (node.input, node.output)):
                names[:] = [f"{name}32" if name == end.name else name for name in names]
            end.type.tensor_type.elem_type = half
        name = graph.input[0].name
        graph.node.insert(0, onnx.helper.make_node("Cast", [name], [f"{name}32"], to=single))
        graph.node.extend(
            onnx.helper.make_node("Cast", [f"{end.name}32"], [end.name], to=half)
            for end in graph.output
        )
        onnx.save(model, file)
    found, expected = (Detector.load(model, device).detect(street) for model in (folder, "starter"))
    assert_same_objects(found, expected, 0.05)


@pytest.fixture
def unfused(onnx_gpu, monkeypatch):
    """Have every model run as one with unknown layers does."""

    def refuse(*_):
        raise UnknownGraphError("a layer for this test")

    monkeypatch.setattr(Model, "trace", refuse)


def test_cuda_gives_the_cpus_tensors_and_the_same_each_time(unfused, street):
    first, second = (Detector.load("starter", "cuda") for _ in range(2))
    assert first.network.provider == CUDA
    tensors = head_of(first, street)
    np.testing.assert_allclose(tensors, head_of(Detector.load("starter", "cpu"), street), atol=0.01)
    for other in (street[:100], street[:0], np.vstack([street, -street])):
        second.detect(other)
        np.testing.assert_array_equal(head_of(second, street), tensors)


def test_cuda_rounds_where_the_model_allows_it(unfused, street, tmp_path):
    folder = shutil.copytree(STARTER, tmp_path / "model")
    with (folder / "ml_package.param.yaml").open("a") as file:
        file.write("    trt_precision: fp16\n")
    rounding, exact = Detector.load(folder, "cuda"), Detector.load(folder, "cuda", precision="fp32")
    assert not np.array_equal(head_of(rounding, street), head_of(exact, street))
    assert_same_objects(rounding.detect(street), exact.detect(street), 0.02)


def test_cuda_buffers_are_bound_in_place_behind_the_callers_stream(unfused, cupy, street):
    detector = Detector.load("starter", "cuda")
    expected, pillars = head_of(detector, street), Pillarizer(detector.config, "cuda")(street)
    places = [tensor.data.ptr for tensor in detector.network(pillars).values()]
    features = pillars.features.copy()
    pillars.features.fill(0)
    dawdle = cupy.RawKernel(
        'extern "C" __global__ void f() { for (int i = 0; i < 100; ++i) __nanosleep(1e6); }', "f"
    )
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        dawdle((1,), (1,), ())
        pillars.features[:] = features
        tensors = list(detector.network(pillars).values())
        np.testing.assert_array_equal(np.hstack([tensor.get() for tensor in tensors]), expected)
    assert [tensor.data.ptr for tensor in tensors] == places


def test_cuda_out_of_memory_spares_the_next_frame(unfused, street, rng, monkeypatch):
    limits = iter([{"gpu_mem_limit": 2**26}, {}])  # of the encoder, then the head

    def with_little_memory(device, may_round):
        (cuda, options), cpu = best_providers(device, may_round)
        return [(cuda, options | next(limits)), cpu]

    monkeypatch.setattr(
        "lidar_detection_py.detection.networks.onnx.best_providers", with_little_memory
    )
    detector = Detector.load("starter", "cuda")
    expected = detector.detect(street)
    with pytest.raises(MemoryError, match=r"pts_voxel_encoder.* \(40000, 32, 9\)"):
        detector.detect(rng.uniform(-50, 50, (200_000, 3)) * (1, 1, 0))
    np.testing.assert_array_equal(detector.detect(street).boxes, expected.boxes)


@pytest.mark.parametrize("count", [1, 513])
def test_the_cpu_encodes_any_number_of_pillars_in_pieces(tmp_path, count):
    folder = shutil.copytree(STARTER, tmp_path / "model")
    encoder = onnx.load(folder / "pts_voxel_encoder.onnx")
    encoder.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 513
    onnx.save(encoder, folder / "pts_voxel_encoder.onnx")
    rows, columns = np.divmod(np.arange(count), 30)
    points = np.column_stack([rows + 2.1, columns + 2.1, columns / 30])
    whole, pieces = (Detector.load(model, "cpu", max_pillars=513) for model in (folder, "starter"))
    np.testing.assert_allclose(head_of(pieces, points), head_of(whole, points), atol=1e-4)
