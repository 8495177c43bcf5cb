"""How right the results are, on the best device."""

import tempfile
from pathlib import Path

import numpy as np
import reference_data
from scipy.stats import chi2

from benchmarks import inputs
from benchmarks.inputs import pair
from lidar_detection_py import cli
from lidar_detection_py.clouds import read_points
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer, Ndt
from lidar_detection_py.simulation import Drive


def rows():
    for measure in (convergence, single_scans, utm, coverage):
        yield measure()
    with tempfile.TemporaryDirectory() as folder:
        reference_data.module("data/unpack.py").main(Path(folder))
        cli.main(
            [
                "replay",
                f"{folder}/objects",
                "--model",
                "starter",
                "--no-bag",
                "--out",
                f"{folder}/out",
            ]
        )
        cli.main(
            ["evaluate", f"{folder}/out", "--boxes", f"{folder}/objects/boxes.csv", "--range", "40"]
        )


def convergence():
    ndt, counts = Ndt(pair["target"]), []
    for guesses in pair["guesses"]:
        found = [ndt.align(pair["source"], guess).T_map_scan for guess in guesses]
        gaps = np.array([transforms.separation(T, pair["T_target_source"]) for T in found])
        counts.append(int((gaps < (0.1, np.radians(1))).all(axis=1).sum()))
    return f"Of 50 starts at each offset, these converge: {counts}"


def single_scans():
    drive, errors = inputs.drive(), []
    localizer = Localizer(drive.map)
    for scan, T in zip(drive.scans, drive.poses, strict=True):
        localizer.relocalize()
        if (estimate := localizer.update(scan, 0)).ok:
            errors.append(transforms.separation(estimate.T_map_base, T)[0])
    return f"{len(errors)} of 123 single scans are placed, the worst {max(errors):.3f} m off"


def utm():
    folder = reference_data.SHARED / "data/pairs"
    first, second = (
        transforms.from_position_quaternion(row[2:5], row[5:])
        for row in np.loadtxt(folder / "utm_poses.txt")[:2]
    )
    target, source = (read_points(folder / f"utm_{i}.pcd") for i in (1, 2))
    fit = Ndt(transforms.apply(first, target)).align(source, first)
    return f"The UTM pair: {inputs.check_pose(fit.T_map_scan, second)}"


def coverage():
    drive, inside = Drive(), []
    localizer = Localizer(drive.map)
    for frame in drive.frames(400):
        estimate = localizer.update(
            frame.points, frame.stamp, drive.T_base_sensor, point_times=frame.times
        )
        error = (estimate.T_map_base - frame.T_map_base)[:3, 3]
        inside.append(
            error @ np.linalg.solve(estimate.covariance[:3, :3], error) < chi2.ppf(0.95, 3)
        )
    return (
        f"On a simulated lap, the 95% ellipsoid holds the truth for {np.mean(inside):.1%} of scans"
    )
