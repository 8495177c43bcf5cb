"""What a replay makes of a bag's TF and hints, and what its exit status says."""

import subprocess
import sys

import numpy as np
import pytest
import small_world as world
from rosbags.highlevel import AnyReader
from sample_bags import write_bag

from lidar_detection_py.cli import doctor
from lidar_detection_py.core import transforms
from lidar_detection_py.replay.results import Result

SCANS = [world.cloud(index) for index in range(4)]
POSES = [world.pose(index) for index in range(4)]
AT_START = ("--initial-pose", 0, 0, 0)
NOWHERE = ("--initial-pose", 500, 0, 0)


@pytest.fixture
def replay(tmp_path):
    """Return a function that replays messages on the yard's map, into tmp_path / "out"."""
    np.save(tmp_path / "map.npy", world.yard(20_000))

    def run(messages, *options):
        bag = write_bag(tmp_path / "bag", sorted(messages, key=lambda message: message[2]))
        map_options = "--map", tmp_path / "map.npy", "--device", "cpu"
        return world.run("replay", bag, *map_options, *options, "--out", tmp_path / "out")

    return run


def test_the_drivers_tf_alone_is_as_no_tf(replay, tmp_path):
    driver = world.tf("/tf_static", "os_sensor", "lidar", 0.5, yaw=np.pi)
    assert replay([driver, *SCANS], *AT_START) == 0
    result = Result.read(tmp_path / "out")
    np.testing.assert_allclose(result.trajectory.poses, POSES, atol=0.02)
    assert (result.summary["base_frame"], result.summary["problems"]) == ("lidar", {})
    with AnyReader([tmp_path / "out/bag"]) as reader:
        assert reader.topics["/tf"].msgcount == 4

    again = "--config", tmp_path / "out/settings.yaml", "--out", tmp_path / "again"
    assert world.run("replay", tmp_path / "bag", *again) == 0
    for name in ("trajectory.tum", "bag/bag.mcap"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()


def test_a_base_frame_that_tf_lacks_is_refused(replay, capsys):
    mounting = world.tf("/tf_static", "base_link", "lidar")
    assert replay([mounting, *SCANS], "--base-frame", "base_lnk") == 2
    assert "only base_link, lidar" in capsys.readouterr().err


@pytest.mark.parametrize("vehicle", ["base_footprint", "robot1/base_link"])
def test_a_vehicle_by_another_name_is_not_taken_for_a_bare_sensor(replay, capsys, vehicle):
    assert replay([world.tf("/tf_static", vehicle, "lidar", 1), *SCANS]) == 2
    assert f"give --base-frame {vehicle}" in capsys.readouterr().err


def test_an_initial_pose_takes_effect_at_its_time(replay, tmp_path):
    click = world.hint("/initialpose", SCANS[2][2] - 1, POSES[2])
    assert replay([click, *SCANS], *NOWHERE) == 0
    poses = Result.read(tmp_path / "out").trajectory.poses
    np.testing.assert_allclose(poses, POSES[2:], atol=0.02)


@pytest.mark.parametrize("option", ["--gnss-topic", "--prediction-topic"])
def test_a_named_hint_tells_two_like_places_apart(replay, tmp_path, option):
    shift = transforms.from_xyz_rpy(60)
    yard = world.yard(20_000)
    np.save(tmp_path / "map.npy", np.concatenate([yard, transforms.apply(shift, yard)]))
    hints = [world.hint("/hint", scan[2], shift @ T) for scan, T in zip(SCANS, POSES, strict=True)]
    assert replay(hints + SCANS, option, "/hint", "--no-bag") == 0
    poses = Result.read(tmp_path / "out").trajectory.poses
    np.testing.assert_allclose(poses, shift @ POSES, atol=0.02)


@pytest.mark.parametrize(
    ("scale", "options", "cause"),
    [(1, NOWHERE, "the initial pose is 492 m from"), (1000, AT_START, "not in metres")],
)
def test_a_run_with_no_pose_fails_and_says_why(replay, capsys, scale, options, cause):
    scans = [world.cloud(index, points=world.scan(index) * scale) for index in range(2)]
    assert replay(scans, *options) == 1
    assert cause in capsys.readouterr().out


def test_a_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(doctor, "run", lambda _: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        world.run("doctor")


def test_help_needs_no_numpy():
    script = (
        "import sys; sys.modules['numpy'] = None; "
        "from lidar_detection_py.cli import main; main(['replay', '--help'])"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    for name in ("cloud", "tensor", "imu", "gnss", "prediction", "initialpose"):
        assert f"--{name}-topic" in said


def test_stamps_that_stand_still_are_reported(replay, capsys):
    stuck = [(*scan[:3], scan[3] | {"header": SCANS[0][3]["header"]}) for scan in SCANS]
    replay(stuck, *AT_START)
    assert "has the stamp of the one before" in " ".join(capsys.readouterr().out.split())


def test_clouds_with_a_blank_frame_and_no_tf(replay, tmp_path):
    assert replay([world.cloud(index, frame="") for index in range(4)], *AT_START) == 0
    np.testing.assert_allclose(Result.read(tmp_path / "out").trajectory.poses, POSES, atol=0.02)
