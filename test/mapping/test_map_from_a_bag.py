"""`build-map` with no poses: what it takes from a bag, what it writes, and what it says."""

import dataclasses

import numpy as np
import pytest
import scenes
import yaml
from mapped_drives import cloud_fields, walk
from matplotlib.image import imread
from sample_bags import write_bag
from scenes import at
from small_world import run

from lidar_detection_py.clouds import read_points
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer
from lidar_detection_py.mapping import occupancy, output
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, IMU_TYPE, TF_TYPE
from lidar_detection_py.recordings.trajectories import read_trajectory

LIDAR = dataclasses.replace(scenes.INDOOR_LIDAR, columns=300)
STAMPS = 100 + np.arange(30) / 10


def along(stamp):
    return at(2 * (stamp - 100))


def clouds_of(scans):
    return [("/points", CLOUD_TYPE, round(scan[0] * 1e9), cloud_fields(*scan)) for scan in scans]


def link(topic, stamp, parent, child, T):
    time = round(stamp * 1e9)
    return topic, TF_TYPE, time, {"transforms": [geometry.transform(time, parent, child, T)]}


def bag_of(folder, messages):
    return write_bag(folder / "bag", sorted(messages, key=lambda message: message[2]))


@pytest.fixture(scope="module")
def office():
    return scenes.office()


@pytest.fixture(scope="module")
def scans(office):
    return walk(office[0], LIDAR, along, STAMPS)[0]


@pytest.fixture(scope="module")
def bag(scans, tmp_path_factory):
    return bag_of(tmp_path_factory.mktemp("office"), clouds_of(scans))


def test_the_map_its_poses_its_picture_and_its_grid(bag, tmp_path):
    assert run("build-map", bag, "--out", tmp_path / "map.pcd", "--grid") == 0
    assert {file.suffix for file in tmp_path.iterdir()} == {".pcd", ".tum", ".png", ".pgm", ".yaml"}
    trajectory = read_trajectory(tmp_path / "map.tum")
    np.testing.assert_allclose(trajectory.stamps, STAMPS)
    np.testing.assert_allclose(trajectory.poses, [along(stamp) for stamp in STAMPS], atol=0.03)
    assert read_points(tmp_path / "map.pcd")[:, 2].min() == pytest.approx(0, abs=0.05)

    grid = yaml.safe_load((tmp_path / "map.yaml").read_text())
    image = imread(tmp_path / grid["image"])

    def cells_at(x, y):
        column, row = ((np.array([x, y]) - grid["origin"][:2]) / grid["resolution"]).astype(int)
        return image[::-1][row - 1 : row + 2, column - 1 : column + 2]

    assert all((cells_at(x, 2.4) == occupancy.OCCUPIED).any() for x in np.arange(1.2, 6.8, 0.1))
    assert all((cells_at(x, 1) == occupancy.FREE).all() for x in range(-5, 10))
    assert (cells_at(4, 3) == occupancy.UNKNOWN).all()  # behind that wall


def test_its_own_poses_build_it_again_and_are_kept(bag, tmp_path, capsys):
    assert run("build-map", bag, "--out", tmp_path / "map.ply") == 0
    poses = (tmp_path / "map.tum").read_bytes()
    assert (
        run("build-map", bag, "--out", tmp_path / "map.pcd", "--poses", tmp_path / "map.tum") == 0
    )
    assert (tmp_path / "map.tum").read_bytes() == poses
    assert "map.2.tum" in capsys.readouterr().out


def test_ctrl_c_while_writing_leaves_nothing(bag, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(output, "write_pcd", interrupt)
    assert run("build-map", bag, "--out", tmp_path / "map.pcd") == 130
    assert not list(tmp_path.iterdir())


def test_a_break_is_named(scans, town, tmp_path, capsys):
    elsewhere = walk(town.scenery, LIDAR, along, STAMPS[20:])[0]
    bag = bag_of(tmp_path, clouds_of(scans[:20] + elsewhere))
    assert run("build-map", bag, "--out", tmp_path / "map.pcd") == 1
    assert "odometry broke after scan 19 (1.9 s)" in capsys.readouterr().out
    assert len(read_trajectory(tmp_path / "map.tum").poses) == 20


def test_wheels_carry_it_along_a_bare_corridor(tmp_path, capsys):
    messages = clouds_of(walk(scenes.corridor()[0], LIDAR, along, STAMPS)[0])
    messages.append(link("/tf_static", 100, "base_link", "lidar", at(0)))
    for stamp in np.arange(100, 103.2, 0.05):
        messages.append(link("/tf", stamp, "odom", "base_link", at(2 * stamp, z=0)))
    assert run("build-map", bag_of(tmp_path, messages), "--out", tmp_path / "map.pcd") == 0
    assert "wheel odometry" in capsys.readouterr().out
    last = read_trajectory(tmp_path / "map.tum").poses[-1]
    assert transforms.separation(last, along(STAMPS[-1]))[0] < 0.1


@pytest.mark.parametrize("gravity", [9.81, 1.0])
def test_the_imu_tells_up_for_a_lidar_on_its_side(office, tmp_path, gravity):
    def pose_at(stamp):
        return along(stamp) @ transforms.from_xyz_rpy(roll=np.pi / 2)

    T_lidar_imu = transforms.from_xyz_rpy(yaw=1, pitch=0.4)
    messages = clouds_of(walk(office[0], LIDAR, pose_at, STAMPS[:15])[0])
    messages.append(link("/tf_static", 100, "lidar", "imu", T_lidar_imu))
    force = geometry.vector(gravity * (pose_at(100) @ T_lidar_imu)[2, :3])
    for time in range(100 * 10**9, 102 * 10**9, 10**7):
        fields = {"header": geometry.header(time, "imu"), "linear_acceleration": force}
        messages.append(("/imu/data", IMU_TYPE, time, fields))
    assert run("build-map", bag_of(tmp_path, messages), "--out", tmp_path / "map.pcd") == 0
    first = read_trajectory(tmp_path / "map.tum").poses[0]
    np.testing.assert_allclose(first, pose_at(100), atol=0.03)


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--pose-frame", "base_link"], "--poses"), (["--min-range", 90], "no scan has 50 points")],
)
def test_bad_options_are_refused(bag, tmp_path, capsys, words, cause):
    assert run("build-map", bag, "--out", tmp_path / "map.pcd", *words) == 2
    assert cause in capsys.readouterr().err


def test_the_shown_map_has_dense_walls_and_a_sparse_floor(office):
    x, y, z = Localizer(office[1], device="cpu").map.shown_points().T
    wall = np.sort(x[(np.abs(y - 2.4) < 0.05) & (x > 1) & (x < 7) & (z > 0.5) & (z < 2.5)])
    assert np.diff(wall).max() < 0.1
    assert np.count_nonzero((np.abs(x) < 5) & (np.abs(y) < 2)) < 100
