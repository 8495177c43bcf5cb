"""Obstacles without a model: how many labelled objects get a box, and how fast."""

import functools
import importlib.util
import itertools

import numpy as np
import reference_data
import terrain
from scipy import ndimage

from benchmarks import timing
from benchmarks.inputs import dataset
from benchmarks.tracking import true_centres
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detector, ObstacleDetector
from lidar_detection_py.simulation import Drive
from lidar_detection_py.tracking import ObjectTracker

PEER = "Patchwork++ with grid clustering"
ARGOVERSE_SENSOR = np.array([1.35, 0, 1.64])  # in the scans' frame
ARGOVERSE_GROUND = -0.35
KITTI_HEIGHT = 1.73
DRIVE_FRAMES = 100


class Peer:
    """Patchwork++, then connected cells of a grid, and a box along each cluster's main axis."""

    CELL = 0.2
    REACH = 80
    TALLEST = 3.0

    def __init__(self, height, sensor=(0, 0, 0)):
        import pypatchworkpp

        parameters = pypatchworkpp.Parameters()
        parameters.sensor_height = height
        parameters.enable_RNR = False  # it needs the intensity
        self._patchwork = pypatchworkpp.patchworkpp(parameters)
        self._sensor = np.float32(sensor)
        self._top = self.TALLEST - height

    def remove_ground(self, points):
        self._patchwork.estimateGround(points[:, :3] - self._sensor)
        return self._patchwork.getNonground()

    def __call__(self, points):
        rest = self.remove_ground(points)
        rest = rest[(rest[:, 2] < self._top) & (np.hypot(rest[:, 0], rest[:, 1]) < self.REACH)]
        cells = tuple(((rest[:, :2] + self.REACH) / self.CELL).astype(int).T)
        grid = np.zeros((int(2 * self.REACH / self.CELL) + 1,) * 2, bool)
        grid[cells] = True
        labels = ndimage.label(grid, np.ones((3, 3)))[0][cells] - 1
        order = labels.argsort()
        labels = labels[order]
        x, y, z = (rest[order] + self._sensor).T
        counts = np.bincount(labels)
        starts = np.cumsum(counts) - counts

        places = x + 1j * y
        offsets = places - (np.add.reduceat(places, starts) / counts)[labels]
        yaws = np.angle(np.add.reduceat(offsets**2, starts)) / 2
        turned = places * np.exp(-1j * yaws)[labels]
        local = np.column_stack([turned.real, turned.imag, z])
        low = np.minimum.reduceat(local, starts)
        high = np.maximum.reduceat(local, starts)
        middle = (low + high) / 2
        centres = (middle[:, 0] + 1j * middle[:, 1]) * np.exp(1j * yaws)
        boxes = np.column_stack([centres.real, centres.imag, middle[:, 2], high - low, yaws])
        return boxes[counts >= 3]


def has(module):
    return importlib.util.find_spec(module) is not None


def rows():
    devices = ["cpu"] if gpu_problem() else ["cpu", "cuda"]
    detectors = {device: ObstacleDetector(device=device) for device in devices}
    if dataset.is_real:
        coverage = reference_data.module("bench/obstacle_coverage.py")
        yield from coverage_rows(coverage, detectors)
        points = next(coverage.argoverse())[0]
        yield from timed_rows("Argoverse", points, detectors, argoverse_peer)
    else:
        yield "Coverage is skipped: there is no reference data"
    points = dataset.full_scans[0][0]
    yield from timed_rows("A full scan", points, detectors, lambda: Peer(KITTI_HEIGHT))
    yield from bare_ground_rows(detectors["cpu"])
    yield false_velocities(detectors["cpu"])
    yield from true_velocities(detectors["cpu"])


def bare_ground_rows(detector):
    patterns = [
        terrain.spinning(16, -15, 15, 1800),
        terrain.spinning(32, -30, 10, 1200),
        terrain.spinning(64, -25, 2, 1000),
        terrain.spinning(128, -22, 22, 512),
        terrain.solid_state(30_000),
    ]
    mountings = [
        transforms.from_xyz_rpy(z=1.8),
        transforms.from_xyz_rpy(z=0.5, yaw=0.5),
        transforms.from_xyz_rpy(z=6, pitch=0.17, yaw=0.3),
        transforms.from_xyz_rpy(z=2, roll=0.1, pitch=0.1, yaw=-0.7),
    ]
    for name, heights in terrain.TERRAINS.items():
        sensors = itertools.product(patterns, mountings)
        counts = [len(detector.detect(terrain.scan(heights, *sensor))) for sensor in sensors]
        spoilt = np.count_nonzero(counts)
        yield f"Bare ground, {name}: {sum(counts)} obstacles, in {spoilt} of {len(counts)} scans"


def tracked(detector, drive):
    """Yield each frame of a short drive, with its obstacles' tracks in the map's frame."""
    tracker = ObjectTracker(detector.class_names)
    for frame in drive.frames(DRIVE_FRAMES):
        found = detector.detect(frame.points, T_target_sensor=drive.T_base_sensor)
        yield (
            frame,
            tracker.update(found.boxes, found.scores, found.labels, frame.stamp, frame.T_map_base),
        )


def false_velocities(detector):
    velocities = np.vstack([tracks.velocities for _, tracks in tracked(detector, Drive(traffic=0))])
    share = np.mean(np.hypot(*velocities.T) > 1)
    return f"In a town where nothing moves, {share:.1%} of tracks exceed 1 m/s"


def true_velocities(detector):
    """Score the nearest track to each road user that has been in view within 30 m for a second."""
    frames, all_tracks = zip(*tracked(detector, Drive(seed=7)), strict=True)
    centres = np.array([true_centres(frame) for frame in frames])
    truths = np.gradient(centres, 0.1, axis=0)
    errors = {"People": [], "Vehicles": []}
    frames_in_view = 0
    for frame, tracks, places, velocities in zip(frames, all_tracks, centres, truths, strict=True):
        is_in_view = (frame.point_counts >= 10) & (np.hypot(*frame.boxes[:, :2].T) < 30)
        frames_in_view = (frames_in_view + 1) * is_in_view
        seen = tracks.unseen == 0
        for user in np.flatnonzero((frames_in_view >= 10) & (np.hypot(*velocities.T) > 0.5)):
            nearest = np.hypot(*(tracks.boxes[seen, :2] - places[user]).T).argmin()
            error = np.hypot(*(tracks.velocities[seen][nearest] - velocities[user]))
            kind = "People" if frame.boxes[user, 3] < 1.3 else "Vehicles"
            errors[kind].append((error, max(0.5, 0.2 * np.hypot(*velocities[user]))))
    for kind, samples in errors.items():
        error, tolerance = np.transpose(samples)
        yield (
            f"{kind} that move, as obstacles: median velocity error {np.median(error):.2f} m/s; "
            f"{np.mean(error < tolerance):.0%} are within 0.5 m/s or a fifth"
        )


def argoverse_peer():
    return Peer(ARGOVERSE_SENSOR[2] - ARGOVERSE_GROUND, ARGOVERSE_SENSOR)


def coverage_rows(coverage, detectors):
    def row(name, find_boxes, frames=None):
        objects, covered, separate = coverage.score(find_boxes, frames)
        return f"{name:<50}{covered} covered and {separate} separate, of {objects}"

    if has("onnxruntime"):
        starter = Detector.load("starter")
        T_ground_cloud = transforms.from_xyz_rpy(z=-ARGOVERSE_GROUND)
        lowering = np.array([0, 0, ARGOVERSE_GROUND, 0, 0, 0, 0])
        yield row(
            "The starter model",
            lambda points: starter.detect(points, T_target_sensor=T_ground_cloud).boxes + lowering,
        )
    if has("pypatchworkpp"):
        yield row(PEER, argoverse_peer())
    for device, detector in detectors.items():
        yield row(f"ObstacleDetector, {device}", functools.partial(seen_from, np.eye(4), detector))

    detector = detectors["cpu"]
    level = functools.partial(seen_from, np.eye(4), detector)
    T_pole = transforms.from_xyz_rpy(z=6, roll=0.1, pitch=0.3)
    yield row("The same, raised 6 m and tilted 18°", functools.partial(seen_from, T_pole, detector))
    boxes = reference_data.labelled_boxes(dataset.objects / "boxes.csv")
    kitti = [
        (reference_data.read_bin(dataset.objects / f"scans/{name}.bin"), labelled)
        for name, (_, labelled) in boxes.items()
    ]
    yield row("KITTI", level, kitti)
    thinned = [(sixteen_beams(points), labelled) for points, labelled in kitti]
    yield row("KITTI, thinned to beams 2° apart", level, thinned)
    if has("pypatchworkpp"):
        yield row("The peer on KITTI", Peer(KITTI_HEIGHT), kitti)
        yield row("The peer on KITTI, thinned", Peer(KITTI_HEIGHT), thinned)


def seen_from(T_cloud_sensor, detector, points):
    """Return the boxes for a moved sensor, with no hint of which way is up."""
    moved = transforms.apply(transforms.inverse(T_cloud_sensor), points).astype(np.float32)
    return detector.detect(moved, T_target_sensor=T_cloud_sensor, T_base_sensor=np.eye(4)).boxes


def sixteen_beams(points):
    """Keep the points within 0.2° of the odd elevations from -15° up."""
    elevations = np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
    return points[(np.abs(elevations % 2 - 1) < 0.2) & (elevations > -16)]


def timed_rows(name, points, detectors, make_peer):
    for device, detector in detectors.items():
        peers = {}
        if device == "cpu" and has("pypatchworkpp"):
            peer = make_peer()
            peers[PEER] = functools.partial(peer, points)
            peers["Patchwork++ alone"] = functools.partial(peer.remove_ground, points)
        title = f"{name}, {len(points):,} points from the host, {device}"
        yield timing.compared(title, functools.partial(detector.detect, points), peers)
