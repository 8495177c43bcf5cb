import ast
import re
from pathlib import Path

import pytest
import write_settings

from lidar_detection_py import __version__
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig

ROOT = Path(__file__).parents[2]
# Each may import those in later rows, and its own folder.
LAYERS = [
    {"cli", "ros"},
    {"replay", "mapping"},
    {"recordings", "evaluation", "simulation"},
    {"pipelines"},
    {"messages"},
    {"detection", "tracking", "localization"},
    {"ops", "clouds"},
    {"compute", "core"},
    {"__version__", "__init__"},
]
# The folders that may also import one in their own row.
SIDEWAYS = {
    ("cli", "ros"),
    ("mapping", "replay"),
    ("recordings", "simulation"),
    ("recordings", "evaluation"),
    ("compute", "core"),
    ("core", "compute"),
}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"score_treshold": 0.5}, "the nearest is 'score_threshold'"),
        ({"score_threshold": 1.5}, "at most 1"),
        ({"score_threshold": [0.5, 0.5]}, "each of the 5 classes"),
        ({"max_objects": 2.5}, "a whole number"),
        ({"voxel_size": [1e-3, 1e-3, 1]}, "4,194,304 cells"),
        ({"convention": "nuscenes"}, "one of autoware"),
    ],
)
def test_bad_values_are_refused(values, cause):
    with pytest.raises(ValueError, match=cause):
        DecoderConfig().updated(values)


def test_a_file_as_people_save_it(tmp_path, caplog):
    caplog.set_level("INFO")
    lines = [
        "\ufeff# mine",
        "/**: {ros__parameters: {use_sim_time: true, wheel_radius: 0.3}}",
        "",
        "front:",
        "  detector_node:",
        "    ros__parameters:",
        "      {circle_nms_distance: 1, score_threshold: 5e-1, iou_nms_threshold: false}",
        "localizer_node: {ros__parameters: {device: cuda}}",
    ]
    (tmp_path / "mon fichier é.YAML").write_bytes("\r\n".join(lines).encode())
    config = DetectorNodeConfig.of(
        read_parameters(tmp_path / "mon fichier é.YAML", "detector_node")
    )
    assert config == DetectorNodeConfig(
        circle_nms_distance=1.0, score_threshold=0.5, iou_nms_threshold=None
    )
    assert "wheel_radius" in caplog.text


def test_parameters_win_over_the_models_own():
    assert DetectorNodeConfig.of({"model": "starter"}).grid == (160, 160)
    assert DetectorNodeConfig.of({"model": "starter", "downsample_factor": 1}).grid == (320, 320)


def test_the_generated_files_are_current_and_hold_the_defaults():
    for file, write in write_settings.FILES.items():
        assert (ROOT / file).read_text() == write(), "run tools/write_settings.py"
    for node, config in write_settings.NODES.items():
        assert config.of(read_parameters(ROOT / "config/lidar_detection.yaml", node)) == config()


def test_there_is_one_version():
    assert (
        re.search("<version>(.*)</version>", (ROOT / "package.xml").read_text())[1] == __version__
    )


def test_imports_point_down_and_only_the_nodes_need_ros():
    level = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    for file in (ROOT / "lidar_detection_py").rglob("*.py"):
        own = file.relative_to(ROOT / "lidar_detection_py").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *inner in ((prefix + alias.name).split(".") for alias in node.names):
                    assert own == "ros" or not re.fullmatch(
                        r"rclpy|launch.*|.*_msgs|.*_srvs", top
                    ), file
                    if top == "lidar_detection_py" and inner[0] != own:
                        assert (own, inner[0]) in SIDEWAYS or level[inner[0]] > level[own], (
                            f"{file} imports {inner[0]}"
                        )
