import numpy as np
import pytest

from lidar_detection_py import ops
from lidar_detection_py.compute.device import Device, as_floats, gpu_of
from lidar_detection_py.core.errors import InputError


class OnSecondGpu:
    """As much of the DLPack protocol as says where an array lies."""

    def __dlpack_device__(self):
        return 2, 1


def test_an_array_on_another_gpu_is_refused():
    assert gpu_of(OnSecondGpu()) == 1
    assert gpu_of(np.zeros(3)) is gpu_of([1, 2]) is None
    with pytest.raises(InputError, match="on GPU 1, but this object works on GPU 0"):
        Device(gpu=0).working_on(OnSecondGpu())
    for own, other in [(0, None), (1, 1), (None, 1)]:  # the CPU takes a copy from any GPU
        Device(gpu=own).check(other)


def test_open3d_clouds_are_points(open3d):
    points = np.array([[9.0, 0, 0], [5, 5, 5]])
    legacy = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    tensor = open3d.t.geometry.PointCloud(open3d.core.Tensor(points))
    for cloud in (legacy, tensor):
        assert ops.points_in_boxes(cloud, [[9, 0, 0, 4, 2, 1.5, 0]]).tolist() == [0, -1]
        assert as_floats(type(cloud)(), "points", 3).shape == (0, 3)
    tensor.point.intensity = open3d.core.Tensor(np.uint8([[7], [8]]))
    assert as_floats(tensor, "points", 3).tolist() == [[9, 0, 0, 7], [5, 5, 5, 8]]


def test_ragged_rows_are_bad_input():
    with pytest.raises(InputError, match="no array"):
        as_floats([[1, 2, 3], [1, 2]], "points", 3)
