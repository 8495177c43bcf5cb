"""The tracker with its defaults: on KITTI where that data is, and on simulated objects."""

import dataclasses
import importlib.util
import itertools

import numpy as np
import psutil
import reference_data
from scipy.spatial.distance import cdist
from scipy.special import expit, logit
from scipy.stats import chi2

from benchmarks import timing
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detector
from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.evaluation.tracking import track_scores
from lidar_detection_py.simulation import Drive
from lidar_detection_py.tracking import ObjectTracker

SOAK_FRAMES = 100_000
DRIVE_FRAMES = 400  # a lap
RANGE = 40.0  # metres within which cars count on the drive
CAR = 0


def rows():
    if not (reference_data.SHARED / "data/kitti/tracking.npz").exists():
        yield "KITTI is skipped: there is no reference data"
    elif not importlib.util.find_spec("trackeval"):
        yield "KITTI is skipped: trackeval is not installed"
    else:
        yield from kitti_rows()
    yield crowd(20)
    yield crowd(1000)
    yield from drive_rows(seed=0)
    yield from drive_rows(seed=7)
    yield braking()
    yield soak()


def kitti_rows():
    kitti = reference_data.module("bench/kitti_tracking.py")
    times = []

    class Timed(ObjectTracker):
        def update(self, *frame):
            results = []
            update = super().update
            times.append(timing.milliseconds(lambda: results.append(update(*frame))))
            return results[0]

    class LowScores(ObjectTracker):
        def update(self, boxes, scores, labels, stamp):
            low = expit(logit(np.minimum(scores, 1 - 1e-6)) / 5 - 0.8)
            return super().update(boxes, low, labels, stamp)

    for name, tracker in (("KITTI", Timed), ("KITTI, scores of 0.27 to 0.88", LowScores)):
        for kind, scores in kitti.score(lambda new=tracker: new(kitti.CLASSES)).items():
            yield f"{name}, {kind}: " + ", ".join(f"{key} {n}" for key, n in scores.items())
    yield timing.Row("Tracking a frame of KITTI", np.array(times[1:]))


def traffic(count, rng):
    """Yield the arguments of `update` for cars in 25 lanes. A tenth are missed in each frame."""
    boxes = np.tile([0, 0, 0, 4.5, 1.8, 1.5, 0], (count, 1))
    lanes = np.arange(count) % 25
    boxes[:, 0] = np.arange(count) // 25 * 7
    boxes[:, 1] = lanes * 3.5
    for frame in itertools.count():
        boxes[:, 0] += lanes * 0.05
        seen = boxes[rng.random(count) < 0.9]
        seen[:, :2] += rng.normal(0, 0.1, (len(seen), 2))
        scores = rng.uniform(0.35, 0.9, len(seen))
        yield seen, scores, np.zeros(len(seen), int), frame / 10, np.eye(4)


def crowd(count):
    tracker = ObjectTracker(["CAR"])
    frames = traffic(count, np.random.default_rng(0))
    for frame in itertools.islice(frames, 30):
        tracks = tracker.update(*frame)
    assert 0.97 * count <= len(tracks) <= tracks.ids.max() <= 1.03 * count
    times = [
        timing.milliseconds(lambda frame=frame: tracker.update(*frame))
        for frame in itertools.islice(frames, 200)
    ]
    return timing.Row(f"Tracking {count:,} objects", np.array(times))


def soak():
    """The cars are replaced by others every 50 frames, so that tracks keep starting and ending."""
    tracker = ObjectTracker(["CAR"])
    frames = traffic(20, np.random.default_rng(0))
    megabytes = []
    for index, (boxes, *rest) in enumerate(itertools.islice(frames, SOAK_FRAMES), 1):
        boxes[:, 1] += index // 50 % 2 * 200
        tracks = tracker.update(boxes, *rest)
        if index % (SOAK_FRAMES // 5) == 25:
            megabytes.append(f"{psutil.Process().memory_info().rss / 1e6:.1f}")
            started = tracks.ids.max()
    return f"Over {SOAK_FRAMES:,} frames and {started:,} tracks: {', '.join(megabytes)} MB"


def braking():
    """Thirty cars brake at 7 m/s² from 21 m/s. Their boxes have 0.1 m of noise."""
    tracker = ObjectTracker(["CAR"])
    rng = np.random.default_rng(0)
    boxes = np.array([(0, 50 * lane, 0, 4.5, 1.8, 1.5, 0) for lane in range(30)])
    lags = []
    for stamp in np.arange(60) / 10:
        braked = max(stamp - 3, 0)
        boxes[:, 0] = 21 * stamp - 3.5 * braked**2
        seen = boxes + rng.normal(0, (0.1, 0.1, 0, 0, 0, 0, 0.04), boxes.shape)
        tracks = tracker.update(seen, [0.7] * len(seen), [CAR] * len(seen), stamp, np.eye(4))
        if braked:
            lags.append(tracks.velocities[:, 0].mean() - (21 - 7 * braked))
    return (
        f"Braking at 7 m/s²: the velocity lags by up to {max(lags):.1f} m/s, "
        f"and by {np.mean(lags[10:]):.1f} on average after the first second"
    )


def true_centres(frame):
    return transforms.apply(frame.T_map_base, frame.boxes[:, :3])[:, :2]


def drive_rows(seed):
    drive = Drive(seed)
    detector = Detector.load("starter")
    frames = list(drive.frames(DRIVE_FRAMES))
    detected = [
        detector.detect(frame.points, T_target_sensor=drive.T_base_sensor) for frame in frames
    ]
    yield from lap_rows(f"Simulated lap {seed}, starter model", frames, detected)
    exact = list(map(with_true_boxes, detected, frames))
    yield from lap_rows(f"Simulated lap {seed}, its boxes made exact", frames, exact)


def with_true_boxes(objects, frame):
    """Replace each box by the true one near it. The error that remains is the tracker's own."""
    gaps = cdist(objects.boxes[:, :2], frame.boxes[:, :2])
    is_near = gaps.min(axis=1, keepdims=True) < 2
    boxes = np.where(is_near, frame.boxes[gaps.argmin(axis=1)], objects.boxes)
    return dataclasses.replace(objects, boxes=boxes)


def lap_rows(title, frames, detected):
    tracker = ObjectTracker(detected[0].class_names)
    velocities = np.gradient([true_centres(frame) for frame in frames], 0.1, axis=0)
    samples = []  # the true speed, whether it is steady, the error and its Mahalanobis distance²
    found = []
    labelled = []
    for index, (frame, objects) in enumerate(zip(frames, detected, strict=True)):
        arguments = (objects.boxes, objects.scores, objects.labels, frame.stamp, frame.T_map_base)
        tracks = tracker.update(*arguments)
        boxes = tracks.transformed(transforms.inverse(frame.T_map_base)).boxes
        for i in np.flatnonzero(tracks.labels == CAR):
            found.append((index, tracks.ids[i], boxes[i]))
        gaps = cdist(frame.boxes[:, :2], boxes[:, :2])
        for car in np.flatnonzero(frame.labels == CAR):
            labelled.append((index, car if frame.point_counts[car] >= 5 else "", frame.boxes[car]))
            if np.hypot(*frame.boxes[car, :2]) < RANGE and gaps[car].min(initial=np.inf) < 2:
                i = gaps[car].argmin()
                truth = velocities[index, car]
                change = np.linalg.norm(truth - velocities[max(index - 10, 0), car])
                error = tracks.velocities[i] - truth
                squared_distance = error @ np.linalg.solve(tracks.covariances[i, 2:, 2:], error)
                samples.append(
                    (np.hypot(*truth), change < 0.01, np.hypot(*error), squared_distance)
                )

    speeds, is_steady, errors, squared_distances = np.transpose(samples)
    groups = {
        "parked": speeds < 0.1,
        "moving": speeds > 0.1,
        "moving straight for a second": (speeds > 0.1) & (is_steady > 0),
    }
    for name, chosen in groups.items():
        covered = np.mean(squared_distances[chosen] < chi2.ppf(0.95, 2))
        yield (
            f"{title}, cars {name}: velocity error "
            f"{np.sqrt(np.mean(errors[chosen] ** 2)):.2f} m/s RMS, median "
            f"{np.median(errors[chosen]):.2f}; {covered:.1%} inside the 95% ellipse"
        )
    scans = [str(index) for index in range(DRIVE_FRAMES)]
    scores = track_scores(as_objects(found), as_objects(labelled), scans, is_in_range)
    yield f"The same cars: HOTA {100 * scores.hota:.1f}, {scores.id_switches} id switches"


def is_in_range(objects):
    return np.hypot(*objects.boxes[:, :2].T) < RANGE


def as_objects(rows):
    scans, ids, boxes = zip(*rows, strict=True)
    scans, ids = (np.array(list(map(str, column)), object) for column in (scans, ids))
    return Objects(scans, np.full(len(rows), "CAR"), np.array(boxes), np.ones(len(rows)), ids=ids)
