"""The map while it is gathered: the mean of the points in each voxel."""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.localization.maps.cpu import free_slots, key_of, rehash, slot_of
from lidar_detection_py.localization.maps.layout import BIAS, EMPTY

_OFFSET = 0.37  # cells: keeps a floor at z = 0 off the border between two voxels
_FIRST_CAPACITY = 2**15


class VoxelMeans:
    """Takes memory for each voxel, however many points fall into it.

    Args:
        size: A voxel's edge, in metres.
        centre: A place in the middle of the map.
    """

    def __init__(self, size: float, centre: np.ndarray) -> None:
        self._size = size
        self._origin = (np.floor(centre / size) - _OFFSET) * size
        self._slots = free_slots(2 * _FIRST_CAPACITY)
        self._sums = np.zeros((_FIRST_CAPACITY, 4))  # x, y, z in cells, and the count
        self._count = 0

    def sums_of(self, points: np.ndarray, T_map_sensor: np.ndarray) -> np.ndarray:
        """Return a scan's (N, 3) points summed by voxel, for `add`. Any thread may call this."""
        sums = np.empty((len(points), 4))
        slots = free_slots(2 ** (len(points) * 5 // 4).bit_length())
        return sums[: self._checked(_add(self._in_cells(points, T_map_sensor), slots, sums, 0))]

    def add(self, scan_sums: np.ndarray) -> None:
        while self._count + len(scan_sums) > len(self._sums):
            larger = free_slots(2 * len(self._slots))
            rehash(self._slots, larger)
            self._slots = larger
            sums = np.zeros((2 * len(self._sums), 4))
            sums[: self._count] = self._sums[: self._count]
            self._sums = sums
        self._count = self._checked(_add(scan_sums, self._slots, self._sums, self._count))

    def find(self, points: np.ndarray, T_map_sensor: np.ndarray) -> np.ndarray:
        """Return the row in `points` of each point's voxel. The scan must have been added."""
        return _find(self._in_cells(points, T_map_sensor), self._slots)

    def points(self) -> np.ndarray:
        """Return the (N, 3) means, in the order in which their voxels were first seen."""
        sums = self._sums[: self._count]
        return self._origin + sums[:, :3] / sums[:, 3:] * self._size

    def to_cells(self, T_map_sensor: np.ndarray) -> np.ndarray:
        """Return the 3 x 4 matrix that takes a sensor's points to the units of `add`."""
        T_cells_sensor = T_map_sensor[:3].copy()
        T_cells_sensor[:, 3] -= self._origin
        return T_cells_sensor / self._size

    def too_large(self) -> InputError:
        """Return the error for a point that is too far out to have a voxel."""
        return InputError(
            f"the map spans over {2 * BIAS * self._size:.4g} m, "
            f"too much for voxels of {self._size:g} m"
        )

    def _in_cells(self, points: np.ndarray, T_map_sensor: np.ndarray) -> np.ndarray:
        return _transformed(self.to_cells(T_map_sensor), points)

    def _checked(self, count: int) -> int:
        if count < 0:
            raise self.too_large()
        return count


@jit(short_loops=True)
def _transformed(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each point as a sum of one."""
    moved = np.ones((len(points), 4))
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for a in range(3):
            moved[i, a] = T[a, 0] * x + T[a, 1] * y + T[a, 2] * z + T[a, 3]
    return moved


@jit(inline="always")
def _key_at(sums: np.ndarray, i: int) -> int:
    count = sums[i, 3]
    x, y, z = sums[i, 0] / count, sums[i, 1] / count, sums[i, 2] / count
    return key_of(0, math.floor(x), math.floor(y), math.floor(z))


@jit(short_loops=True)
def _add(added: np.ndarray, slots: np.ndarray, sums: np.ndarray, count: int) -> int:
    """Return the new count of voxels, or -1 for a point that has no key."""
    for i in range(len(added)):
        key = _key_at(added, i)
        if key == EMPTY:
            return -1
        slot = slots[slot_of(slots, key)]
        if slot.key == EMPTY:
            slot.key = key
            slot.index = count
            count += 1
            for k in range(4):
                sums[slot.index, k] = 0
        index = slot.index
        for k in range(4):
            sums[index, k] += added[i, k]
    return count


@jit(short_loops=True)
def _find(cells: np.ndarray, slots: np.ndarray) -> np.ndarray:
    rows = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        rows[i] = slots[slot_of(slots, _key_at(cells, i))].index
    return rows
