"""After `warm_up`, no scan waits for the compiler or for its cache."""

import subprocess
import sys

import numpy as np

SCRIPT = """
import sys
import numpy as np
from numba.core import event
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, LocalizerConfig

device, file = sys.argv[1:]
room = np.load(file)
corridor = np.vstack([room[np.abs(room[:, 1]) == 4] + (x, 0, 0) for x in (-10, 0, 10)])
Localizer(room, device=device).warm_up()

with event.install_recorder("numba:compiler_lock") as recorder:
    for world, accumulate in [(room, 1), (room.astype("f4"), 2), (corridor, 1)]:
        localizer = Localizer(world, LocalizerConfig(accumulate_scans=accumulate), device)
        for i in range(16):
            T = transforms.from_xyz_rpy(0.1 * i, yaw=0.03 * i)
            points = transforms.apply(transforms.inverse(T), room[i::5])
            points = points.astype("f4" if i % 2 else "f8")
            times = np.linspace(0, 0.01, len(points)) if i % 3 == 0 else None
            if i == 2:
                localizer.set_pose(T)
            if i == 10:
                localizer.set_map(world + 50)
            stamp = i / 10 + 2 * (i > 13)
            estimate = localizer.update(points, stamp, None, T if i > 5 else None, times)
            localizer.aligned_points()
            print(estimate.ok, estimate.on_map)
print(len(recorder.buffer))
"""


def test_nothing_compiles_after_warming_up(device, room, tmp_path):
    np.save(tmp_path / "room.npy", room)
    command = [sys.executable, "-c", SCRIPT, device, tmp_path / "room.npy"]
    *states, compilations = subprocess.check_output(command, text=True).splitlines()
    assert set(states) == {"True True", "True False", "False False"}
    assert compilations == "0"
