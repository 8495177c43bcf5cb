"""tracks.csv, from a bag of tensors and odometry to `evaluate`."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import sample_bags
import yaml
from matplotlib.figure import Figure

from lidar_detection_py.cli import main
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.messages import geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.pipelines.tracking import Tracked
from lidar_detection_py.replay import plots
from lidar_detection_py.simulation import render_head
from lidar_detection_py.tracking import ObjectTracker, trails

SMALL = {"point_cloud_range": [-32, -32, -4, 32, 32, 6], "voxel_size": [0.5, 0.5, 10]}
SCANS = range(25)


def boxes_at(scan):
    """A parked car, and one that keeps ahead of us. We drive along odom's y at 5 m/s."""
    return np.array([(20 - scan / 2, -4, 0, 4, 2, 1.5, 0), (10, 0, 0, 4, 2, 1.5, 0)])


def messages():
    for scan in SCANS:
        time = (100 + scan) * 10**8
        T = transforms.from_xyz_rpy(y=scan / 2, yaw=math.pi / 2)
        link = geometry.transform(time, "odom", "base_link", T)
        yield "/tf", TF_TYPE, time, {"transforms": [link]}
        head = render_head(boxes_at(scan), [0, 0], DecoderConfig(**SMALL))
        fields = tensor_fields(geometry.header(time, "base_link"), head, 0.1)
        yield "/tensors", CLOUD_TYPE, time, fields


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    sample_bags.write_bag(folder / "bag", messages())
    (folder / "small.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": SMALL}}))
    assert replay(folder, folder / "run") == 0
    return folder


def replay(folder, out, *more):
    words = [folder / "bag", "--config", folder / "small.yaml", "--device", "cpu", "--out", out]
    return main(["replay", *map(str, words), *more])


@pytest.fixture
def evaluate(folder, tmp_path, capsys):
    def call(id_of, *more, run=folder / "run"):
        rows = ["scan,track_id,class,x,y,z,length,width,height,yaw"]
        for scan in SCANS[5:]:
            for i, box in enumerate(boxes_at(scan)):
                rows.append(",".join(map(str, [scan, id_of(scan, i), "Van", *box])))
        (tmp_path / "labels.csv").write_text("\n".join(rows))
        status = main(["evaluate", str(run), "--boxes", str(tmp_path / "labels.csv"), *more])
        return status, " ".join(capsys.readouterr().out.split())

    return call


def test_tracks_are_in_the_objects_frame_with_velocities_over_the_ground(folder):
    with (folder / "run/tracks.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["scan"] == "000024"]
    values = sorted([float(row[name]) for name in ("x", "y", "yaw", "vx", "vy")] for row in rows)
    np.testing.assert_allclose(values, [(8, -4, 0, 0, 0), (10, 0, 0, 5, 0)], atol=0.05)
    assert {row["id"] for row in rows} == {"1", "2"}
    assert "2, followed in the frame odom" in (folder / "run/report.html").read_text()
    assert "relative to the sensor" not in (folder / "run/report.html").read_text()


def test_without_tf_the_report_says_that_velocities_are_relative(folder, tmp_path):
    sample_bags.write_bag(tmp_path / "bag", (m for m in messages() if m[0] != "/tf"))
    shutil.copy(folder / "small.yaml", tmp_path)
    assert replay(tmp_path, tmp_path / "run") == 0
    assert "relative to the sensor in 23 scans" in (tmp_path / "run/report.html").read_text()


def test_evaluate_scores_them_against_labels_with_ids(evaluate):
    status, text = evaluate(lambda scan, i: "ab"[i], "--min-hota", "0.95", "--max-id-switches", "0")
    assert status == 0
    assert "MOTA 1.000, IDF1 1.000; 0 id switches" in text

    status, text = evaluate(lambda scan, i: (i + (scan >= 15)) % 2, "--max-id-switches", "1")
    assert status == 1
    assert "MOTA 0.950, IDF1 0.500; 2 id switches" in text


def test_an_id_is_the_same_however_its_number_is_formatted(evaluate):
    formats = ["{}", "{:03}", "{:.2f}"]
    assert evaluate(lambda scan, i: formats[scan % 3].format(10 * i), "--min-idf1", "1")[0] == 0


@pytest.mark.parametrize("missing", ["", "-1.0", "#N/A", "NA", "nan"])
def test_labels_with_no_id_are_not_one_object(evaluate, missing):
    assert evaluate(lambda scan, i: missing if scan > 20 else i, "--min-idf1", "1")[0] == 0


def test_ids_that_a_spreadsheet_rounded_are_named(evaluate):
    status, text = evaluate(lambda scan, i: f"{1234567890123 + i:.5E}", "--min-idf1", "0.5")
    assert (status, "a spreadsheet has rounded the id 1.23457E+12" in text) == (1, True)


def test_row_numbers_as_ids_fail_only_a_limit_on_tracks(evaluate):
    status, text = evaluate(lambda scan, i: 2 * scan + i)
    assert (status, "not scored: no id is in two scans" in text) == (0, True)
    assert evaluate(lambda scan, i: 2 * scan + i, "--min-idf1", "0.5")[0] == 1


def test_a_baselines_tracks_are_a_reference(folder):
    run = str(folder / "run")
    assert main(["evaluate", run, "--baseline", run, "--min-hota", "0.999"]) == 0


def test_a_result_from_before_tracking_still_opens(folder, evaluate, tmp_path):
    old = shutil.copytree(folder / "run", tmp_path / "old")
    summary = json.loads((old / "summary.json").read_text())
    for key in ("files", "tracks", "tracking_frames"):
        del summary[key]
    (old / "summary.json").write_text(json.dumps(summary))
    (old / "tracks.csv").unlink()
    status, text = evaluate(lambda scan, i: i, run=old)
    assert (status, "the run did not track" in text) == (0, True)
    assert main(["evaluate", str(folder / "run"), "--baseline", str(old), "--min-ap", "0.99"]) == 0


def test_a_users_tracks_beside_an_old_result_are_never_replaced(folder, tmp_path):
    old = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old")
    shutil.copy2(folder / "run/tracks.csv", old)
    assert replay(folder, old, "--overwrite") == 2
    (old / "tracks.csv").rename(old / "mine.csv")
    assert replay(folder, old, "--overwrite") == 0
    assert (old / "tracks.csv").read_bytes() == (old / "mine.csv").read_bytes()


def test_the_picture_has_ids_arrows_and_trails():
    tracker = ObjectTracker(["CAR"])
    paths = {}
    for scan in range(10):
        tracks = tracker.update(boxes_at(scan), [0.9, 0.9], [0, 0], scan / 10)
        paths = trails.extended(paths, tracks)
    tracked = Tracked("odom", tracks, paths, transforms.from_xyz_rpy(y=10), is_fixed=True)
    axes = Figure().add_subplot()
    plots.draw_scan(axes, plots.Snapshot("0", np.zeros((0, 3)), None, tracked))
    assert [text.get_text() for text in axes.texts] == ["1", "2"]
    assert len(axes.patches) == 1
    np.testing.assert_allclose(axes.lines[0].get_xydata()[[0, -1]], [(19, 6), (15.5, 6)], atol=0.1)


def test_the_picture_has_a_dashed_box_for_a_track_that_is_only_predicted():
    tracker = ObjectTracker(["CAR"])
    for scan in range(10):
        tracker.update(boxes_at(scan), [0.9, 0.9], [0, 0], scan / 10)
    tracks = tracker.update(boxes_at(10)[:1], [0.9], [0], 1.0)
    tracked = Tracked("odom", tracks, trails.extended({}, tracks), np.eye(4), is_fixed=False)
    axes = Figure().add_subplot()
    plots.draw_scan(axes, plots.Snapshot("0", np.zeros((0, 3)), None, tracked))
    (corners,) = [line.get_xydata() for line in axes.lines if line.get_linestyle() == "--"]
    np.testing.assert_allclose([corners.min(0), corners.max(0)], [(8, -1), (12, 1)], atol=0.05)
