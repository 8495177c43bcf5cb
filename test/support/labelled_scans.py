"""Scans with labelled road users, as they are or from another mounting, and scores on them."""

import csv
from typing import NamedTuple

import numpy as np
import reference_data

from lidar_detection_py.core import transforms
from lidar_detection_py.evaluation import metrics
from lidar_detection_py.evaluation.objects import Objects
from lidar_detection_py.simulation import Drive

RANGE = 40  # metres, within which objects are scored
CLASSES = ("CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN")
_OUR_NAMES = {"VAN": "CAR", "CYCLIST": "BICYCLE", "MOTORCYCLE": "BICYCLE"}


class Scan(NamedTuple):
    points: np.ndarray
    classes: list
    boxes: np.ndarray


def from_folder(folder):
    """Return the scans in scans/, with the labels in boxes.csv."""
    labels = reference_data.labelled_boxes(folder / "boxes.csv")
    nothing = [], np.empty((0, 7))
    files = sorted((folder / "scans").iterdir())
    return [Scan(reference_data.read_bin(file), *labels.get(file.stem, nothing)) for file in files]


def argoverse():
    rows = list(csv.reader((reference_data.SHARED / "data/argoverse/boxes.csv").open()))
    scans = []
    for name, points in reference_data.module("data/unpack.py").argoverse().items():
        own = [row for row in rows if row[0] == name]
        boxes = np.array([row[2:9] for row in own], float)
        scans.append(Scan(points, [row[1] for row in own], boxes))
    return scans


def simulated(lidar, T_base_sensor, count):
    """Return scans from round a simulated town, in the lidar's frame."""
    drive = Drive(11, lidar, traffic=2, T_base_sensor=T_base_sensor)
    scans = []
    for frame in drive.frames(count, rate=0.5):
        is_seen = frame.point_counts >= 5
        classes = [CLASSES[label] for label in frame.labels[is_seen]]
        boxes = _moved_boxes(frame.boxes[is_seen], transforms.inverse(T_base_sensor))
        scans.append(Scan(frame.points, classes, boxes))
    return scans


def moved(scan, T):
    """Return a scan in another frame."""
    points = transforms.apply(T, scan.points).astype(np.float32)
    return Scan(points, scan.classes, _moved_boxes(scan.boxes, T))


def turned(scans, count):
    """Yield the scans so many times: turned about z, shifted within a cell, every other mirrored.

    The AP of a few objects depends on how they fall on the grid. Its mean over these does not.
    """
    rng = np.random.default_rng(0)
    for i in range(count):
        x, y = rng.uniform(-0.32, 0.32, 2)
        T = transforms.from_xyz_rpy(x, y, yaw=2 * np.pi * (i + rng.random()) / count)
        yield [moved(_mirrored(scan) if i % 2 else scan, T) for scan in scans]


def with_16_beams(scan):
    """Return every fourth of 64 equal bands of elevation in a scan of KITTI's lidar."""
    x, y, z = scan.points.T
    elevations = np.degrees(np.arctan2(z, np.hypot(x, y)))
    bands = np.floor((elevations + 24.8) / 26.8 * 64)
    return scan._replace(points=scan.points[bands % 4 == 0])


class Scores:
    """A detector's results on some scans. Centres match when they are under 1 m apart."""

    def __init__(self, detector, scans):
        found = [detector.detect(scan.points) for scan in scans]
        names = np.array(detector.decoder.class_names)
        self.found = _objects([(names[each.labels], each.boxes, each.scores) for each in found])
        self.labelled = _objects([(s.classes, s.boxes, np.ones(len(s.boxes))) for s in scans])

    def of(self, name):
        """Return the `BoxScores` of a class."""
        return metrics.box_scores(*self._only(name), max_range=RANGE)

    def facing_right(self):
        """Return the share of the cars found whose heading is within 90 degrees of the label's."""
        found, labelled = self._only("CAR")
        turns = []
        for scan, box in zip(labelled.scans, labelled.boxes, strict=True):
            boxes = found.boxes[found.scans == scan]
            near = boxes[np.hypot(*(boxes[:, :2] - box[:2]).T) < 1]
            if len(near) and np.hypot(*box[:2]) <= RANGE:
                turns.append(near[0, 6] - box[6])
        return np.mean(np.cos(turns) > 0)

    def _only(self, name):
        return [each.where(each.classes == name) for each in (self.found, self.labelled)]


def _objects(by_scan):
    """Join each scan's class names, boxes and scores."""
    classes, boxes, scores = zip(*by_scan, strict=True)
    scans = np.repeat(np.arange(len(boxes)), [len(own) for own in boxes])
    names = [_OUR_NAMES.get(name.upper(), name.upper()) for own in classes for name in own]
    return Objects(scans, np.array(names), np.concatenate(boxes), np.concatenate(scores))


def _mirrored(scan):
    return Scan(scan.points * (1, -1, 1), scan.classes, scan.boxes * (1, -1, 1, 1, 1, 1, -1))


def _moved_boxes(boxes, T):
    yaws = boxes[:, 6] + transforms.yaw_of(T)
    return np.column_stack([transforms.apply(T, boxes[:, :3]), boxes[:, 3:6], yaws])
