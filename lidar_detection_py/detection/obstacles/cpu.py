"""Obstacles in Numba: the stages, in the order of obstacles.cu."""

import numpy as np

from lidar_detection_py.compute.device import Array, to_host
from lidar_detection_py.detection.obstacles import cpu_boxes, cpu_clusters, cpu_ground, layout
from lidar_detection_py.detection.obstacles.layout import (
    BOUNDS,
    COLUMN,
    COLUMNS,
    MEMBER,
    NONE,
    PATCH,
    PATCHES,
    Found,
)


class Backend(layout.Backend):
    def __init__(self) -> None:
        self._patches = np.empty(PATCHES, PATCH)
        # Unlike the GPU, this keeps only the columns in use, which then fit in the cache.
        self._column_at = np.empty(COLUMNS, np.int32)
        self._capacity = -1

    def load(self, points: Array) -> np.ndarray:
        return to_host(points)

    def find(self, loaded: np.ndarray, scene: np.ndarray, known: np.ndarray) -> Found:
        count = len(loaded)
        if count > self._capacity:
            self._grow(count + count // 4)
        levelled = self._levelled
        cells = self._cells[:count]

        cpu_ground.copy_points(loaded, levelled)
        in_reach = cpu_ground.level_points(levelled, scene[0], cells)
        patches = self._patches
        patches.view(np.uint8).fill(0)
        cpu_ground.find_lowest(levelled, cells, scene[0], patches)
        cpu_ground.judge_patches(patches, scene[0])
        cpu_ground.place_ground(patches, scene[0])

        raised_count = cpu_clusters.list_raised(levelled, cells, patches, scene[0], self._raised)
        raised = self._raised[:raised_count]
        column_at = self._column_at
        column_at.fill(NONE)
        used = cpu_clusters.fill_columns(
            levelled, cells, raised, scene[0], column_at, self._columns
        )
        columns = self._columns[:used]
        cpu_clusters.judge_columns(columns, patches, scene[0], known)
        cpu_clusters.link_columns(columns, column_at)
        members = np.empty(used, MEMBER)
        pieces = cpu_clusters.list_clusters(columns, members)

        bounds = np.empty(used, BOUNDS)
        boxes = cpu_boxes.fit_boxes(members, pieces, scene[0], columns, bounds)
        is_obstacle = np.zeros(count, bool)
        cpu_boxes.enclose_points(
            levelled, cells, raised, column_at, columns, scene[0], bounds, is_obstacle
        )
        return Found(bounds[:boxes], is_obstacle, in_reach)

    def _grow(self, capacity: int) -> None:
        """Keep the large buffers, since fresh memory costs more than the work on it."""
        self._levelled = np.empty((4, capacity), np.float32)  # x, y, z, height above the ground
        self._cells = np.empty(capacity, np.int32)
        self._raised = np.empty(capacity, np.uint32)
        self._columns = np.empty(min(capacity, COLUMNS), COLUMN)
        self._capacity = capacity
