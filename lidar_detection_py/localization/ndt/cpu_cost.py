"""The NDT cost's gradient and Hessian in Numba; layout.py gives the equations.

Points are held in batches, with one array for each quantity. The loops over a batch have no
branches, so the compiler runs them on 8 or 16 points at once. Each batch keeps a copy of the
voxels around its points, since few points change their cell from one step to the next.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import Record
from lidar_detection_py.localization.maps.cpu import key_of, slot_of

LANES = 32  # points in a batch
SUMS = 27  # the gradient, then the Hessian's upper triangle
NOWHERE = np.float32(1e9)  # a cell outside any map

BATCH = np.dtype(
    [
        ("point", "f4", (3, LANES)),  # deskewed, in the sensor's frame
        ("time", "f4", LANES),
        ("arm", "f4", (3, LANES)),
        ("cell", "f4", (3, LANES)),  # the lowest of the eight around the point
        ("fraction", "f4", (3, LANES)),  # of the way from that cell's centre to the highest's
        ("loaded_cell", "f4", (3, LANES)),  # the cell that the next three fields are for
        ("index", "i4", (8, LANES)),
        ("mean", "f4", (8, 3, LANES)),  # from the lowest cell's centre
        ("information", "f4", (8, 6, LANES)),  # zero where there is no voxel
        ("weight", "f4", (8, LANES)),
        ("gradient", "f4", (3, LANES)),  # these two are by the point's position
        ("hessian", "f4", (6, LANES)),
    ],
    align=True,
)
LANE_SUMS = np.dtype([("of", "f4", (SUMS, LANES))], align=True)

_ZERO, _HALF, _ONE, _TINY = np.array([0, 0.5, 1, 1e-9], np.float32)


@jit(fastmath=FAST)
def place(batch: Record, pose: np.ndarray, cell_size: float) -> None:
    """Move the points by a 3 x 4 pose, and find the cells around each."""
    for a in range(3):
        x = np.float32(pose[a, 0] / cell_size)
        y = np.float32(pose[a, 1] / cell_size)
        z = np.float32(pose[a, 2] / cell_size)
        # Whole cells and a remainder keep float32 as exact anywhere on the map.
        sensor = min(max(pose[a, 3] / cell_size - 0.5, -1e8), 1e8)
        sensor_cell = np.float32(math.floor(sensor))
        remainder = np.float32(sensor - math.floor(sensor))
        for i in range(LANES):
            arm = x * batch.point[0, i] + y * batch.point[1, i] + z * batch.point[2, i]
            cells = np.floor(arm + remainder)
            batch.arm[a, i] = arm
            batch.cell[a, i] = sensor_cell + cells
            batch.fraction[a, i] = arm + remainder - cells


@jit(short_loops=True)
def load_voxels(
    batch: Record, count: int, slots: np.ndarray, voxels: np.ndarray, level: int
) -> None:
    """Copy in the voxels around those of the first `count` points that have changed their cell."""
    for i in range(count):
        is_loaded = True
        for a in range(3):
            is_loaded &= batch.cell[a, i] == batch.loaded_cell[a, i]
            batch.loaded_cell[a, i] = batch.cell[a, i]
        if is_loaded:
            continue
        x, y, z = int(batch.cell[0, i]), int(batch.cell[1, i]), int(batch.cell[2, i])
        for corner in range(8):
            side = corner & 1, corner >> 1 & 1, corner >> 2
            key = key_of(level, x + side[0], y + side[1], z + side[2])
            index = slots[slot_of(slots, key)].index
            batch.index[corner, i] = index
            if index < 0:
                for k in range(6):
                    batch.information[corner, k, i] = 0
                continue
            voxel = voxels[index]
            for a in range(3):
                batch.mean[corner, a, i] = voxel.mean[a] + (side[a] - 0.5)
            for k in range(6):
                batch.information[corner, k, i] = voxel.information[k]


@jit(fastmath=FAST)
def differentiate(batch: Record, sharpness: np.float32) -> None:
    """Sum each point's gradient and Hessian over its eight voxels."""
    for i in range(LANES):
        for a in range(3):
            batch.gradient[a, i] = 0
        for k in range(6):
            batch.hessian[k, i] = 0
    for corner in range(8):
        far_x = np.float32(1 - (corner & 1))
        far_y = np.float32(1 - (corner >> 1 & 1))
        far_z = np.float32(1 - (corner >> 2))
        mean = batch.mean[corner]
        information = batch.information[corner]
        for i in range(LANES):
            x, y, z = batch.fraction[0, i], batch.fraction[1, i], batch.fraction[2, i]
            share = abs((far_x - x) * (far_y - y) * (far_z - z))
            ex, ey, ez = x - mean[0, i], y - mean[1, i], z - mean[2, i]
            xx, xy, xz = information[0, i], information[1, i], information[2, i]
            yy, yz, zz = information[3, i], information[4, i], information[5, i]
            gx = xx * ex + xy * ey + xz * ez
            gy = xy * ex + yy * ey + yz * ez
            gz = xz * ex + yz * ey + zz * ez
            distance = ex * gx + ey * gy + ez * gz
            falloff = _ONE / (_ONE + sharpness * distance * (_HALF * _HALF))
            weight = share * falloff * falloff
            curvature = _HALF * min(sharpness * falloff, _ONE / max(distance, _TINY))

            batch.weight[corner, i] = weight
            batch.gradient[0, i] += weight * gx
            batch.gradient[1, i] += weight * gy
            batch.gradient[2, i] += weight * gz
            batch.hessian[0, i] += weight * (xx - curvature * gx * gx)
            batch.hessian[1, i] += weight * (xy - curvature * gx * gy)
            batch.hessian[2, i] += weight * (xz - curvature * gx * gz)
            batch.hessian[3, i] += weight * (yy - curvature * gy * gy)
            batch.hessian[4, i] += weight * (yz - curvature * gy * gz)
            batch.hessian[5, i] += weight * (zz - curvature * gz * gz)


@jit(fastmath=FAST)
def accumulate(batch: Record, sums: Record) -> None:
    """Add Jᵀ g and Jᵀ H J of each point to its lane's sums, with J = [I, -[arm]x]."""
    for i in range(LANES):
        x, y, z = batch.arm[0, i], batch.arm[1, i], batch.arm[2, i]
        gx, gy, gz = batch.gradient[0, i], batch.gradient[1, i], batch.gradient[2, i]
        xx, xy, xz = batch.hessian[0, i], batch.hessian[1, i], batch.hessian[2, i]
        yy, yz, zz = batch.hessian[3, i], batch.hessian[4, i], batch.hessian[5, i]
        # u, v and w are the rotations about x, y and z.
        xu, xv, xw = y * xz - z * xy, z * xx - x * xz, x * xy - y * xx
        yu, yv, yw = y * yz - z * yy, z * xy - x * yz, x * yy - y * xy
        zu, zv, zw = y * zz - z * yz, z * xz - x * zz, x * yz - y * xz
        terms = (
            gx, gy, gz, y * gz - z * gy, z * gx - x * gz, x * gy - y * gx,
            xx, xy, xz, xu, xv, xw,
            yy, yz, yu, yv, yw,
            zz, zu, zv, zw,
            y * zu - z * yu, z * xu - x * zu, x * yu - y * xu,
            z * xv - x * zv, x * yv - y * xv,
            x * yw - y * xw,
        )  # fmt: skip
        for k, term in enumerate(terms):
            sums.of[k, i] += term
