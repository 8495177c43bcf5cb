"""The tensors that a perfect CenterPoint head would give for known boxes."""

import numpy as np
from scipy.special import logit

from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.detection.decode.config import CONVENTIONS
from lidar_detection_py.detection.decode.heads import CHANNELS

_PEAK_SCORE = 0.9
_BACKGROUND_SCORE = 0.001
_NEIGHBOURS = np.indices((3, 3)).reshape(2, -1).T - 1


def render_head(
    boxes: np.ndarray, labels: np.ndarray, config: DecoderConfig
) -> dict[str, np.ndarray]:
    """Return the head's (channels, rows, columns) tensors by name, as a decoder takes them.

    A box scores highest in its own cell, and less in the eight around it, which regress it too.

    Args:
        boxes: (N, 7) as x, y, z, length, width, height, yaw.
        labels: (N,) indices into `config.class_names`.
        config: Gives the grid, and the convention for sizes and angles.
    """
    rows, columns = config.grid
    head = {name: np.zeros((count, rows, columns), np.float32) for name, count in CHANNELS.items()}
    scores = np.full((len(config.class_names), rows, columns), _BACKGROUND_SCORE, np.float32)
    width_first, cosine_first = CONVENTIONS[config.convention]
    for (x, y, z, length, width, height, yaw), label in zip(boxes, labels, strict=True):
        centre = (np.array([x, y]) - config.point_cloud_range[:2]) / config.cell_size  # in cells
        sizes = (width, length, height) if width_first else (length, width, height)
        angle = -yaw - np.pi / 2 if width_first else yaw
        for step in _NEIGHBOURS:
            cell = np.floor(centre).astype(int) + step
            column, row = cell
            score = _PEAK_SCORE * np.exp(-(step @ step) / 2)
            if 0 <= row < rows and 0 <= column < columns and score > scores[:, row, column].max():
                scores[label, row, column] = score
                head["reg"][:, row, column] = centre - cell
                head["height"][:, row, column] = z
                head["dim"][:, row, column] = np.log(sizes)
                head["rot"][:, row, column] = np.roll([np.sin(angle), np.cos(angle)], cosine_first)
    return {"heatmap": logit(scores), **head}
