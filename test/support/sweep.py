"""Seeded runs of the localizer on damaged maps, with narrowed views, counting wrong poses."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import reference_data
import scenes

from lidar_detection_py.core import transforms
from lidar_detection_py.localization import Localizer
from lidar_detection_py.simulation import Drive, Lidar

DAMAGES = ("whole", "cut", "cut", "thinned", "displaced", "rearranged")
VIEWS = (70, 120, 360)


class Walk(NamedTuple):
    map: np.ndarray
    stamps: np.ndarray
    scans: list
    poses: np.ndarray


class Tally(NamedTuple):
    description: str
    right: int
    wrong: int
    none: int


def map_of(scans, poses, voxel=0.2):
    points = np.concatenate(
        [transforms.apply(T, scan) for scan, T in zip(scans, poses, strict=True)]
    )
    return points[np.unique(np.floor(points / voxel), axis=0, return_index=True)[1]]


def walk_through(solids, map_points, poses, lidar, period=0.1):
    rng = np.random.default_rng(0)
    scans = [lidar.scan(solids, T, rng).points for T in poses]
    return Walk(map_points, period * np.arange(len(poses)), scans, np.array(poses))


@functools.cache
def office():
    stamps, scans, poses = zip(*reference_data.module("data/unpack.py").office(), strict=True)
    return Walk(map_of(scans[::5], poses[::5]), np.array(stamps), scans, np.array(poses))


@functools.cache
def kitti():
    drive = reference_data.dataset().drive
    return Walk(drive.map, drive.stamps, drive.scans, drive.poses)


@functools.cache
def town():
    drive = Drive(lidar=Lidar(beams=32, columns=512, period=0.0))
    frames = list(drive.frames(200))
    poses = np.array([frame.T_map_base for frame in frames]) @ drive.T_base_sensor
    return Walk(drive.map, np.arange(200) / 10, [frame.points for frame in frames], poses)


@functools.cache
def rooms():
    times = np.arange(200) / 10
    poses = [scenes.at(1.1 * t - 11, 0.8 * np.sin(t / 2), 1.5 * np.sin(t / 3)) for t in times]
    return walk_through(*scenes.office(), poses, scenes.INDOOR_LIDAR)


SIMULATED = (town, rooms)
REAL = (office, kitti)


def is_wrong(estimate, T_true):
    """Over 0.5 m or 5 degrees off, and outside four of its own standard deviations."""
    errors = transforms.separation(estimate.T_map_base, T_true)
    deviations = np.sqrt(estimate.covariance.diagonal().reshape(2, 3).sum(axis=1))
    return bool((errors > np.maximum((0.5, np.radians(5)), 4 * deviations)).any())


def narrowed(scan, degrees):
    return scan[np.abs(np.arctan2(scan[:, 1], scan[:, 0])) < np.radians(degrees / 2)]


def wheel_odometry(poses, rng):
    """Return poses that drift: the wheels are a few percent off in size, and veer."""
    scale = 1 + rng.uniform(-0.04, 0.04)
    veer = rng.uniform(-0.004, 0.004)
    odometry = [np.eye(4)]
    for before, after in itertools.pairwise(poses):
        step = scale * transforms.log(transforms.inverse(before) @ after)
        step[5] += veer * np.linalg.norm(step[:3])
        odometry.append(odometry[-1] @ transforms.exp(step))
    return odometry


def damaged(points, damage, poses, first_scan, rng):
    """Return the map cut, thinned or displaced beyond a line across the path, or rearranged.

    What is displaced holds under 40% of the first scan's walls. No localizer could tell a start in
    a displaced part from one in a sound map.
    """
    centre = poses[rng.integers(len(poses)), :3, 3]
    if damage == "whole":
        return points
    if damage in ("cut", "thinned"):
        bearing = rng.uniform(0, 2 * np.pi)
        is_beyond = (points - centre)[:, :2] @ (np.cos(bearing), np.sin(bearing)) > 0
        is_spared = rng.random(len(points)) < (0.15 if damage == "thinned" else 0)
        return points[~is_beyond | is_spared]

    seen = transforms.apply(poses[0], first_scan)
    seen = seen[np.unique(np.floor(seen / 0.4), axis=0, return_index=True)[1]]
    floor, ceiling = np.percentile(seen[:, 2], (5, 99))
    seen = seen[(seen[:, 2] > floor + 0.5) & (seen[:, 2] < ceiling - 0.2)]
    everything = np.vstack([seen, points]) - centre
    is_moved = np.ones(len(everything), bool)
    while is_moved[: len(seen)].mean() >= 0.4:
        if damage == "displaced":
            bearing = rng.uniform(0, 2 * np.pi)
            along = everything[:, :2] @ (np.cos(bearing), np.sin(bearing))
            is_moved = along > rng.uniform(0, 6)
        else:
            blocks = np.floor(everything[:, :2] / 4).astype(int) % 64
            is_moved = (rng.random((64, 64)) < 0.35)[tuple(blocks.T)]
    is_moved = is_moved[len(seen) :]
    shift = transforms.from_xyz_rpy(*rng.uniform(-0.7, 0.7, 2), yaw=rng.uniform(-0.13, 0.13))
    points = points.copy()
    points[is_moved] = transforms.apply(shift, points[is_moved] - centre) + centre
    return points


def run(place, seed, device, scans=50, observe=lambda *_: None):
    """Return the tally of one seeded run in a place."""
    walk = place()
    rng = np.random.default_rng([seed, len(walk.stamps)])
    first = rng.integers(len(walk.stamps) - scans + 1)
    part = slice(first, first + scans)
    damage = rng.choice(DAMAGES)
    view = rng.choice(VIEWS)
    has_start = rng.random() < 0.5 or damage in ("displaced", "rearranged")
    has_wheels = rng.random() < 0.5
    poses = walk.poses[part]
    clouds = [narrowed(scan, view) for scan in walk.scans[part]]
    odometry = wheel_odometry(poses, rng) if has_wheels else [None] * scans

    localizer = Localizer(damaged(walk.map, damage, poses, clouds[0], rng), device=device)
    if has_start:
        localizer.set_pose(poses[0])
    right = wrong = 0
    for stamp, cloud, T_true, T_odom in zip(
        walk.stamps[part], clouds, poses, odometry, strict=True
    ):
        estimate = localizer.update(cloud, stamp, T_odom_base=T_odom)
        observe(localizer, estimate, T_true)
        if estimate.ok:
            wrong += is_wrong(estimate, T_true)
            right += not is_wrong(estimate, T_true)
    extras = ", a start" * has_start + ", wheels" * has_wheels
    description = f"{place.__name__} {seed}: {damage}, {view} degrees{extras}"
    return Tally(description, right, wrong, scans - right - wrong)
