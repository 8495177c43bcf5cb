"""The post-processing of OpenPCDet, mmdetection3d and det3d, stage by stage.

For each task: the best pairs of class and cell, their boxes, the range of centres, rectified
scores, and NMS between its limits. Only cells above the score threshold leave the GPU, and the
stages run on the host.
"""

from typing import NamedTuple

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.config import DecoderConfig
from lidar_detection_py.detection.decode.cpu import find_candidates
from lidar_detection_py.detection.decode.heads import HeadLayout, hot_cells
from lidar_detection_py.detection.decode.layout import IS_PEDESTRIAN, LABEL, SCORE
from lidar_detection_py.detection.decode.plan import Backend, Decoded, Plan
from lidar_detection_py.ops.cpu import suppress
from lidar_detection_py.ops.layout import BOX_COLUMNS, Shape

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


class _Nms(NamedTuple):
    """The values of _NMS_SETTINGS for one task or class."""

    pre_max: int | None
    circle_distance: float | None
    iou_threshold: float | None
    post_max: int | None


class StagedBackend(Backend):
    def decode_dense(self, plan: Plan, layout: HeadLayout, arrays: list[Array]) -> Decoded:
        if layout.any_on_host:
            arrays = [to_host(array) for array in arrays]
            cells, columns = hot_cells(layout, arrays, plan.lowest_logit)
            return self.decode_cells(plan, layout, columns, cells)
        # All tensors at once, since each launch costs more than copying one. NumPy calls CuPy here.
        flat = [array.reshape(c, -1) for array, c in zip(arrays, layout.channels, strict=True)]
        logits = np.concatenate(flat[:: layout.per_task]).astype(np.float32, copy=False)
        (cells,) = (~(logits < float(plan.lowest_logit)).all(axis=0)).nonzero()
        values = np.concatenate(flat).take(cells, axis=1)
        return self.decode_cells(plan, layout, [to_host(values)], to_host(cells))

    def decode_cells(
        self, plan: Plan, layout: HeadLayout, arrays: list[np.ndarray], cells: np.ndarray
    ) -> Decoded:
        config = plan.config
        if config.iou_rectifier is not None and "iou" not in layout.names:
            raise InputError("iou_rectifier is set, but the head has no tensor named iou")
        values = np.concatenate(arrays, dtype=np.float32)
        box_channels = sum(layout.channels[1 : layout.per_task])
        ends = np.cumsum(np.add(layout.class_counts, box_channels))
        tasks = []
        first_class = 0
        for count, channels in zip(layout.class_counts, np.split(values, ends[:-1]), strict=True):
            tasks.append(_decode_task(plan, layout, channels, cells, first_class, count))
            first_class += count

        rows = np.concatenate([task.rows for task in tasks])
        rows = _suppress(plan, layout, rows[np.argsort(-rows[:, SCORE], kind="stable")])
        return Decoded(
            rows=rows[: config.max_objects],
            survivors=len(rows),
            candidates=sum(task.candidates for task in tasks),
            bad_scores=sum(task.bad_scores for task in tasks),
            bad_boxes=sum(task.bad_boxes for task in tasks),
        )


def _decode_task(
    plan: Plan,
    layout: HeadLayout,
    channels: np.ndarray,
    cells: np.ndarray,
    first_class: int,
    class_count: int,
) -> Decoded:
    """Return the objects of one task that enter NMS."""
    config = plan.config
    bad_scores = 0
    if config.top_k:
        is_sound = (channels[:class_count] < np.inf).all(axis=0)
        bad_scores = len(cells) - int(is_sound.sum())
        logits = np.where(is_sound, channels[:class_count], -np.inf)
        labels, columns = _best_pairs(logits, plan.lowest_logit, config.top_k)
        # Each pair becomes a cell of its own, in which no other class scores.
        channels = channels[:, columns]
        channels[:class_count] = -np.inf
        channels[labels, np.arange(len(labels))] = logits[labels, columns]
        cells = cells[columns]
    classes = plan.classes[first_class : first_class + class_count]
    found = find_candidates(plan, layout, channels, cells, (class_count,), classes)
    order = np.argsort(-found.logits, kind="stable")  # scores near 1 tie where logits do not
    rows = found.rows[order]
    rows[:, LABEL] += first_class
    labels = rows[:, LABEL].astype(int)

    if config.iou_rectifier is not None:
        iou = np.clip((channels[-1, found.origins[order]] + 1) / 2, 0, 1)
        weight = np.array(config.by_class("iou_rectifier"))[labels]
        rows[:, SCORE] = rows[:, SCORE] ** (1 - weight) * iou**weight
    is_kept = rows[:, SCORE] >= np.array(config.by_class("rectified_score_threshold"))[labels]
    if config.centre_range:
        low, high = np.reshape(config.centre_range, (2, 3))
        is_kept &= ((low <= rows[:, :3]) & (rows[:, :3] <= high)).all(axis=1)
    rows = rows[is_kept]
    return Decoded(rows, len(rows), len(order), bad_scores + found.bad_scores, found.bad_boxes)


def _best_pairs(logits: np.ndarray, lowest: np.float32, most: int) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of the highest logits. Of equal ones, the first win."""
    flat = logits.ravel()
    (places,) = np.nonzero(flat >= lowest)
    if len(places) > most:  # partition first, since a sort of every cell would take long
        places = places[flat[places] >= np.partition(flat[places], -most)[-most]]
        places = places[np.argsort(-flat[places], kind="stable")[:most]]
    return np.unravel_index(places, logits.shape)


def _suppress(plan: Plan, layout: HeadLayout, rows: np.ndarray) -> np.ndarray:
    """Return the rows that NMS keeps. They come and go best first."""
    config = plan.config
    labels = rows[:, LABEL].astype(int)
    if config.nms_groups == "class":
        groups = labels
        by_group = [config.by_class(name) for name in _NMS_SETTINGS]
    else:
        tasks = len(layout.class_counts)
        groups = np.repeat(np.arange(tasks), layout.class_counts)[labels]
        by_group = [config.one_each(name, tasks, "tasks") for name in _NMS_SETTINGS]
    together = np.zeros(len(rows), np.int64)
    iou_groups = together
    if config.nms_groups == "autoware":
        iou_groups = plan.classes[labels, IS_PEDESTRIAN].astype(np.int64)

    boxes = rows[:, :BOX_COLUMNS].astype(np.float64)
    is_kept = np.zeros(len(rows), bool)
    for group, nms in enumerate(map(_Nms._make, zip(*by_group, strict=True))):
        members = np.flatnonzero(groups == group)[: nms.pre_max]
        own = boxes[members]
        order = np.arange(len(members))
        if nms.circle_distance is not None:
            order = suppress(own, order, together[members], Shape.CIRCLE, nms.circle_distance)
        if nms.iou_threshold is not None:
            order = suppress(own, order, iou_groups[members], Shape.ROTATED, nms.iou_threshold)
        is_kept[members[order[: nms.post_max]]] = True
    return rows[is_kept]
