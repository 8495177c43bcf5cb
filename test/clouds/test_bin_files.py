"""A .bin file has no header: its layout is recognised, stated, or refused."""

import numpy as np
import pytest

from lidar_detection_py.cli import main
from lidar_detection_py.clouds import MAX_POINTS, read_fields, read_points
from lidar_detection_py.core.errors import InputError


@pytest.fixture(params=["whole", "thinned", "shuffled", "beams in turn"])
def scan(request, town, rng):
    points = town.frame(0).points
    points = points[: len(points) // 120 * 120]  # so that its length fits many layouts
    if request.param == "beams in turn":  # as from a VLP-16
        by_elevation = points[np.argsort(points[:, 2] / np.linalg.norm(points, axis=1))]
        return np.stack(np.split(by_elevation, 2), axis=1).reshape(-1, 3)
    shuffled = rng.permutation(points)
    return {"whole": points, "thinned": shuffled[:240], "shuffled": shuffled}[request.param]


def with_columns(points, names, rng):
    makers = {
        "zero": lambda: np.zeros(len(points)),
        "one": lambda: np.ones(len(points)),
        "unit": lambda: rng.random(len(points)),
        "byte": lambda: rng.integers(256, size=len(points)),
        "ring": lambda: np.arange(len(points)) % 32,
        "time": lambda: np.linspace(0, 0.1, len(points)),
        "normal": lambda: rng.uniform(-1, 1, len(points)),
    }
    return np.column_stack([points, *(makers[name]() for name in names.split())])


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_kittis_and_nuscenes_are_read_untold(tmp_path, scan, rng, dtype):
    for names in ("unit", "zero", "byte", "byte ring", "zero ring", "zero zero"):
        rows = with_columns(scan, names, rng).astype(dtype)
        rows.tofile(tmp_path / "a.bin")
        fields = read_fields(tmp_path / "a.bin")
        np.testing.assert_array_equal(fields["positions"], rows[:, :3], strict=True)
        np.testing.assert_array_equal(fields["intensity"], rows[:, 3])


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_other_layouts_must_be_stated(tmp_path, scan, rng, dtype):
    for names in [
        "",
        "unit time",
        "byte byte byte",
        "byte ring time",
        "unit normal normal normal",
        "one byte zero zero zero",
        "unit normal normal normal unit",
        "byte ring time unit zero",
        "byte byte byte normal normal normal",
        "byte ring time unit zero byte byte",
        "one normal normal normal zero unit unit zero zero",
    ]:
        rows = with_columns(scan, names, rng).astype(dtype)
        rows.tofile(tmp_path / "a.bin")
        with pytest.raises(InputError, match="--bin-columns"):
            read_points(tmp_path / "a.bin")
        np.testing.assert_array_equal(read_points(tmp_path / "a.bin", rows.shape[1]), scan)
        named = (tmp_path / "a.bin").rename(tmp_path / f"map.{rows.shape[1]}columns.bin")
        np.testing.assert_array_equal(read_points(named), scan)


def test_scans_of_very_few_points(tmp_path, town, rng):
    points = town.frame(0).points
    for count in range(40):
        for names in ("unit", "zero", "byte ring"):
            rows = with_columns(rng.choice(points, count), names, rng).astype("<f4")
            rows.tofile(tmp_path / "a.bin")
            np.testing.assert_array_equal(read_points(tmp_path / "a.bin"), rows[:, :3])


def test_the_commands_take_the_columns(tmp_path, town, rng, capsys):
    (tmp_path / "scans").mkdir()
    points = town.frame(0).points[::5]
    for name in ("0.bin", "1.bin"):
        with_columns(points, "byte ring time", rng).astype("<f4").tofile(tmp_path / "scans" / name)
    (tmp_path / "scans/poses.txt").write_text("0 0 0 0 0 0 0 1\n0.1 0 0 0 0 0 0 1\n")
    scans, map_file = str(tmp_path / "scans"), str(tmp_path / "map.ply")
    build = ["build-map", scans, "--poses", f"{scans}/poses.txt", "--out", map_file]
    assert main(build) == 2
    assert "--bin-columns" in capsys.readouterr().err
    assert main([*build, "--bin-columns", "6"]) == 0
    assert read_points(map_file)[:, 2].min() == pytest.approx(points[:, 2].min(), abs=0.1)
    replay = ["replay", scans, "--model", "starter", "--no-bag", "--out", str(tmp_path / "out")]
    assert main(replay) == 2
    assert main([*replay, "--bin-columns", "6"]) == 0


def test_a_scan_past_the_limit_is_refused_unread(tmp_path, capsys):
    (tmp_path / "scans").mkdir()
    with (tmp_path / "scans/0.bin").open("wb") as file:
        file.truncate(16 * (MAX_POINTS + 1))
    out = str(tmp_path / "out")
    assert main(["replay", str(tmp_path / "scans"), "--model", "starter", "--out", out]) == 2
    assert f"the limit is {MAX_POINTS:,}" in capsys.readouterr().err
