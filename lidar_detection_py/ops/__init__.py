"""Exact operations on boxes: rows of x, y, z, length, width, height, yaw.

Host arrays are handled on the CPU and give NumPy arrays. CuPy arrays and other libraries' CUDA
arrays are read in place on the GPU and give CuPy arrays. Columns after the seventh are ignored.
A box with a zero, negative or non-finite size or position overlaps nothing.
"""

import math
from typing import TYPE_CHECKING

from lidar_detection_py.compute.device import (
    Array,
    ArrayInput,
    PointsInput,
    as_array,
    as_floats,
    backend_for,
    callers_stream,
)
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.layout import BOX_COLUMNS, Backend, Measure, Shape

if TYPE_CHECKING:
    from lidar_detection_py.ops import cpu, cuda

    _BOTH_KEEP_THE_CONTRACT: tuple[Backend, Backend] = (cpu, cuda)

__all__ = [
    "iou_3d",
    "iou_bev",
    "nms_aligned",
    "nms_circle",
    "nms_rotated",
    "overlap_bev",
    "points_in_boxes",
]

MAX_BOXES = 2**24
MAX_PAIRS = 2**32
MAX_POINTS = 2**29


def iou_bev(a: ArrayInput, b: ArrayInput) -> Array:
    """Return the (N, M) float32 IoU of (N, 7) and (M, 7) boxes in bird's-eye view."""
    return _pairwise(a, b, Measure.IOU_BEV)


def overlap_bev(a: ArrayInput, b: ArrayInput) -> Array:
    """Return the (N, M) float32 area that (N, 7) and (M, 7) boxes share in bird's-eye view."""
    return _pairwise(a, b, Measure.OVERLAP_BEV)


def iou_3d(a: ArrayInput, b: ArrayInput) -> Array:
    """Return the (N, M) float32 IoU of the volumes of (N, 7) and (M, 7) boxes."""
    return _pairwise(a, b, Measure.IOU_3D)


def nms_rotated(
    boxes: ArrayInput, scores: ArrayInput, threshold: float, labels: ArrayInput | None = None
) -> Array:
    """Run greedy non-maximum suppression.

    Args:
        boxes: (N, 7).
        scores: (N,). Higher is better, and a tie goes to the lower index.
        threshold: A kept box removes those whose `iou_bev` with it is above this.
        labels: (N,) integers. If given, a box removes only those of its own class.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    return _nms(boxes, scores, labels, Shape.ROTATED, threshold)


def nms_aligned(
    boxes: ArrayInput, scores: ArrayInput, threshold: float, labels: ArrayInput | None = None
) -> Array:
    """As `nms_rotated`, with every yaw taken as zero."""
    return _nms(boxes, scores, labels, Shape.ALIGNED, threshold)


def nms_circle(
    boxes: ArrayInput, scores: ArrayInput, distance: float, labels: ArrayInput | None = None
) -> Array:
    """As `nms_rotated`, removing boxes whose centre is less than `distance` away in x and y."""
    return _nms(boxes, scores, labels, Shape.CIRCLE, distance)


def points_in_boxes(points: PointsInput, boxes: ArrayInput) -> Array:
    """Find the box that holds each point. A point on a face is inside.

    Args:
        points: (P, 3), or with more columns.
        boxes: (N, 7).

    Returns:
        (P,) int32: the lowest index of a box that holds the point, or -1.
    """
    with callers_stream(points):
        points = as_floats(points, "points", 3, MAX_POINTS)
        boxes = as_floats(boxes, "boxes", BOX_COLUMNS, MAX_BOXES)
        backend: Backend = backend_for(__name__, points, boxes)
        return backend.points_in_boxes(points, boxes)


def _pairwise(a: ArrayInput, b: ArrayInput, measure: Measure) -> Array:
    with callers_stream(a):
        first = as_floats(a, "boxes", BOX_COLUMNS, MAX_BOXES)
        second = as_floats(b, "boxes", BOX_COLUMNS, MAX_BOXES)
        if len(first) * len(second) > MAX_PAIRS:
            raise InputError(
                f"there are {len(first):,} x {len(second):,} pairs, and the limit is {MAX_PAIRS:,}"
            )
        backend: Backend = backend_for(__name__, first, second)
        return backend.pairwise(first, second, measure)


def _nms(
    boxes: ArrayInput, scores: ArrayInput, labels: ArrayInput | None, shape: Shape, limit: float
) -> Array:
    if shape is Shape.CIRCLE:
        if not 0 <= limit < math.inf:
            raise InputError(f"distance must be finite and at least 0, not {limit}")
    elif not 0 <= limit <= 1:
        raise InputError(f"threshold must be between 0 and 1, not {limit}")
    with callers_stream(boxes):
        rows = as_floats(boxes, "boxes", BOX_COLUMNS, MAX_BOXES)
        values = as_floats(scores, "scores")
        if len(values) != len(rows):
            raise InputError(f"there are {len(rows)} boxes but {len(values)} scores")
        classes = None if labels is None else _as_labels(labels, len(rows))
        backend: Backend = backend_for(__name__, rows, values, classes)
        return backend.nms(rows, values, classes, shape, float(limit))


def _as_labels(given: ArrayInput, count: int) -> Array:
    labels = as_array(given)
    if labels.shape != (count,) or (count and labels.dtype.kind not in "iu"):
        raise InputError(
            f"labels must be {count} integers, not {labels.dtype} of shape {labels.shape}"
        )
    return labels
