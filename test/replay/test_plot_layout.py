"""What the report's pictures must leave readable."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from lidar_detection_py.replay import plots
from lidar_detection_py.replay.track_plots import draw_arrow


def test_the_legend_lies_beside_a_tall_map():
    figure = Figure((12, 9), layout="compressed")
    axes = figure.add_subplot(aspect="equal")
    axes.plot([0, 5], [0, 200], label="moved, and removed")
    plots.draw_legend(axes)
    figure.draw_without_rendering()
    legend = axes.get_legend().get_window_extent()
    assert axes.get_window_extent().x1 <= legend.x0 < legend.x1 <= figure.bbox.x1


def test_an_arrowhead_is_small_indoors():
    axes = Figure().add_subplot(xlim=(-3, 3), ylim=(-3, 3), aspect="equal")
    draw_arrow(axes, (0, 0), (1, 0), "red")
    assert axes.patches[0].get_path().get_extents().height < 0.15


@pytest.mark.parametrize("times", [(6, 9), (0.3, 0.5), (105, 150), (0.5, 900)])
def test_latency_has_plain_numbers(times):
    columns = {"stamp": (0, 1), "localizer_ms": (np.nan, np.nan), "detector_ms": times}
    result = SimpleNamespace(frames=[{"state": ""}] * 2, column=lambda key: np.array(columns[key]))
    axes = Figure().add_subplot()
    plots.draw_latency(axes, result)
    low, high = axes.get_ylim()
    texts = [label.get_text() for label in axes.get_yticklabels(which="both")]
    assert sum(low <= float(text) <= high for text in texts if text) >= 2
