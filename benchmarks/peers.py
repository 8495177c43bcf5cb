"""The CPU peers, each as a careful user of it would write it."""

import functools

import numpy as np
import oracles
import shapely
import small_gicp
from scipy.special import expit, logit

from benchmarks.inputs import even_sample
from benchmarks.timing import CORES, times_of
from lidar_detection_py.core import transforms


class Vgicp:
    """small_gicp's VGICP on a prepared map, with our voxel size and our `epsilon`."""

    name = "small_gicp VGICP"

    def __init__(self, map_points, config):
        cloud = small_gicp.PointCloud(map_points)
        small_gicp.estimate_covariances(cloud, num_threads=CORES)
        self._voxels = small_gicp.GaussianVoxelMap(config.resolution)
        self._voxels.insert(cloud)
        self._epsilon = config.epsilon
        self.threads = CORES

    def choose_threads(self, points, guess):
        """Take the fastest number of threads, which for a small scan need not be all."""
        medians = {}
        for threads in {1, min(2, CORES), min(4, CORES), min(8, CORES), CORES}:
            self.threads = threads
            medians[threads] = np.median(times_of(functools.partial(self.align, points, guess)))
        self.threads = min(medians, key=medians.get)

    def align(self, points, guess):
        """Return T_map_scan. The scan's covariances are part of the work: VGICP needs them."""
        cloud = small_gicp.PointCloud(points)
        small_gicp.estimate_covariances(cloud, num_threads=self.threads)
        result = small_gicp.align(
            self._voxels, cloud, guess, num_threads=self.threads, translation_epsilon=self._epsilon
        )
        return result.T_target_source


class VgicpTracker:
    """Thins each scan, predicts at constant velocity, and aligns."""

    def __init__(self, vgicp, T_start):
        self._vgicp = vgicp
        self._T_last = T_start
        self._last_stamp = None
        self._twist = np.zeros(6)

    def update(self, points, stamp, count):
        """Align `count` points of the scan, and return its pose."""
        thinned = small_gicp.voxelgrid_sampling(points, 0.4, num_threads=self._vgicp.threads)
        elapsed = 0 if self._last_stamp is None else stamp - self._last_stamp
        guess = self._T_last @ transforms.exp(self._twist * elapsed)
        T = self._vgicp.align(even_sample(thinned.points(), count), guess)
        if elapsed:
            self._twist = transforms.log(transforms.inverse(self._T_last) @ T) / elapsed
        self._T_last = T
        self._last_stamp = stamp
        return T


def numpy_decode(head, config):
    """Return boxes, scores, labels and velocities, in float32 and only from the cells that pass."""
    planes = {name: tensor.reshape(len(tensor), -1) for name, tensor in head.items()}
    best = planes["heatmap"].max(axis=0)
    cells = np.flatnonzero(best >= np.float32(logit(config.score_threshold)))
    labels = planes["heatmap"][:, cells].argmax(axis=0)
    has_yaw = np.hypot(*planes["rot"][:, cells]) >= np.float32(config.yaw_norm_thresholds)[labels]

    rows, columns = np.float32(np.divmod(cells, head["heatmap"].shape[2]))
    x = (columns + planes["reg"][0, cells]) * config.cell_size[0] + config.point_cloud_range[0]
    y = (rows + planes["reg"][1, cells]) * config.cell_size[1] + config.point_cloud_range[1]
    centres = x + 1j * y

    # Circle NMS takes one pass for each box that is kept.
    waiting = np.argsort(-best[cells], kind="stable")
    waiting = waiting[has_yaw[waiting]]
    kept = []
    while len(waiting):
        kept.append(waiting[0])
        distances = np.abs(centres[waiting] - centres[waiting[0]])
        waiting = waiting[distances >= config.circle_nms_distance]

    cells = cells[kept]
    width, length, height = np.exp(planes["dim"][:, cells])
    yaw = -np.arctan2(*planes["rot"][:, cells]) - np.pi / 2
    z = planes["height"][0, cells]
    boxes = np.column_stack([x[kept], y[kept], z, length, width, height, yaw])
    return boxes, expit(best[cells]), labels[kept], planes["vel"][:, cells].T


def shapely_iou(boxes):
    """Return the IoU of each pair of boxes, clipping only those whose bounds meet."""
    shapes = oracles.footprints(boxes)
    areas = shapely.area(shapes)
    a, b = shapely.STRtree(shapes).query(shapes)
    overlaps = shapely.area(shapely.intersection(shapes[a], shapes[b]))
    iou = np.zeros((len(boxes), len(boxes)), np.float32)
    iou[a, b] = overlaps / (areas[a] + areas[b] - overlaps)
    return iou
