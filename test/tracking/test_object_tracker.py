import math
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pytest
import reference_data
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection import Detector
from lidar_detection_py.tracking import ObjectTracker, association, measurements, motion, tracker

CLASSES = ("CAR", "TRUCK", "PEDESTRIAN")
FIXED = np.eye(4)


def car(x, y=0.0, yaw=0.0, length=4.5):
    return [x, y, 0.8, length, 1.8, 1.5, yaw]


def step(tracking, boxes, stamp, T=FIXED, score=0.7, label=0, **head):
    count = len(boxes)
    return tracking.update(boxes, np.full(count, score), np.full(count, label), stamp, T, **head)


def seen_from(T_world_frame, boxes):
    boxes = np.array(boxes)
    boxes[:, :3] = transforms.apply(transforms.inverse(T_world_frame), boxes[:, :3])
    boxes[:, 6] -= transforms.yaw_of(T_world_frame)
    return boxes


def noisy(rng, boxes):
    return boxes + rng.normal(0, (0.1, 0.1, 0.05, 0.2, 0.05, 0.05, 0.04), np.shape(boxes))


@pytest.fixture
def tracking():
    return ObjectTracker(CLASSES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("origin", [0, 4e6])
def test_velocities_and_covariances_from_a_turning_vehicle_at_irregular_stamps(
    tracking, rng, origin
):
    velocities = np.array([(0, 0), (12, 0), (0, -6)])
    errors = []
    distances = []
    for stamp in np.cumsum(rng.uniform(0.05, 0.2, 100)):
        T = transforms.from_xyz_rpy(origin + 5 * stamp, origin, yaw=0.3 * stamp)
        truth = np.array([car(20, 5, 1), car(12 * stamp, -5), car(-9, -6 * stamp, -math.pi / 2)])
        truth[:, :2] += origin
        tracks = step(tracking, noisy(rng, seen_from(T, truth)), 1.7e9 + stamp, T)
        if stamp > 1.5:
            assert tracks.ids.tolist() == [1, 2, 3]
            if not errors:
                nearest = cdist(tracks.boxes[:, :2], truth[:, :2]).argmin(axis=1)
            np.testing.assert_allclose(tracks.boxes, truth[nearest], atol=0.4, rtol=0)
            offsets = tracks.boxes[:, :2] - truth[nearest, :2]
            error = np.hstack([offsets, tracks.velocities - velocities[nearest]])
            errors.append(error[nearest.argsort(), 2:])
            distances += list(
                np.einsum("na,nab,nb->n", error, np.linalg.inv(tracks.covariances), error)
            )
    parked, *moving = np.sqrt(np.square(errors).sum(axis=2).mean(axis=0))
    assert parked < 0.1
    assert max(moving) < 0.3
    assert np.mean(np.array(distances) < chi2.ppf(0.95, 4)) > 0.95
    assert (tracks.is_stationary == (nearest == 0)).all()


def test_a_car_that_pulls_out_turns_and_brakes_is_followed(tracking, rng):
    stamps = np.arange(120) / 10
    speeds = np.interp(stamps, (2, 5, 9, 10.5), (0, 9, 9, 0))
    yaws = np.interp(stamps, (5, 8), (0, 1.5))
    velocities = speeds * np.exp(1j * yaws)
    places = np.cumsum(velocities) / 10
    errors = []
    for stamp, place, yaw, velocity in zip(stamps, places, yaws, velocities, strict=True):
        tracks = step(tracking, noisy(rng, [car(place.real, place.imag, yaw)]), stamp)
        if stamp > 0.5:
            assert tracks.ids.tolist() == [1]
            errors.append(abs(tracks.velocities[0] @ (1, 1j) - velocity))
    assert np.median(errors) < 0.4
    assert max(errors) < 2.5
    assert errors[-1] < 0.4


def braking_car(stamp):
    """Return the x and the speed of a car that brakes at 7 m/s², from 3 s until it stands."""
    braked = np.clip(stamp - 3, 0, 3)
    return 21 * (min(stamp, 3) + braked) - 3.5 * braked**2, 21 - 7 * braked


@pytest.mark.parametrize("period", [0.05, 0.1, 0.5])
def test_the_velocity_catches_up_with_hard_braking(tracking, rng, period):
    lags = []
    for stamp in np.arange(0, 9, period):
        x, speed = braking_car(stamp)
        tracks = step(tracking, noisy(rng, [car(x)]), stamp)
        if 4.5 <= stamp < 6:
            lags.append(tracks.velocities[0, 0] - speed)
    assert abs(np.mean(lags)) < 0.5
    assert (tracks.ids.tolist(), tracks.is_stationary.tolist()) == ([1], [True])


def test_a_car_that_is_hidden_while_it_brakes_is_not_predicted_to_reverse(tracking):
    for stamp in np.arange(76) / 10:
        x, _ = braking_car(stamp)
        tracks = step(tracking, [] if 5.75 < stamp < 7.45 else [car(x)], stamp)
    assert tracks.ids.tolist() == [1]
    np.testing.assert_allclose(tracks.velocities, [(0, 0)], atol=0.5)


def test_a_car_that_pulls_out_keeps_accelerating_when_its_heading_turns_round(tracking):
    for stamp in np.arange(60) / 10:
        driven = max(stamp - 2, 0)
        tracks = step(tracking, [car(1.25 * driven**2, yaw=math.pi)], stamp)
        if driven > 1.5:
            assert tracks.velocities[0, 0] == pytest.approx(2.5 * driven, abs=0.4)
    assert math.cos(tracks.boxes[0, 6]) == pytest.approx(1)


def test_without_a_pose_velocities_are_relative_even_on_a_motorway(tracking):
    for frame in range(15):
        tracks = step(tracking, [car(70 - 5.5 * frame, 4, math.pi)], frame / 10, None)
    assert tracks.ids.tolist() == [1]
    np.testing.assert_allclose(tracks.velocities, [(-55, 0)], atol=0.3)


@pytest.mark.parametrize("T", [FIXED, None])
def test_class_size_and_heading_stay_steady(tracking, rng, T):
    for frame in range(60):
        is_odd = frame % 4 == 3
        box = car(0.5 * frame, yaw=math.pi * (frame % 3 == 0), length=rng.uniform(4, 5))
        tracks = step(tracking, [box], frame / 10, T, label=int(is_odd))
        if frame >= 5:
            assert (tracks.ids.tolist(), tracks.labels.tolist()) == ([1], [0])
            assert tracks.boxes[0, 3] == pytest.approx(4.5, abs=0.25)
            assert tracks.boxes[0, 6] == pytest.approx(0, abs=0.1)


def test_a_length_that_grows_at_the_far_end_is_not_taken_for_motion(tracking):
    for frame in range(40):
        length = np.interp(frame, (20, 25), (3.5, 5))
        rear = 20 + 0.8 * frame
        tracks = step(tracking, [car(rear + length / 2, length=length)], frame / 10)
        if frame > 10:
            assert tracks.velocities[0, 0] == pytest.approx(8, abs=0.2)


def test_one_stray_box_barely_changes_the_velocity(tracking):
    for frame in range(30):
        tracks = step(tracking, [car(0.8 * frame + (frame == 20))], frame / 10)
        if frame > 10:
            assert tracks.velocities[0, 0] == pytest.approx(8, abs=0.4)


def test_a_vehicle_that_is_always_detected_backwards_points_where_it_drives(tracking):
    for frame in range(10):
        tracks = step(tracking, [car(frame, yaw=math.pi)], frame / 10)
        assert np.cos(tracks.boxes[:, 6]) == pytest.approx([1] * len(tracks))
    assert len(tracks) == 1


@pytest.mark.parametrize(("hidden", "last_id"), [(2, 1), (15, 1), (25, 2)])
def test_a_hidden_object_is_predicted_and_then_only_remembered(tracking, hidden, last_id):
    for frame in range(30 + hidden):
        is_hidden = 20 <= frame < 20 + hidden
        tracks = step(tracking, [] if is_hidden else [car(frame, 5)], frame / 10)
        if is_hidden and frame < 23:
            assert tracks.boxes[:, 0] == pytest.approx([frame], abs=0.1)
            assert tracks.unseen == pytest.approx([(frame - 19) / 10])
        elif is_hidden:
            assert not tracks
    assert tracks.ids.tolist() == [last_id]


@pytest.mark.parametrize("T", [FIXED, None])
@pytest.mark.parametrize("period", [0.02, 0.5, 1, 1.9])
def test_other_frame_rates(tracking, rng, period, T):
    for stamp in np.arange(40) * period:
        tracks = step(tracking, noisy(rng, [car(10, 20), car(15 * stamp)]), stamp, T)
    assert tracks.ids.tolist() == [1, 2]
    assert sorted(tracks.velocities[:, 0]) == pytest.approx([0, 15], abs=0.7)


def test_pedestrians_who_cross_keep_their_ids(tracking, rng):
    for frame in range(60):
        x = 0.14 * (frame - 30)
        boxes = np.array([[x, 0.3, 1, 0.7, 0.7, 1.7, 0], [-x, -0.3, 1, 0.7, 0.7, 1.7, 0]])
        boxes[:, :2] += rng.normal(0, 0.05, (2, 2))
        boxes[:, 6] = rng.uniform(-3, 3, 2)
        order = rng.permutation(2) if frame else [0, 1]
        tracks = step(tracking, boxes[order], frame / 10, label=2)
    assert tracks.ids.tolist() == [1, 2]
    np.testing.assert_allclose(tracks.velocities, [(1.4, 0), (-1.4, 0)], atol=0.25)


@pytest.mark.parametrize(
    ("real", "clutter"), [((0.36, 0.5), (0.35, 0.45)), ((0.15, 0.3), (0.1, 0.15))]
)
def test_low_scores_that_flicker_are_tracked_and_strays_are_not(tracking, rng, real, clutter):
    truth = np.array([car(8), car(8, 10), car(8, 20)])
    reported = []
    for frame in range(100):
        is_seen = rng.random(3) < (1, 0.7, 0.7)
        strays = [car(*rng.uniform(30, 130, 2)) for _ in range(2)]
        scores = np.array([0.9, *rng.uniform(*real, 2)])[is_seen]
        boxes = np.vstack([noisy(rng, truth[is_seen]), strays])
        scores = np.append(scores, rng.uniform(*clutter, 2))
        tracks = tracking.update(boxes, scores, [0] * len(boxes), frame / 10, FIXED)
        reported += tracks.ids.tolist()
    assert set(reported) == {1, 2, 3}
    assert len(reported) > 260


@pytest.mark.parametrize("levels", [(0.99999, 0.5, 0.1), (0.85, 0.4, 0.3)])
def test_what_keeps_being_detected_is_reported_whatever_its_score(tracking, levels):
    for frame in range(50):
        boxes = [car(30), car(100 + 50 * (frame // 3))]  # the second is clutter of three frames
        if frame >= 30:
            boxes.append(car(5, 5))
        scores = levels[: len(boxes)]
        tracks = tracking.update(boxes, scores, [0] * len(boxes), frame / 10)
        is_reported = (tracks.boxes[:, 1] > 4).any()
        assert not is_reported or frame > 40
    assert is_reported


@pytest.mark.parametrize(
    ("classes", "labels", "label"), [((), None, -1), (CLASSES, [-1], -1), (["UNKNOWN"], [0], 0)]
)
def test_a_cluster_that_has_no_class_and_whose_box_turns(classes, labels, label):
    tracking = ObjectTracker(classes)
    for frame in range(30):
        shape = (2, 1, 1, 0) if frame % 2 == 0 else (1, 2, 1, math.pi / 2)
        tracks = tracking.update([(5, 0.2 * frame, 0, *shape)], [1], labels, frame / 10, FIXED)
    assert (tracks.ids.tolist(), tracks.labels.tolist()) == ([1], [label])
    np.testing.assert_allclose(tracks.boxes[0, 3:], (2, 1, 1, 0), atol=1e-6)
    np.testing.assert_allclose(tracks.velocities, [(0, 2)], atol=0.1)


def test_a_cluster_continues_a_track_and_leaves_its_class(tracking):
    for frame, label in enumerate([-1] * 5 + [1] + [-1] * 10):
        tracks = step(tracking, [car(5)], frame / 10, label=label)
    assert (tracks.ids.tolist(), tracks.labels.tolist()) == ([1], [1])


def test_class_names_may_come_from_an_iterator():
    assert ObjectTracker(map(str.upper, ["car", "bus"])).class_names == ("CAR", "BUS")


def test_kinds_of_classes_go_by_name():
    wheeled = ["CAR", "Cyclist", "motorbike", "construction_vehicle", "vehicle.bus.rigid"]
    kinds = measurements.kinds_of([*wheeled, "PEDESTRIAN", "cart", "traffic_cone", "Unknown"])
    assert kinds.tolist() == [1] * 5 + [2] * 3 + [0, 0]


def test_the_heads_velocity_is_used_from_the_first_frames(tracking):
    T = transforms.from_xyz_rpy(yaw=math.pi / 2)
    for frame in range(3):  # at 2 Hz, each car comes to where the other was
        boxes = seen_from(T, [car(7 * frame), car(7 * frame + 7)])
        tracks = step(tracking, boxes, frame / 2, T, velocities=[(0, -14), (0, -14)])
    assert tracks.ids.tolist() == [1, 2]
    np.testing.assert_allclose(tracks.velocities, [(14, 0), (14, 0)], atol=0.05)


@pytest.mark.parametrize("velocity", [(0, 0), (0.01, 0), (np.nan, np.inf), (8, 0)])
def test_a_heads_velocity_that_the_boxes_contradict_is_ignored(tracking, velocity):
    for frame in range(15):
        tracks = step(tracking, [car(50 - frame)], frame / 10, None, velocities=[velocity])
    assert tracks.ids.tolist() == [1]
    np.testing.assert_allclose(tracks.velocities, [(-10, 0)], atol=0.2)


def test_the_heads_variances_weigh_its_boxes():
    shifts = []
    for variance in (0.001, 4):
        tracking = ObjectTracker(CLASSES)
        for frame in range(10):
            step(tracking, [car(5)], frame / 10, variances=np.full((1, 9), 0.01))
        tracks = step(tracking, [car(5.2)], 1, variances=np.full((1, 9), variance))
        shifts.append(tracks.boxes[0, 0] - 5)
    assert shifts[0] > 0.16
    assert shifts[1] < 0.02


def test_late_and_repeated_frames_keep_tracks_and_a_rewind_starts_again(tracking):
    for stamp in (*np.arange(10) / 10, 1.1, 1.0, 1.2, 1.2):
        tracks = step(tracking, [car(10 * stamp)], 100 + stamp)
        if stamp > 0.5:
            assert tracks.ids.tolist() == [1]
            assert tracks.boxes[0, 0] == pytest.approx(10 * stamp, abs=0.05)
            assert np.linalg.eigvalsh(tracks.covariances).min() > 0
    for start, expected in ((0, [2]), (500, [3])):
        for frame in range(5):
            tracks = step(tracking, [car(12)], start + frame / 10)
        assert tracks.ids.tolist() == expected


@pytest.mark.parametrize("jump", [(1, 0, 0), (30, -200, 2), (0, 0, 0.3)])
def test_a_relocalization_throws_no_track(tracking, jump):
    for frame in range(25):
        T_map_old = transforms.from_xyz_rpy(*jump[:2], yaw=jump[2]) if frame >= 15 else FIXED
        T_old_base = transforms.from_xyz_rpy(0.8 * frame)
        boxes = seen_from(T_old_base, [car(30, 4), car(10 + frame, -4)])
        tracks = step(tracking, boxes, frame / 10, T_map_old @ T_old_base)
        if frame > 8:
            assert tracks.ids.tolist() == [1, 2]
            velocities = tracks.transformed(transforms.inverse(T_map_old)).velocities
            np.testing.assert_allclose(velocities, [(0, 0), (10, 0)], atol=0.15)


def test_a_sensor_that_really_jumps_moves_no_track(tracking, rng):
    for frame in range(20):
        T = transforms.from_xyz_rpy(*rng.uniform(-5, 5, 2), yaw=rng.uniform(-3, 3))
        tracks = step(tracking, seen_from(T, [car(30, 4)]), frame / 10, T)
    assert tracks.ids.tolist() == [1]
    np.testing.assert_allclose(tracks.boxes, [car(30, 4)], atol=1e-3)


def test_tracks_survive_when_the_pose_comes_and_goes(tracking):
    for frame in range(60):
        T = transforms.from_xyz_rpy(100 + frame, 50)
        is_fixed = 20 <= frame < 40
        tracks = step(tracking, seen_from(T, [car(170, 54)]), frame / 10, T if is_fixed else None)
        assert tracks.ids.tolist() == [1] or frame < 2
        if frame % 20 > 4:
            expected = (0, 0) if is_fixed else (-10, 0)
            np.testing.assert_allclose(tracks.velocities, [expected], atol=0.3)


def test_the_assignment_is_optimal(rng):
    for _ in range(100):
        table = rng.integers(1, 1000, (7, 6)) / 100 * (rng.random((7, 6)) < 0.4)
        candidates = np.argsort(-table, axis=1)
        gains = np.take_along_axis(table, candidates, axis=1)
        candidates[gains == 0] = association.NONE
        matches = association.best_assignment(candidates, gains, 6)
        rows = np.flatnonzero(matches != association.NONE)
        assert len(set(matches[rows])) == len(rows)
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        assert table[rows, matches[rows]].sum() == pytest.approx(best)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": [[1, 2, 3]]}, r"boxes must have shape \(1, 7\)"),
        ({"boxes": None}, "boxes must have shape"),
        ({"boxes": [car(np.nan)]}, "finite"),
        ({"boxes": [car(1, length=-1)]}, "negative"),
        ({"boxes": np.broadcast_to(1, (10**8, 7))}, "the limit is"),
        ({"scores": [7.5]}, "sigmoid"),
        ({"scores": [0.5, 0.5]}, "scores must have shape"),
        ({"labels": [3]}, "3 classes"),
        ({"labels": [0.5]}, "indices"),
        ({"labels": ["CAR"]}, "numbers"),
        ({"stamp": np.nan}, "stamp"),
        ({"stamp": 1_700_000_000_000_000_000}, "in seconds"),
        ({"stamp": 1.7e12}, "in seconds"),
        ({"stamp": None}, "stamp"),
        ({"T_world_frame": np.ones((4, 4))}, "T_world_frame"),
        ({"velocities": [1, 2]}, "velocities"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(tracking, change, cause):
    for frame in range(5):
        step(tracking, [car(5)], frame / 10)
    arguments = {"boxes": [car(5)], "scores": [0.7], "labels": [0], "stamp": 9.0}
    with pytest.raises(InputError, match=cause):
        tracking.update(**arguments | change)
    assert step(tracking, [car(5)], 0.5).ids.tolist() == [1]


def test_wild_input_gives_sound_tracks_and_compiles_nothing_new(tracking, rng):
    step(tracking, [], 0)
    modules = (association, measurements, motion, tracker)
    functions = [f for m in modules for f in vars(m).values() if numba.extending.is_jitted(f)]
    versions = [len(function.signatures) for function in functions]
    stamp = 0.0
    for _ in range(500):
        count = rng.integers(12)
        boxes = np.abs(rng.normal(size=(count, 7)) * rng.choice([0, 1, 3, 1e6])).astype("f4")
        stamp += rng.choice([0.1, 0.1, 0.1, 0, 1e-9, -0.4, 1.9])
        T = [None, FIXED, transforms.from_xyz_rpy(*rng.normal(size=6))][rng.integers(3)]
        head = rng.normal(size=(count, 11)) * rng.choice([0, 1, 1e8, np.nan])
        scores = rng.choice([0, 0.4, 1], count)
        labels = rng.integers(-1, 3, count)
        tracks = tracking.update(boxes, scores, labels, stamp, T, head[:, :2], head[:, 2:])
        assert len(set(tracks.ids)) == len(tracks)
        assert np.isfinite(np.hstack([tracks.boxes, tracks.velocities])).all()
        assert (np.linalg.eigvalsh(tracks.covariances) > 0).all()
    assert [len(function.signatures) for function in functions] == versions


@pytest.mark.parametrize("period", [0.1, 0])
def test_memory_stays_flat_while_objects_come_and_go(tracking, period):
    def play(frames):
        for frame in frames:
            step(tracking, [car(frame // 10 * 50, y) for y in (0, 9)], frame * period)
        return tracemalloc.get_traced_memory()[0]

    play(range(300))
    tracemalloc.start()
    before = play(range(300, 600))
    after = play(range(600, 1000))
    tracemalloc.stop()
    assert after - before < 20_000


def test_the_starter_models_cars_on_a_straight_of_the_simulated_drive(town):
    pytest.importorskip("onnxruntime")
    detector = Detector.load("starter", "cpu")
    tracking = ObjectTracker(detector.decoder.class_names)
    errors = {0: [], 7: [], 8: []}  # by the true speed
    for frame in town.frames(35):
        found = detector.detect(frame.points, frame.stamp, None, town.T_base_sensor)
        tracks = tracking.update(
            found.boxes, found.scores, found.labels, frame.stamp, frame.T_map_base, found.velocities
        )
        x, y = tracks.boxes[:, :2].T
        is_scored = (tracks.labels == 0) & (x > 0) & (x < 55) & (frame.stamp > 1)
        for lane, velocity in ((-3, 0), (3.5, -7), (0, 8)):
            in_lane = tracks.velocities[is_scored & (abs(y - lane) < 1)]
            errors[abs(velocity)] += list(np.linalg.norm(in_lane - (velocity, 0), axis=1))
    assert min(map(len, errors.values())) > 15
    assert np.sqrt(np.mean(np.square(errors[0]))) < 0.2
    assert np.sqrt(np.mean(np.square(errors[7] + errors[8]))) < 0.3


def test_the_manuals_example(capsys):
    page = (Path(__file__).parents[2] / "docs/tracking.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert f"# {capsys.readouterr().out}" in page


def test_kittis_hota(shared):
    pytest.importorskip("trackeval")
    kitti = reference_data.module("bench/kitti_tracking.py")
    with np.load(kitti.DATA) as data:
        two_sequences = {key: data[key] for key in data if key[:4] in ("0003", "0017")}
    scores = kitti.score(lambda: ObjectTracker(kitti.CLASSES), two_sequences)
    assert scores["car"]["HOTA"] > 72
    assert scores["pedestrian"]["HOTA"] > 45
