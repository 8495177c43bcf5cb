import subprocess
import sys

import pytest

from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.localization import LocalizationPipeline
from lidar_detection_py.pipelines.topics import DETECTOR, LOCALIZER


@pytest.mark.parametrize(
    ("wiring", "pipeline"), [(DETECTOR, DetectionPipeline), (LOCALIZER, LocalizationPipeline)]
)
def test_the_table_names_every_handler_and_no_other(wiring, pipeline):
    handlers = [name for name in dir(pipeline) if name.startswith("on_")]
    assert sorted(entry.handler for entry in wiring.inputs.values()) == handlers


def test_the_table_imports_nothing_heavy():
    script = "import sys, lidar_detection_py.pipelines.topics; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "rclpy", "yaml"} & set(modules)
