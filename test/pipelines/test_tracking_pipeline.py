import math

import numpy as np
import pytest
import sample_bags
from outlets import Recorder
from rosbags.typesys import get_types_from_msg

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import cloud_from_message, geometry
from lidar_detection_py.messages.tensors import tensor_fields
from lidar_detection_py.pipelines import topics
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.recordings import types
from lidar_detection_py.simulation import render_head

SMALL = {"point_cloud_range": (-32, -32, -4, 32, 32, 6), "voxel_size": (0.5, 0.5, 10)}
# The fields of autoware_perception_msgs, in their order.
AUTOWARE = {
    "TrackedObjects": "std_msgs/Header header;TrackedObject[] objects",
    "TrackedObject": "unique_identifier_msgs/UUID object_id;float32 existence_probability;"
    "ObjectClassification[] classification;TrackedObjectKinematics kinematics;Shape shape",
    "ObjectClassification": "uint8 label;float32 probability",
    "TrackedObjectKinematics": "geometry_msgs/PoseWithCovariance pose_with_covariance;"
    "geometry_msgs/TwistWithCovariance twist_with_covariance;"
    "geometry_msgs/AccelWithCovariance acceleration_with_covariance;"
    "uint8 orientation_availability;bool is_stationary",
    "Shape": "uint8 type;geometry_msgs/Polygon footprint;geometry_msgs/Vector3 dimensions",
}


class Street:
    """We drive along x at 5 m/s. One car is parked, and one crosses along y at 4 m/s."""

    def __init__(self, wanted=None, **parameters):
        self.tree = TransformTree()
        self.recorder = Recorder(wanted)
        self.config = DetectorNodeConfig.of(SMALL | {"device": "cpu"} | parameters)
        self.pipeline = DetectionPipeline(self.config, self.tree, self.recorder)

    def tf(self, stamp, parent, child="base_link", T=None):
        T = transforms.from_xyz_rpy(5 * stamp) if T is None else T
        self.pipeline.on_tf(sample_bags.tf(100 + stamp, parent, child, T))

    def see(self, stamp, head_velocity=0):
        parked = (12 - 5 * stamp, -4, 0, 4, 2, 1.5, 0)
        crossing = (25 - 5 * stamp, 4 * stamp, 0, 4, 2, 1.5, math.pi / 2)
        head = render_head(np.array([parked, crossing]), [0, 1], self.config)
        head["vel"][:] = head_velocity
        header = geometry.header(round((100 + stamp) * 1e9), "base_link")
        self.pipeline.on_tensors(types.build(topics.CLOUD_TYPE, tensor_fields(header, head, 0.1)))

    def drive(self, parent=None, frames=12, delay=0.0):
        for stamp in np.arange(frames) / 10:
            if parent:
                self.tf(stamp - delay, parent)
            self.see(stamp)
        return self

    def last(self, topic):
        return self.recorder.sent[topic][-1]

    def velocities(self):
        cloud = np.sort(cloud_from_message(self.last(topics.TRACK_VELOCITIES)), order="x")
        return np.column_stack([cloud["vx"], cloud["vy"]])

    def problems(self):
        return " ".join(text for _, text in self.pipeline.health.report().values())


def test_ids_velocities_and_markers_agree_and_the_objects_stay_as_they_are():
    street = Street().drive("odom")
    tracks = street.last(topics.TRACKS)
    cloud = cloud_from_message(street.last(topics.TRACK_VELOCITIES))
    assert [track.id for track in tracks.detections] == ["1", "2"] == list(map(str, cloud["id"]))
    for track, point in zip(tracks.detections, cloud, strict=True):
        assert track.header == tracks.header
        assert track.bbox.center.position.x == pytest.approx(point["x"])
        assert np.linalg.eigvalsh(track.results[0].pose.covariance.reshape(6, 6)).min() > 0
    np.testing.assert_allclose(sorted(cloud["x"]), (12, 25), atol=0.05)

    crossing = int(cloud["id"][cloud["x"].argmax()])
    markers = {(each.ns, each.id): each for each in street.last(topics.TRACK_MARKERS).markers}
    assert markers["labels", crossing].text == f"TRUCK {crossing}\n4.0 m/s"
    assert [number for group, number in markers if group == "velocities"] == [crossing]
    trail = markers["trails", crossing]
    assert trail.pose.position.y == pytest.approx(4.4, abs=0.05)
    assert trail.points[0].y < -3

    plain = Street(track_objects=False).drive("odom")
    assert not plain.recorder.sent[topics.TRACKS]
    assert repr(plain.last(topics.OBJECTS)) == repr(street.last(topics.OBJECTS))


@pytest.mark.parametrize(
    ("parent", "parameters", "frame"),
    [
        ("odom", {}, "odom"),
        ("robot1/odom", {}, "robot1/odom"),
        ("map", {}, "map"),
        ("camera_init", {"tracking_frame": "camera_init"}, "camera_init"),
        (None, {}, "base_link"),
    ],
)
def test_the_frame_is_a_fixed_one_if_tf_has_it(parent, parameters, frame):
    street = Street(**parameters).drive(parent)
    assert street.last(topics.TRACKS).header.frame_id == frame
    own = (0, 0) if parent else (5, 0)
    np.testing.assert_allclose(street.velocities() + own, [(0, 0), (0, 4)], atol=0.1)
    assert "TF" not in street.problems()


@pytest.mark.parametrize("vehicle", ["base_link", "cab"])
def test_without_a_fixed_frame_in_tf_the_localizers_poses_serve_while_they_come(vehicle):
    street = Street()
    street.pipeline.on_tf_static(sample_bags.tf(0, "cab", "base_link", np.eye(4)))
    for stamp in np.arange(20) / 10:
        street.see(stamp)
        if stamp > 0.5:
            fields = {
                "header": geometry.header(round((100 + stamp) * 1e9), "map"),
                "child_frame_id": vehicle,
                "pose": {"pose": geometry.pose(transforms.from_xyz_rpy(5 * stamp))},
            }
            street.pipeline.fixed_frame.on_localized(types.build("nav_msgs/msg/Odometry", fields))
    assert street.last(topics.TRACKS).header.frame_id == "map"
    np.testing.assert_allclose(street.velocities(), [(0, 0), (0, 4)], atol=0.1)
    street.see(2.6)
    assert "tracks move with base_link" in street.problems()


def test_odom_is_preferred_to_a_map_that_jumps():
    street = Street()
    for frame in range(12):
        street.tf(frame / 10, "map", "odom", transforms.from_xyz_rpy(frame**2, yaw=frame))
        street.tf(frame / 10, "odom")
        street.see(frame / 10)
    assert street.last(topics.TRACKS).header.frame_id == "odom"
    np.testing.assert_allclose(street.velocities(), [(0, 0), (0, 4)], atol=0.1)


def test_late_tf_is_extrapolated_and_its_loss_is_reported():
    street = Street().drive("odom", frames=20, delay=0.15)
    assert street.last(topics.TRACKS).header.frame_id == "odom"
    np.testing.assert_allclose(street.velocities(), [(0, 0), (0, 4)], atol=0.1)
    for stamp in np.arange(20, 32) / 10:
        street.see(stamp)
    tracks = street.last(topics.TRACKS)
    assert tracks.header.frame_id == "base_link"
    assert [track.id for track in tracks.detections] == ["1", "2"]
    assert "TF has no odom" in street.problems()


@pytest.mark.parametrize(("has_twist", "is_used"), [(True, True), (False, False)])
def test_the_heads_velocity_counts_only_if_it_was_trained(has_twist, is_used):
    street = Street(has_twist=has_twist)
    for stamp in np.arange(8) / 10:
        street.tf(stamp, "odom")
        street.see(stamp, head_velocity=np.array([0, 4.5])[:, None, None])
    assert (street.velocities()[1, 1] > 4.1) == is_used


def test_autowares_tracked_objects_through_real_serialization(monkeypatch):
    store = types.ros2.__wrapped__()
    monkeypatch.setattr(types, "ros2", lambda: store)
    for name, layout in AUTOWARE.items():
        kind = f"autoware_perception_msgs/msg/{name}"
        store.register(get_types_from_msg(layout.replace(";", "\n"), kind))
    assert not Street({topics.AUTOWARE_TRACKS}).drive().recorder.sent[topics.AUTOWARE_TRACKS]

    runs = [Street({topics.AUTOWARE_TRACKS}).drive("map") for _ in range(2)]
    *_, before, message = runs[0].recorder.sent[topics.AUTOWARE_TRACKS]
    car, truck = sorted(message.objects, key=lambda each: each.classification[0].label)
    assert message.header.frame_id == "map"
    assert (car.classification[0].label, truck.classification[0].label) == (1, 2)
    assert (car.kinematics.is_stationary, truck.kinematics.is_stationary) == (True, False)
    forwards = geometry.numbers_of(truck.kinematics.twist_with_covariance.twist.linear)
    assert forwards == pytest.approx([4, 0, 0], abs=0.1)
    assert (truck.kinematics.twist_with_covariance.covariance[[0, 7, 35]] > 0).all()
    assert geometry.numbers_of(truck.shape.dimensions) == pytest.approx([4, 2, 1.5], abs=0.01)

    def uuids(sent):
        return {bytes(each.object_id.uuid) for each in sent.objects}

    assert uuids(before) == uuids(message)
    assert len(uuids(message) | uuids(runs[1].last(topics.AUTOWARE_TRACKS))) == 4
