"""How right the results are, on the best device."""

import numpy as np
import reference_data
from scipy.stats import chi2

from benchmarks.inputs import check_pose, dataset
from lidar_detection_py.clouds import read_points
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, Ndt
from lidar_detection_py.simulation import Drive


def rows():
    yield convergence()
    yield single_scans()
    yield utm()
    yield coverage()


def convergence():
    pair = dataset.pair
    ndt = Ndt(pair["target"])
    counts = []
    for guesses in pair["guesses"]:
        found = [ndt.align(pair["source"], guess).T_map_scan for guess in guesses]
        errors = np.array([transforms.separation(T, pair["T_target_source"]) for T in found])
        has_converged = (errors < (0.1, np.radians(1))).all(axis=1)
        counts.append(int(has_converged.sum()))
    return f"Of 50 starts at each offset, these converge: {counts}"


def single_scans():
    drive = dataset.drive
    localizer = Localizer(drive.map)
    errors = []
    for scan, T_true in zip(drive.scans, drive.poses, strict=True):
        localizer.relocalize()
        estimate = localizer.update(scan, 0)
        if estimate.ok:
            errors.append(transforms.separation(estimate.T_map_base, T_true)[0])
    return (
        f"{len(errors)} of {len(drive.scans)} single scans are placed, "
        f"the worst {max(errors):.3f} m off"
    )


def utm_pair():
    """Return two scans, and the pose of each in UTM coordinates."""
    if not dataset.is_real:
        pair = dataset.pair
        T_utm_target = transforms.from_xyz_rpy(388_096, 3_948_996, 40)
        poses = [T_utm_target, T_utm_target @ pair["T_target_source"]]
        return [pair["target"], pair["source"]], poses
    folder = reference_data.SHARED / "data/pairs"
    table = np.loadtxt(folder / "utm_poses.txt")[:2]
    poses = [transforms.from_position_quaternion(row[2:5], row[5:]) for row in table]
    return [read_points(folder / f"utm_{i}.pcd") for i in (1, 2)], poses


def utm():
    (target, source), (T_utm_target, T_utm_source) = utm_pair()
    fit = Ndt(transforms.apply(T_utm_target, target)).align(source, T_utm_target)
    return f"The UTM pair: {check_pose(fit.T_map_scan, T_utm_source)}"


def coverage():
    drive = Drive()
    localizer = Localizer(drive.map)
    squared_distances = []  # Mahalanobis
    for frame in drive.frames(400):
        estimate = localizer.update(
            frame.points, frame.stamp, drive.T_base_sensor, point_times=frame.times
        )
        error = (estimate.T_map_base - frame.T_map_base)[:3, 3]
        squared_distances.append(error @ np.linalg.solve(estimate.covariance[:3, :3], error))
    share = np.mean(np.array(squared_distances) < chi2.ppf(0.95, 3))
    return f"On a simulated lap, the 95% ellipsoid holds the truth for {share:.1%} of scans"
