"""Tracks in a picture of a scan."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from lidar_detection_py.core import transforms
from lidar_detection_py.detection.classes import UNKNOWN
from lidar_detection_py.messages.objects import colour_of
from lidar_detection_py.pipelines.tracking import Tracked
from lidar_detection_py.tracking import Tracks
from lidar_detection_py.tracking.trails import points_of

_SLOWEST_ARROW = 0.5  # m/s
_ARROW = "-|>, head_length=4, head_width=1.5"  # in points, so that it suits any scale
_MOST_OBSTACLES = 15
_SMALLEST_OBSTACLE = 0.4  # metres long
# A box of size 1 from above, with a tick at its front.
_OUTLINE = np.array([(1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0), (0.4, 0)]) / 2


def outline(box: np.ndarray) -> np.ndarray:
    """Return the x and y of a line round a box, with a tick at its front."""
    x, y, _, length, width, _, yaw = box
    rotation = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
    return (_OUTLINE * (length, width)) @ rotation.T + (x, y)


def draw_tracks(axes: Axes, tracked: Tracked) -> None:
    """Draw each track's id, its trail, and an arrow to where it will be in a second."""
    tracks = tracked.beside_objects()
    for index in _worth_drawing(tracks):
        number = int(tracks.ids[index])
        colour = colour_of(tracks, index)
        trail = transforms.apply(tracked.T_objects_tracks, points_of(tracked.trails[number]))
        axes.plot(trail[:, 0], trail[:, 1], ":", color=colour, linewidth=1.2)
        if tracks.unseen[index] > 0:  # no detected box shows where it is
            axes.plot(*outline(tracks.boxes[index]).T, "--", color=colour, linewidth=0.8)
        x, y = tracks.boxes[index, :2]
        vx, vy = tracks.velocities[index]
        if np.hypot(vx, vy) > _SLOWEST_ARROW:
            draw_arrow(axes, (x, y), (x + vx, y + vy), colour)
        axes.annotate(str(number), (x, y), (0, 6), textcoords="offset points", fontsize=8)


def draw_arrow(
    axes: Axes,
    start: tuple[float, float],
    end: tuple[float, float],
    colour: tuple[float, float, float],
) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle=_ARROW, shrinkA=0, shrinkB=0, color=colour)
    axes.add_patch(arrow)


def _worth_drawing(tracks: Tracks) -> list[int]:
    """Return all tracks with a class, and of the hundreds of obstacles the nearest that move."""
    is_obstacle = np.array([tracks.class_names[label] == UNKNOWN for label in tracks.labels], bool)
    is_large = tracks.boxes[:, 3] >= _SMALLEST_OBSTACLE
    moving = np.flatnonzero(is_obstacle & is_large & ~tracks.is_stationary)
    nearest = moving[np.hypot(*tracks.boxes[moving, :2].T).argsort()[:_MOST_OBSTACLES]]
    return [*np.flatnonzero(~is_obstacle), *nearest]
