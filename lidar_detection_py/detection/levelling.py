"""Standing a cloud on its ground, for a model that was trained with the ground at z = 0."""

import dataclasses

import numpy as np

from lidar_detection_py.detection.decode.decoder import Detections
from lidar_detection_py.detection.obstacles.plane import GroundPlane


def level_frame(ground: GroundPlane, T_target_sensor: np.ndarray) -> np.ndarray:
    """Return T_level_target, given the ground in the sensor's frame.

    The level frame lies on the ground below the target frame, and has its heading.
    """
    normal = T_target_sensor[:3, :3] @ ground.normal
    return GroundPlane(normal, ground.height - normal @ T_target_sensor[:3, 3]).T_ground_sensor


def in_target_frame(found: Detections, T_level_target: np.ndarray) -> Detections:
    """Return objects of the level frame in the target frame, where their boxes stay upright."""
    R = T_level_target[:3, :3]  # a row vector times this is turned back
    boxes = found.boxes.copy()
    boxes[:, :3] = (boxes[:, :3] - T_level_target[:3, 3]) @ R
    x, y = R[:2, :2].T @ (np.cos(boxes[:, 6]), np.sin(boxes[:, 6]))
    boxes[:, 6] = np.arctan2(y, x)
    velocities = found.velocities
    if velocities is not None:
        velocities = velocities @ R[:2, :2].astype(velocities.dtype)
    return dataclasses.replace(found, boxes=boxes, velocities=velocities)
