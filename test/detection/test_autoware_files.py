import numpy as np
import pytest
import yaml
from sample_heads import SMALL, blank, light

from lidar_detection_py.detection import BoxDecoder, DecoderConfig, read_autoware_settings

MODEL = {
    "class_names": ["CAR", "PEDESTRIAN"],
    "point_cloud_range": [-51.2, -51.2, -3, 51.2, 51.2, 5],
    "voxel_size": [0.16, 0.16, 8],
    "downsample_factor": 4,
}
BINS = {
    "distance_bin_upper_limits": [50, 90],
    "min_confidence_scores": {"PEDESTRIAN": [0.3, 0.4], "CAR": [0.1, 0.2]},
}
EARLIER_BINS = dict(zip(("upper_bounds", "thresholds"), BINS.values(), strict=True))


def save(path, **parameters):
    path.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return path


@pytest.mark.parametrize(
    ("group", "spelling", "table"),
    [
        ("post_process_params", {"score_threshold": 0.4}, [[0.4], [0.4]]),
        ("post_process_params", {"score_thresholds": [0.4, 0.5]}, [[0.4], [0.5]]),
        ("post_process_params", {"detection_score_thresholds": BINS}, [[0.1, 0.2], [0.3, 0.4]]),
        ("model_params", {"score_thresholds": EARLIER_BINS}, [[0.1, 0.2], [0.3, 0.4]]),
        ("model_params", {"detection_score_thresholds": BINS}, [[0.1, 0.2], [0.3, 0.4]]),
    ],
)
def test_every_spelling_loads(tmp_path, group, spelling, table):
    groups = {"model_params": dict(MODEL), "post_process_params": {}}
    groups[group] |= spelling | {"yaw_norm_thresholds": [0.5, 0]}
    save(tmp_path / "ml_package.param.yaml", **groups)
    common = save(
        tmp_path / "common.param.yaml",
        encoder_onnx_path="$(var model_path)/pts_voxel_encoder_$(var model_name).onnx",
        post_process_params={"circle_nms_dist_threshold": 0.7, "iou_nms_threshold": 0.2},
    )
    config = DecoderConfig(**read_autoware_settings(tmp_path, common))
    assert config.score_table().tolist() == table
    assert (config.grid, config.yaw_norm_thresholds) == ((160, 160), (0.5, 0))
    assert (config.circle_nms_distance, config.iou_nms_threshold) == (0.7, 0.2)


def test_a_common_file_of_diagnostics_alone_is_read_and_another_nodes_is_refused(tmp_path):
    common = save(tmp_path / "common.yaml", diagnostics={"max_allowed_processing_time_ms": 200.0})
    assert read_autoware_settings(common) == {}
    with pytest.raises(ValueError, match="holds none of lidar_centerpoint's"):
        read_autoware_settings(save(tmp_path / "ndt.yaml", ndt={"resolution": 2.0}))


def test_large_cars_become_trucks_and_trailers(tmp_path, device):
    allowed, smallest, largest = np.zeros((3, 8, 8))
    allowed[1, 2], smallest[1, 2], largest[1, 2] = 1, 12.1, 36
    allowed[1:4, 4], smallest[1:4, 4], largest[1:4, 4] = 1, 36, np.inf
    path = save(
        tmp_path / "remapper.yaml",
        allow_remapping_by_area_matrix=allowed.astype(int).ravel().tolist(),
        min_area_matrix=smallest.ravel().tolist(),
        max_area_matrix=largest.ravel().tolist(),
    )
    head = blank()
    for row, length in [(2, 4), (30, 8), (60, 20)]:
        light(head, row, 30, dim=np.log([2, length, 2]))
    found = BoxDecoder(SMALL.updated(read_autoware_settings(path)), device).decode(head)
    assert [found.class_names[label] for label in found.labels] == ["CAR", "TRUCK", "TRAILER"]
