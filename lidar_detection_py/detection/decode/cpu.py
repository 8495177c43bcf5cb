"""Decoding in Numba. Mirrors decode.cu."""

import math

import numpy as np

from lidar_detection_py.compute.jit import frozen, jit
from lidar_detection_py.detection.decode.heads import Layout
from lidar_detection_py.detection.decode.plan import (
    IS_PEDESTRIAN,
    LABEL,
    LARGEST_OFFSET,
    LARGEST_SIZE,
    LOWEST_LOGITS,
    ROW_LENGTH,
    SCORE,
    VARIANCES,
    VELOCITY,
    YAW_NORM,
    Decoded,
    Plan,
)
from lidar_detection_py.ops.cpu import sweep
from lidar_detection_py.ops.kinds import Shape


class Backend:
    def decode(
        self, plan: Plan, layout: Layout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        """Take the columns of `cells`."""
        config = plan.config
        rows, logits, tasks, bad_scores, bad_boxes = _decode(
            frozen(np.concatenate(arrays, dtype=np.float32)),
            frozen(cells, np.int64),
            np.array(layout.class_counts),
            plan.classes,
            plan.bin_limits,
            plan.placement,
            config.grid[1],
            (layout.has_velocity, layout.has_variance, plan.width_first, plan.cosine_first),
        )
        order = np.argsort(-logits, kind="stable")
        if config.circle_nms_distance is not None:
            order = sweep(rows[:, :7], order, tasks, Shape.CIRCLE, config.circle_nms_distance)
        if config.iou_nms_threshold is not None:
            groups = 2 * tasks + plan.classes[rows[:, LABEL].astype(int), IS_PEDESTRIAN]
            order = sweep(rows[:, :7], order, groups, Shape.ROTATED, config.iou_nms_threshold)
        best = rows[order[: config.max_objects]]
        return Decoded(best, len(order), len(rows), bad_scores, bad_boxes)


@jit()
def _decode(
    values: np.ndarray,
    cells: np.ndarray,
    class_counts: np.ndarray,
    classes: np.ndarray,
    bin_limits: np.ndarray,
    placement: np.ndarray,
    grid_width: int,
    form: tuple[bool, bool, bool, bool],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    most = len(class_counts) * len(cells)
    rows = np.zeros((most, ROW_LENGTH), np.float32)
    logits, tasks = np.empty(most, np.float32), np.empty(most, np.int64)
    box_channels = (len(values) - len(classes)) // len(class_counts)
    count = bad_scores = bad_boxes = first_class = 0
    for task, class_count in enumerate(class_counts):
        heatmap = first_class + task * box_channels
        for column, cell in enumerate(cells):
            logit, label, sound = np.float32(-np.inf), first_class, True
            for c in range(class_count):
                value = values[heatmap + c, column]
                sound &= value < np.inf
                if value > logit:
                    logit, label = value, first_class + c
            bad_scores += not sound
            if not sound or logit < classes[label, LOWEST_LOGITS:].min():
                continue
            row, box = rows[count], values[heatmap + class_count :, column]
            norm = _decode_box(box, cell % grid_width, cell // grid_width, placement, form, row)
            if not (math.isfinite(norm) and _is_possible(row)):
                bad_boxes += 1
                continue
            squared_range = np.float64(row[0]) ** 2 + np.float64(row[1]) ** 2
            at = 0
            while at < len(bin_limits) and squared_range >= bin_limits[at]:
                at += 1
            limits = classes[label]
            if (
                at < len(bin_limits)
                and logit >= limits[LOWEST_LOGITS + at]
                and norm >= limits[YAW_NORM]
            ):
                row[SCORE], row[LABEL] = 1 / (1 + math.exp(-logit)), label
                logits[count], tasks[count] = logit, task
                count += 1
        first_class += class_count
    return rows[:count], logits[:count], tasks[:count], bad_scores, bad_boxes


@jit(inline="always")
def _decode_box(
    box: np.ndarray,
    column: int,
    line: int,
    placement: np.ndarray,
    form: tuple[bool, bool, bool, bool],
    row: np.ndarray,
) -> np.float32:
    """Fill `row` from one cell's channels after the heatmap. Return the yaw vector's length."""
    has_velocity, has_variance, width_first, cosine_first = form
    step = 1 + has_variance
    height, dim, rot, vel = 2 * step, 3 * step, 6 * step, 8 * step
    sine, cosine = np.float64(box[rot + cosine_first]), np.float64(box[rot + 1 - cosine_first])
    norm = sine * sine + cosine * cosine
    angle = math.atan2(sine, cosine)
    if width_first:
        angle = -angle - math.pi / 2 + (2 * math.pi if angle > math.pi / 2 else 0)
    row[0] = placement[0] * (column + np.float64(box[0])) + placement[2]
    row[1] = placement[1] * (line + np.float64(box[1])) + placement[3]
    row[2], row[6] = box[height], angle
    row[3] = math.exp(box[dim + width_first])
    row[4] = math.exp(box[dim + 1 - width_first])
    row[5] = math.exp(box[dim + 2])
    if has_velocity:
        row[VELOCITY], row[VELOCITY + 1] = box[vel], box[vel + 1]
    if has_variance:
        out = row[VARIANCES:]
        out[0], out[1] = placement[0] * math.exp(box[2]), placement[1] * math.exp(box[3])
        out[2] = math.exp(box[height + 1])
        out[3] = math.exp(box[dim + 3 + width_first])
        out[4] = math.exp(box[dim + 4 - width_first])
        out[5] = math.exp(box[dim + 5])
        of_sine, of_cosine = (
            math.exp(box[rot + 2 + cosine_first]),
            math.exp(box[rot + 3 - cosine_first]),
        )
        spread = cosine * cosine * of_sine + sine * sine * of_cosine
        out[6] = spread / norm**2 if norm > 1e-12 else math.pi**2 / 3  # any heading
        if has_velocity:
            out[7], out[8] = math.exp(box[vel + 2]), math.exp(box[vel + 3])
    return np.float32(math.sqrt(norm))


@jit(inline="always")
def _is_possible(row: np.ndarray) -> bool:
    return (
        math.isfinite(row.sum())
        and abs(row[0]) + abs(row[1]) + abs(row[2]) <= LARGEST_OFFSET
        and min(row[3], row[4], row[5]) > 0
        and max(row[3], row[4], row[5]) <= LARGEST_SIZE
    )
