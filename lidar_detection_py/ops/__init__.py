"""Exact operations on boxes: rows of x, y, z, length, width, height, yaw.

Host arrays are handled on the CPU and give NumPy arrays. CuPy arrays and other libraries' CUDA
arrays are read in place on the GPU and give CuPy arrays. Columns after the seventh are ignored.
A box with a zero, negative or non-finite size or position overlaps nothing.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from lidar_detection_py.compute.device import Array, as_array, as_floats, backend_of, callers_stream
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.kinds import Measure, Shape

__all__ = [
    "iou_3d",
    "iou_bev",
    "nms_aligned",
    "nms_circle",
    "nms_rotated",
    "overlap_bev",
    "points_in_boxes",
]


MAX_BOXES, MAX_PAIRS = 2**24, 2**32


def iou_bev(a: Any, b: Any) -> Array:
    """Return the (N, M) float32 intersection over union of the footprints."""
    return _pairwise(a, b, Measure.IOU_BEV)


def overlap_bev(a: Any, b: Any) -> Array:
    """Return the (N, M) float32 area that the footprints share."""
    return _pairwise(a, b, Measure.OVERLAP_BEV)


def iou_3d(a: Any, b: Any) -> Array:
    """Return the (N, M) float32 intersection over union of the volumes."""
    return _pairwise(a, b, Measure.IOU_3D)


def nms_rotated(boxes: Any, scores: Any, threshold: float, labels: Any = None) -> Array:
    """Return the int64 indices that greedy NMS keeps, best first, ties to the lower index.

    A kept box removes those whose `iou_bev` with it is above `threshold`. With integer `labels`,
    it removes only those of its own class.
    """
    return _nms(boxes, scores, labels, Shape.ROTATED, threshold)


def nms_aligned(boxes: Any, scores: Any, threshold: float, labels: Any = None) -> Array:
    """As `nms_rotated`, with every yaw taken as zero."""
    return _nms(boxes, scores, labels, Shape.ALIGNED, threshold)


def nms_circle(boxes: Any, scores: Any, distance: float, labels: Any = None) -> Array:
    """As `nms_rotated`, removing boxes whose centre is less than `distance` away in x and y."""
    return _nms(boxes, scores, labels, Shape.CIRCLE, distance)


def points_in_boxes(points: Any, boxes: Any) -> Array:
    """Return, as int32, the lowest index of a box that holds each point, or -1. Faces count."""
    with callers_stream(points):
        points, boxes = as_floats(points, "points", 3, most=2**29), _as_boxes(boxes)
        return _backend(points, boxes).points_in_boxes(points, boxes)


def _pairwise(a: Any, b: Any, measure: Measure) -> Array:
    with callers_stream(a):
        a, b = _as_boxes(a), _as_boxes(b)
        if len(a) * len(b) > MAX_PAIRS:
            raise InputError(
                f"there are {len(a):,} x {len(b):,} pairs, and the limit is {MAX_PAIRS:,}"
            )
        return _backend(a, b).pairwise(a, b, measure)


def _nms(boxes: Any, scores: Any, labels: Any, shape: Shape, limit: float) -> Array:
    if shape is Shape.CIRCLE and not 0 <= limit < math.inf:
        raise InputError(f"distance must be finite and at least 0, not {limit}")
    if shape is not Shape.CIRCLE and not 0 <= limit <= 1:
        raise InputError(f"threshold must be between 0 and 1, not {limit}")
    with callers_stream(boxes):
        boxes, scores = _as_boxes(boxes), as_floats(scores, "scores")
        if len(scores) != len(boxes):
            raise InputError(f"there are {len(boxes)} boxes but {len(scores)} scores")
        if labels is not None:
            labels = as_array(labels)
            if labels.shape != scores.shape or (labels.size and labels.dtype.kind not in "iu"):
                given = f"{labels.dtype} of shape {labels.shape}"
                raise InputError(f"labels must be {len(boxes)} integers, not {given}")
        return _backend(boxes, scores, labels).nms(boxes, scores, labels, shape, float(limit))


def _as_boxes(boxes: Any) -> Array:
    return as_floats(boxes, "boxes", 7, MAX_BOXES)


def _backend(*arrays: Array) -> ModuleType:
    places = {
        -1 if isinstance(a, np.ndarray) else a.data.device_id for a in arrays if a is not None
    }
    if len(places) > 1:
        raise InputError("the arrays must all be on the host, or all on one GPU")
    return backend_of(__name__, "cpu" if -1 in places else "cuda")
