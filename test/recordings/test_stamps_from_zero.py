"""Tables as NumPy and pandas save them, whose stamps state no unit."""

import numpy as np
import pytest

from lidar_detection_py.recordings.stamps import read_times
from lidar_detection_py.recordings.trajectories import read_trajectory


def poses(seconds, per_second, speed):
    rows = np.zeros((len(seconds), 8))
    rows[:, 0] = seconds * per_second
    rows[:, 1] = seconds * speed
    rows[:, 7] = 1
    return rows


@pytest.mark.parametrize("style", ["%.18e", "%.12g"])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**6])
@pytest.mark.parametrize("step", [0.005, 0.02, 0.1033, 1])
@pytest.mark.parametrize("speed", [0, 30])
def test_poses_in_any_unit(tmp_path, style, per_second, step, speed):
    seconds = np.arange(10) * step
    np.savetxt(tmp_path / "a.txt", poses(seconds, per_second, speed), style)
    np.testing.assert_allclose(read_trajectory(tmp_path / "a.txt").stamps, seconds, atol=1e-6)


@pytest.mark.parametrize("step", [10, 60.5])
def test_checkpoints_that_are_seconds_apart_stay_so(tmp_path, step):
    seconds = np.arange(10) * step
    np.savetxt(tmp_path / "a.txt", poses(seconds, 1, speed=0.5))
    np.testing.assert_allclose(read_trajectory(tmp_path / "a.txt").stamps, seconds)


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6])
def test_times_with_decimals_in_any_unit(tmp_path, per_second):
    stamps = np.arange(10) * 103_326_000
    np.savetxt(tmp_path / "times.txt", stamps / 1e9 * per_second)
    np.testing.assert_allclose(read_times(tmp_path / "times.txt"), stamps, atol=1)


@pytest.mark.parametrize("has_index", [False, True])
def test_the_numbered_header_of_pandas_is_no_pose(tmp_path, has_index):
    seconds = np.arange(10) * 0.1
    rows = poses(seconds, 1, speed=1)
    header = "0,1,2,3,4,5,6,7"
    if has_index:
        rows = np.column_stack([np.arange(10), rows])
        header = "," + header
    np.savetxt(tmp_path / "a.csv", rows, "%g", ",", header=header, comments="")
    np.testing.assert_allclose(read_trajectory(tmp_path / "a.csv").stamps, seconds)
