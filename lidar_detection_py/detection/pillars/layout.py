"""What both backends of the pillars share. Mirrors pillars.cu."""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.device import Array

SLOTS = 32  # points in a pillar
# A full pillar keeps the points whose index times this is lowest, modulo 2 ** 32: an even sample
# that is the same on every run.
SHUFFLE = 2654435761


class Sweep(NamedTuple):
    points: Array  # float32 x, y, z, intensity
    T_target_sensor: np.ndarray
    lag: float
