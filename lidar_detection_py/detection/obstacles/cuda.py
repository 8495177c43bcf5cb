"""Obstacles on the GPU."""

import cupy as cp
import numpy as np

from lidar_detection_py.compute.kernels import Kernel, Pinned, blocks_for, synchronize, table

_sample = Kernel("detection/obstacles/sample.cu", "sample")


def sample_on_host(points: cp.ndarray, most: int) -> np.ndarray:
    """Return the points that plane.py would pick from the same cloud on the host."""
    picks = min(len(points), most)
    sample = Pinned((picks, 3), np.float32)
    _sample(blocks_for(picks), table(points), np.int32(picks), np.uint64(sample.pointer))
    synchronize()
    return sample.array
