"""Our reader of a PointCloud2's CDR, against rosbags' writer."""

import contextlib

import numpy as np
import pytest
import sample_bags

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import cloud_from_message, geometry
from lidar_detection_py.messages.serialized_clouds import read_cloud
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.recordings import types


def serialized(message, little_endian=True):
    return bytes(types.ros2().serialize_cdr(message, CLOUD_TYPE, little_endian=little_endian))


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("frame", ["", "a", "é1", "base_link"])
@pytest.mark.parametrize("count", [0, 7])
def test_every_field_is_read(rng, little_endian, frame, count):
    columns = {"ring": np.arange(count, dtype="u1"), "normal": rng.random((count, 3))}
    message = sample_bags.cloud(17.25, rng.random((count, 3), "f4"), frame, **columns)
    cloud = read_cloud(serialized(message, little_endian))
    assert (geometry.seconds_of(cloud.header), cloud.header.frame_id) == (17.25, frame)
    assert cloud.row_step == message.row_step
    np.testing.assert_array_equal(cloud_from_message(cloud), cloud_from_message(message))


def test_damaged_bytes_are_refused_or_read(rng):
    whole = serialized(sample_bags.cloud(1, np.ones((2, 3), "f4")))
    for length in range(len(whole) - 1):  # the last byte, is_dense, is not read
        with pytest.raises(InputError):
            cloud_from_message(read_cloud(whole[:length]))
    for index in range(len(whole)):
        with contextlib.suppress(InputError):
            cloud_from_message(read_cloud(whole[:index] + b"\xff" + whole[index + 1 :]))
