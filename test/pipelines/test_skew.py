import numpy as np
import pytest
import sample_bags
from outlets import Recorder

from lidar_detection_py.core import transforms
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.simulation import Lidar
from lidar_detection_py.simulation.solids import solid

POSTS = np.array([(12, 3), (2, 9), (-10, 5), (-8, -7), (-1, -9)])
WORLD = np.array([solid((x, y, 0.75), (0.3, 0.3, 1.5)) for x, y in POSTS])
MOUNTING = transforms.from_xyz_rpy(1, 0, 1.8, yaw=2)
TWIST = np.array([20, 0, 0, 0, 0, 0.5])  # of the base
STAMP = 1_700_000_000.0
LAYOUTS = {
    "velodyne": lambda times: {"time": times.astype("f4")},
    "ouster": lambda times: {"t": (times * 1e9).astype("u4")},
    "hesai": lambda times: {"timestamp": STAMP + times},
    "untimed": lambda times: {},
}


def errors(layout="velodyne", start=0.0, parent="odom", jump=0, **settings):
    """Return how far each post is from a box, when the sweep starts so long after the stamp."""
    config = DetectorNodeConfig.of({"obstacles": True, "target_frame": "base_link"} | settings)
    pipeline = DetectionPipeline(config, TransformTree(), Recorder())
    pipeline.on_tf_static(sample_bags.tf(0, "base_link", "lidar", MOUNTING))
    earlier = transforms.from_xyz_rpy(jump) @ transforms.exp(-0.1 * TWIST)
    pipeline.on_tf(sample_bags.tf(STAMP - 0.1, parent, "base_link", earlier))
    pipeline.on_tf(sample_bags.tf(STAMP, parent, "base_link", np.eye(4)))

    step = transforms.inverse(MOUNTING) @ transforms.exp(0.1 * TWIST) @ MOUNTING
    T_start = transforms.exp(start * TWIST) @ MOUNTING
    rng = np.random.default_rng(0)
    points, times, _ = Lidar(reach=25).scan(WORLD, T_start, rng, transforms.log(step) / 0.1)
    cloud = sample_bags.cloud(STAMP, points, "lidar", **LAYOUTS[layout](start + times))
    boxes = pipeline.on_cloud(cloud).boxes
    return np.linalg.norm(POSTS[:, None] - boxes[:, :2], axis=2).min(axis=1)


@pytest.mark.parametrize(
    ("layout", "start"), [("velodyne", 0), ("velodyne", -0.1), ("ouster", 0), ("hesai", 0)]
)
def test_boxes_are_where_things_stand_at_the_stamp(layout, start, device):
    assert errors(layout, start, device=device).max() < 0.2


@pytest.mark.parametrize("case", [{"deskew": False}, {"parent": "trailer"}, {"jump": 50}])
def test_boxes_stay_as_seen_if_asked_or_if_the_motion_is_unknown(case):
    as_seen = errors("untimed")
    assert as_seen.max() > 1.5
    np.testing.assert_array_equal(errors(**case), as_seen)
