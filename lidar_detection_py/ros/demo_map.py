"""The executable that writes the simulated town's map, so that launch need not import NumPy."""

import sys

import numpy as np

from lidar_detection_py.simulation import Drive


def main() -> None:
    np.save(sys.argv[1], Drive().map)
