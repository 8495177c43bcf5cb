"""The box operations of Open3D, PaddleX and DOTA_devkit, with their own layouts and results.

Each runs where its input lies, whatever its name says, and returns NumPy or CuPy arrays.
"""

from collections.abc import Callable

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.compute.device import (
    Array,
    ArrayInput,
    as_floats,
    callers_stream,
    gpu_problem,
    to_host,
)
from lidar_detection_py.core.errors import InputError


def open3d_nms(boxes: ArrayInput, scores: ArrayInput, nms_overlap_thresh: float) -> Array:
    """Return the kept indices of rows x1, y1, x2, y2, angle, turned clockwise about the centre."""
    with callers_stream(boxes):
        x1, y1, x2, y2, angle = _five_columns(boxes)
        centred = _boxes((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, -angle)
        return ops.nms_rotated(centred, scores, nms_overlap_thresh)


def poly_overlaps(boxes: ArrayInput, query_boxes: ArrayInput, device_id: int = 0) -> Array:
    """Return the (N, K) IoU of rows x, y, width, height, counter-clockwise angle.

    As in DOTA_devkit, host arrays go to GPU `device_id` and back, where there is one.
    """
    with callers_stream(boxes):
        a = _boxes(*_five_columns(boxes))
        b = _boxes(*_five_columns(query_boxes))
        if not isinstance(a, np.ndarray) or gpu_problem():
            return ops.iou_bev(a, b)
    import cupy

    with cupy.cuda.Device(device_id):
        return ops.iou_bev(cupy.asarray(a), cupy.asarray(b)).get()


def boxes_iou_bev_cpu(boxes_a: ArrayInput, boxes_b: ArrayInput) -> Array:
    """Return the (N, M) IoU in bird's-eye view of (N, 7) and (M, 7) boxes."""
    return ops.iou_bev(boxes_a, boxes_b)


def boxes_iou_bev_gpu(boxes_a: ArrayInput, boxes_b: ArrayInput) -> Array:
    """Return the (N, M) IoU in bird's-eye view of (N, 7) and (M, 7) boxes."""
    return ops.iou_bev(boxes_a, boxes_b)


def boxes_overlap_bev_gpu(boxes_a: ArrayInput, boxes_b: ArrayInput) -> Array:
    """Return the (N, M) area that (N, 7) and (M, 7) boxes share in bird's-eye view."""
    return ops.overlap_bev(boxes_a, boxes_b)


def nms_gpu(boxes: ArrayInput, nms_overlap_thresh: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `keep` (N,) and `num_to_keep` (1,), int32 on the host, for boxes sorted best first."""
    return _nms_of_sorted(ops.nms_rotated, boxes, nms_overlap_thresh)


def nms_normal_gpu(boxes: ArrayInput, nms_overlap_thresh: float) -> tuple[np.ndarray, np.ndarray]:
    """As `nms_gpu`, with the heading ignored."""
    return _nms_of_sorted(ops.nms_aligned, boxes, nms_overlap_thresh)


def _nms_of_sorted(
    nms: Callable[..., Array], boxes: ArrayInput, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    with callers_stream(boxes):
        rows = as_floats(boxes, "boxes", 7)
        equal_scores = np.zeros_like(rows[:, 0])  # ties keep their order
        kept = to_host(nms(rows, equal_scores, threshold))
    keep = np.zeros(len(rows), np.int32)
    keep[: len(kept)] = kept
    return keep, np.array([len(kept)], np.int32)


def _five_columns(boxes: ArrayInput) -> Array:
    rows = as_floats(boxes, "boxes", 5)
    if rows.shape[1] != 5:
        raise InputError(f"boxes must have shape (N, 5), not {rows.shape}")
    return rows.T.astype(np.float64)  # so that centres and sizes are derived exactly


def _boxes(x: Array, y: Array, length: Array, width: Array, yaw: Array) -> Array:
    return np.stack([x, y, np.zeros_like(x), length, width, np.ones_like(x), yaw], axis=1)
