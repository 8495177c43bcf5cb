"""`build-map`, on scans of a few landmarks: a right map has each of them once."""

import numpy as np
import pytest
import sample_bags
import sweep
from sample_drives import STAMPS, START, pose_at, write_calibration, write_kitti, write_tum
from scipy.spatial import KDTree

from lidar_detection_py.cli import main
from lidar_detection_py.clouds import read_points
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer
from lidar_detection_py.mapping import output
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE

LANDMARKS = np.random.default_rng(0).integers((-30, -30, 2), (30, 30, 9), (50, 3)) + 0.1


def scan_at(stamp):
    return transforms.apply(np.linalg.inv(pose_at(stamp)), LANDMARKS)


def write_scans(folder, name="{i:06d}"):
    folder.mkdir(parents=True)
    for i, stamp in enumerate(STAMPS):
        np.save(folder / f"{name.format(i=i, stamp=stamp)}.npy", scan_at(stamp))
    return folder


@pytest.fixture
def build(tmp_path, capsys):
    """Return the status and the output, after checking that any map is the landmarks."""

    def call(recording, poses, *words):
        out = tmp_path / "map.pcd"
        words = "build-map", recording, "--poses", poses, "--out", out, *words
        status = main([str(word) for word in words])
        assert out.exists() == (status != 2)
        if out.exists():
            points = read_points(out)
            assert len(points) == len(np.unique(LANDMARKS, axis=0))
            assert KDTree(LANDMARKS).query(points)[0].max() < 1e-3
            out.unlink()
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def stamped(tmp_path):
    return write_scans(tmp_path / "scans", "{stamp}")


@pytest.mark.parametrize("poses", ["sequences/00/poses.txt", "poses/00.txt", "mine.txt"])
@pytest.mark.parametrize("of_camera", [True, False])
def test_a_kitti_sequence(build, tmp_path, poses, of_camera):
    scans = write_scans(tmp_path / "sequences/00/velodyne")
    write_calibration(scans.parent)
    for recording in (scans, scans.parent):
        status, said = build(recording, write_kitti(tmp_path / poses, of_camera))
        assert (status, "with Tr from" in said) == (0, of_camera)


def test_poses_at_another_rate(build, stamped, tmp_path):
    poses = write_tum(tmp_path / "a.tum", range(START - 3_000_000, STAMPS[-1] + 10**8, 20_000_000))
    status, said = build(stamped, poses)
    assert (status, "30 of 30 scans" in said) == (0, True)


def test_scans_with_no_times_go_by_order_or_by_an_index(build, tmp_path):
    scans = write_scans(tmp_path / "scans", "cloud_{i}")
    poses = write_tum(tmp_path / "a.tum", STAMPS)
    assert build(scans, poses)[0] == 0
    lines = poses.read_text().splitlines()
    poses.write_text("\n".join(f"{i} {lines[i]}" for i in range(1, 30, 2)))
    assert "15 of 30 scans" in build(scans, poses)[1]
    status, said = build(scans, write_tum(poses, STAMPS[1:]))
    assert (status, "give them a times.txt" in said) == (2, True)


def test_keyframes_are_enough_and_a_part_of_the_drive_is_not(build, stamped, tmp_path):
    assert build(stamped, write_tum(tmp_path / "a.tum", STAMPS[::7]))[0] == 0
    poses = write_tum(tmp_path / "a.tum", STAMPS[:6])
    status, said = build(stamped, poses)
    assert (status, "the poses span 20% of the scans" in said) == (1, True)
    assert build(stamped, poses, "--min-coverage", 0.2)[0] == 0


def test_a_broken_scan_is_named(build, stamped, tmp_path):
    (stamped / f"{STAMPS[4]}.npy").write_bytes(b"cut")
    status, said = build(stamped, write_tum(tmp_path / "a.tum", STAMPS))
    assert (status, f"{STAMPS[4]}.npy" in said, "29 of 30" in said) == (1, True, True)


def test_a_cut_bag_gives_what_it_holds_and_says_so(build, tmp_path):
    messages = []
    for stamp in STAMPS:
        columns = clouds.xyz_columns(np.tile(scan_at(stamp), (80, 1)))  # to fill several chunks
        fields = clouds.cloud_fields(geometry.header(stamp, "lidar"), columns)
        messages.append(("/points", CLOUD_TYPE, stamp, fields))
    (file,) = sample_bags.write_bag(tmp_path / "bag", messages).glob("*.mcap")
    file.write_bytes(file.read_bytes()[:-300_000])
    status, said = build(file, write_tum(tmp_path / "a.tum", STAMPS))
    assert (status, "cut short" in said) == (1, True)


def test_a_stopped_clock_is_named_and_the_grid_is_not_taken_for_the_map(tmp_path, capsys):
    scans = [clouds.xyz_columns(scan) for scan in sweep.rooms().scans[:3]]
    fields = [clouds.cloud_fields(geometry.header(0, "lidar"), scan) for scan in scans]
    messages = [("/points", CLOUD_TYPE, *each) for each in zip(STAMPS, fields, strict=False)]
    bag = str(sample_bags.write_bag(tmp_path / "bag", messages))
    main(["build-map", bag, "--out", str(tmp_path / "map.pcd"), "--grid"])
    assert "all scans have the same stamp" in capsys.readouterr().out
    with pytest.raises(ValueError, match="2D occupancy grid"):
        Localizer(tmp_path / "map.yaml")


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(output.yaml, "safe_dump", fail)
    with pytest.raises(OSError, match="No space"):
        output.write_map(tmp_path / "tiles", LANDMARKS, 20.0)
    assert not list(tmp_path.iterdir())


def test_a_format_that_cannot_be_written_is_not_made_a_folder(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.pcd or \.ply"):
        output.write_map(tmp_path / "map.las", LANDMARKS, 20.0)
