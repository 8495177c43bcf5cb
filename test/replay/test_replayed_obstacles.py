"""`replay` with no map and no model."""

import csv
import json
from pathlib import Path

import pytest
import sample_bags
from rosbags.rosbag2 import Reader

from lidar_detection_py.cli import main
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.simulation import Drive, Lidar

DEFAULTS = Path(__file__).parents[2] / "config/lidar_detection.yaml"


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    def messages():
        for frame in Drive(lidar=Lidar(beams=32, columns=400, reach=20)).frames(5):
            time = round((1 + frame.stamp) * 1e9)
            header = geometry.header(time, "lidar")
            fields = clouds.cloud_fields(header, clouds.xyz_columns(frame.points))
            yield "/points", CLOUD_TYPE, time, fields

    path = tmp_path_factory.mktemp("obstacles") / "bag"
    sample_bags.write_bag(path, messages())
    return path


def test_writes_a_report_with_tracked_obstacles(bag, tmp_path):
    out = tmp_path / "out"
    assert main(["replay", str(bag), "--out", str(out), "--config", str(DEFAULTS)]) == 0
    assert json.loads((out / "summary.json").read_text())["classes"] == ["UNKNOWN"]
    tracks = list(csv.DictReader((out / "tracks.csv").read_text().splitlines()))
    assert {row["class"] for row in tracks} == {"UNKNOWN"}
    assert "Tracks" in (out / "report.html").read_text()
    with Reader(out / "bag") as reader:
        assert reader.topics["/detector_node/output/obstacle_points"].msgcount == 5


def test_says_so_if_nothing_is_left_to_run(bag, tmp_path, capsys):
    assert main(["replay", str(bag), "--out", str(tmp_path / "out"), "--no-obstacles"]) != 0
    assert "give a map or a model" in capsys.readouterr().err


def test_the_summary_names_a_model_and_what_runs_it(bag, tmp_path, capsys):
    pytest.importorskip("onnxruntime")
    options = ["--model", "starter", "--device", "cpu"]
    assert main(["replay", str(bag), "--out", str(tmp_path / "out"), *options]) == 0
    assert "starter, run by ONNX Runtime on the CPU" in capsys.readouterr().out
