"""What a replay says of a vehicle that is partly or wholly off the map."""

import json

import numpy as np
import pytest
import small_world
from sample_bags import write_bag
from small_world import run

from lidar_detection_py.replay import report, results


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_image", lambda *_: "")  # drawing takes most of a run's time

    def replay(map_points, scans):
        np.save(tmp_path / "map.npy", map_points)
        if not (tmp_path / "bag").exists():
            write_bag(
                tmp_path / "bag", [small_world.cloud(i, points=s) for i, s in enumerate(scans)]
            )
        options = ("--map", tmp_path / "map.npy", "--initial-pose", "0 0 0", "--overwrite")
        return run("replay", tmp_path / "bag", *options, "--out", tmp_path / "out")

    return replay


def test_coasting_is_counted_and_is_no_problem(replay, tmp_path, capsys):
    scans = [small_world.scan(i) for i in range(10)]
    # Unmapped walls come into view, and fill most of it.
    for i in range(4, 10):
        far = small_world.yard(12_000, i) * np.float32([3, 3, 1]) + np.float32([0, 0, 6])
        T = np.linalg.inv(small_world.pose(i))
        scans[i] = np.concatenate([scans[i], far @ T[:3, :3].T + T[:3, 3]]).astype("f4")
    assert replay(small_world.yard(40_000), scans) == 0
    summary = results.read_summary(tmp_path / "out")
    coasted = summary["coasted_poses"]
    assert 0 < coasted < summary["poses"]
    printed = capsys.readouterr().out
    assert f"{summary['poses'] - coasted} on the map, {coasted} coasted" in printed
    assert not any("coasting" in problem for problem in summary["problems"])

    killed = {"format": 1, "status": results.KILLED, "files": summary["files"]}
    killed["files"] |= dict.fromkeys(results.TABLES)
    (tmp_path / "out/summary.json").write_text(json.dumps(killed))
    assert replay(small_world.yard(40_000), scans) == 0


def test_a_view_beyond_the_map_is_named_as_the_cause(replay, capsys):
    yard = small_world.yard(40_000)
    assert replay(yard[(yard[:, 0] < 1) & (yard[:, 1] < 0)], [small_world.scan(0)]) == 1
    assert "of the view lies beyond the map; extend the map" in capsys.readouterr().out
