"""The simulated drive, played through both nodes with the starter model."""

import atexit
import tempfile

import numpy as np

from lidar_detection_py.ros import launching
from lidar_detection_py.simulation import Drive


def nodes(arguments):
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    np.save(f"{folder.name}/town.npy", Drive().map)
    return [
        launching.detector(arguments, model="starter", target_frame="base_link"),
        launching.localizer(arguments, map=f"{folder.name}/town.npy"),
        launching.player(arguments, listeners=2),
    ]


def generate_launch_description():
    return launching.describe(
        nodes,
        rate=("1.0", "The speed of playing."),
        loop=("true", "Start again at the end."),
        use_sim_time=("true", "Take the time from /clock."),
    )
