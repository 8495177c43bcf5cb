"""Odometry, mapping and deskewing give finite results or an InputError for any scans."""

import contextlib
import dataclasses

import fuzz
import numpy as np
import pytest
import sample_bags
import scenes
from mapped_drives import recording_of, walk
from outlets import Recorder

from lidar_detection_py.core import transforms
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization import Localizer
from lidar_detection_py.mapping.build import MapOptions, build_map
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.transform_tree import TransformTree

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
survivable = contextlib.suppress(InputError)

LIDAR = dataclasses.replace(scenes.INDOOR_LIDAR, columns=150)


@pytest.fixture(scope="module")
def office():
    solids, map_points = scenes.office()
    scans, poses = walk(solids, LIDAR, scenes.at, np.arange(10) / 10)
    return map_points, scans, poses


def spoilt(rng, scan):
    """Return a scan's stamp, points and times, of which one is likely to be broken."""
    stamp, points, times = scan
    how = rng.integers(7)
    if how == 0:
        stamp = fuzz.pick(rng, [0, stamp + 1e-9, stamp + 3, 2e9])
    elif how == 1:
        points = fuzz.spoil(rng, points)
    elif how == 2:
        times = fuzz.spoil(rng, times)
    elif how == 3:
        points = points * fuzz.pick(rng, [0, 1e-3, 1e3, (1, 1, 0), (1, 0, 0), -1])
    elif how == 4:
        count = fuzz.pick(rng, [0, 1, 60])
        return stamp, points[:count], times[:count]
    return stamp, points, times


def wild_pose(rng, T):
    """Return odometry's pose, which may have jumped."""
    size = fuzz.pick(rng, [0, 0, 0, 0.1, 5, 1e4, 1e9])
    return T @ transforms.from_xyz_rpy(*size * rng.normal(size=6))


def test_lidar_odometry_off_the_map(device, rng, office):
    map_points, scans, poses = office
    localizer = Localizer(map_points, device=device)
    on_map = localizer.map
    localizer.set_map(map_points + 500)
    off_map = localizer.map
    coasted = 0
    for _ in range(fuzz.COUNT // 100):
        localizer.set_map(on_map)
        localizer.set_pose(poses[0])
        assert localizer.update(scans[0][1], 0.0).on_map
        localizer.set_map(off_map)
        has_wheels = rng.random() < 0.5
        for scan, T_true in zip(scans[1:], poses[1:], strict=True):
            stamp, points, times = spoilt(rng, scan)
            T_odom_base = wild_pose(rng, T_true) if has_wheels else None
            with survivable:
                localizer.gyro.add(stamp, fuzz.spoil(rng, np.zeros(3)))
            with survivable:
                estimate = localizer.update(points, stamp, None, T_odom_base, times)
                if estimate.ok:
                    coasted += 1
                    assert np.isfinite([*estimate.T_map_base.flat, *estimate.twist]).all()
                    assert np.linalg.eigvalsh(estimate.covariance).min() > 0
    assert coasted


def test_building_a_map(device, rng, office):
    _, scans, _ = office
    built = 0
    for _ in range(fuzz.COUNT // 100):
        recording = recording_of([spoilt(rng, scan) for scan in scans])
        options = MapOptions(with_grid=rng.random() < 0.3, device=device)
        with survivable:
            result = build_map(recording, options=options)
            assert np.isfinite(result.points).all()
            assert np.isfinite(result.trajectory.poses).all()
            built += 1
    assert built


def test_deskewing_and_tracking_obstacles(device, rng, office):
    _, scans, poses = office
    config = DetectorNodeConfig(obstacles=True, device=device)
    pipeline = DetectionPipeline(config, TransformTree(), Recorder())
    deskewed = 0
    for i in range(fuzz.COUNT // 10):
        _, points, times = spoilt(rng, scans[i % len(scans)])
        pipeline.on_tf(sample_bags.tf(i / 10, "odom", "lidar", wild_pose(rng, poses[0])))
        with survivable:
            found = pipeline.on_cloud(sample_bags.cloud(i / 10, points, "lidar", time=times))
            assert np.isfinite(found.boxes).all()
            assert np.isfinite(pipeline.tracking.latest.tracks.velocities).all()
            deskewed += pipeline.health.values["deskewed"]
    assert deskewed
