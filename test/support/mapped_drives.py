"""Recordings to build maps from, and how good the maps are."""

import functools

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lidar_detection_py.core import transforms
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.recording import Record, Recording


def cloud_fields(stamp, points, times=None):
    columns = clouds.xyz_columns(points)
    if times is not None:
        columns["time"] = times.astype(np.float32)
    return clouds.cloud_fields(geometry.header(round(stamp * 1e9), "lidar"), columns)


def recording_of(scans):
    """Take the stamp, the points and perhaps the point times of each scan."""

    def read(scan):
        return types.build(CLOUD_TYPE, cloud_fields(*scan))

    def records():
        return (Record(round(s[0] * 1e9), CLOUD, functools.partial(read, s)) for s in scans)

    return Recording(records, {CLOUD: len(scans)}, "lidar")


def build(scans, device="cpu", **options):
    return build_map(recording_of(scans), None, MapOptions(device=device, **options))


def poses_of(scans, device="cpu"):
    built = build(scans, device, keep_moving=True)
    assert built.used.all()
    assert not built.survey.faults
    return built.trajectory.poses


def walk(solids, lidar, pose_at, stamps):
    """Return the scans of a lidar whose pose is a function of time, and its poses."""
    rng = np.random.default_rng(0)
    scans = []
    for stamp in stamps:
        motion = transforms.inverse(pose_at(stamp)) @ pose_at(stamp + 0.1)
        world = solids(stamp) if callable(solids) else solids
        scan = lidar.scan(world, pose_at(stamp), rng, transforms.log(motion) / 0.1)
        scans.append((stamp, scan.points, scan.times))
    return scans, np.array([pose_at(stamp) for stamp in stamps])


def drive_scans(drive, stamps):
    """Return a simulated drive's scans, the sensor's poses, and which points move."""
    frames = [drive.frame(stamp) for stamp in stamps]
    scans = [(frame.stamp, frame.points, frame.times.astype(np.float32)) for frame in frames]
    poses = np.array([drive.pose(stamp) @ drive.T_base_sensor for stamp in stamps])
    return scans, poses, [frame.is_moving for frame in frames]


def alignment(poses, true_poses):
    """Return the T_true_map that fits the positions best."""
    found, true = poses[:, :3, 3], true_poses[:, :3, 3]
    rotation, _ = Rotation.align_vectors(true - true.mean(axis=0), found - found.mean(axis=0))
    T = np.eye(4)
    T[:3, :3] = rotation.as_matrix()
    T[:3, 3] = true.mean(axis=0) - rotation.apply(found.mean(axis=0))
    return T


def rmse(poses, true_poses):
    """Return the position error after alignment."""
    errors = (alignment(poses, true_poses) @ poses - true_poses)[:, :3, 3]
    return float(np.sqrt(np.mean(np.sum(errors**2, axis=1))))


def gap_error(poses, true_poses, first=0, last=-1):
    """Return the metres by which one pose is off, as seen from another."""
    found, true = (transforms.inverse(T[first]) @ T[last] for T in (poses, true_poses))
    return transforms.separation(found, true)[0]


def cleanliness(built, scans, moved):
    """Return the shares of the moving objects' map points that are gone, and of the rest kept.

    `moved` says for each point of each scan whether it lies on something that moves. A map point
    is of the same kind as the nearest scan point.
    """
    points = []
    for number, placement in built.survey.placements.items():
        _, scan, times = scans[number]
        steps = (times - placement.middle)[:, None] * placement.twist
        deskewed = scan + steps[:, :3] + np.cross(steps[:, 3:], scan)
        points.append(transforms.apply(placement.T_map_sensor, deskewed).astype(np.float32))
    is_moving = np.concatenate([moved[number] for number in built.survey.placements])
    tree = KDTree(np.concatenate(points), balanced_tree=False, compact_nodes=False)
    kept, removed = (is_moving[tree.query(part)[1]] for part in (built.points, built.removed))
    gone = removed.sum() / (removed.sum() + kept.sum())
    return gone, (~kept).sum() / ((~kept).sum() + (~removed).sum())
