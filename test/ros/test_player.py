import numpy as np
import sample_bags
import small_world
from harness import POSE_TYPE

from lidar_detection_py.core import transforms
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, IMU_TYPE


def test_every_input_in_a_bag_reaches_the_localizer(launch, probe, room, tmp_path):
    """Only /initialpose can place the vehicle. The other hints are refused, each by its name."""
    messages = []
    for time in range(10**9, 3 * 10**9, 2 * 10**8):
        pose = {"pose": geometry.pose(np.eye(4))}
        astray = {"header": geometry.header(time, "nowhere")}
        scan = clouds.cloud_fields(geometry.header(time, "base_link"), clouds.xyz_columns(room))
        messages += [
            ("/initialpose", POSE_TYPE, time, {"header": geometry.header(0, "map"), "pose": pose}),
            ("/fix/pose", POSE_TYPE, time, astray),
            ("/ekf/pose", POSE_TYPE, time, astray),
            ("/gyro", IMU_TYPE, time, astray),
            ("/scan", CLOUD_TYPE, time + 10**8, scan),
        ]
    np.save(tmp_path / "room.npy", room)
    launch(
        "replay",
        3,
        bag=sample_bags.write_bag(tmp_path / "bag", messages),
        map=tmp_path / "room.npy",
        initial_pose="[500, 0, 0]",
        gnss="/fix/pose",
        prediction="/ekf/pose",
        imu="/gyro",
        tf_mode="none",
        loop="true",
    )
    answer = probe.inbox("/localizer_node/output/pose", POSE_TYPE).next(60)
    assert transforms.separation(geometry.pose_from_message(answer.pose.pose), np.eye(4))[0] < 0.05
    for name in ("gnss", "prediction", "imu"):
        probe.status("localizer_node", f"~/input/{name}: ")


def test_a_livox_bag_is_played_with_the_named_robots_tf(launch, probe, room, tmp_path):
    bags = tmp_path / "bags"
    bags.mkdir()
    sample_bags.write_livox_bag(bags / "a.bag", "livox_ros_driver", "lidar", room, range(len(room)))
    mountings = [
        small_world.tf("/a/tf_static", "base_link", "lidar", x=2),
        small_world.tf("/b/tf_static", "base_link", "lidar", x=-0.5),
    ]
    sample_bags.write_bag(bags / "tf.bag", mountings)
    np.save(tmp_path / "room.npy", room)
    options = {"initial_pose": "[0.5, 0, 0]", "tf_mode": "none", "loop": "true"}
    launch("replay", 3, bag=bags, bag_tf_namespace="/b", map=tmp_path / "room.npy", **options)
    answer = probe.inbox("/localizer_node/output/pose", POSE_TYPE).next(60)
    assert abs(answer.pose.pose.position.x - 0.5) < 0.05
