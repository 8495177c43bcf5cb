import labelled_scans
import numpy as np
import oracles
import pytest
import reference_data

from lidar_detection_py.core import transforms
from lidar_detection_py.detection import BoxDecoder, Detector, DetectorConfig, Pillarizer
from lidar_detection_py.detection.models import STARTER

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def starter(device):
    return Detector.load("starter", device)


def test_the_starter_finds_the_labelled_road_users(starter, dataset):
    scores = labelled_scans.Scores(starter, labelled_scans.from_folder(dataset.objects))
    assert scores.of("CAR").ap > 0.9
    assert scores.of("PEDESTRIAN").ap > 0.45
    # The simulated town's cars have little to tell their front by.
    assert scores.facing_right() > (0.8 if dataset.is_real else 0.6)
    assert sum(file.stat().st_size for file in STARTER.iterdir()) < 5e6


def test_devices_agree_on_the_starters_outputs(cupy, dataset):
    cpu, gpu = (Detector.load("starter", name) for name in ("cpu", "cuda"))
    pillarize = Pillarizer(cpu.config, "cpu")
    for file in sorted((dataset.objects / "scans").iterdir())[::3]:
        points = reference_data.read_bin(file)
        head = cpu.network(pillarize(points))
        on_gpu = {name: cupy.asarray(tensor) for name, tensor in head.items()}
        for found, expected, tolerance in [
            (gpu.decoder.decode(on_gpu), cpu.decoder.decode(head), 1e-5),
            (gpu.detect(points), cpu.detect(points), 1e-3),
        ]:
            # A pedestrian's heading may be the angle of two numbers near zero.
            oracles.assert_same_boxes(found.boxes, expected.boxes, tolerance, 10 * tolerance)
            np.testing.assert_array_equal(found.labels, expected.labels)


def test_objects_come_in_the_target_frame(starter, street):
    T_target_sensor = transforms.from_xyz_rpy(1, 0, 0.4, roll=np.pi, yaw=1)
    moved = transforms.apply(transforms.inverse(T_target_sensor), street)
    plain, found = starter.detect(street), starter.detect(moved, T_target_sensor=T_target_sensor)
    assert len(plain) >= 5
    for box in plain.boxes[:5]:
        assert np.linalg.norm(found.boxes[:, :3] - box[:3], axis=1).min() < 0.2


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
