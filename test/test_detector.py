import shutil

import numpy as np
import oracles
import pytest
import reference_data

from lidar_detection_py import transforms
from lidar_detection_py.detection import BoxDecoder, Detector, DetectorConfig, Pillarizer
from lidar_detection_py.detection.onnx import STARTER, find_model
from lidar_detection_py.replay import metrics, tables

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def starter(device):
    return Detector.load("starter", device)


@pytest.fixture(scope="module")
def street(kitti):
    return reference_data.read_bin(kitti / "objects/scans/000008.bin")


def test_the_starter_finds_real_cars(starter, kitti):
    labelled, rows = tables.read_objects(kitti / "objects/boxes.csv"), []
    cars = labelled.where(np.isin(labelled.classes, ["CAR", "VAN"]))
    for file in (kitti / "objects/scans").iterdir():
        found = starter.detect(reference_data.read_bin(file))
        for i in np.flatnonzero(found.labels == 0):
            rows.append((tables.scan_key(file.name), "CAR", found.boxes[i], found.scores[i]))
    detected = metrics.Objects(*map(np.array, zip(*rows, strict=True)))
    assert (
        metrics.box_scores(
            detected, cars._replace(classes=np.full(len(cars.scans), "CAR")), max_range=40
        ).ap
        > 0.8
    )
    assert sum(file.stat().st_size for file in STARTER.iterdir()) < 5e6


def test_devices_agree_on_real_outputs(cupy, kitti):
    cpu, gpu = (Detector.load("starter", name) for name in ("cpu", "cuda"))
    pillarize = Pillarizer(cpu.config, "cpu")
    for file in sorted((kitti / "objects/scans").iterdir())[::3]:
        points = reference_data.read_bin(file)
        head = cpu.network(pillarize(points))
        expected = cpu.decoder.decode(head)
        on_gpu = {name: cupy.asarray(tensor) for name, tensor in head.items()}
        for found, tolerance in [(gpu.decoder.decode(on_gpu), 1e-5), (gpu.detect(points), 1e-3)]:
            oracles.assert_same_boxes(found.boxes, expected.boxes, tolerance, tolerance)
            np.testing.assert_array_equal(found.labels, expected.labels)


def test_objects_come_in_the_target_frame(starter, street):
    T_target_sensor = transforms.from_xyz_rpy(1, 0, 0.4, roll=np.pi, yaw=1)
    moved = transforms.apply(transforms.inverse(T_target_sensor), street)
    plain, found = starter.detect(street), starter.detect(moved, T_target_sensor=T_target_sensor)
    assert len(plain) >= 5
    for box in plain.boxes[:5]:
        assert np.linalg.norm(found.boxes[:, :3] - box[:3], axis=1).min() < 0.2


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
def test_a_model_that_does_not_fit_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Detector.load("starter", "cpu", **settings)


def test_autowares_bundle_with_a_fixed_batch_and_other_names(tmp_path, street):
    onnx = pytest.importorskip("onnx")
    folder = shutil.copytree(STARTER, tmp_path / "lidar centerpoint/base")
    encoder = onnx.load(folder / "pts_voxel_encoder.onnx")
    encoder.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 9000
    onnx.save(encoder, folder / "pts_voxel_encoder.onnx")
    head = onnx.compose.add_prefix(onnx.load(folder / "pts_backbone_neck_head.onnx"), "other_")
    onnx.save(head, folder / "pts_backbone_neck_head.onnx")
    found = Detector.load(folder.parent, "cpu", max_pillars=9000).detect(street)
    oracles.assert_same_boxes(found.boxes, Detector.load("starter", "cpu").detect(street).boxes)


def test_a_hugging_face_name_is_looked_up_in_its_cache(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / "models--owner--name"
    folder = shutil.copytree(STARTER, cached / "snapshots" / ("0" * 40) / "tiny")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    assert find_model("owner/name/tiny") == folder
    with pytest.raises(ValueError, match="owner/other is no folder, nor on Hugging Face"):
        find_model("owner/other")


def test_a_torch_network_shares_the_gpus_buffers(cupy, street):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    encoder, head = torch.nn.Linear(9, 8).cuda(), torch.nn.Conv2d(8, 13, 1).cuda()
    seen = {}

    def network(pillars):
        features = torch.from_dlpack(pillars.features)
        canvas = pillars.scatter(encoder(features).amax(1).tanh())
        assert (features.data_ptr(), torch.from_dlpack(canvas).data_ptr()) == (
            pillars.padded.data.ptr,
            canvas.data.ptr,
        )
        outputs = head(torch.from_dlpack(canvas)).split([5, 2, 1, 3, 2], dim=1)
        seen.update(zip(["heatmap", "reg", "height", "dim", "rot"], outputs, strict=True))
        return seen

    config = DetectorConfig(score_threshold=0.65)
    found = Detector(network, config, "cuda").detect(torch.tensor(street, device="cuda"))
    expected = BoxDecoder(config, "cpu").decode(
        {name: tensor.cpu() for name, tensor in seen.items()}
    )
    assert len(found) > 3
    oracles.assert_same_boxes(found.boxes, expected.boxes)
