"""`evaluate`, on results of format 1 that are written here."""

import contextlib
import io
import json

import numpy as np
import pytest
from sample_drives import STAMPS, START, write_calibration, write_kitti, write_tum

from lidar_detection_py.cli import main

LABELS = "scan,class,x,y,z,length,width,height,yaw"
EVERY_SCAN = range(len(STAMPS))


def box_lines(scans, name="CAR", x=10):
    return [f"{scan:06d},{name},{x},0,0,4,2,1,0" for scan in scans]


def write_result(folder, boxes=(), count=30, **summary):
    folder.mkdir()
    usual = {"format": 1, "status": "complete", "poses": count, "objects": len(boxes)}
    usual["classes"] = ["CAR", "BICYCLE"]
    (folder / "summary.json").write_text(json.dumps(usual | summary))
    write_tum(folder / "trajectory.tum", STAMPS[:count])
    frames = ["scan,stamp,state,score,localizer_ms,objects,detector_ms,problem"]
    for i, stamp in enumerate(STAMPS[:count]):
        found = sum(line.startswith(f"{i:06d}") for line in boxes)
        frames.append(f"{i:06d},{stamp / 1e9},tracking,0.8,1.0,{found},1.0,")
    (folder / "frames.csv").write_text("\n".join(frames))
    (folder / "objects.csv").write_text("\n".join([f"{LABELS},score", *(f"{b},1" for b in boxes)]))
    return folder


@pytest.fixture
def evaluate(tmp_path, capsys):
    """Return the status and the output, for a run that is exact and finds a car in each scan."""
    run = write_result(tmp_path / "run", box_lines(EVERY_SCAN))

    def call(*words, folder=run):
        status = main(["evaluate", str(folder), *map(str, words)])
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def labels(tmp_path):
    def write(lines):
        (tmp_path / "labels.csv").write_text("\n".join([LABELS, *lines]))
        return "--boxes", tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize("hertz", [5, 10, 20, 50, 200])
def test_a_reference_at_another_rate_is_interpolated(evaluate, tmp_path, hertz):
    stamps = range(START - 7_000_000, START + 4 * 10**9, 10**9 // hertz)
    reference = write_tum(tmp_path / "a.tum", reversed(stamps))
    status, said = evaluate("--poses", reference, "--max-error", 1e-4)
    assert (status, "30 poses, 0 missing, of 30 scans" in said) == (0, True)


def test_a_gap_in_the_reference_is_not_bridged(evaluate, tmp_path):
    reference = write_tum(tmp_path / "a.tum", STAMPS[:10] + STAMPS[11:20] + STAMPS[25:])
    assert "24 poses, 0 missing, of 30 scans" in evaluate("--poses", reference)[1]


def test_a_sparse_reference_fails_unless_it_is_meant(evaluate, tmp_path):
    reference = write_tum(tmp_path / "a.tum", STAMPS[3:4])
    status, said = evaluate("--poses", reference)
    assert (status, "only 1 of 30 scans have a reference" in said) == (1, True)
    assert evaluate("--poses", reference, "--min-coverage", 0.03)[0] == 0
    write_tum(reference, [0])
    assert evaluate("--poses", reference, "--min-coverage", 0)[0] == 1


def test_kittis_poses_are_the_cameras(evaluate, tmp_path):
    poses = write_kitti(tmp_path / "poses/00.txt")
    check = "--poses", poses, "--max-error", 1e-4
    status, said = evaluate(*check)
    assert (status, "--calib" in said) == (2, True)
    assert evaluate(*check, "--calib", write_calibration(tmp_path / "elsewhere"))[0] == 0
    write_calibration(tmp_path / "sequences/00")
    status, said = evaluate(*check)
    assert (status, "with Tr from" in said) == (0, True)
    assert evaluate(*check, "--calib", "none")[0] == 1
    write_kitti(poses, of_camera=False)
    assert evaluate(*check)[0] == 0


def test_rows_that_are_numbered_in_place_of_stamps(evaluate, tmp_path):
    rows = np.loadtxt(write_tum(tmp_path / "a.tum", STAMPS))
    rows[:, 0] = EVERY_SCAN
    np.savetxt(tmp_path / "a.tum", rows)
    assert evaluate("--poses", tmp_path / "a.tum", "--max-error", 1e-4)[0] == 0


@pytest.mark.parametrize(
    ("summary", "cause"),
    [
        ({"count": 29, "status": "it was interrupted"}, "the baseline is incomplete"),
        ({"count": 3}, "only 3 of 30 scans"),
    ],
)
def test_a_short_baseline_fails(evaluate, tmp_path, summary, cause):
    baseline = write_result(tmp_path / "before", **summary)
    status, said = evaluate("--baseline", baseline)
    assert (status, cause in said) == (1, True)


def test_a_run_that_is_shorter_than_its_baseline_fails(evaluate, tmp_path):
    short = write_result(tmp_path / "short", box_lines(range(20)), count=20)
    status, said = evaluate("--baseline", tmp_path / "run", folder=short)
    assert (status, "10 poses are missing" in said, "recall 0.667" in said) == (1, True, True)


@pytest.mark.parametrize(("scans", "precision"), [(range(15), "0.500"), ((), "0.000")])
def test_a_baselines_scan_with_no_objects_counts(evaluate, tmp_path, scans, precision):
    baseline = write_result(tmp_path / "before", box_lines(scans))
    status, said = evaluate("--baseline", baseline, "--min-precision", 0.9)
    assert (status, f"precision {precision}" in said) == (1, True)
    assert evaluate("--baseline", baseline, folder=baseline)[0] == 0


def test_unlabelled_scans_are_not_held_against_the_run(evaluate, labels):
    status, said = evaluate(*labels(box_lines(EVERY_SCAN[::5])), "--min-ap", 1)
    assert (status, "6 scans compared; the run has 30" in said) == (0, True)
    _, said = evaluate(*labels([*box_lines([0]), "000001,,,,,,,,"]))
    assert "precision 0.500" in said


def test_labels_on_very_few_scans_fail_unless_that_is_meant(evaluate, labels):
    status, said = evaluate(*labels(box_lines([3])))
    assert (status, "only 1 of the run's 30 scans are labelled" in said) == (1, True)
    assert evaluate(*labels(box_lines([3])), "--min-coverage", 0)[0] == 0


def test_a_killed_run_is_scored_as_far_as_it_came(evaluate, labels, tmp_path):
    killed = write_result(tmp_path / "killed", box_lines(EVERY_SCAN))
    (killed / "summary.json").write_text(json.dumps({"format": 1, "status": "it was stopped"}))
    as_run = evaluate(*labels(box_lines(EVERY_SCAN)), folder=killed)
    as_baseline = evaluate("--baseline", killed)
    for status, said in (as_run, as_baseline):
        assert (status, said.count("FAILED")) == (1, 1)
        assert "is incomplete" in said
        assert "AP 1.000" in said


def test_labels_of_other_scans_fail(evaluate, labels):
    status, said = evaluate(*labels(box_lines(range(28, 60))))
    assert (status, "only 2 of 32 scans" in said) == (1, True)


@pytest.mark.parametrize("name", ["Vehicle", "vehicle.car", "REGULAR_VEHICLE", "Van"])
def test_a_synonym_is_scored(evaluate, labels, name):
    assert evaluate(*labels(box_lines(EVERY_SCAN, name)), "--min-ap", 1, "--classes", name)[0] == 0
    status, said = evaluate(*labels(box_lines(EVERY_SCAN, name, x=30)), "--min-ap", 0.1)
    assert (status, f"{name.upper()} as CAR" in said) == (1, True)


def test_a_class_that_the_model_lacks_is_named(evaluate, labels):
    cars = box_lines(EVERY_SCAN)
    status, said = evaluate(*labels(cars + box_lines([1, 2], "Tram")))
    assert (status, "2 TRAM: the model has no such class" in said) == (0, True)
    mostly_trams = labels(cars + 2 * box_lines(EVERY_SCAN, "Tram"))
    assert evaluate(*mostly_trams)[0] == 1
    assert evaluate(*mostly_trams, "--classes", "car")[0] == 0


def test_scans_that_had_no_times_go_by_order(evaluate, tmp_path):
    rows = np.loadtxt(write_tum(tmp_path / "a.tum", STAMPS))
    rows[:, 0] += 100
    np.savetxt(tmp_path / "a.tum", rows)
    check = "--poses", tmp_path / "a.tum", "--max-error", 1e-4
    assert evaluate(*check)[0] == 1
    assert evaluate(*check, folder=write_result(tmp_path / "untimed", timed=False))[0] == 0


def test_a_class_that_the_locale_cannot_print(tmp_path, labels):
    run = write_result(tmp_path / "other", box_lines(EVERY_SCAN))
    option, table = labels(box_lines(EVERY_SCAN) + box_lines([1], "Anhänger"))
    output = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    with contextlib.redirect_stdout(output):
        assert main(["evaluate", str(run), option, str(table)]) == 0
    assert rb"ANH\xc4NGER" in output.buffer.getvalue()


def test_only_a_limit_can_be_passed(evaluate, labels):
    boxes = labels(box_lines(EVERY_SCAN))
    status, said = evaluate(*boxes)
    assert (status, "Passed" in said, "no limit is set" in said) == (0, False, True)
    assert "Passed" in evaluate(*boxes, "--min-recall", 0)[1]


def test_obstacles_are_compared_without_classes(evaluate, labels, tmp_path):
    run = write_result(tmp_path / "bare", box_lines(EVERY_SCAN, "UNKNOWN"), classes=["UNKNOWN"])
    boxes = labels(box_lines(EVERY_SCAN, "Van") + box_lines(EVERY_SCAN, "Pallet", x=20))
    status, said = evaluate(*boxes, folder=run)
    assert (status, "recall 0.500; 60 labelled" in said) == (0, True)
    status, said = evaluate(*boxes, "--classes", "car", folder=run)
    assert (status, "recall 1.000; 30 labelled" in said) == (0, True)
    assert evaluate(*boxes, "--classes", "bus", folder=run)[0] == 1
    assert evaluate("--baseline", tmp_path / "run", "--min-recall", 0.5, folder=run)[0] == 1


def test_height_counts_against_a_baseline_but_not_against_labels(evaluate, labels, tmp_path):
    raised = [line.replace(",0,0,4,", ",0,1.8,4,") for line in box_lines(EVERY_SCAN)]
    assert evaluate(*labels(raised), "--min-ap", 1)[0] == 0
    baseline = write_result(tmp_path / "baseline", raised)
    assert evaluate("--baseline", baseline, "--min-ap", 0.5)[0] == 1
