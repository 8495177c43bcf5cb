"""What the detector's pipeline hands to a model: the vehicle's box, and the intensity's scale."""

import numpy as np
import pytest
import sample_bags
from outlets import Recorder

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import AUTOWARE_FEATURES
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.transform_tree import TransformTree

pytest.importorskip("onnxruntime")

POINTS = np.float32([(2, 0, -0.5), (10, 0, -1), (20, 0, -1)])


def pipeline_of(frames, **parameters):
    config = DetectorNodeConfig.of({"model": "starter", "device": "cpu", **parameters})
    return DetectionPipeline(config, frames, Recorder())


def test_body_box_lies_in_the_base_frame_whatever_the_objects_frame():
    frames = TransformTree()
    pipeline = pipeline_of(frames, body_box=[-1, -1, 1, 4, 1, 2])
    cloud = sample_bags.cloud(1.0, POINTS, "lidar")
    assert pipeline.on_cloud(cloud).pillars == 3
    assert "body" in pipeline.health.report()
    mounting = sample_bags.tf(0, "base_link", "lidar", transforms.from_xyz_rpy(1, 0, 2))
    frames.add_message(mounting, is_static=True)
    assert pipeline.on_cloud(cloud).pillars == 2


@pytest.mark.parametrize(
    ("trained", "scale", "top", "warns"),
    [(1, 1, 200, True), (1, 1 / 255, 200, False), (255, 1, 0.8, True), (255, 1, 40, False)],
)
def test_an_intensity_on_another_scale_draws_a_warning(trained, scale, top, warns):
    features = ["intensity" if name == "time_lag" else name for name in AUTOWARE_FEATURES[9]]
    pipeline = pipeline_of(
        TransformTree(), point_features=features, trained_intensity=trained, intensity_scale=scale
    )
    pipeline.on_cloud(sample_bags.cloud(1.0, POINTS, intensity=np.float32([0, top, top])))
    assert ("intensity" in pipeline.health.report()) == warns


def test_a_covered_lidar_gives_no_objects_rather_than_a_clear_road(rng):
    outlet = Recorder()
    config = DetectorNodeConfig.of({"model": "starter", "device": "cpu"})
    pipeline = DetectionPipeline(config, TransformTree(), outlet)
    with pytest.raises(InputError, match="covered"):
        pipeline.on_cloud(sample_bags.cloud(1.0, rng.uniform(-0.3, 0.3, (1000, 3))))
    assert not outlet.sent
