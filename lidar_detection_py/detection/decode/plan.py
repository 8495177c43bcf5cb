"""What the decoder hands to either back end, and what it gets back."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from lidar_detection_py.compute.device import Array
from lidar_detection_py.detection.decode.config import CONVENTIONS, DecoderConfig
from lidar_detection_py.detection.decode.heads import HeadLayout, lowest_logits
from lidar_detection_py.detection.decode.layout import IS_PEDESTRIAN, LOWEST_LOGITS, YAW_NORM


class Placement(NamedTuple):
    """Where the head's grid lies, in metres."""

    cell_x: float
    cell_y: float
    min_x: float
    min_y: float


@dataclass(frozen=True)
class Plan:
    """The settings as numbers for the kernels."""

    config: DecoderConfig
    classes: np.ndarray  # a row of float32 thresholds and flags for each class; see layout.py
    bin_limits: np.ndarray  # squared
    lowest_logit: np.float32  # over all classes and bins
    placement: Placement
    grid_width: int
    width_first: bool
    cosine_first: bool
    # For the back ends' own NMS, in which all tasks are alike. None turns a stage off.
    circle_distance: float | None
    iou_threshold: float | None

    @classmethod
    def of(cls, config: DecoderConfig) -> "Plan":
        logits = lowest_logits(config.score_table())
        classes = np.empty((len(logits), LOWEST_LOGITS + logits.shape[1]), np.float32)
        classes[:, YAW_NORM] = config.yaw_norm_table()
        classes[:, IS_PEDESTRIAN] = config.are_pedestrians()
        classes[:, LOWEST_LOGITS:] = logits
        convention = CONVENTIONS[config.convention]
        return cls(
            config=config,
            classes=classes,
            bin_limits=np.square(config.distance_bins or [np.inf], dtype=np.float64),
            lowest_logit=logits.min(),
            placement=Placement(*map(float, config.cell_size + config.point_cloud_range[:2])),
            grid_width=config.grid[1],
            width_first=convention.width_first,
            cosine_first=convention.cosine_first,
            circle_distance=_single(config.circle_nms_distance),
            iou_threshold=_single(config.iou_nms_threshold),
        )


def _single(value: float | tuple[float, ...] | None) -> float | None:
    return None if isinstance(value, tuple) else value


class Decoded(NamedTuple):
    rows: np.ndarray  # the best `max_objects`, best first, with the columns of layout.ROW
    survivors: int  # of NMS
    candidates: int  # before NMS
    bad_scores: int  # cells with NaN or +inf in the heatmap
    bad_boxes: int  # cells that pass the score threshold with an impossible box


class Backend(Protocol):
    """The class of this name in cpu.py or cuda.py. `arrays` are in the order of `layout.keys`."""

    def decode_dense(self, plan: Plan, layout: HeadLayout, arrays: list[Array]) -> Decoded:
        """Decode whole tensors, which may lie anywhere."""

    def decode_cells(
        self, plan: Plan, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        """Decode host tensors of shape (channels, len(cells))."""
