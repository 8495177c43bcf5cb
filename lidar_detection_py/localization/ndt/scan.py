"""A scan as alignment takes it."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.clouds.sieve import SiftedCloud
from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.linalg import Vector, cross


class PreparedScan(NamedTuple):
    """The cropped and thinned points, and how the sensor moved while it took them."""

    cloud: SiftedCloud
    twist: np.ndarray = np.zeros(6)  # the sensor's velocity, in its own frame
    time: float = 0.0  # the instant that all points are deskewed to, in seconds after the stamp
    duration: float = 0.0  # of the sweep; 0 if the points have no times

    def deskewed(self) -> np.ndarray:
        """Return the (N, 3) points on the host, each where it was at the scan's `time`."""
        rows = self.cloud.on_host
        points = np.empty((len(rows), 3))
        _deskew_all(rows, self.twist, float(self.time), points)
        return points

    def moving_at(self, twist: np.ndarray) -> "PreparedScan":
        return PreparedScan(self.cloud, twist, self.time, self.duration)


@jit(short_loops=True)
def deskew(rows: np.ndarray, row: int, twist: np.ndarray, time: float) -> Vector:
    """Return exp(lag twist) point for one row of a sifted cloud, to the third order."""
    point = np.float64(rows[row, 0]), np.float64(rows[row, 1]), np.float64(rows[row, 2])
    lag = rows[row, 3] - time
    spin = twist[3] * lag, twist[4] * lag, twist[5] * lag
    swept = cross(spin, point)
    first = twist[0] * lag + swept[0], twist[1] * lag + swept[1], twist[2] * lag + swept[2]
    second = cross(spin, first)
    third = cross(spin, second)
    return (
        point[0] + first[0] + second[0] / 2 + third[0] / 6,
        point[1] + first[1] + second[1] / 2 + third[1] / 6,
        point[2] + first[2] + second[2] / 2 + third[2] / 6,
    )


@jit(short_loops=True)
def _deskew_all(rows: np.ndarray, twist: np.ndarray, time: float, points: np.ndarray) -> None:
    for row in range(len(rows)):
        points[row, 0], points[row, 1], points[row, 2] = deskew(rows, row, twist, time)
