"""Wrong poses on damaged maps, coasting off the map, and how honest the covariance is."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import sweep
from scipy.stats import chi2

from benchmarks.inputs import dataset
from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer

SCANS = 20_000
SCANS_IN_A_RUN = 50
PLACES = sweep.SIMULATED + (sweep.REAL if dataset.is_real else ())


def rows():
    for place in PLACES:
        yield covariance(place)
    yield coasting("Outdoors", sweep.town(), mapped=20)
    yield coasting("Indoors", sweep.rooms(), mapped=20)
    if dataset.is_real:
        yield coasting("KITTI", sweep.kitti(), mapped=10)
        yield coasting("The office", sweep.office(), mapped=30)
    yield from wrong_poses()


def estimates_along(walk, localizer):
    localizer.set_pose(walk.poses[0])
    return [localizer.update(*scan) for scan in zip(walk.scans, walk.stamps, strict=True)]


def covariance(place):
    walk = place()
    estimates = estimates_along(walk, Localizer(walk.map))
    errors = np.array([estimate.T_map_base for estimate in estimates])[:, :3, 3]
    errors -= walk.poses[:, :3, 3]
    covariances = np.array([estimate.covariance[:3, :3] for estimate in estimates])
    distances = np.einsum("na,nab,nb->n", errors, np.linalg.inv(covariances), errors)
    inside = np.mean(distances < chi2.ppf(0.95, 3))
    rmse = np.sqrt(np.mean(np.sum(errors**2, axis=1)))
    deviation = np.median(np.sqrt(np.trace(covariances, axis1=1, axis2=2)))
    return (
        f"{place.__name__}: {inside:.0%} of scans in the 95% ellipsoid; RMSE {100 * rmse:.1f} cm, "
        f"median standard deviation {100 * deviation:.1f} cm"
    )


def coasting(name, walk, mapped):
    """Take the map away after so many scans."""
    localizer = Localizer(walk.map)
    localizer.set_pose(walk.poses[0])
    right = 0
    worst = 0.0
    for i, (scan, stamp, T_true) in enumerate(
        zip(walk.scans, walk.stamps, walk.poses, strict=True)
    ):
        if i == mapped:
            localizer.set_map(walk.map + 1000)
        estimate = localizer.update(scan, stamp)
        if i >= mapped and estimate.ok:
            right += not sweep.is_wrong(estimate, T_true)
            worst = max(worst, transforms.separation(estimate.T_map_base, T_true)[0])
    metres = np.linalg.norm(np.diff(walk.poses[mapped:, :3, 3], axis=0), axis=1).sum()
    share = right / (len(walk.scans) - mapped)
    return (
        f"{name}, {metres:.0f} m off the map: {share:.0%} right poses, the worst {worst:.2f} m off"
    )


def wrong_poses():
    runs = -(-SCANS // (SCANS_IN_A_RUN * len(PLACES)))
    first = int(os.environ.get("LIDAR_SEED", 0))
    workers = min(len(os.sched_getaffinity(0)), 8)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for place in PLACES:
            jobs = [
                pool.submit(sweep.run, place, seed, "auto", SCANS_IN_A_RUN)
                for seed in range(first, first + runs)
            ]
            tallies = [job.result() for job in jobs]
            right, wrong, none = np.sum([tally[1:] for tally in tallies], axis=0)
            yield f"{place.__name__}: {right} right poses, {wrong} wrong, {none} scans with none"
            for tally in tallies:
                if tally.wrong:
                    yield f"  {tally.description}: {tally.wrong} wrong"
