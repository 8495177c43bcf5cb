"""Where each track has lately been, for drawing."""

import numpy as np

from lidar_detection_py.tracking.tracks import Tracks

Trails = dict[int, bytes]  # by id; see `points_of`. Bytes are quick to extend and to pickle.

_LENGTH = 30  # frames
_POINT_BYTES = 24


def extended(trails: Trails, tracks: Tracks) -> Trails:
    """Return the trails with a frame's positions added, and only for the tracks in that frame."""
    positions = tracks.boxes[:, :3].astype(np.float64).tobytes()
    longer = {}
    for index, number in enumerate(tracks.ids.tolist()):
        now = positions[index * _POINT_BYTES : (index + 1) * _POINT_BYTES]
        longer[number] = (trails.get(number, b"") + now)[-_LENGTH * _POINT_BYTES :]
    return longer


def points_of(trail: bytes) -> np.ndarray:
    """Return a trail's (N, 3) positions in the tracking frame, oldest first."""
    return np.frombuffer(trail).reshape(-1, 3)
