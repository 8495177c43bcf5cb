"""The tutorial's commands, as they are printed. test/ros runs its launch file."""

from pathlib import Path

import pytest
import tutorial

from lidar_detection_py.cli import main
from lidar_detection_py.replay.results import Result


def test_from_a_bag_to_a_gate(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    Path("change.yaml").write_text(*tutorial.blocks("yaml"))
    tutorial.write_bag_and_map()
    _, *replays, gate = tutorial.commands("lidar-detection")
    for words in (*replays, gate):
        assert main(words[1:]) == 0
    assert "Passed" in capsys.readouterr().out
    assert main([*gate[1:], "--max-error", "0.0001"]) == 1

    assert Path("map.png").is_file()
    assert Path("before/report.html").is_file()
    before = Result.read(Path("before"))
    assert len(before.trajectory.poses) == tutorial.SCANS
    assert "CAR" in before.tracks.classes
