import numpy as np
import pytest
from scipy.spatial.distance import cdist

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.evaluation.comparison import BoxRules, compare_boxes, compare_tracks
from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.evaluation.tracking import TrackScores, check_identities, track_scores
from lidar_detection_py.recordings.labels import read_objects

SCANS = [str(scan) for scan in range(20)]


def table(rows):
    """Return cars from rows of scan, id, x and y."""
    scans, ids, *centres = zip(*rows, strict=True)
    boxes = np.zeros((len(rows), 7))
    boxes[:, :2] = np.transpose(centres)
    scans, ids = (np.array(list(map(str, column)), object) for column in (scans, ids))
    return Objects(scans, np.full(len(rows), "CAR", object), boxes, np.ones(len(rows)), ids=ids)


def within_50_m(objects):
    return objects.boxes[:, 0] < 50


def test_a_track_that_changes_its_id_half_way():
    truth = table([(scan, "a", scan, 0) for scan in range(20)])
    assert track_scores(truth, truth, SCANS, within_50_m) == TrackScores(1, 1, 1, 0)
    found = table([(scan, scan // 10, scan, 0) for scan in range(20)])
    scores = track_scores(found, truth, SCANS, within_50_m)
    assert scores == TrackScores(pytest.approx(0.5**0.5), 0.95, 0.5, 1)


def test_what_is_out_of_range_or_has_no_id_counts_on_neither_side():
    usual = [(scan, 1, 5, 0) for scan in range(20)]
    truth = table([*usual, (0, 2, 50.1, 0), (1, "", 20, 0), (2, 3, 70, 0)])
    found = table([*usual, (0, 7, 49.9, 0), (1, 8, 20, 0), (3, 9, 80, 0), (99, 9, 1, 0)])
    assert track_scores(found, truth, SCANS, within_50_m) == TrackScores(1, 1, 1, 0)


def test_a_class_that_is_detected_but_tracked_on_neither_side_is_not_scored():
    tracks = table([(scan, 1, 5, 0) for scan in range(20)])
    objects = tracks._replace(classes=np.array(["TRUCK"] + ["CAR"] * 19, object))
    boxes = compare_boxes(objects, SCANS, ["CAR", "TRUCK"], objects, BoxRules())
    assert list(boxes.scores) == ["CAR", "TRUCK"]
    scores = compare_tracks(tracks, SCANS, tracks, BoxRules(), boxes)
    assert scores == {"CAR": TrackScores(1, 1, 1, 0)}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(0, 1, 0, 0), (0, 1, 5, 0)], "scan 0 has 2 labels"),
        ([(0, 1, 0, 0), (1, 2, 0, 0)], "no id is in two scans"),
    ],
)
def test_ids_that_are_no_identities(rows, cause):
    with pytest.raises(InputError, match=cause):
        check_identities(table(rows))


@pytest.mark.parametrize("name", ["id", "Track ID", "track_uuid", "instance_token", "object_id"])
def test_the_id_column_by_its_common_names(tmp_path, name):
    rows = [f"{scan},Car,1,0,0,4,2,1,0,{cell}" for scan, cell in enumerate(["7", "7.0", "-1", "a"])]
    (tmp_path / "a.csv").write_text("\n".join([f"frame_id,class,x,y,z,l,w,h,yaw,{name}", *rows]))
    assert read_objects(tmp_path / "a.csv").ids.tolist() == ["7", "7", "", "a"]


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_are_trackevals(seed):
    metrics = pytest.importorskip("trackeval").metrics
    rng = np.random.default_rng(seed)
    walks = rng.uniform(0, 5, (6, 2)) + rng.normal(0, 0.3, (20, 6, 2)).cumsum(axis=0)

    def seen(noise, switches):
        rows = []
        for scan, places in enumerate(walks + rng.normal(0, noise, walks.shape)):
            for number in np.flatnonzero(rng.random(6) < (0.8 if scan else 1)):
                rows.append((scan, (number + scan // 7 * switches) % 6, *places[number]))
        return table(rows)

    truth = seen(0, 0)
    found = seen(0.4, 1)
    ours = track_scores(found, truth, SCANS, within_50_m)

    pairs = [(truth.where(truth.scans == s), found.where(found.scans == s)) for s in SCANS]
    data = {
        "num_timesteps": len(SCANS),
        "num_gt_ids": 6,
        "num_tracker_ids": 6,
        "num_gt_dets": len(truth.scans),
        "num_tracker_dets": len(found.scans),
        "gt_ids": [a.ids.astype(int) for a, _ in pairs],
        "tracker_ids": [b.ids.astype(int) for _, b in pairs],
        "similarity_scores": [np.maximum(1 - cdist(a.boxes, b.boxes) / 2, 0) for a, b in pairs],
    }
    clear = metrics.CLEAR().eval_sequence(data)
    assert (ours.mota, ours.id_switches) == pytest.approx((clear["MOTA"], clear["IDSW"]))
    assert ours.idf1 == pytest.approx(metrics.Identity().eval_sequence(data)["IDF1"])
    assert ours.hota == pytest.approx(metrics.HOTA().eval_sequence(data)["HOTA"].mean())
