"""The tensors that a perfect CenterPoint head would give for known boxes."""

import numpy as np
from scipy.special import logit

from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.detection.config import CONVENTIONS
from lidar_detection_py.detection.decode.heads import CHANNELS

_PEAK, _BACKGROUND = 0.9, 0.001


def render_head(
    boxes: np.ndarray, labels: np.ndarray, config: DecoderConfig
) -> dict[str, np.ndarray]:
    """Each box lights its own cell, and less so the eight around it, which vote for it too."""
    rows, columns = config.grid
    head = {name: np.zeros((count, rows, columns), np.float32) for name, count in CHANNELS.items()}
    scores = np.full((len(config.class_names), rows, columns), _BACKGROUND, np.float32)
    width_first, cosine_first = CONVENTIONS[config.convention]
    for (x, y, z, length, width, height, yaw), label in zip(boxes, labels, strict=True):
        at = (np.array([x, y]) - config.point_cloud_range[:2]) / config.cell_size
        angle = -yaw - np.pi / 2 if width_first else yaw
        for step in np.indices((3, 3)).reshape(2, -1).T - 1:
            column, row = cell = np.floor(at).astype(int) + step
            score = _PEAK * np.exp(-(step @ step) / 2)
            if 0 <= row < rows and 0 <= column < columns and score > scores[:, row, column].max():
                scores[label, row, column] = score
                head["reg"][:, row, column], head["height"][:, row, column] = at - cell, z
                sizes = (width, length, height) if width_first else (length, width, height)
                head["dim"][:, row, column] = np.log(sizes)
                head["rot"][:, row, column] = np.roll([np.sin(angle), np.cos(angle)], cosine_first)
    return {"heatmap": logit(scores), **head}
