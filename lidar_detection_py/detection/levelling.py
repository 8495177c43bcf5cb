"""Standing a cloud on its ground, for a model that was trained with the ground at z = 0."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.detection.decode.decoder import Detections
from lidar_detection_py.detection.obstacles.plane import GroundPlane


def level_frame(ground: GroundPlane, T_target_sensor: np.ndarray) -> np.ndarray:
    """Return T_level_target, given the ground in the sensor's frame.

    The level frame lies on the ground below the target frame, and has its heading.
    """
    normal = T_target_sensor[:3, :3] @ ground.normal
    return GroundPlane(normal, ground.height - normal @ T_target_sensor[:3, 3]).T_ground_sensor


def move_to_target_frame(found: Detections, T_level_target: np.ndarray) -> None:
    """Move objects from the level frame to the target frame, where their boxes stay upright."""
    found.boxes = found.boxes.copy()  # without gaps, so that one compiled version serves
    _move_boxes(found.boxes, T_level_target)
    if found.velocities is not None:
        found.velocities = found.velocities.copy()
        _turn_velocities(found.velocities, T_level_target)


@jit(short_loops=True)
def _move_boxes(boxes: np.ndarray, T: np.ndarray) -> None:
    """Apply the inverse of T."""
    for box in boxes:
        x = box[0] - T[0, 3]
        y = box[1] - T[1, 3]
        z = box[2] - T[2, 3]
        for axis in range(3):
            box[axis] = x * T[0, axis] + y * T[1, axis] + z * T[2, axis]
        x, y = _turned_back(math.cos(box[6]), math.sin(box[6]), T)
        box[6] = math.atan2(y, x)


@jit(short_loops=True)
def _turn_velocities(velocities: np.ndarray, T: np.ndarray) -> None:
    for velocity in velocities:
        velocity[0], velocity[1] = _turned_back(velocity[0], velocity[1], T)


@jit(inline="always")
def _turned_back(x: float, y: float, T: np.ndarray) -> tuple[float, float]:
    return x * T[0, 0] + y * T[1, 0], x * T[0, 1] + y * T[1, 1]
