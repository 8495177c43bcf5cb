"""A drive along an arc whose poses are known at any time, and KITTI's way of storing it."""

import numpy as np

from lidar_detection_py.core import transforms
from lidar_detection_py.recordings.trajectories import tum_line

START = 1_700_000_000 * 10**9
STAMPS = [START + i * 103_000_000 for i in range(30)]
# A camera looks along z, with x to the right and y down.
T_CAMERA_LIDAR = np.array([[0, -1, 0, 0.01], [0, 0, -1, -0.05], [1, 0, 0, -0.3], [0, 0, 0, 1]])


def pose_at(stamp):
    return transforms.exp(np.array([10, 0, 0, 0, 0, 0.3]) * (stamp - START) / 1e9)


def write_tum(path, stamps):
    path.write_text("".join(tum_line(stamp, pose_at(stamp)) for stamp in stamps))
    return path


def write_kitti(path, of_camera=True):
    poses = np.array([pose_at(stamp) for stamp in STAMPS])
    if of_camera:
        poses = T_CAMERA_LIDAR @ poses @ np.linalg.inv(T_CAMERA_LIDAR)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, poses[:, :3].reshape(-1, 12))
    return path


def write_calibration(folder):
    folder.mkdir(parents=True, exist_ok=True)
    numbers = " ".join(map(str, T_CAMERA_LIDAR[:3].flat))
    (folder / "calib.txt").write_text(f"P0: {'0 ' * 12}\nTr: {numbers}\n")
    return folder / "calib.txt"
