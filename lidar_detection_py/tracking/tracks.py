"""The tracker's result."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lidar_detection_py.core import transforms


@dataclass(frozen=True)
class Tracks:
    """The objects that are tracked at one time, in the tracking frame.

    Attributes:
        ids: Whole numbers from 1, rising. A tracker never gives one to a second object.
        boxes: (N, 7): x, y, z, length, width, height, yaw.
        velocities: (N, 2) in m/s, along the frame's x and y.
        labels: Indices into `class_names`; -1 for an object that was only ever given that.
        scores: Each object's recent mean detection score.
        covariances: (N, 4, 4), of x, y, vx and vy.
        yaw_rates: In rad/s.
        yaw_covariances: (N, 2, 2), of the yaw and its rate.
        is_stationary: Whether each object probably stands still in the frame.
        unseen: The seconds since each was detected. Above 0, its box is a prediction.
        class_names: The tracker's.
    """

    ids: np.ndarray
    boxes: np.ndarray
    velocities: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    covariances: np.ndarray
    yaw_rates: np.ndarray
    yaw_covariances: np.ndarray
    is_stationary: np.ndarray
    unseen: np.ndarray
    class_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.ids)

    def transformed(self, T_target_world: np.ndarray) -> "Tracks":
        """Return the tracks in another frame. Velocities are turned, but remain the same motion."""
        R = T_target_world[:2, :2]
        yaws = self.boxes[:, 6]
        headings = np.column_stack([np.cos(yaws), np.sin(yaws)]) @ R.T
        boxes = self.boxes.copy()
        boxes[:, :3] = transforms.apply(T_target_world, boxes[:, :3])
        boxes[:, 6] = np.arctan2(headings[:, 1], headings[:, 0])
        J = np.zeros((4, 4))
        J[:2, :2] = J[2:, 2:] = R
        return dataclasses.replace(
            self,
            boxes=boxes,
            velocities=self.velocities @ R.T,
            covariances=J @ self.covariances @ J.T,
        )
