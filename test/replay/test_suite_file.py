"""A suite's YAML file, as people write it."""

import contextlib
import math
from pathlib import Path

import fuzz
import pytest

from lidar_detection_py.cli.suite_file import read_suite
from lidar_detection_py.core.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "suite.yaml").write_text(text, encoding)
        return read_suite(tmp_path / "suite.yaml", tmp_path / "out", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_are_the_commands_options(read, encoding, tmp_path):
    text = """
    defaults: &usual {map: map.pcd, max_rmse: 5e-2, no-bag: yes, config: a.yaml, device: CPU}
    runs:
      - {recording: 007, initial_pose: [-1e-3, 2, 0], classes: CAR BUS, max_rmse: null}
      - {<<: *usual, recording: ~/rain.mcap, initial-pose: "1, 2, 3", config: [b.yaml, c.yaml]}
      - 2024_05_01
    """
    first, second, third = (run.arguments for run in read(text, encoding))
    assert (first.recording, third.recording) == (Path("007"), Path("2024_05_01"))
    assert second.recording == Path.home() / "rain.mcap"
    assert (first.initial_pose, second.initial_pose) == (["-1e-3", "2", "0"], ["1", "2", "3"])
    assert (first.config, second.config) == ([Path("a.yaml")], [Path("b.yaml"), Path("c.yaml")])
    assert (first.max_rmse, second.max_rmse) == (None, 0.05)
    assert (first.classes, first.no_bag, first.device) == (["CAR", "BUS"], True, "cpu")
    assert (first.range, second.out) == (math.inf, tmp_path / "out/rain")


def test_names_are_the_recordings_and_differ(read):
    runs = read(
        "runs: [a/monday, b/monday/metadata.yaml, v1.2, x.db3.zstd, x.db3.zstd, index.html,"
        " {recording: y, name: v1.2-2}, v1.2]"
    )
    names = ["a_monday", "b_monday", "v1.2", "x", "x-2", "index.html-2", "v1.2-2", "v1.2-3"]
    assert [run.name for run in runs] == names


def test_an_earlier_suite_is_the_baseline_of_runs_with_none(read):
    text = "runs: [a, {recording: b, baseline: mine}, {recording: new, poses: new.tum}]"
    runs = read(text, baselines=Path("/before"))
    assert [run.arguments.baseline for run in runs] == [Path("/before/a"), Path("mine"), None]


def test_a_damaged_file_is_read_or_refused(tmp_path, rng):
    text = b"""defaults: &d {map: m.pcd, no_bag: true, config: [a.yaml], range: 40}
runs:
  - {<<: *d, recording: a/b, initial_pose: [1, 2, 3], name: n, baseline: ~/b}
  - c.mcap
"""
    for _ in range(fuzz.COUNT):
        (tmp_path / "suite.yaml").write_bytes(fuzz.corrupt(rng, text))
        with contextlib.suppress(InputError):
            for run in read_suite(tmp_path / "suite.yaml", tmp_path / "out"):
                assert run.arguments.out.resolve().parent == tmp_path / "out"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("runs: []", "runs must be a list"),
        ("default: {}\nruns: [a]", "'default' is neither"),
        ("runs: [a]\nruns: [b]", "runs comes twice"),
        ("runs: [{map: m}]", "run 1 has no recording"),
        ("runs: [a, [b]]", "run 2 must be pairs"),
        ("defaults: {max_rsme: 1}\nruns: [a]", "the nearest is 'max_rmse'"),
        ("runs: [{recording: a, max_rmse: low}]", "run 1: max_rmse: could not convert"),
        ("runs: [{recording: a, range: -1}]", "must be above 0"),
        ("runs: [{recording: [a, b]}]", "must be one plain value"),
        ("runs: [{recording: a, no_bag: maybe}]", "true or false"),
        ("runs: [{recording: a, initial_pose: here}]", "must be numbers"),
        ("runs: [{recording: a, out: b}]", "not for a suite's file"),
        ("runs: [{recording: a, name: ../b}]", "cannot be that of a run's folder"),
        ("defaults: {name: n}\nruns: [a, b]", "2 runs have the name"),
        ("runs: [{recording: a, baseline: out/a}]", "is where the result of a goes"),
        ("runs: [a, {recording: b, poses: out/a/trajectory.tum}]", "where the result of a goes"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_pattern_gives_a_run_for_each_match(read, tmp_path):
    for name in ("b.mcap", "a [1].mcap", "notes.txt"):
        (tmp_path / name).touch()
    runs = read("runs: [{recording: '*.mcap', max_rmse: 0.1}]")
    assert [(run.name, run.arguments.max_rmse) for run in runs] == [("a [1]", 0.1), ("b", 0.1)]
    with pytest.raises(InputError, match=r"no recording matches \*.bag"):
        read("runs: ['*.bag']")


def test_notepads_ansi_and_a_decimal_comma_are_named(read):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read("runs: [für]", "cp1252")
    with pytest.raises(InputError, match="decimal point"):
        read("runs: [{recording: a, max_rmse: 0,05}]")
