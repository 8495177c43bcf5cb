"""References that follow the lidar or an INS, for a run whose poses are those of base_link."""

import numpy as np
import pytest
import small_world
from sample_bags import write_bag
from small_world import PERIOD, START, run

from lidar_detection_py.core import transforms
from lidar_detection_py.recordings.trajectories import pose_text, read_trajectory, tum_line
from lidar_detection_py.replay.results import Result

SCANS = 6
T_BASE_LIDAR = transforms.from_xyz_rpy(1.5, yaw=0.4)
T_BASE_INS = transforms.from_xyz_rpy(-0.7, yaw=3)
TIMES = [START + index * PERIOD for index in range(SCANS)]
INS_POSES = [
    small_world.pose(index) @ transforms.inverse(T_BASE_LIDAR) @ T_BASE_INS
    for index in range(SCANS)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds a bag, a map that was built from the INS's poses, and a replay on that map."""
    folder = tmp_path_factory.mktemp("frames")
    messages = [
        small_world.tf("/tf_static", "base_link", "lidar", 1.5, yaw=0.4),
        small_world.tf("/tf_static", "base_link", "ins", -0.7, yaw=3),
        *map(small_world.cloud, range(SCANS)),
    ]
    bag = write_bag(folder / "bag", messages)
    (folder / "ins.tum").write_text("".join(map(tum_line, TIMES, INS_POSES)))
    rows = [f"{time} /ins {pose_text(T)}\n" for time, T in zip(TIMES, INS_POSES, strict=True)]
    (folder / "ins.txt").write_text("stamp child_frame_id x y z qx qy qz qw\n" + "".join(rows))
    assert run("build-map", bag, "--poses", folder / "ins.txt", "--out", folder / "map.pcd") == 0
    options = ["--no-obstacles", "--no-bag", "--out", folder / "run"]
    assert run("replay", bag, "--map", folder / "map.pcd", *options) == 0
    return folder


def evaluate(folder, name, *options):
    limits = ["--max-error", 0.03, "--max-rmse-degrees", 0.5]
    return run("evaluate", folder / "run", "--poses", folder / name, *limits, *options)


def test_a_map_is_built_in_the_frame_that_the_poses_name(folder):
    built = read_trajectory(folder / "map.tum")
    assert built.frame == "lidar"
    np.testing.assert_allclose(built.poses[-1], small_world.pose(SCANS - 1), atol=1e-4)


@pytest.mark.parametrize("words", [["map.tum"], ["ins.txt"], ["ins.tum", "--pose-frame", "ins"]])
def test_a_reference_of_another_frame_is_converted(folder, words):
    assert evaluate(folder, *words) == 0


def test_a_reference_that_names_no_frame_is_the_bases(folder):
    assert evaluate(folder, "ins.tum") == 1


def test_an_unknown_frame_is_refused_if_asked_for_and_mentioned_if_stated(folder, capsys):
    assert evaluate(folder, "ins.tum", "--pose-frame", "gps") == 2
    assert "ins, lidar" in capsys.readouterr().err
    poses = (folder / "run" / "trajectory.tum").read_text()
    (folder / "body.tum").write_text("# child_frame_id: body\r\n# recorded on Monday\r\n" + poses)
    assert evaluate(folder, "body.tum") == 0
    assert "no mounting of body on" in capsys.readouterr().out


def test_a_robot_without_odometry_tracks_on_the_localizers_poses(folder):
    options = ["--map", folder / "map.pcd", "--no-bag", "--out", folder / "tracked"]
    assert run("replay", folder / "bag", *options) == 0
    summary = Result.read(folder / "tracked").summary
    assert summary["tracking_frames"] == ["map"]
