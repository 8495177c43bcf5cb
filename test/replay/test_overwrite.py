"""A run replaces only what an earlier run wrote, and leaves no half file."""

import contextlib
import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import small_world as world
from sample_bags import write_bag

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.core.files import GrowingFile
from lidar_detection_py.replay import report, results, writer
from lidar_detection_py.replay.ownership import OutputFolder
from lidar_detection_py.replay.results import Result

# Release 0.1.0 wrote this for REPLAY, on two scans. Only the report's images were taken out.
FORMAT_1 = Path(__file__).with_name("format_1")
REPLAY = "replay drive --map map.npy --initial-pose 0 0 0 --device cpu --out out"
WRITTEN = {"summary.json", "settings.yaml", "report.html", *results.TABLES, *results.BAG_FILES}


def replay(*more):
    return world.run(*REPLAY.split(), *more)


def content_of(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    np.save(folder / "map.npy", world.yard(20_000))
    write_bag(folder / "drive", [world.cloud(index) for index in range(3)])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert replay() == 0
    return folder


@pytest.fixture
def out(prepared, tmp_path, monkeypatch):
    """A result, in a working folder that also holds its inputs."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "_image", lambda *_: "")  # rendering is most of a run's time
    return Path("out")


@pytest.fixture(params=["this release", "release 0.1.0"])
def any_out(request, out):
    if request.param == "release 0.1.0":
        shutil.rmtree(out)
        shutil.copytree(FORMAT_1, out)
        for file in out.rglob("*"):
            os.utime(file, (1e9, 1e9))
    return out


def test_a_result_opens_repeats_and_is_replaced(any_out):
    Path("truth.tum").write_text(
        "100 0 0 0 0 0 0 1\n100.1 0.1 0 0 0 0 0.005 1\n100.2 0.2 0 0 0 0 0.01 1"
    )
    assert world.run("evaluate", any_out, "--poses", "truth.tum", "--max-rmse", 0.02) == 0
    assert world.run("replay", "drive", "--config", "out/settings.yaml", "--out", "again") == 0
    assert (replay(), replay("--overwrite")) == (2, 0)
    assert set(content_of(any_out)) == WRITTEN
    assert len(Result.read(any_out).frames) == 3
    assert replay("--overwrite", "--no-bag") == 0
    assert not (any_out / "bag").exists()


@pytest.mark.parametrize("name", sorted(WRITTEN - {"settings.yaml"}))
def test_a_users_file_in_the_place_of_a_runs(any_out, name, capsys):
    (any_out / name).write_text("100 0 0 0 0 0 0 1\n")
    before = content_of(any_out)
    assert replay("--overwrite") == 2
    assert "was not written by an earlier run" in capsys.readouterr().err
    assert content_of(any_out) == before


@pytest.mark.parametrize("has_result", [True, False])
def test_a_users_recording_named_bag(any_out, has_result):
    shutil.rmtree(any_out / "bag" if has_result else any_out)
    write_bag(any_out / "bag", [world.cloud(0)])
    before = content_of(any_out / "bag")
    assert (replay("--overwrite"), replay("--overwrite", "--no-bag")) == (2, 0)
    assert content_of(any_out / "bag") == before


def test_an_edited_pose_is_the_users(any_out):
    lines = (any_out / "trajectory.tum").read_text().splitlines(keepends=True)
    lines[0] = "100.000000000" + " 0.000000" * 3 + " 0.000000000" * 3 + " 1.000000000\n"
    (any_out / "trajectory.tum").write_text("".join(lines))
    assert replay("--overwrite") == 2


def test_a_recording_copied_into_the_results_bag(any_out):
    shutil.copytree("drive", any_out / "bag", dirs_exist_ok=True)
    assert (replay("--overwrite"), replay("--overwrite", "--no-bag")) == (2, 0)
    assert content_of(any_out / "bag") == content_of("drive")


def test_what_a_user_added_or_edited_stays(any_out):
    edited = (any_out / "settings.yaml").read_text().replace("deskew: true", "deskew: false")
    mine = {"settings.yaml": edited, "bag/notes.txt": "a", "bag/b.mcap": "b", "demo.png": "c"}
    for name, text in mine.items():
        (any_out / name).write_text(text)
    for options in ([], ["--no-bag"]):
        assert replay("--overwrite", *options) == 0
        assert {name: (any_out / name).read_text() for name in mine} == mine
    assert "deskew: true" in (any_out / "settings.used.yaml").read_text()


def test_a_link_is_not_followed(out):
    (out / "bag").rename("kept")
    (out / "bag").symlink_to("../kept")
    before = content_of("kept")
    assert (replay("--overwrite"), replay("--overwrite", "--no-bag")) == (2, 0)
    assert content_of("kept") == before


def test_the_results_own_settings_as_input(out):
    settings = (out / "settings.yaml").read_bytes()
    command = "replay", "drive", "--config", out / "settings.yaml", "--out", out, "--overwrite"
    assert world.run(*command) == 0
    assert set(content_of(out)) == WRITTEN
    assert "settings.yaml" in OutputFolder(out).earlier_files()
    assert world.run(*command, "--initial-pose", 0.125, 0, 0) == 0
    assert (out / "settings.yaml").read_bytes() == settings
    assert "0.125" in (out / "settings.used.yaml").read_text()


def test_an_input_is_found_through_links(out):
    Path("linked").mkdir()
    Path("linked/a.mcap").symlink_to("../out/bag/bag.mcap")
    for recording in ("linked", "linked/a.mcap", "out/bag"):
        with pytest.raises(InputError, match="is an input"):
            OutputFolder(out, True, [Path(recording)]).replaceable()
    assert set(OutputFolder(out, True, [Path(), out]).replaceable()) == WRITTEN


def test_a_summary_cannot_claim_other_files(out):
    summary = Result.read(out).summary
    summary["files"]["../map.npy"] = writer.digest_of(Path("map.npy"))
    (out / "summary.json").write_text(json.dumps(summary))
    assert set(OutputFolder(out).earlier_files()) == WRITTEN


@contextlib.contextmanager
def files_limited_to(size):
    """Writes past the size fail part way, as on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_failed_start_leaves_the_earlier_result(out, monkeypatch, capsys):
    before = content_of(out)
    assert replay("--overwrite", "--map", "missing.pcd") == 2
    assert replay("--overwrite", "--imu-topic", "/missing") == 2
    assert replay("--overwrite", "--initial-pose", "here") == 2
    with files_limited_to(100):
        assert replay("--overwrite") == 2
    monkeypatch.setattr(writer, "_RESERVE", 2**62)
    assert replay("--overwrite") == 2
    assert "the disk is full" in capsys.readouterr().err
    assert content_of(out) == before


def test_a_disk_that_fills_leaves_no_half_bag(out, capsys):
    with files_limited_to(5000):
        assert replay("--overwrite") == 1
    assert "Incomplete" in capsys.readouterr().out
    assert set(content_of(out)) == WRITTEN - set(results.BAG_FILES)
    assert len(Result.read(out).trajectory.poses) == 3
    assert replay("--overwrite") == 0


def test_a_table_never_ends_in_half_a_row(tmp_path):
    with contextlib.closing(GrowingFile(tmp_path / "a.csv")) as table:
        table.append("1,2\n")
        with files_limited_to(6), pytest.raises(OSError, match="too large"):
            table.append("3,4\n")
    assert (tmp_path / "a.csv").read_text() == "1,2\n"


def test_a_killed_run_is_readable_and_can_be_replaced(out, monkeypatch):
    add_frame = writer.ResultWriter.add_frame

    def copy_as_if_killed(self, row):
        if row["scan"] == "000002":
            shutil.copytree(out, "killed")
        add_frame(self, row)

    with monkeypatch.context() as patch:
        patch.setattr(writer.ResultWriter, "add_frame", copy_as_if_killed)
        assert replay("--overwrite") == 0
    killed = Result.read(Path("killed"))
    assert (killed.summary["status"], len(killed.frames)) == (results.KILLED, 2)
    assert replay("--overwrite", "--out", "killed") == 0
    assert set(content_of("killed")) == WRITTEN


def test_the_demo_keeps_a_users_picture(tmp_path):
    (tmp_path / "demo.png").write_text("mine")
    assert world.run("demo", "--out", tmp_path, "--overwrite") == 2
    assert content_of(tmp_path) == {"demo.png": b"mine"}
