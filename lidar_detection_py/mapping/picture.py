"""A picture of a new map from above, with the path and its loops."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lidar_detection_py.mapping.build import BuiltMap
from lidar_detection_py.replay import plots

_LOOP_COLOUR = "#1a7f37"
_REMOVED_COLOUR = "#f7c9a0"


def write_picture(file: Path, built: BuiltMap) -> None:
    path = built.trajectory.poses[:, :2, 3]
    figure = Figure((12, 9), layout="compressed")
    axes = figure.add_subplot()
    plots.draw_map(axes, built.points)
    if len(built.removed):
        plots.draw_dots(axes, built.removed, _REMOVED_COLOUR, size=1, layer=1)
        axes.plot([], [], "s", color=_REMOVED_COLOUR, label="moved, and removed")
    axes.plot(*path.T, color=plots.PATH_COLOUR, linewidth=1.5, label="path")
    axes.plot(*path[0], "o", color=plots.PATH_COLOUR, label="start")
    loops = built.survey.loops[:, :, :2]
    if len(loops):
        axes.add_collection(LineCollection(list(loops), colors=_LOOP_COLOUR, zorder=3))
        ends = np.concatenate(loops)
        axes.plot(*ends.T, "o", color=_LOOP_COLOUR, markersize=3, label="loops")
    plots.draw_legend(axes)
    figure.savefig(file, dpi=130)
