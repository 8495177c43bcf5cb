"""A scan as alignment takes it."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.clouds.sieve import SiftedCloud


class PreparedScan(NamedTuple):
    """The cropped and thinned points, and how the sensor moved while it took them."""

    cloud: SiftedCloud
    twist: np.ndarray = np.zeros(6)  # the sensor's velocity, in its own frame
    time: float = 0.0  # the instant that all points are deskewed to, in seconds after the stamp
    duration: float = 0.0  # of the sweep; 0 if the points have no times

    def moving_at(self, twist: np.ndarray) -> "PreparedScan":
        return PreparedScan(self.cloud, twist, self.time, self.duration)
