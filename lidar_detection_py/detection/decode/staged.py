"""The post-processing of OpenPCDet, mmdetection3d and det3d, stage by stage.

For each task: the best pairs of class and cell, their boxes, the range of centres, rectified
scores, and NMS between its limits. Only cells above the score threshold leave the GPU, and the
stages run on the host.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lidar_detection_py.compute.device import Array, backend_of, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.decode.config import DecoderConfig
from lidar_detection_py.detection.decode.cpu import Candidates, find_candidates
from lidar_detection_py.detection.decode.heads import HeadLayout, hot_cells
from lidar_detection_py.detection.decode.layout import IS_PEDESTRIAN, LABEL, SCORE
from lidar_detection_py.detection.decode.plan import Backend, Decoded, Plan
from lidar_detection_py.ops.cpu import suppress
from lidar_detection_py.ops.layout import BOX_COLUMNS, Shape

if TYPE_CHECKING:
    from lidar_detection_py.detection.decode.cuda import HotCellCollector

_NMS_SETTINGS = ("nms_pre_max", "circle_nms_distance", "iou_nms_threshold", "nms_post_max")
_STAGE_SETTINGS = (
    "nms_groups",
    "top_k",
    "centre_range",
    "iou_rectifier",
    "rectified_score_threshold",
    "nms_pre_max",
    "nms_post_max",
)


def is_needed(config: DecoderConfig) -> bool:
    """Return whether the settings ask for more than Autoware's steps, which the back ends fuse."""
    has_stage = any(
        getattr(config, name) != getattr(DecoderConfig, name) for name in _STAGE_SETTINGS
    )
    return has_stage or any(isinstance(getattr(config, name), tuple) for name in _NMS_SETTINGS)


class StagedBackend(Backend):
    _collector: "HotCellCollector | None" = None

    def decode_dense(self, plan: Plan, layout: HeadLayout, arrays: list[Array]) -> Decoded:
        if layout.any_on_host:
            arrays = [to_host(array) for array in arrays]
            cells, columns = hot_cells(layout, arrays, plan.lowest_logit)
            return self.decode_cells(plan, layout, columns, cells)
        if self._collector is None:
            self._collector = backend_of(__package__, "cuda").HotCellCollector()
        cells, values = self._collector.collect(layout, arrays, plan.lowest_logit)
        return self.decode_cells(plan, layout, [values], cells)

    def decode_cells(
        self, plan: Plan, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        config = plan.config
        if config.iou_rectifier is not None and "iou" not in layout.names:
            raise InputError("iou_rectifier is set, but the head has no tensor named iou")
        values = np.concatenate(arrays, dtype=np.float32)
        task_of_class = np.repeat(np.arange(len(layout.class_counts)), layout.class_counts)
        if config.top_k:
            found, last_channel = _decode_best_pairs(plan, layout, values, cells, task_of_class)
        else:
            found, last_channel = _decode_best_classes(plan, layout, values, cells)

        rows = found.rows
        labels = rows[:, LABEL].astype(int)
        if config.iou_rectifier is not None:
            iou = np.clip((last_channel + 1) / 2, 0, 1)
            weight = np.array(config.by_class("iou_rectifier"))[labels]
            rows[:, SCORE] = rows[:, SCORE] ** (1 - weight) * iou**weight
        is_kept = rows[:, SCORE] >= np.array(config.by_class("rectified_score_threshold"))[labels]
        if config.centre_range:
            low, high = config.centre_range[:3], config.centre_range[3:]
            is_kept &= ((low <= rows[:, :3]) & (rows[:, :3] <= high)).all(axis=1)

        # Scores near 1 tie where logits do not.
        order = np.lexsort((-found.logits, task_of_class[labels], -rows[:, SCORE]))
        order = _suppress(plan, task_of_class, rows, labels, order[is_kept[order]])
        best = rows[order[: config.max_objects]]
        return Decoded(best, len(order), len(rows), found.bad_scores, found.bad_boxes)


def _decode_best_classes(
    plan: Plan, layout: HeadLayout, values: np.ndarray, cells: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """Return each cell's best class of each task, and the value of its task's last channel."""
    found = find_candidates(plan, layout, values, cells, layout.class_counts, plan.classes)
    last_channels = np.cumsum(layout.channels)[layout.per_task - 1 :: layout.per_task] - 1
    return found, values[last_channels].ravel()[found.origins]


def _decode_best_pairs(
    plan: Plan, layout: HeadLayout, values: np.ndarray, cells: np.ndarray, task_of_class: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """As `_decode_best_classes`, for each task's `top_k` pairs of class and cell."""
    classes = len(task_of_class)
    box_channels = sum(layout.channels[1 : layout.per_task])
    logits = values[np.arange(classes) + box_channels * task_of_class]
    ends = np.cumsum(layout.class_counts)  # of each task's classes
    bad_scores = 0
    if not (logits < np.inf).all():
        is_bad = np.logical_or.reduceat(~(logits < np.inf), ends - layout.class_counts)
        bad_scores = int(is_bad.sum())
        logits[is_bad[task_of_class]] = -np.inf
    labels, columns = np.nonzero(logits >= plan.lowest_logit)
    best = _best_of_each(logits[labels, columns], task_of_class[labels], plan.config.top_k or 0)
    labels = labels[best]
    columns = columns[best]

    # Each pair becomes a cell of its own, in one task of all classes, where no other class scores.
    pairs = np.full((classes + box_channels, len(labels)), -np.inf, np.float32)
    pairs[labels, np.arange(len(labels))] = logits[labels, columns]
    first_box_channel = (ends[task_of_class] + box_channels * task_of_class)[labels]
    pairs[classes:] = values[first_box_channel + np.arange(box_channels)[:, None], columns]
    found = find_candidates(plan, layout, pairs, cells[columns], (classes,), plan.classes)
    return found._replace(bad_scores=bad_scores), pairs[-1, found.origins]


def _best_of_each(logits: np.ndarray, tasks: np.ndarray, most: int) -> np.ndarray:
    """Mark each task's highest logits. Of equal ones, the first win."""
    is_best = np.ones(len(logits), bool)
    for task in np.flatnonzero(np.bincount(tasks) > most):
        (places,) = np.nonzero(tasks == task)
        is_best[places] = False
        # Partition first, since a sort of every cell would take long.
        places = places[logits[places] >= np.partition(logits[places], -most)[-most]]
        is_best[places[np.argsort(-logits[places], kind="stable")[:most]]] = True
    return is_best


def _suppress(
    plan: Plan, task_of_class: np.ndarray, rows: np.ndarray, labels: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return the part of `order` that NMS keeps."""
    config = plan.config
    if config.nms_groups == "class":
        groups = labels
        by_group = [config.by_class(name) for name in _NMS_SETTINGS]
    else:
        groups = task_of_class[labels]
        tasks = int(task_of_class[-1]) + 1
        by_group = [config.one_each(name, tasks, "tasks") for name in _NMS_SETTINGS]
    pre_max, circle_distance, iou_threshold, post_max = by_group
    boxes = rows[:, :BOX_COLUMNS].astype(np.float64)
    iou_rivals = groups
    if config.nms_groups == "autoware":
        iou_rivals = 2 * groups + plan.classes[labels, IS_PEDESTRIAN].astype(int)

    order = _first_of_each(order, groups, pre_max)
    stages = (Shape.CIRCLE, circle_distance, groups), (Shape.ROTATED, iou_threshold, iou_rivals)
    for shape, limits, rivals in stages:
        for limit in {each for each in limits if each is not None}:  # one call for equal limits
            takes_part = np.array([each == limit for each in limits])[groups]
            is_kept = ~takes_part
            is_kept[suppress(boxes, order[takes_part[order]], rivals, shape, limit)] = True
            order = order[is_kept[order]]
    return _first_of_each(order, groups, post_max)


def _first_of_each(
    order: np.ndarray, groups: np.ndarray, limits: Sequence[float | None]
) -> np.ndarray:
    """Return `order` without the rows that come after their group's limit."""
    for group, count in enumerate(np.bincount(groups[order]).tolist()):
        limit = limits[group]
        if limit is not None and count > limit:
            order = np.delete(order, np.flatnonzero(groups[order] == group)[int(limit) :])
    return order
