"""Carrying the tracks along when their frame jumps, as a map frame does at a relocalization."""

import math

import numpy as np
from scipy.spatial import KDTree

from lidar_detection_py.tracking.layout import MODE_COUNT, STATE_SIZE, VX, VY, YAW, X, Y

# A pose that is further than this from the expected one may be a jump.
_JUMP_METRES = 0.5
_JUMP_RADIANS = 0.1
_NEAR = 2.0  # metres within which a detection supports a track's position
_SENSOR_SPEED = 10.0  # m/s: by about this much, velocities differ between the two kinds of frame


class FrameFollower:
    """Watches the sensor's pose in the tracking frame for jumps."""

    def __init__(self) -> None:
        self._pose = np.zeros(4)  # x, y, z, yaw
        self._rate = np.zeros(4)
        self._has_just_jumped = False

    def follow(
        self,
        tracks: np.ndarray,
        measurements: np.ndarray,
        T_world_frame: np.ndarray,
        dt: float,
        is_new_kind: bool,
    ) -> None:
        """If the frame has jumped, move the tracks to where they now are in it.

        Args:
            tracks: Already predicted to this time.
            measurements: This frame's, which tell a jump of the frame from a jolt of the sensor.
            T_world_frame: The sensor's pose now.
            dt: The seconds since the last call.
            is_new_kind: Whether the frame has changed between the sensor's and a fixed one.
        """
        (xx, _, _, x), (yx, _, _, y), (_, _, _, z), _ = T_world_frame.tolist()
        pose = np.array([x, y, z, math.atan2(yx, xx)])
        expected = self._pose + self._rate * dt
        surprise = pose - expected
        surprise[3] = math.remainder(surprise[3], math.tau)
        self._pose = pose

        is_sudden = math.hypot(*surprise[:3]) > _JUMP_METRES or abs(surprise[3]) > _JUMP_RADIANS
        # Two jumps in a row are the sensor's motion.
        may_be_jump = is_sudden and not self._has_just_jumped
        self._has_just_jumped = True
        if is_new_kind:
            _move(tracks, expected, pose)
            _forget_velocities(tracks)
            self._rate = np.zeros(4)
        elif may_be_jump and _fit_better_moved(tracks, measurements, expected, pose):
            _move(tracks, expected, pose)
            self._rate[:2] = _rotation(surprise[3]) @ self._rate[:2]
        else:
            self._has_just_jumped = False
            if dt:
                self._rate += surprise / dt


def _rotation(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _fit_better_moved(
    tracks: np.ndarray, measurements: np.ndarray, old: np.ndarray, new: np.ndarray
) -> bool:
    """Return whether the detections are nearer to the tracks if those jump with the sensor."""
    kept = tracks["state"][tracks["hits"] > 1, :2]  # those with a velocity
    if not len(kept) or not len(measurements):
        return False
    moved = (kept - old[:2]) @ _rotation(new[3] - old[3]).T + new[:2]
    tree = KDTree(np.column_stack([measurements["x"], measurements["y"]]))
    distances, _ = tree.query([kept, moved])
    kept_misfit, moved_misfit = np.minimum(distances, _NEAR).sum(axis=1)
    return bool(moved_misfit < kept_misfit)


def _move(tracks: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Apply the motion that takes the old pose to the new one."""
    turn = new[3] - old[3]
    J = np.eye(STATE_SIZE)
    J[X : Y + 1, X : Y + 1] = J[VX : VY + 1, VX : VY + 1] = _rotation(turn)
    offset = np.zeros(STATE_SIZE)
    offset[X : Y + 1] = new[:2] - _rotation(turn) @ old[:2]
    offset[YAW] = turn
    for state, covariance in (("state", "covariance"), ("mode_states", "mode_covariances")):
        tracks[state] = tracks[state] @ J.T + offset
        tracks[covariance] = J @ tracks[covariance] @ J.T
    tracks["mean_centre"] = tracks["mean_centre"] @ _rotation(turn).T + offset[X : Y + 1]
    tracks["z"] += new[2] - old[2]


def _forget_velocities(tracks: np.ndarray) -> None:
    tracks["mode_probabilities"] = 1 / MODE_COUNT
    for axis in (VX, VY):
        tracks["mode_covariances"][:, :, axis, axis] += _SENSOR_SPEED**2
        tracks["covariance"][:, axis, axis] += _SENSOR_SPEED**2
