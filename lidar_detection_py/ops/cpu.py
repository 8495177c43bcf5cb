"""Box operations in Numba."""

import math

import numpy as np

from lidar_detection_py.compute.jit import frozen, jit
from lidar_detection_py.compute.threads import parallel_jit, prange
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ops.cells import bucket_of, cell_of, size_levels
from lidar_detection_py.ops.geometry import area_of, footprints, iou, over_union, overlap_area
from lidar_detection_py.ops.layout import BOX_HEIGHT, BOX_Z, SAFE_HALF, Measure, Shape

_MOST_CELLS_PER_BOX = 16  # 3 x 3, and a fourth column and row where rounding goes against it


def pairwise(a: np.ndarray, b: np.ndarray, measure: Measure) -> np.ndarray:
    out = np.zeros((len(a), len(b)), np.float32)
    if out.size:
        a = frozen(a, np.float64)
        b = frozen(b, np.float64)
        _fill_rows(a, *footprints(a, True), b, *footprints(b, True), int(measure), out)
    return out


def nms(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, shape: Shape, limit: float
) -> np.ndarray:
    if np.isnan(scores).any():
        raise InputError("scores hold NaN")
    groups = np.zeros(len(boxes), np.int64) if labels is None else labels
    return suppress(boxes, np.argsort(-scores, kind="stable"), groups, shape, limit)


def suppress(
    boxes: np.ndarray, order: np.ndarray, groups: np.ndarray, shape: Shape, limit: float
) -> np.ndarray:
    """Return the part of `order` that greedy NMS keeps. Only boxes of one group compete."""
    return _suppress(frozen(boxes, np.float64), order, frozen(groups, np.int64), int(shape), limit)


def points_in_boxes(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    boxes = frozen(boxes, np.float64)
    xyz = frozen(points[:, :3], np.float64)
    out = np.empty(len(xyz), np.int32)
    _find_holders(xyz, boxes, *_index_boxes(boxes), out)
    return out


@parallel_jit
def _fill_rows(
    a: np.ndarray,
    a_shapes: np.ndarray,
    a_radii: np.ndarray,
    b: np.ndarray,
    b_shapes: np.ndarray,
    b_radii: np.ndarray,
    measure: int,
    out: np.ndarray,
) -> None:
    """Measure the pairs whose circles touch. The others stay zero."""
    for i in prange(len(a)):
        first = a_shapes[i]
        x, y = first.x, first.y
        radius = a_radii[i]
        if radius == 0:
            continue
        for j in range(len(b)):
            second = b_shapes[j]
            squared_distance = (second.x - x) ** 2 + (second.y - y) ** 2
            if not squared_distance <= (b_radii[j] + radius) ** 2 or b_radii[j] == 0:
                continue
            area = overlap_area(first, second)
            if measure == Measure.OVERLAP_BEV:
                out[i, j] = area
            elif measure == Measure.IOU_BEV:
                out[i, j] = over_union(area, area_of(first), area_of(second))
            else:
                a_height, b_height = a[i, BOX_HEIGHT], b[j, BOX_HEIGHT]
                shared = area * _shared_height(a_height, b_height, abs(a[i, BOX_Z] - b[j, BOX_Z]))
                if shared > 0:
                    a_volume = area_of(first) * a_height
                    out[i, j] = over_union(shared, a_volume, area_of(second) * b_height)


@jit()
def _shared_height(a_height: float, b_height: float, rise: float) -> float:
    if not (a_height > 0 and b_height > 0 and math.isfinite(a_height + b_height + rise)):
        return 0.0
    return min((a_height + b_height) / 2 - rise, a_height, b_height)


@jit()
def _suppress(
    boxes: np.ndarray, order: np.ndarray, groups: np.ndarray, shape: int, limit: float
) -> np.ndarray:
    shapes, radii = footprints(boxes, shape == Shape.ROTATED)
    if shape == Shape.CIRCLE:
        for i in range(len(boxes)):
            radii[i] = SAFE_HALF * limit if math.isfinite(shapes[i].x + shapes[i].y) else 0.0
    levels, largest = size_levels(radii)

    # Each kept box joins two linked lists: that of its cell, and that of its whole level.
    buckets = 2 * len(boxes)
    cell_heads = np.full(buckets, -1)
    cell_links = np.full(len(boxes), -1)
    level_heads = np.full(len(largest), -1)
    level_links = np.full(len(boxes), -1)
    level_counts = np.full(len(largest), 0)

    def any_removes(i: int, j: int, links: np.ndarray) -> bool:
        """Return whether a kept box, in the list that starts at j, removes box i."""
        box = shapes[i]
        while j >= 0:
            other = shapes[j]
            squared_distance = (other.x - box.x) ** 2 + (other.y - box.y) ** 2
            if groups[j] == groups[i] and squared_distance <= (radii[j] + radii[i]) ** 2:
                if shape == Shape.CIRCLE:
                    if squared_distance < limit * limit:
                        return True
                elif iou(other, box) > np.float32(limit):
                    return True
            j = links[j]
        return False

    def is_removed_by_level(i: int, level: int) -> bool:
        per_metre = 0.5 / largest[level]
        reach = radii[i] + largest[level]
        left = cell_of(shapes[i].x - reach, per_metre)
        right = cell_of(shapes[i].x + reach, per_metre)
        bottom = cell_of(shapes[i].y - reach, per_metre)
        top = cell_of(shapes[i].y + reach, per_metre)
        if (right - left + 1.0) * (top - bottom + 1.0) > level_counts[level]:
            return any_removes(i, level_heads[level], level_links)  # fewer boxes than cells
        for column in range(left, right + 1):
            for row in range(bottom, top + 1):
                if any_removes(i, cell_heads[bucket_of(level, column, row, buckets)], cell_links):
                    return True
        return False

    kept = np.full(len(order), -1)
    count = 0
    for i in order:
        own = levels[i]
        if own >= 0:
            per_metre = 0.5 / largest[own]
            column = cell_of(shapes[i].x, per_metre)
            row = cell_of(shapes[i].y, per_metre)
            bucket = bucket_of(own, column, row, buckets)
            # Most boxes are removed by one in their own cell, so that is tried first.
            is_removed = any_removes(i, cell_heads[bucket], cell_links)
            for level in range(len(largest)):
                is_removed = is_removed or is_removed_by_level(i, level)
            if is_removed:
                continue
            cell_links[i] = cell_heads[bucket]
            cell_heads[bucket] = i
            level_links[i] = level_heads[own]
            level_heads[own] = i
            level_counts[own] += 1
        kept[count] = i
        count += 1
    return kept[:count]


@jit()
def _index_boxes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """List each box in every cell that its circle touches, with the lowest index first.

    Returns the footprints, each level's cells per metre, each bucket's first entry, and each
    entry's next one. Entry e stands for box e // _MOST_CELLS_PER_BOX.
    """
    shapes, radii = footprints(boxes, True)
    levels, largest = size_levels(radii)
    cells_per_metre = np.empty(len(largest))
    for level in range(len(largest)):
        cells_per_metre[level] = 1 / largest[level]
    heads = np.full(64 * len(boxes) + 1, -1)
    links = np.full(_MOST_CELLS_PER_BOX * len(boxes), -1)
    for j in range(len(boxes) - 1, -1, -1):
        level = levels[j]
        if level < 0 or not 0 < boxes[j, BOX_HEIGHT] < math.inf:
            continue
        per_metre = cells_per_metre[level]
        left = cell_of(shapes[j].x - radii[j], per_metre)
        right = min(cell_of(shapes[j].x + radii[j], per_metre), left + 3)
        bottom = cell_of(shapes[j].y - radii[j], per_metre)
        top = min(cell_of(shapes[j].y + radii[j], per_metre), bottom + 3)
        entry = j * _MOST_CELLS_PER_BOX
        for column in range(left, right + 1):
            for row in range(bottom, top + 1):
                bucket = bucket_of(level, column, row, len(heads))
                links[entry] = heads[bucket]
                heads[bucket] = entry
                entry += 1
    return shapes, cells_per_metre, heads, links


@parallel_jit
def _find_holders(
    points: np.ndarray,
    boxes: np.ndarray,
    shapes: np.ndarray,
    cells_per_metre: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in prange(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        holder = len(boxes)
        for level in range(len(cells_per_metre)):
            column = cell_of(x, cells_per_metre[level])
            row = cell_of(y, cells_per_metre[level])
            entry = heads[bucket_of(level, column, row, len(heads))]
            while 0 <= entry < holder * _MOST_CELLS_PER_BOX:
                j = entry // _MOST_CELLS_PER_BOX
                box = shapes[j]
                dx, dy = x - box.x, y - box.y
                if (
                    abs(dx * box.cos + dy * box.sin) <= box.half_length
                    and abs(dy * box.cos - dx * box.sin) <= box.half_width
                    and abs(z - boxes[j, BOX_Z]) <= boxes[j, BOX_HEIGHT] / 2
                ):
                    holder = j
                entry = links[entry]
        out[i] = holder if holder < len(boxes) else -1
