import numpy as np
import pytest

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import geometry
from lidar_detection_py.recordings.folders import open_folder

STAMPS = [1_700_000_000_003_326_000, 1_700_000_000_103_326_000]


def add_scans(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        np.save(folder / f"{name}.npy", np.ones((2, 3)))


def stamps_of(folder):
    records = open_folder(folder, "lidar").records()
    return [geometry.nanoseconds_of(record.read().header) for record in records]


@pytest.mark.parametrize(
    ("names", "stamps"),
    [
        (["1700000000.003326000", "1700000000.103326000"], STAMPS),
        (["1700000000003326000", "1700000000103326000"], STAMPS),
        (["cloud_1700000000_3326000", "cloud_1700000000_103326000"], STAMPS),
        (["1700000000-003326", "1700000000-103326"], STAMPS),
        (
            ["n008-08-01__TOP__1700000000003326.pcd", "n008-08-01__TOP__1700000000103326.pcd"],
            STAMPS,
        ),
        (["1700000000003", "1700000000103"], [stamp - 326_000 for stamp in STAMPS]),
        (["9.95", "10", "10.05"], [9_950_000_000, 10**10, 10_050_000_000]),
        (["50000000", "100000000"], [50_000_000, 100_000_000]),
    ],
)
def test_names_that_are_stamps(tmp_path, names, stamps):
    add_scans(tmp_path, names)
    assert stamps_of(tmp_path) == stamps


@pytest.mark.parametrize(
    "names",
    [
        ["000000", "000001"],
        ["0000000005", "0000000105"],
        ["1000000", "1000001"],
        ["20240131120000", "20240131120001"],
        ["1.6columns", "2.6columns"],
        ["12-00-59.9", "12-01-00.0"],
        ["a", "b"],
    ],
)
def test_names_that_are_not(tmp_path, names):
    add_scans(tmp_path, names)
    assert stamps_of(tmp_path) == [0, 100_000_000]
    assert not open_folder(tmp_path, "lidar").is_timed


def test_a_stranger_among_stamped_scans_is_named(tmp_path):
    add_scans(tmp_path, [*map(str, STAMPS), "map"])
    with pytest.raises(InputError, match=r"map\.npy is not named by a stamp"):
        open_folder(tmp_path, "lidar")


@pytest.mark.parametrize(
    "text",
    [
        "1700000000.003326\n1.700000000103326e+09\n",
        "1700000000,003326\r\n1700000000,103326\r\n",
        "2023-11-14 22:13:20.003326000\n\n2023-11-14 22:13:20.103326000\n",
        "#timestamp [ns],filename\n{},a.npy\n{},b.npy\n".format(*STAMPS),
        "0 {}\n1 {}\n".format(*STAMPS),
        "1700000000 3326000\n1700000000 103326000\n",
        "time\n{}\n{}\n".format(*STAMPS),
    ],
)
@pytest.mark.parametrize(
    ("scans", "times"),
    [("velodyne", "times.txt"), ("velodyne_points/data", "velodyne_points/timestamps.txt")],
)
def test_times_in_kittis_layouts(tmp_path, scans, times, text):
    add_scans(tmp_path / scans, ["000000", "000001"])
    (tmp_path / times).write_text(text)
    assert stamps_of(tmp_path) == stamps_of(tmp_path / scans) == STAMPS


@pytest.mark.parametrize(
    ("text", "cause"), [("0.1\n", "1 times, but"), ("-0.1\n0.1\n", "line 1 .* negative")]
)
def test_wrong_times_are_refused(tmp_path, text, cause):
    add_scans(tmp_path, ["0", "1"])
    (tmp_path / "times.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_folder(tmp_path, "lidar")
