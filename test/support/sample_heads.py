"""Small CenterPoint heads, made by hand."""

import numpy as np
from scipy.special import logit

from lidar_detection_py.detection import DecoderConfig

SMALL = DecoderConfig(point_cloud_range=(-16, -8, -4, 16, 8, 6), voxel_size=(0.5, 0.25, 10))
CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}


def blank(config=SMALL, classes=5, variance=False):
    head = {"heatmap": np.full((classes, *config.grid), -9, np.float32)}
    for name, channels in CHANNELS.items():
        head[name] = np.zeros((channels * (1 + variance), *config.grid), np.float32)
    head["rot"][0] = -1  # along +x
    return head


def light(head, row, column, score=0.9, label=0, **values):
    head["heatmap"][label, row, column] = logit(score)
    for name, value in values.items():
        head[name][:, row, column] = value
    return head
