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
        frames, mounting = list(drive.frames(200)), drive.T_base_sensor
        boxes = [
            detector.detect(frame.points, T_target_sensor=mounting).boxes + GROWTH
            for frame in frames
        ]
        share = np.mean([frame.point_counts.sum() / len(frame.points) for frame in frames])
        for name, removes in [("whole scans", False), ("static points", True)]:
            localizer, errors, scores = Localizer(drive.map), [], []
            localizer.set_pose(frames[0].T_map_base)
            for frame, found in zip(frames, boxes, strict=True):
                keep = (
                    ops.points_in_boxes(
                        transforms.apply(mounting, frame.points), found[: len(found) * removes]
                    )
                    < 0
                )
                estimate = localizer.update(
                    frame.points[keep], frame.stamp, mounting, point_times=frame.times[keep]
                )
                if estimate.ok:
                    errors.append(transforms.separation(estimate.T_map_base, frame.T_map_base)[0])
                    scores.append(estimate.fit.score)
            yield (
                f"{share:.0%} of points on road users, {name}: {len(frames) - len(errors)} lost, "
                f"RMSE {1e3 * np.sqrt(np.mean(np.square(errors))):.1f} mm, "
                f"mean score {np.mean(scores):.2f}"
            )
