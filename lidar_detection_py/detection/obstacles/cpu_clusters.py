"""From the points above the ground to clusters of columns, in Numba. The twin of clusters.cuh."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.detection.obstacles.cpu_ground import patch_of, sensor_height, transformed
from lidar_detection_py.detection.obstacles.layout import (
    COLUMN_SIDE,
    GAP,
    GAP_PER_METRE,
    KNOWN_MARGIN,
    LAYER,
    LAYERS,
    LINK_ACROSS,
    LINK_ACROSS_PER_METRE,
    LINK_ALONG,
    LINK_ALONG_PER_METRE,
    LINK_WINDOW,
    MILLIMETRES,
    NONE,
    PIECE,
    REACH,
    SHADOW_HEIGHT,
    TALLEST,
)


@jit(short_loops=True)
def layer_of(height: float, scene: Record) -> int:
    return int((height + scene.layer_shift) * np.float32(1 / LAYER))


@jit(short_loops=True)
def list_raised(
    levelled: np.ndarray, cells: np.ndarray, patches: np.ndarray, scene: Record, raised: np.ndarray
) -> int:
    """Find each point's height above the ground. List those in a layer, and return how many."""
    min_height = scene.min_height
    count = 0
    for i in range(len(cells)):
        if cells[i] == NONE:
            continue
        patch = patches[patch_of(cells[i])]
        dx = levelled[0, i] - patch.x
        dy = levelled[1, i] - patch.y
        height = levelled[2, i] - patch.ground - patch.slope * np.sqrt(dx * dx + dy * dy)
        levelled[3, i] = height
        raised[count] = i
        count += (height > min_height) & (height < np.float32(TALLEST))
    return count


@jit(short_loops=True)
def fill_columns(
    levelled: np.ndarray,
    cells: np.ndarray,
    raised: np.ndarray,
    scene: Record,
    column_at: np.ndarray,
    columns: np.ndarray,
) -> int:
    """Add the raised points to columns, and return how many columns that takes."""
    used = 0
    for i in raised:
        cell = cells[i]
        if column_at[cell] == NONE:
            column_at[cell] = used
            column = columns[used]
            column.cell = cell
            column.sum_x = column.sum_y = column.points = column.layers = column.members = 0
            used += 1
        column = columns[column_at[cell]]
        column.sum_x += int(levelled[0, i] * np.float32(MILLIMETRES))
        column.sum_y += int(levelled[1, i] * np.float32(MILLIMETRES))
        column.points += 1
        column.layers |= 1 << layer_of(levelled[3, i], scene)
    return used


@jit(short_loops=True)
def judge_columns(
    columns: np.ndarray, patches: np.ndarray, scene: Record, known: np.ndarray
) -> None:
    """Find how high each column's obstacle is, and make it a cluster unless it is known."""
    cosines = np.cos(known[:, 6])
    sines = np.sin(known[:, 6])
    for index in range(len(columns)):
        column = columns[index]
        column.x = column.sum_x / (column.points * MILLIMETRES)
        column.y = column.sum_y / (column.points * MILLIMETRES)
        column.top_layer = _top_layer(column, scene)
        column.parent = NONE if column.top_layer == NONE else index
        column.box = NONE
        ground = patches[patch_of(column.cell)].ground
        column.shadow = _shadow(column, sensor_height(scene) - ground)
        z = ground + column.top_layer * LAYER / 2
        x = transformed(scene.T_target_level, 0, column.x, column.y, z)
        y = transformed(scene.T_target_level, 1, column.x, column.y, z)
        for k in range(len(known)):
            along = (x - known[k, 0]) * cosines[k] + (y - known[k, 1]) * sines[k]
            across = (y - known[k, 1]) * cosines[k] - (x - known[k, 0]) * sines[k]
            is_along = abs(along) <= known[k, 3] / 2 + KNOWN_MARGIN
            if is_along & (abs(across) <= known[k, 4] / 2 + KNOWN_MARGIN):
                column.parent = NONE


@jit(inline="always")
def _top_layer(column: Record, scene: Record) -> int:
    """Return the last layer below the clearance, or above it with no gap between; or NONE."""
    below = column.layers & (1 << scene.overhead_layer) - 1
    if not below:
        return NONE
    top = math.frexp(float(below))[1] - 1  # its highest bit
    if below == column.layers:
        return top
    gap = (GAP + GAP_PER_METRE * math.sqrt(column.x**2 + column.y**2)) / LAYER
    for layer in range(scene.overhead_layer, LAYERS):
        if (layer - top <= gap) & (column.layers >> layer & 1):
            top = layer
    return top


@jit(inline="always")
def _shadow(column: Record, eye: float) -> float:
    """Return the range up to which a column hides the ground from a sensor so far above that."""
    fall = eye - (column.top_layer * LAYER + SHADOW_HEIGHT)
    return math.sqrt(column.x**2 + column.y**2) * eye / fall if fall > 0 else REACH


@jit(inline="always")
def _root(columns: np.ndarray, index: int) -> int:
    while columns[index].parent != index:
        columns[index].parent = columns[columns[index].parent].parent
        index = columns[index].parent
    return index


@jit(short_loops=True)
def link_columns(columns: np.ndarray, column_at: np.ndarray) -> None:
    """Join columns into clusters, by union-find.

    Two are linked if the later lies in an ellipse round the earlier, long along the line of sight.
    The lists of neighbours are made without branches, which a processor could not predict here.
    """
    neighbours = np.empty((2 * LINK_WINDOW + 1) ** 2, np.int32)
    for index in range(len(columns)):
        column = columns[index]
        if column.parent == NONE:
            continue
        near = 0
        for row in range(LINK_WINDOW + 1):
            for place in range(-LINK_WINDOW if row else 1, LINK_WINDOW + 1):
                neighbours[near] = column_at[column.cell + row * COLUMN_SIDE + place]
                near += neighbours[near] != NONE

        distance = math.sqrt(column.x**2 + column.y**2)
        along_scale = 1 / (LINK_ALONG + LINK_ALONG_PER_METRE * distance)
        across_scale = 1 / (LINK_ACROSS + LINK_ACROSS_PER_METRE * distance)
        root = _root(columns, index)
        linked = 0
        for k in range(near):
            other = columns[neighbours[k]]
            dx = other.x - column.x
            dy = other.y - column.y
            along = (dx * column.x + dy * column.y) * along_scale
            across = (dy * column.x - dx * column.y) * across_scale
            is_close = along * along + across * across <= distance * distance
            neighbours[linked] = neighbours[k]
            linked += is_close & (other.parent != NONE) & (other.parent != root)

        for k in range(linked):
            other_root = _root(columns, neighbours[k])
            columns[max(root, other_root)].parent = min(root, other_root)
            root = min(root, other_root)


@jit(short_loops=True)
def list_clusters(columns: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Sort the columns into `members` by cluster, and return each cluster's piece of them."""
    for index in range(len(columns)):
        if columns[index].parent != NONE:
            root = _root(columns, index)
            columns[index].parent = root
            columns[root].members += 1
    pieces = np.empty(len(columns), PIECE)
    count = 0
    end = 0
    for index in range(len(columns)):
        column = columns[index]
        if column.parent == NONE:
            continue
        if column.parent == index:  # a root comes before the rest of its cluster
            column.start = end
            end += column.members
            pieces[count].start = column.start
            pieces[count].end = end
            count += 1
        root = columns[column.parent]
        member = members[root.start]
        root.start += 1
        member.x = column.x
        member.y = column.y
        member.shadow = column.shadow
        member.column = index
        member.points = column.points
    return pieces[:count]
