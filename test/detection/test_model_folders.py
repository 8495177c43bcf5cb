"""The folders that Autoware's releases install, and what their files and graphs state."""

import shutil

import numpy as np
import pytest

from lidar_detection_py.core import transforms
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection import Detector, DetectorConfig, read_autoware_settings
from lidar_detection_py.detection.classes import LABELS, autoware_label
from lidar_detection_py.detection.folders import ENCODER_FILE, HEAD_FILE, PACKAGE_FILE
from lidar_detection_py.detection.models import STARTER
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.simulation import render_head

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx
import sample_models
from sample_models import save_parameters

STARTERS = {
    key.removeprefix("model_params."): value
    for key, value in read_parameters(STARTER / PACKAGE_FILE).items()
    if key.startswith("model_params.")
}


@pytest.fixture
def flat(tmp_path):
    """Both models in one folder. They differ in their number of pillars."""
    for name, pillars in [("centerpoint", 1000), ("centerpoint_tiny", 2000)]:
        for file in (ENCODER_FILE, HEAD_FILE):
            shutil.copy(STARTER / file, tmp_path / file.replace(".", f"_{name}."))
        parameters = STARTERS | {"max_voxel_size": pillars}
        save_parameters(tmp_path / f"{name}_{PACKAGE_FILE}", model_params=parameters)
    zeros = [0] * 64
    save_parameters(
        tmp_path / "detection_class_remapper.param.yaml",
        allow_remapping_by_area_matrix=zeros,
        min_area_matrix=zeros,
        max_area_matrix=zeros,
    )
    return tmp_path


@pytest.mark.parametrize(
    ("name", "pillars"),
    [
        ("", 1000),
        ("base", 1000),
        ("tiny", 2000),
        ("centerpoint_tiny", 2000),
        ("centerpoint_tiny_ml_package.param.yaml", 2000),
    ],
)
def test_a_flat_folders_models_load_by_name(flat, name, pillars):
    config = Detector.load(flat / name, "cpu").config
    assert config.max_pillars == pillars
    assert config.class_remapper.endswith("detection_class_remapper.param.yaml")


def test_a_wrong_name_lists_the_models(flat):
    with pytest.raises(ValueError, match=r"Choose among .*base, .*tiny"):
        Detector.load(flat / "small", "cpu")


def test_the_oldest_releases_keep_their_settings_elsewhere(flat):
    for file in flat.glob("*.yaml"):
        file.unlink()
    file = save_parameters(flat / "old.yaml", **STARTERS, densification_world_frame_id="odom")
    config = DetectorNodeConfig.of({"model": str(flat / "tiny"), "autoware_params": str(file)})
    assert (config.grid, config.world_frame) == ((160, 160), "odom")


def test_keys_are_used_refused_or_reported(tmp_path, caplog):
    file = tmp_path / PACKAGE_FILE
    save_parameters(
        file,
        model_params={"convention": "mmdet3d", "colour": "red", "has_variance": False},
        densification_params={"world_frame_id": "odom"},
    )
    assert read_autoware_settings(file, pillars=True) == {
        "convention": "mmdet3d",
        "world_frame": "odom",
    }
    assert caplog.messages == [f"These keys of {file} are unknown, and not used: colour"]
    with pytest.raises(ValueError, match="'convension'; the nearest is 'convention'"):
        read_autoware_settings(save_parameters(file, convension="mmdet3d"))


def test_the_localizer_reads_ndt_files_without_groups(tmp_path):
    file = save_parameters(
        tmp_path / "ndt.yaml", base_frame="body", resolution=3.0, dynamic_map_loading_map_radius=170
    )
    config = LocalizerNodeConfig.of({"autoware_params": str(file)})
    assert (config.base_frame, config.resolution, config.map_radius) == ("body", 1.5, 170)


def test_activations_inside_the_export_change_no_box(tmp_path, street, device):
    folder = shutil.copytree(STARTER, tmp_path / "model")
    model = onnx.load(folder / HEAD_FILE)
    for port in model.graph.output:
        operator = {"heatmap": "Sigmoid", "dim": "Exp"}.get(port.name, "Identity")
        model.graph.node.append(onnx.helper.make_node(operator, [port.name], [f"{port.name}_0"]))
        port.name += "_0"
    onnx.save(model, folder / HEAD_FILE, save_as_external_data=True, location=f"{HEAD_FILE}.data")
    found, expected = (Detector.load(each, device).detect(street) for each in (folder, "starter"))
    assert len(found) > 3
    np.testing.assert_array_equal(found.boxes, expected.boxes)


def test_one_numbered_task_of_three_classes_and_twenty_points(tmp_path):
    sample_models.encoder(tmp_path / ENCODER_FILE, 10, pillars=100)
    sample_models.head(tmp_path / HEAD_FILE, [3])
    parameters = {
        "class_names": ["Vehicle", "Pedestrian", "Cyclist"],
        "point_cloud_range": [-8, -4, -2, 8, 4, 4],
        "voxel_size": [0.5, 0.5, 6],
        "point_feature_size": 5,
        "encoder_in_feature_size": 10,
    }
    save_parameters(tmp_path / PACKAGE_FILE, model_params=parameters)
    detector = Detector.load(tmp_path, "cpu", score_threshold=0.1)
    config = detector.config
    assert (config.points_per_pillar, config.feature_names[3]) == (20, "intensity")
    assert config.yaw_norm_table().tolist() == [0.3, 0, 0.3]
    assert len(detector.detect(np.random.default_rng(0).uniform(-4, 4, (500, 4))))
    labels = [LABELS[autoware_label(name)] for name in (*config.class_names, "barrier")]
    assert labels == ["CAR", "PEDESTRIAN", "BICYCLE", "UNKNOWN"]


@pytest.mark.parametrize(("height", "min_range", "count"), [(1.9, 1, 1), (1.9, 0, 2), (5, 1, 2)])
def test_the_vehicle_under_the_sensor_is_no_object(height, min_range, count):
    config = DetectorConfig(point_cloud_range=(-16, -16, -4, 16, 16, 6), min_range=min_range)
    cars = np.array([(1.3, 0, 0.8, 4.5, 1.9, 1.6, 0), (1, 2.2, 0.8, 4.5, 1.9, 1.6, 0)])
    detector = Detector(lambda _: render_head(cars, [0, 0], config), config, "cpu")
    found = detector.detect(np.ones((1, 3)), T_target_sensor=transforms.from_xyz_rpy(1, 0, height))
    assert len(found) == len(found.velocities) == count
    assert found.boxes[:, 1].max() == pytest.approx(2.2, abs=0.05)


def test_a_head_with_the_length_first_is_refused_until_its_convention_is_stated(street):
    starter = Detector.load("starter", "cpu")
    expected = starter.detect(street)

    def as_mmdet3d(pillars):
        tensors = starter.network(pillars)
        return tensors | {"dim": tensors["dim"][:, [1, 0, 2]], "rot": -tensors["rot"][:, ::-1]}

    with pytest.raises(ValueError, match=r"as wide as a car is long.*convention to mmdet3d"):
        Detector(as_mmdet3d, starter.config, "cpu").detect(street)
    stated = starter.config.updated({"convention": "mmdet3d"})
    found = Detector(as_mmdet3d, stated, "cpu").detect(street)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-4)
