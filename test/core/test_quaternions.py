import numpy as np
from scipy.spatial.transform import Rotation

from lidar_detection_py.core import transforms


def test_both_conversions_agree_with_scipys(rng):
    half_turns = np.column_stack([np.vstack([np.eye(3), rng.normal(size=(9, 3))]), np.zeros(12)])
    for quaternion in [(0, 0, 0, 1), *half_turns, *rng.normal(size=(200, 4))]:
        T = transforms.from_position_quaternion((1, 2, 3), quaternion)
        np.testing.assert_allclose(
            T[:3, :3], Rotation.from_quat(quaternion).as_matrix(), atol=1e-14
        )
        expected = Rotation.from_matrix(T[:3, :3]).as_quat()
        np.testing.assert_allclose(transforms.quaternion_of(T), expected, atol=1e-14)
