"""Our own readers, writers and TF tree, beside those of ROS."""

import numpy as np
import pytest
import rclpy
import tf2_ros
from harness import cloud, tf
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.time import Time
from sample_heads import SMALL, blank, light
from sensor_msgs.msg import PointField
from sensor_msgs_py import point_cloud2
from visualization_msgs.msg import MarkerArray

from lidar_detection_py.core import transforms
from lidar_detection_py.core.settings import read_parameters
from lidar_detection_py.detection import BoxDecoder
from lidar_detection_py.messages import cdr, cloud_from_message, clouds, geometry, markers
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines.topics import CLOUD_TYPE
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros.conversion import build, build_cloud

HEADER = geometry.header(10**9 + 5, "lidar")


def test_our_reader_agrees_with_sensor_msgs_py(rng):
    for _ in range(30):
        fields = []
        offset = 0
        for name in ("x", "y", "z", "ring", "time"):
            offset += int(rng.integers(3))
            datatype = int(rng.integers(1, 9))
            fields.append(PointField(name=name, offset=offset, datatype=datatype, count=1))
            offset += [1, 1, 2, 2, 4, 4, 4, 8][datatype - 1]
        points = np.zeros(12, point_cloud2.dtype_from_fields(fields))
        for name in points.dtype.names:
            points[name] = rng.uniform(0, 100, 12)
        header = build("std_msgs/msg/Header", HEADER)
        message = point_cloud2.create_cloud(header, fields, points.reshape(4, 3))
        assert cloud_from_message(message).tolist() == point_cloud2.read_points(message).tolist()
        assert cdr.header_of(serialize_message(message)) == (10**9 + 5, "lidar")


def test_clouds_built_by_sensor_msgs_py_hold_the_pipelines_arrays(rng):
    points = rng.uniform(1, 9, (6, 3)).astype(np.float32)
    padded = cloud(1, points, unused=np.zeros(6, "u2"))
    del padded.fields[-1]
    for fields in [
        clouds.cloud_fields(HEADER, clouds.xyz_columns(points)),
        clouds.cloud_fields(HEADER, clouds.xyz_columns(points[:0])),
        clouds.some_points(padded, HEADER, np.arange(6) < 4),
        clouds.some_points(cloud(1, points, t=np.arange(6)), HEADER, np.arange(6) < 4),
        tensor_fields(HEADER, light(blank(), 5, 5), 0.1),
        tensor_fields(HEADER, light(blank(), 5, 5), None),
    ]:
        assert build_cloud(fields) == build(CLOUD_TYPE, fields)


def test_our_tf_tree_agrees_with_tf2(rng):
    ours = TransformTree()
    theirs = tf2_ros.Buffer()
    mounting = tf(0, "base", "lidar", transforms.from_xyz_rpy(1, 0, 2, 0.1, 0.2, 3))
    ours.add_message(mounting, is_static=True)
    theirs.set_transform_static(mounting.transforms[0], "test")
    stamps = [*(100 + np.arange(60) / 10), 0, 102.55, 106, 102.85, 106.1]  # with strays
    for stamp in stamps:
        for parent, child in [("map", "odom"), ("odom", "base"), ("base", "arm")]:
            T = transforms.from_xyz_rpy(*rng.normal(0, 1, 3), 0.1, yaw=stamp / 2)
            message = tf(stamp, parent, child, T)
            ours.add_message(message, is_static=False)
            theirs.set_transform(message.transforms[0], "test")
    for stamp in rng.uniform(100, 106.1, 100):
        target, source = map(str, rng.choice(["map", "odom", "base", "arm", "lidar"], 2, False))
        answer = theirs.lookup_transform(target, source, Time(nanoseconds=round(stamp * 1e9)))
        expected = geometry.transform_from_message(answer)
        np.testing.assert_allclose(ours.lookup(target, source, stamp), expected, atol=1e-4)


@pytest.mark.parametrize("frame", ["a", "lidar", "base_link"])
def test_ros_reads_our_markers(frame):
    head = light(light(blank(), 5, 5), 15, 12)
    found = BoxDecoder(SMALL, "cpu").decode(head)
    drawn = deserialize_message(markers.of_detections(7, frame, found), MarkerArray).markers
    boxes = [marker for marker in drawn if marker.ns == "boxes"]
    assert [geometry.numbers_of(box.pose.position) for box in boxes] == found.boxes[:, :3].tolist()
    assert {marker.header.frame_id for marker in drawn} == {frame}
    assert [len(marker.points) for marker in drawn if marker.ns == "headings"] == [3, 3]


def test_parameter_files_are_read_as_rclpy_reads_them(tmp_path):
    sections = ["/**", "/*", "a", "/front/a", "/**/a", "/*/a", "/front/**", "/front/*", "/rear/a"]
    path = tmp_path / "all.yaml"
    path.write_text(
        "".join(
            f"'{section}': {{ros__parameters: {{p{index}: 1, last: {index}}}}}\n"
            for index, section in enumerate(sections)
        )
    )
    context = rclpy.Context()
    rclpy.init(args=["--ros-args", "--params-file", str(path)], context=context)
    for namespace, name in [("", "a"), ("/front", "a"), ("/front/left", "a"), ("/front", "b")]:
        node = rclpy.create_node(
            name,
            namespace=namespace,
            context=context,
            automatically_declare_parameters_from_overrides=True,
        )
        given = node.get_parameters_by_prefix("")
        theirs = {key: given[key].value for key in given if key.startswith(("p", "last"))}
        node.destroy_node()
        assert read_parameters(path, f"{namespace}/{name}") == theirs
    context.shutdown()
