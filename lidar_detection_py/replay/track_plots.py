"""Tracks in a picture of a scan."""

import numpy as np
from matplotlib.axes import Axes

from lidar_detection_py.core import transforms
from lidar_detection_py.messages.objects import colour_of
from lidar_detection_py.pipelines.tracking import Tracked

_SLOWEST_ARROW = 0.5  # m/s


def draw_tracks(axes: Axes, tracked: Tracked) -> None:
    """Draw each track's id, its trail, and an arrow to where it will be in a second."""
    tracks = tracked.beside_objects()
    for index, number in enumerate(tracks.ids.tolist()):
        colour = colour_of(tracks, index)
        trail = transforms.apply(tracked.T_objects_tracks, np.array(tracked.trails[number]))
        axes.plot(trail[:, 0], trail[:, 1], ":", color=colour, linewidth=1.2)
        x, y = tracks.boxes[index, :2]
        vx, vy = tracks.velocities[index]
        if np.hypot(vx, vy) > _SLOWEST_ARROW:
            axes.arrow(x, y, vx, vy, color=colour, head_width=0.8, length_includes_head=True)
        axes.annotate(str(number), (x, y), (0, 6), textcoords="offset points", fontsize=8)
