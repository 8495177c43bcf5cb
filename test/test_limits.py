"""Input past a limit is refused before memory is spent on it."""

import subprocess
import sys

SCRIPT = """
import resource, sys
import numpy as np
from lidar_detection_py import ops
from lidar_detection_py.clouds import read_points
from lidar_detection_py.detection import DetectorConfig, Pillarizer
from lidar_detection_py.localization import Localizer, Ndt

corner = np.random.default_rng(0).uniform(1, 5, (2000, 3))
localizer, pillarize = Localizer(corner, device="cpu"), Pillarizer(DetectorConfig(), "cpu")
taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**26, -1))

def rows(count, width):
    return np.broadcast_to(np.int32(1), (count, width))

for call in [
    lambda: localizer.update(rows(2**24 + 1, 3), 0),
    lambda: pillarize(rows(2**24 + 1, 3)),
    lambda: Ndt(rows(10**9, 3), device="cpu"),
    lambda: ops.iou_bev(rows(10**5, 7), rows(10**5, 7)),
    lambda: ops.nms_rotated(rows(10**8, 7), rows(10**8, 1)[:, 0], 0.1),
    lambda: DetectorConfig(voxel_size=(0.01, 0.01, 1)),
    *(lambda path=path: read_points(path) for path in sys.argv[1:]),
]:
    try:
        call()
    except ValueError as error:
        print(error)
"""


def test_under_a_memory_cap(tmp_path):
    (tmp_path / "huge.pcd").write_text("FIELDS x y z\nPOINTS 4000000000\nDATA binary\n")
    with (tmp_path / "huge.bin").open("wb") as file:
        file.truncate(2**34)
    refusals = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, *tmp_path.iterdir()], text=True
    ).splitlines()
    assert len(refusals) == 8
    assert all("the limit is" in text or "4,194,304 cells" in text for text in refusals), refusals
