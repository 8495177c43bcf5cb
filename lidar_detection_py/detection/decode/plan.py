"""What the decoder hands to either backend, and what it gets back. Mirrors decode.cu."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_detection_py.detection.config import CONVENTIONS, DecoderConfig
from lidar_detection_py.detection.decode.heads import lowest_logits

# The columns of a decoded row. The box comes first.
SCORE, LABEL, VELOCITY, VARIANCES, ROW_LENGTH = 7, 8, 9, 11, 20
# The columns of Plan.classes. LOWEST_LOGITS has one for each distance bin.
YAW_NORM, IS_PEDESTRIAN, LOWEST_LOGITS = range(3)

# A network that claims more than these, in metres, has failed.
LARGEST_SIZE, LARGEST_OFFSET = 100.0, 1e4


@dataclass(frozen=True)
class Plan:
    """The settings as numbers for the kernels."""

    config: DecoderConfig
    classes: np.ndarray
    bin_limits: np.ndarray  # squared
    lowest_logit: np.ndarray
    placement: np.ndarray  # a cell's size in x and y, then the grid's lowest x and y
    width_first: bool
    cosine_first: bool

    @classmethod
    def of(cls, config: DecoderConfig) -> "Plan":
        logits = lowest_logits(config.score_table())
        pedestrians = [name.upper() == "PEDESTRIAN" for name in config.class_names]
        return cls(
            config,
            np.column_stack([config.yaw_norm_table(), pedestrians, logits]).astype(np.float32),
            np.square(config.distance_bins or [np.inf]),
            logits.min(),
            np.array([*config.cell_size, *config.point_cloud_range[:2]]),
            *CONVENTIONS[config.convention],
        )


class Decoded(NamedTuple):
    rows: np.ndarray  # the best `max_objects`, best first
    survivors: int  # of NMS
    candidates: int  # before NMS
    bad_scores: int  # cells with NaN or +inf in the heatmap
    bad_boxes: int  # cells that pass the score threshold with an impossible box
