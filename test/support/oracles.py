"""Slow, plain float64 versions of what the kernels do."""

import numpy as np
import shapely
from scipy.special import expit


def footprints(boxes, origin=(0, 0)):
    boxes = np.asarray(boxes, np.float64)
    corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * boxes[:, None, 3:5] / 2
    turned = (corners @ (1, 1j)) * np.exp(1j * boxes[:, 6:7])
    return shapely.polygons(
        np.stack([turned.real, turned.imag], axis=-1) + (boxes[:, None, :2] - origin)
    )


def overlap(a, b):
    origin = np.asarray(a[0, :2], np.float64)
    shapes_a, shapes_b = footprints(a, origin), footprints(b, origin)
    rows, columns = shapely.STRtree(shapes_b).query(shapes_a)
    areas = np.zeros((len(a), len(b)))
    # Snapping to a fine grid keeps Shapely right for edges that nearly coincide.
    shared = shapely.intersection(shapes_a[rows], shapes_b[columns], grid_size=1e-11)
    areas[rows, columns] = shapely.area(shared)
    return areas


def iou_bev(a, b):
    shared = overlap(a, b)
    area_a, area_b = (np.prod(x[:, 3:5], axis=1, dtype=np.float64) for x in (a, b))
    return shared / (area_a[:, None] + area_b - shared)


def iou_3d(a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    top = np.minimum.outer(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    bottom = np.maximum.outer(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    shared = overlap(a, b) * np.maximum(top - bottom, 0)
    return shared / (a[:, 3:6].prod(axis=1)[:, None] + b[:, 3:6].prod(axis=1) - shared)


def greedy(scores, removes):
    """Return what greedy NMS keeps, where removes[i, j] says that i would remove j."""
    kept, removed = [], np.zeros(len(scores), bool)
    for i in np.argsort(-np.asarray(scores, np.float64), kind="stable"):
        if not removed[i]:
            kept.append(i)
            removed |= removes[i]
    return np.array(kept, np.int64)


def distances(boxes):
    xy = boxes[:, :2].astype(np.float64)
    return np.linalg.norm(xy[:, None] - xy, axis=2)


def decode(head, config):
    """Return boxes, scores and labels of an Autoware head, after thresholds and circle NMS."""
    best, labels = head["heatmap"].max(axis=0), head["heatmap"].argmax(axis=0)
    gates = np.array(config.yaw_norm_thresholds)[labels]
    rows, columns = np.nonzero(
        (expit(best) >= config.score_threshold) & (np.hypot(*head["rot"][:2]) >= gates)
    )
    at = {name: tensor[:, rows, columns].astype(np.float64) for name, tensor in head.items()}
    width, length, height = np.exp(at["dim"][:3])
    x = config.cell_size[0] * (columns + at["reg"][0]) + config.point_cloud_range[0]
    y = config.cell_size[1] * (rows + at["reg"][1]) + config.point_cloud_range[1]
    yaw = -np.arctan2(*at["rot"][:2]) - np.pi / 2
    boxes = np.column_stack([x, y, at["height"][0], length, width, height, yaw])
    logits, kept = best[rows, columns], []
    for i in np.argsort(-logits, kind="stable"):
        if not (np.hypot(x[kept] - x[i], y[kept] - y[i]) < config.circle_nms_distance).any():
            kept.append(i)
    return boxes[kept], expit(logits[kept]), labels[rows, columns][kept]


def assert_same_boxes(found, expected, metres=1e-4, radians=1e-4):
    np.testing.assert_allclose(found[:, :6], expected[:, :6], rtol=0, atol=metres)
    turns = np.angle(np.exp(1j * (found[:, 6] - expected[:, 6])))
    np.testing.assert_allclose(turns, 0, atol=radians)
