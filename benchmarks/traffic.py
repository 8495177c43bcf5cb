"""Localizing in simulated traffic, on whole scans and on what the starter model leaves."""

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.core import transforms
from lidar_detection_py.detection import Detector
from lidar_detection_py.localization import Localizer
from lidar_detection_py.simulation import Drive

GROWTH = 0.2 * np.array([0, 0, 0.5, 2, 2, 1, 0])  # as static_points.launch.py grows the boxes


def rows():
    detector = Detector.load("starter")
    for traffic in (1, 4, 12):
        drive = Drive(traffic=traffic)
        frames = list(drive.frames(200))
        share = np.mean([frame.point_counts.sum() / len(frame.points) for frame in frames])
        selections = {
            "whole scans": [np.ones(len(frame.points), bool) for frame in frames],
            "static points": [is_static(detector, frame, drive.T_base_sensor) for frame in frames],
        }
        for name, masks in selections.items():
            yield f"{share:.0%} of points on road users, {name}: {localize(drive, frames, masks)}"


def is_static(detector, frame, T_base_sensor):
    boxes = detector.detect(frame.points, T_target_sensor=T_base_sensor).boxes + GROWTH
    return ops.points_in_boxes(transforms.apply(T_base_sensor, frame.points), boxes) < 0


def localize(drive, frames, masks):
    """Track the frames on the points that each mask keeps, and say how well that went."""
    localizer = Localizer(drive.map)
    localizer.set_pose(frames[0].T_map_base)
    errors = []
    scores = []
    for frame, mask in zip(frames, masks, strict=True):
        estimate = localizer.update(
            frame.points[mask], frame.stamp, drive.T_base_sensor, point_times=frame.times[mask]
        )
        if estimate.ok:
            errors.append(transforms.separation(estimate.T_map_base, frame.T_map_base)[0])
            scores.append(estimate.fit.score)
    lost = len(frames) - len(errors)
    rmse = np.sqrt(np.mean(np.square(errors)))
    return f"{lost} lost, RMSE {1e3 * rmse:.1f} mm, mean score {np.mean(scores):.2f}"
