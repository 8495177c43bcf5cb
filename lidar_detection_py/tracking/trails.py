"""Where each track has lately been, for drawing."""

from lidar_detection_py.tracking.tracks import Tracks

Trails = dict[int, list[list[float]]]  # by id: x, y and z in the tracking frame, oldest first

_LENGTH = 30  # frames


def extended(trails: Trails, tracks: Tracks) -> Trails:
    """Return the trails with a frame's positions added, and only for the tracks in that frame."""
    positions = zip(tracks.ids.tolist(), tracks.boxes[:, :3].tolist(), strict=True)
    return {number: [*trails.get(number, ()), now][-_LENGTH:] for number, now in positions}
