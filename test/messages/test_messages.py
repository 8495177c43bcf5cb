import numpy as np
import pytest
from outlets import Recorder
from rosbags.typesys import get_types_from_msg
from sample_heads import SMALL, blank, light

from lidar_detection_py.detection import BoxDecoder, DecoderConfig
from lidar_detection_py.messages import (
    cloud_from_message,
    clouds,
    geometry,
    objects,
    points_from_message,
)
from lidar_detection_py.messages.tensors import tensor_fields, tensors_from_message
from lidar_detection_py.pipelines.topics import AUTOWARE_OBJECTS, CLOUD_TYPE, OBJECTS
from lidar_detection_py.recordings import types

STAMP = 1_700_000_000.25
HEADER = geometry.header(round(STAMP * 1e9), "lidar")
CODES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}


def message_of(points, step, extra=(), xyz="f4", order="<", height=1, padding=0):
    """Lay out a cloud by hand. `extra` holds each further field's name, offset, type and values."""
    fields = [(name, i * int(xyz[1]), xyz, points[:, i]) for i, name in enumerate("xyz")] + list(
        extra
    )
    rows = np.full((len(points), step), 0xAB, np.uint8)
    for _, offset, kind, values in fields:
        column = np.broadcast_to(values, len(points)).astype(order + kind)
        rows[:, offset : offset + column.itemsize] = column[:, None].view(np.uint8)
    data = np.pad(rows.reshape(height, -1), ((0, 0), (0, padding)))
    described = [
        {"name": n, "offset": at, "datatype": CODES[kind], "count": 1} for n, at, kind, _ in fields
    ]
    shape = {
        "height": height,
        "width": len(points) // height,
        "point_step": step,
        "row_step": data.shape[1],
    }
    flags = {"is_bigendian": order == ">", "is_dense": True}
    return types.build(
        CLOUD_TYPE, {"header": HEADER, "fields": described, "data": data.ravel(), **shape, **flags}
    )


@pytest.fixture
def points(rng):
    return rng.normal(0, 10, (120, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "layout",
    [
        {"step": 48},
        {"step": 13},
        {"step": 16, "height": 4, "padding": 7},
        {"step": 16, "order": ">"},
        {"step": 26, "xyz": "f8"},
    ],
)
def test_any_layout_gives_the_same_points(points, layout):
    points[:4] = [(0, 0, 0), (np.nan, 1, 1), (1, np.inf, 1), (0, 0, 0)]
    message = message_of(points, **layout)
    before = message.data.copy()
    for _ in range(2):
        np.testing.assert_array_equal(points_from_message(message), points[4:])
    kept = types.build(CLOUD_TYPE, clouds.some_points(message, HEADER, np.arange(120) >= 60))
    np.testing.assert_array_equal(points_from_message(kept), points[60:])
    np.testing.assert_array_equal(message.data, before)
    assert len(cloud_from_message(message)) == 120


def test_broken_and_empty_clouds(points):
    assert points_from_message(types.build(CLOUD_TYPE, {})).shape == (0, 3)
    short, unnamed, huge = (message_of(points, 16) for _ in range(3))
    short.data, unnamed.fields, huge.height = short.data[:-1], unnamed.fields[1:], 2**31
    for message, cause in [(short, "1919 bytes"), (unnamed, "no x field"), (huge, "the limit is")]:
        with pytest.raises(ValueError, match=cause):
            points_from_message(message)


def test_a_real_serialized_cloud(shared):
    data = (shared / "data/files/pointcloud2_step26.cdr").read_bytes()
    message = types.ros2().deserialize_cdr(data, CLOUD_TYPE)
    cloud = cloud_from_message(message)
    assert (len(cloud), len(points_from_message(message))) == (64_000, 64_000 - 4578)
    assert np.ptp(clouds.point_times(cloud, geometry.seconds_of(message.header))) == pytest.approx(
        0.1, abs=0.06
    )


SWEEP = np.linspace(0, 0.1, 120)
INTENSITY, RING = ("intensity", 12, "f4", 9), ("ring", 16, "u2", 3)
DRIVERS = {
    "velodyne": (22, [INTENSITY, RING, ("time", 18, "f4", SWEEP - 0.1)], -0.1),
    "ouster": (
        48,
        [("intensity", 16, "f4", 9), ("t", 20, "u4", SWEEP * 1e9), ("ring", 26, "u2", 3)],
        0,
    ),
    "hesai": (26, [INTENSITY, RING, ("timestamp", 18, "f8", STAMP + SWEEP)], 0),
    "hesai on its own clock": (26, [INTENSITY, RING, ("timestamp", 18, "f8", 1.5e9 + SWEEP)], 0),
    "robosense stamped at the end": (
        26,
        [INTENSITY, RING, ("timestamp", 18, "f8", STAMP + SWEEP - 0.1)],
        -0.1,
    ),
    "livox": (
        26,
        [INTENSITY, ("tag", 16, "u1", 0), ("timestamp", 18, "f8", (STAMP + SWEEP) * 1e9)],
        0,
    ),
    "nebula": (32, [("intensity", 12, "u1", 9), ("time_stamp", 28, "u4", SWEEP * 1e9)], 0),
    "converted livox": (20, [INTENSITY, ("offset_time", 16, "u4", SWEEP * 1e9)], 0),
    "milliseconds": (20, [INTENSITY, ("time", 16, "f4", SWEEP * 1e3)], 0),
}


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_drivers_times_become_seconds_after_the_stamp(points, driver):
    step, fields, start = DRIVERS[driver]
    cloud = cloud_from_message(message_of(points, step, fields))
    np.testing.assert_array_equal(clouds.xyz_of(cloud), points)
    np.testing.assert_allclose(clouds.point_times(cloud, STAMP), start + SWEEP, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "values"),
    [("f4", 0), ("f4", 1_700_000_063.95 + SWEEP), ("f8", np.nan), ("f8", SWEEP * 1e15)],
)
def test_times_that_tell_nothing_are_not_used(points, kind, values):
    assert (
        clouds.point_times(
            cloud_from_message(message_of(points, 24, [("time", 16, kind, values)])), STAMP
        )
        is None
    )


@pytest.mark.parametrize("min_score", [None, 0.1])
def test_tensors_survive_the_trip(device, min_score):
    tasks = [
        light(blank(classes=1, variance=True), 3, 60),
        light(blank(classes=4, variance=True), 50, 2, 0.8, 2),
    ]
    decoder = BoxDecoder(SMALL, device)
    for head in (tasks, blank()):
        message = types.build(CLOUD_TYPE, tensor_fields(HEADER, head, min_score))
        sent, direct = (
            decoder.decode(tensors_from_message(message, SMALL.grid)),
            decoder.decode(head),
        )
        np.testing.assert_array_equal(sent.boxes, direct.boxes)
        np.testing.assert_array_equal(sent.variances, direct.variances)
    with pytest.raises(ValueError, match=r"\(5, 64, 64\).*\(5, 480, 480\)"):
        BoxDecoder(device=device).decode(
            tensors_from_message(
                types.build(CLOUD_TYPE, tensor_fields(HEADER, tasks, min_score)), (480, 480)
            )
        )


@pytest.fixture
def found():
    head = blank(DecoderConfig(), variance=True)
    light(
        head,
        200,
        250,
        0.9,
        rot=(0.6, 0.8, 0, 0),
        vel=(1, 2, np.log(3), np.log(5)),
        dim=np.log([2, 4, 1.5, 1, 1, 1]),
    )
    return BoxDecoder(device="cpu").decode(light(light(head, 9, 9, 0.8, 4), 90, 9, 0.7, 1))


@pytest.mark.parametrize("frame", ["", "a", "lidar", "base_link", "lidar_éé"])
def test_detections_are_the_bytes_that_a_serializer_writes(found, frame):
    recorder, data = Recorder(), objects.serialized_detections(5 * 10**9 + 7, frame, found)
    recorder.send(OBJECTS, data)
    (message,) = recorder.sent[OBJECTS]
    assert data.rstrip(b"\0") == bytes(
        types.ros2().serialize_cdr(message, message.__msgtype__)
    ).rstrip(b"\0")
    assert [d.results[0].hypothesis.class_id for d in message.detections] == [
        "CAR",
        "PEDESTRIAN",
        "TRUCK",
    ]
    car = message.detections[0]
    assert (car.header.frame_id, car.header.stamp.nanosec, car.bbox.size.x) == (
        frame,
        7,
        pytest.approx(4),
    )
    assert car.results[0].pose.covariance[::7] == pytest.approx([0.32, 0.32, 1, 0, 0, 1])


AUTOWARE = {
    "DetectedObjects": "std_msgs/Header header;DetectedObject[] objects",
    "DetectedObject": "float32 existence_probability;ObjectClassification[] classification;"
    "DetectedObjectKinematics kinematics;Shape shape",
    "ObjectClassification": "uint8 label;float32 probability",
    "DetectedObjectKinematics": "geometry_msgs/PoseWithCovariance pose_with_covariance;"
    "bool has_position_covariance;uint8 orientation_availability;"
    "geometry_msgs/TwistWithCovariance twist_with_covariance;"
    "bool has_twist;bool has_twist_covariance",
    "Shape": "uint8 type;geometry_msgs/Polygon footprint;geometry_msgs/Vector3 dimensions",
}


def test_autowares_objects_through_real_serialization(found, monkeypatch):
    store, recorder = types.ros2.__wrapped__(), Recorder()
    monkeypatch.setattr(types, "ros2", lambda: store)
    for name, layout in AUTOWARE.items():
        store.register(
            get_types_from_msg(layout.replace(";", "\n"), f"autoware_perception_msgs/msg/{name}")
        )
    for has_twist in (True, False):
        recorder.send(AUTOWARE_OBJECTS, objects.autoware_objects(HEADER, found, has_twist))
    (car, walker, _), (still, *_) = (message.objects for message in recorder.sent[AUTOWARE_OBJECTS])
    assert [
        (o.classification[0].label, o.kinematics.orientation_availability) for o in (car, walker)
    ] == [(1, 1), (7, 0)]
    assert geometry.numbers_of(car.shape.dimensions) == pytest.approx([4, 2, 1.5])
    turn, moving = (
        car.kinematics.pose_with_covariance.pose.orientation,
        car.kinematics.twist_with_covariance,
    )
    assert (turn.z, turn.w, car.existence_probability) == pytest.approx(
        (-0.894427, 0.447214, 0.9), abs=1e-5
    )
    assert geometry.numbers_of(moving.twist.linear) == pytest.approx([-2.2, -0.4, 0], abs=1e-5)
    assert moving.covariance[[0, 1, 6, 7]] == pytest.approx([4.28, 0.96, 0.96, 3.72], abs=1e-4)
    assert (car.kinematics.has_twist_covariance, still.kinematics.has_twist) == (True, False)
