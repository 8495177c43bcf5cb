"""Decoding in Numba."""

import math
from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.compute.jit import frozen, jit
from lidar_detection_py.detection.decode import plan as contract
from lidar_detection_py.detection.decode.heads import CHANNELS, HeadLayout, hot_cells
from lidar_detection_py.detection.decode.layout import (
    IS_PEDESTRIAN,
    LABEL,
    LARGEST_OFFSET,
    LARGEST_SIZE,
    LEAST_SQUARED_NORM,
    LOWEST_LOGITS,
    ROW_LENGTH,
    SCORE,
    VARIANCES,
    VELOCITY,
    YAW_NORM,
)
from lidar_detection_py.detection.decode.plan import Decoded, Placement, Plan
from lidar_detection_py.ops.cpu import suppress
from lidar_detection_py.ops.layout import (
    BOX_COLUMNS,
    BOX_HEIGHT,
    BOX_LENGTH,
    BOX_WIDTH,
    BOX_X,
    BOX_Y,
    BOX_YAW,
    BOX_Z,
    Shape,
)

# Where each tensor starts among the channels after the heatmap. With variances, it is twice that.
_REG = 0
_HEIGHT = _REG + CHANNELS["reg"]
_DIM = _HEIGHT + CHANNELS["height"]
_ROT = _DIM + CHANNELS["dim"]
_VEL = _ROT + CHANNELS["rot"]


class _Encoding(NamedTuple):
    """How a head's channels describe a box."""

    has_velocity: bool
    has_variance: bool
    width_first: bool
    cosine_first: bool


class Backend(contract.Backend):
    def decode_dense(self, plan: Plan, layout: HeadLayout, arrays: list[Array]) -> Decoded:
        cells, columns = hot_cells(layout, [to_host(array) for array in arrays], plan.lowest_logit)
        return self.decode_cells(plan, layout, columns, cells)

    def decode_cells(
        self, plan: Plan, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        values = np.concatenate(arrays, dtype=np.float32)
        found = find_candidates(plan, layout, values, cells, layout.class_counts, plan.classes)
        rows = found.rows
        tasks = found.origins // max(len(cells), 1)
        boxes = frozen(rows[:, :BOX_COLUMNS], np.float64)
        order = np.argsort(-found.logits, kind="stable")
        if plan.circle_distance is not None:
            order = suppress(boxes, order, tasks, Shape.CIRCLE, plan.circle_distance)
        if plan.iou_threshold is not None:
            # Within a task, pedestrians compete only with each other.
            groups = 2 * tasks + plan.classes[rows[:, LABEL].astype(int), IS_PEDESTRIAN]
            order = suppress(boxes, order, groups, Shape.ROTATED, plan.iou_threshold)
        best = rows[order[: plan.config.max_objects]]
        return Decoded(best, len(order), len(rows), found.bad_scores, found.bad_boxes)


class Candidates(NamedTuple):
    """What passes the thresholds, before NMS."""

    rows: np.ndarray
    logits: np.ndarray
    origins: np.ndarray  # task * len(cells) + column
    bad_scores: int
    bad_boxes: int


def find_candidates(
    plan: Plan,
    layout: HeadLayout,
    values: np.ndarray,
    cells: np.ndarray,
    class_counts: tuple[int, ...],
    classes: np.ndarray,
) -> Candidates:
    """Decode each cell's best class.

    Args:
        plan: The settings.
        layout: The head's.
        values: A row for every channel of some tasks, and a column for each of `cells`.
        cells: Their places in the grid.
        class_counts: Of those tasks.
        classes: Their rows of `plan.classes`, which the labels index.
    """
    found = _candidates(
        frozen(values),
        frozen(cells, np.int64),
        np.array(class_counts),
        classes,
        plan.bin_limits,
        plan.placement,
        plan.grid_width,
        _Encoding(layout.has_velocity, layout.has_variance, plan.width_first, plan.cosine_first),
    )
    return Candidates(*found)


@jit()
def _candidates(
    values: np.ndarray,
    cells: np.ndarray,
    class_counts: np.ndarray,
    classes: np.ndarray,
    bin_limits: np.ndarray,
    placement: Placement,
    grid_width: int,
    encoding: _Encoding,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the fields of `Candidates`."""
    most = len(class_counts) * len(cells)
    rows = np.zeros((most, ROW_LENGTH), np.float32)
    logits = np.empty(most, np.float32)
    origins = np.empty(most, np.int64)
    box_channels = (len(values) - len(classes)) // len(class_counts)
    count = bad_scores = bad_boxes = first_class = 0
    for task, class_count in enumerate(class_counts):
        heatmap = first_class + task * box_channels
        for column, cell in enumerate(cells):
            logit = np.float32(-np.inf)
            label = first_class
            is_sound = True
            for c in range(class_count):
                value = values[heatmap + c, column]
                is_sound &= value < np.inf
                if value > logit:
                    logit = value
                    label = first_class + c
            if not is_sound:
                bad_scores += 1
                continue
            if logit < classes[label, LOWEST_LOGITS:].min():
                continue

            row = rows[count]
            channels = values[heatmap + class_count :, column]
            yaw_norm = _decode_box(
                channels, cell % grid_width, cell // grid_width, placement, encoding, row
            )
            if not (math.isfinite(yaw_norm) and _is_possible(row)):
                bad_boxes += 1
                continue

            distance_bin = _distance_bin(row[BOX_X], row[BOX_Y], bin_limits)
            if (
                distance_bin < len(bin_limits)
                and logit >= classes[label, LOWEST_LOGITS + distance_bin]
                and yaw_norm >= classes[label, YAW_NORM]
            ):
                row[SCORE] = 1 / (1 + math.exp(-logit))
                row[LABEL] = label
                logits[count] = logit
                origins[count] = task * len(cells) + column
                count += 1
        first_class += class_count
    return rows[:count], logits[:count], origins[:count], bad_scores, bad_boxes


@jit(inline="always")
def _decode_box(
    channels: np.ndarray,
    grid_x: int,
    grid_y: int,
    placement: Placement,
    encoding: _Encoding,
    row: np.ndarray,
) -> np.float32:
    """Fill `row` from one cell's channels after the heatmap. Return the yaw vector's length."""
    step = 2 if encoding.has_variance else 1
    height, dim, rot, vel = step * _HEIGHT, step * _DIM, step * _ROT, step * _VEL
    length_at, width_at = (dim + 1, dim) if encoding.width_first else (dim, dim + 1)
    sine_at, cosine_at = (rot + 1, rot) if encoding.cosine_first else (rot, rot + 1)

    sine = np.float64(channels[sine_at])
    cosine = np.float64(channels[cosine_at])
    squared_norm = sine * sine + cosine * cosine
    yaw = math.atan2(sine, cosine)
    if encoding.width_first:
        yaw = -yaw - math.pi / 2
        if yaw < -math.pi:
            yaw += 2 * math.pi

    row[BOX_X] = placement.cell_x * (grid_x + np.float64(channels[_REG])) + placement.min_x
    row[BOX_Y] = placement.cell_y * (grid_y + np.float64(channels[_REG + 1])) + placement.min_y
    row[BOX_Z] = channels[height]
    row[BOX_LENGTH] = math.exp(channels[length_at])
    row[BOX_WIDTH] = math.exp(channels[width_at])
    row[BOX_HEIGHT] = math.exp(channels[dim + 2])
    row[BOX_YAW] = yaw
    if encoding.has_velocity:
        row[VELOCITY] = channels[vel]
        row[VELOCITY + 1] = channels[vel + 1]

    if encoding.has_variance:  # each tensor's values are followed by their log variances
        out = row[VARIANCES:]
        out[BOX_X] = placement.cell_x * math.exp(channels[_REG + 2])
        out[BOX_Y] = placement.cell_y * math.exp(channels[_REG + 3])
        out[BOX_Z] = math.exp(channels[height + 1])
        out[BOX_LENGTH] = math.exp(channels[length_at + 3])
        out[BOX_WIDTH] = math.exp(channels[width_at + 3])
        out[BOX_HEIGHT] = math.exp(channels[dim + 5])
        # var(atan2(s, c)) = (c^2 var(s) + s^2 var(c)) / (s^2 + c^2)^2, to first order.
        spread = cosine**2 * math.exp(channels[sine_at + 2])
        spread += sine**2 * math.exp(channels[cosine_at + 2])
        if squared_norm > LEAST_SQUARED_NORM:
            out[BOX_YAW] = spread / squared_norm**2
        else:
            out[BOX_YAW] = math.pi**2 / 3  # that of a uniform heading
        if encoding.has_velocity:
            out[BOX_COLUMNS] = math.exp(channels[vel + 2])
            out[BOX_COLUMNS + 1] = math.exp(channels[vel + 3])
    return np.float32(math.sqrt(squared_norm))


@jit(inline="always")
def _is_possible(row: np.ndarray) -> bool:
    return (
        math.isfinite(row.sum())
        and abs(row[BOX_X]) + abs(row[BOX_Y]) + abs(row[BOX_Z]) <= LARGEST_OFFSET
        and min(row[BOX_LENGTH], row[BOX_WIDTH], row[BOX_HEIGHT]) > 0
        and max(row[BOX_LENGTH], row[BOX_WIDTH], row[BOX_HEIGHT]) <= LARGEST_SIZE
    )


@jit(inline="always")
def _distance_bin(x: float, y: float, squared_limits: np.ndarray) -> int:
    """Return the bin of a position, or the number of bins if it is past the last."""
    squared_range = np.float64(x) ** 2 + np.float64(y) ** 2
    index = 0
    while index < len(squared_limits) and squared_range >= squared_limits[index]:
        index += 1
    return index
