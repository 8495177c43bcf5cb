"""Once a node has said Ready, no driver's cloud waits for the compiler or for its cache."""

import os
import subprocess
import sys

import numpy as np
import pytest
import small_world

SCRIPT = """
import sys
import numpy as np
import sample_bags, small_world
from numba.core import event
from outlets import Recorder
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.transform_tree import TransformTree

frames = TransformTree()
frames.add_message(sample_bags.tf(0, "base_link", "lidar", np.eye(4)), is_static=True)
settings = {"device": "cpu", "map": sys.argv[1], "tf_mode": "map_base", "initial_pose": [0, 0, 0]}
detector = {"device": "cpu", "model": "starter", "target_frame": "base_link"}
pipelines = [
    LocalizationPipeline(LocalizerNodeConfig.of(settings), frames, Recorder()),
    DetectionPipeline(DetectorNodeConfig.of(detector), frames, Recorder()),
]
for pipeline in pipelines:
    pipeline.warm_up()

# With a ring, the points are 22 bytes apart, as a Velodyne's are.
layouts = [{}, {"intensity": "f4"}, {"intensity": "f4", "ring": "u2", "time": "f4"}]
with event.install_recorder("numba:compiler_lock") as recorder:
    for index, layout in enumerate(layouts):
        points = small_world.scan(index).astype("f4")
        ramp = np.linspace(0, 0.001, len(points))
        columns = {name: ramp.astype(kind) for name, kind in layout.items()}
        for pipeline in pipelines:
            pipeline.on_cloud(sample_bags.cloud(index / 10, points, "lidar", **columns))
            assert pipeline.has_result
print(len(recorder.buffer))
"""


def test_nothing_compiles_after_ready(tmp_path):
    pytest.importorskip("onnxruntime")
    np.save(tmp_path / "yard.npy", small_world.yard(20_000))
    command = [sys.executable, "-c", SCRIPT, tmp_path / "yard.npy"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, text=True, env=environment).strip() == "0"
