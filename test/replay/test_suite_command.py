"""The suite from its file to its pages, and what a second call does."""

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import small_world
from sample_bags import write_bag
from small_world import run

from lidar_detection_py.cli import suite_run
from lidar_detection_py.cli.suite_file import read_suite
from lidar_detection_py.recordings.trajectories import tum_line
from lidar_detection_py.replay import fingerprints, loaded, report
from lidar_detection_py.replay.suite import pages
from lidar_detection_py.replay.suite.cases import Case, Change, Status

DEFAULTS = "defaults: {map: map.npy, initial_pose: 0 0 0}\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with a map, a bag and its poses. The tests' own folder is another."""
    home = tmp_path / "fleet"
    home.mkdir()
    monkeypatch.chdir(tmp_path)
    np.save(home / "map.npy", small_world.yard(40_000))
    write_bag(home / "monday", map(small_world.cloud, range(3)))
    stamps = [small_world.START + i * small_world.PERIOD for i in range(3)]
    lines = [tum_line(stamp, small_world.pose(i)) for i, stamp in enumerate(stamps)]
    (home / "monday.tum").write_text("".join(lines))
    return home


@pytest.fixture
def do(home, monkeypatch):
    """Return a function that does one entry in this process, as a new call of the suite would."""
    monkeypatch.setattr(report, "_image", lambda *_: "")  # drawing takes most of a run's time

    def do(entry="monday", overwrite=False, is_new_call=True):
        if is_new_call:
            monkeypatch.setattr(suite_run, "_LOADED", loaded.Loaded())
        (home / "suite.yaml").write_text(f"{DEFAULTS}runs: [{entry}]")
        [only] = read_suite(home / "suite.yaml", home / "out")
        (home / "out").mkdir(exist_ok=True)
        return suite_run.do(only, overwrite, fingerprints.of_code(), lambda: None)

    return do


def test_a_suite_on_a_running_cluster_equals_single_runs(home, capsys):
    distributed = pytest.importorskip("distributed")
    (home / "bad.mcap").write_bytes(b"\x89MCAP")
    (home / "suite.yaml").write_text(
        f"""{DEFAULTS}runs:
        - {{recording: monday, poses: monday.tum, max_rmse: 0.05, name: "<b>&#1"}}
        - {{recording: bad.mcap}}
        - {{recording: monday, baseline: single, poses: monday.tum, max_rmse: 1e-9}}"""
    )
    single = home / "single"
    options = ("--map", home / "map.npy", "--initial-pose", "0 0 0", "--out", single)
    assert run("replay", home / "monday", *options) == 0
    pages_at = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", **pages_at
    ) as cluster:
        address = cluster.scheduler_address
        assert run("suite", "fleet/suite.yaml", "--out", "out", "--scheduler", address) == 1

    assert "1 of 3 runs passed" in capsys.readouterr().out
    cases = ElementTree.parse("out/junit.xml").findall("testsuite/testcase")
    assert [case.get("name") for case in cases] == ["<b>&#1", "bad", "monday"]
    assert [case[0].tag for case in cases] == ["system-out", "error", "failure"]
    assert "cannot read bad.mcap as a bag" in cases[1][0].get("message")
    assert "--max-rmse 1e-09: it is" in cases[2][0].get("message")
    page = Path("out/index.html").read_text()
    assert re.findall('href="(.*?)"', page) == ["monday/report.html", "%3Cb%3E%26%231/report.html"]
    assert "<b>" not in page
    assert "0.000 m" in page
    for name in ("<b>&#1", "monday"):
        for file in ("trajectory.tum", "bag/bag.mcap"):
            assert Path("out", name, file).read_bytes() == (single / file).read_bytes()


def test_only_a_change_of_the_inputs_or_the_result_means_a_new_replay(home, do, monkeypatch):
    assert not do().is_reused
    (home / "map.npy").touch()
    assert do().is_reused
    stricter = do("{recording: monday, poses: monday.tum, max_rmse: 1e-9}")
    assert (stricter.is_reused, stricter.status) == (True, Status.FAILED)

    entry = "{recording: monday, config: tuned.yaml}"
    changes = [
        lambda: (home / "tuned.yaml").write_text("/**: {ros__parameters: {max_range: 50}}"),
        lambda: (home / "tuned.yaml").write_text("/**: {ros__parameters: {max_range: 60}}"),
        lambda: np.save(home / "map.npy", small_world.yard(40_000, seed=9)),
        lambda: write_bag(
            shutil.rmtree(home / "monday") or home / "monday", [small_world.cloud(0)]
        ),
        (home / "out/monday/frames.csv").unlink,
        lambda: monkeypatch.setattr(fingerprints, "of_code", lambda: "edited"),
    ]
    for change in changes:
        change()
        case = do(entry)
        assert (case.is_reused, case.status) == (False, Status.PASSED)
    assert do(entry).is_reused
    assert not do(entry, overwrite=True).is_reused


def test_a_large_file_that_is_replaced_with_its_size_and_time_counts_as_changed(tmp_path):
    path = tmp_path / "large"
    path.touch()
    os.truncate(path, 2**27)
    before = path.stat()
    fingerprint = fingerprints.of_files([path])
    assert fingerprints.of_files([path]) == fingerprint
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with path.open("r+b") as file:
            file.write(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprints.of_files([path]) != fingerprint


def test_a_process_loads_a_map_and_a_model_once(home, do, device, monkeypatch):
    pytest.importorskip("onnxruntime")
    loads = []
    for name in ("open_map", "load_network"):
        real = getattr(loaded, name)
        monkeypatch.setattr(loaded, name, lambda *given, f=real: loads.append(f) or f(*given))
    for name in "ab":
        entry = f"{{recording: monday, model: starter, device: {device}, name: {name}}}"
        assert do(entry, is_new_call=name == "a").status is Status.PASSED
    assert len(loads) == 2
    assert (home / "out/a/bag/bag.mcap").read_bytes() == (home / "out/b/bag/bag.mcap").read_bytes()


def test_the_change_from_a_baseline_is_measured(home, do):
    do()
    shutil.copytree(home / "out/monday", home / "before")
    np.save(home / "map.npy", small_world.yard(40_000) + np.float32([0.2, 0, 0]))
    case = do("{recording: monday, baseline: before, max_error: 0.1}")
    assert case.status is Status.FAILED
    assert case.change == Change(pytest.approx(0.2, abs=0.01), lost_poses=0, objects=0)


def test_what_no_suite_wrote_is_kept(home, do, capsys):
    pytest.importorskip("distributed")
    do()
    (home / "out/monday/.suite.json").unlink()
    for _ in range(2):
        assert "add --overwrite" in do().reasons[0]
    assert do(overwrite=True).status is Status.PASSED
    (home / "out/index.html").write_text("mine")
    assert run("suite", home / "suite.yaml", "--out", home / "out", "--overwrite") == 2
    assert "was not written by a suite" in capsys.readouterr().err
    assert (home / "out/index.html").read_text() == "mine"


def test_a_worker_with_other_code_does_not_pass_for_the_change_under_test(home):
    (home / "suite.yaml").write_text("runs: [monday]")
    [only] = read_suite(home / "suite.yaml", home / "out")
    assert "has other code" in suite_run.do(only, False, "newer", lambda: None).reasons[0]


def test_the_page_has_failures_first_and_then_the_largest_changes(tmp_path):
    cases = [
        Case("same", Status.PASSED, change=Change(0, 0, 0)),
        Case("moved", Status.PASSED, change=Change(0.02, 0, 0)),
        Case("boxes", Status.PASSED, change=Change(objects=0.3)),
        Case("broken", reasons=["\x00\x1b[0m\udcff]]>"]),
    ]
    pages.write(tmp_path, "nightly", cases, 1.0)
    pages.check_replaceable(tmp_path)
    names = re.findall('class="name">(.*?)<', (tmp_path / "index.html").read_text())
    assert names == ["broken", "boxes", "moved", "same"]
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"
