"""How launches begin and end, alone and inside other launch files, and what RViz is given."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
import sample_bags
import small_world
import tf2_ros
from harness import POSE_TYPE, cloud, exchange, wait_until
from rclpy.time import Time

from lidar_detection_py.core import transforms
from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.messages import geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE

DISPLAYED = {
    "PointCloud2": CLOUD_TYPE,
    "Path": "nav_msgs/msg/Path",
    "PoseWithCovariance": POSE_TYPE,
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
}


@pytest.fixture
def start(workspace, tmp_path):
    """Return a function that starts a launch which may end by itself, or badly."""
    with contextlib.ExitStack() as stack:

        def begin(file, environment=workspace, **arguments):
            launch = harness.Launch(environment, tmp_path, file, arguments)
            return stack.enter_context(contextlib.closing(launch))

        yield begin


@pytest.fixture
def with_viewer(workspace, tmp_path):
    """The workspace with an `rviz2` that opens no window. Tests read the command that it got."""
    prefix = tmp_path / "viewer"
    marker = prefix / "share/ament_index/resource_index/packages/rviz2"
    program = prefix / "lib/rviz2/rviz2"
    for path in (marker, program):
        path.parent.mkdir(parents=True)
        path.write_text(f"#!{sys.executable}\nimport signal\nsignal.sigwait([signal.SIGINT])\n")
    program.chmod(0o755)
    return workspace | {"AMENT_PREFIX_PATH": f"{prefix}:{workspace['AMENT_PREFIX_PATH']}"}


def assert_everything_is_drawn(launch, probe, feed=lambda: None):
    """Read each display's topic as RViz would, and return the names of the displays."""
    (viewer,) = wait_until(lambda: launch.processes("rviz2/rviz2"))
    words = viewer.cmdline()
    view = read_yaml(words[words.index("-d") + 1])["Visualization Manager"]
    remapped = dict(word.split(":=") for word in words if ":=" in word)
    transforms_inbox = probe.inbox(remapped["/tf"], TF_TYPE)
    inboxes = {}
    for display in view["Displays"]:
        topic = display["Topic"]
        kind = DISPLAYED[display["Class"].split("/")[1]]
        is_latched = topic["Durability Policy"] == "Transient Local"
        inboxes[display["Name"]] = probe.inbox(topic["Value"], kind, is_latched)
    tree = tf2_ros.Buffer()
    fixed = view["Global Options"]["Fixed Frame"]
    headers = {name: [] for name in inboxes}

    def can_draw(header):
        stamp = Time.from_msg(header.stamp)
        return header.frame_id == fixed or tree.can_transform(fixed, header.frame_id, stamp)

    def is_all_drawn():
        feed()
        for message in transforms_inbox.drain():
            for link in message.transforms:
                tree.set_transform(link, "view")
        for name, inbox in inboxes.items():
            headers[name] += [getattr(m, "markers", [m])[0].header for m in inbox.drain()]
        return all(any(map(can_draw, seen)) for seen in headers.values())

    wait_until(is_all_drawn, 90)
    assert tree.can_transform(fixed, view["Views"]["Current"]["Target Frame"], Time())
    return set(inboxes)


def bare_lidar(probe, topic):
    send = probe.sender(topic, reliable=False)
    points = small_world.scan(0)
    return lambda: send(cloud(probe.node.get_clock().now().nanoseconds / 1e9, points, "velodyne"))


def test_rviz_shows_everything_of_a_bare_lidar(start, with_viewer, probe, yard_map):
    options = {"namespace": "r1", "pointcloud": "scan", "initial_pose": "0 0 0", "rviz": "true"}
    launch = start("lidar_detection", with_viewer, map=yard_map, model="starter", **options)
    launch.wait_for("Ready", 3)
    broadcasts = probe.inbox("/tf", TF_TYPE)
    feed = bare_lidar(probe, "/r1/scan")
    shown = assert_everything_is_drawn(launch, probe, feed)
    wait_until(lambda: feed() or "Tracking in map" in launch.text())
    assert shown >= {"Map", "Scan", "Objects", "Pose and covariance"}
    assert broadcasts.empty()
    assert "no transform between" not in launch.text()
    launch.process.kill()
    wait_until(lambda: not launch.processes())


def test_rviz_shows_the_detector_alone(start, with_viewer, probe):
    launch = start("detector", with_viewer, model="starter", rviz="true")
    launch.wait_for("Ready", 2)
    launch.wait_for("nothing arrives on /points: it has no publisher")
    shown = assert_everything_is_drawn(launch, probe, bare_lidar(probe, "/points"))
    assert {"Scan", "Objects"} <= shown
    assert "Map" not in shown


def test_the_demo_feeds_everything_that_rviz_shows(start, with_viewer, probe, town):
    launch = start("demo", with_viewer, rate=0.5, rviz="true")
    launch.wait_for("Ready", 4)
    assert_everything_is_drawn(launch, probe)
    odometry = probe.inbox("/localizer_node/output/odometry", "nav_msgs/msg/Odometry").next()
    truth = town.pose(geometry.seconds_of(odometry.header) - 1)
    assert transforms.separation(geometry.pose_from_message(odometry.pose.pose), truth)[0] < 0.1
    assert odometry.twist.twist.linear.x == pytest.approx(8, abs=0.5)


def test_a_missing_map_ends_the_launch(start):
    launch = start("lidar_detection", map="/no/such.pcd", one_process="false", modle="starter")
    assert launch.process.wait(harness.PATIENCE) == 1
    assert "/no/such.pcd" in launch.text()
    assert "modle:= is ignored; is model meant?" in launch.text()
    assert not launch.processes()


def test_with_no_map_the_error_names_the_detector_and_the_sections_that_miss(start, tmp_path):
    config = tmp_path / "robot.yaml"
    config.write_text(
        "/**: {ros__parameters: {wheel_radius: 0.1}}\n"
        "/**/localiser_node: {ros__parameters: {map: map.pcd}}\n"
        "detector_node: {ros__parameters: {score_threshold: 0.5}}\n"
    )
    launch = start("lidar_detection", config=config, namespace="r1")
    assert launch.process.wait(60) == 1
    assert "/**/localiser_node does not apply to /r1/localizer_node" in launch.text()
    assert "/detector_node does not apply to /r1/detector_node" in launch.text()
    assert "use detector.launch.py" in launch.text()


def test_a_files_map_counts_and_sigterm_leaves_no_folder(start, workspace, yard_map, tmp_path):
    config = tmp_path / "robot.yaml"
    config.write_text(f"/**/localizer_node: {{ros__parameters: {{map: {yard_map}}}}}\n")
    launch = start("localizer", workspace | {"TMPDIR": str(tmp_path)}, config=config)
    launch.wait_for("process started")
    (parameters,) = tmp_path.glob("lidar_detection_py_*/parameters.yaml")
    assert str(yard_map) in parameters.read_text()
    launch.process.terminate()
    wait_until(lambda: not parameters.parent.exists())


def test_without_rviz2_nothing_is_started(start, workspace):
    prefixes = workspace["AMENT_PREFIX_PATH"].split(os.pathsep)
    if any(Path(prefix, "lib/rviz2").exists() for prefix in prefixes):
        pytest.skip("rviz2 is installed")
    launch = start("detector", rviz="true")
    assert launch.process.wait(60) == 1
    assert "needs the package rviz2" in launch.text()
    assert "process started" not in launch.text()


def test_a_replay_ends_with_its_bag(start, yard_map, tmp_path):
    bag = sample_bags.write_bag(tmp_path / "bag", [small_world.cloud(0, frame="base_link")])
    options = {"initial_pose": "0 0 0"}
    launch = start("replay", bag=bag, map=yard_map, **options)
    assert launch.process.wait(harness.PATIENCE) == 0
    assert "The recording has ended" in launch.text()
    for complaint in ("has died", "No --params-file", "nothing arrives on /points"):
        assert complaint not in launch.text()


STACK = """<launch>
  <arg name="map" default="true"/>
  <arg name="rviz" default="true"/>
  <set_parameter name="max_steer_angle" value="0.7"/>
  <group>
    <push-ros-namespace namespace="front"/>
    <include file="$(find-pkg-share lidar_detection_py)/launch/autoware.launch.py">
      <arg name="model" value="starter"/>
      <arg name="device" value="cpu"/>
      <arg name="params_file" value="{config}"/>
    </include>
    <arg name="respawn" default="theirs"/>
    <executable cmd="echo respawn is $(var respawn)" output="screen"/>
  </group>
</launch>"""


def test_an_including_file_and_ours_keep_their_own_arguments(launch, probe, tmp_path):
    config = tmp_path / "two.yaml"
    config.write_text(
        "/front/detector_node: {ros__parameters: {device: cpu, score_threshold: 0.25, gpus: 1}}\n"
        "/rear/detector_node: {ros__parameters: {device: cuda, score_threshold: 0.75}}\n"
    )
    stack = tmp_path / "stack.launch.xml"
    stack.write_text(STACK.format(config=config))
    launched = launch(stack)
    launched.wait_for("respawn is theirs")
    assert "is 'gpu' meant?" in launched.text()
    service = "/front/detector_node/get_parameters"
    answer = probe.call(service, "rcl_interfaces/srv/GetParameters", names=("score_threshold",))
    assert answer.values[0].double_value == 0.25


def test_after_a_fault_under_autoware_it_localizes_again(start, probe, yard_map):
    launch = start("autoware", map=yard_map, device="cpu", pointcloud="/points")
    launch.wait_for("Ready")
    trigger = "/localization/pose_estimator/trigger_node"
    assert probe.call(trigger, "std_srvs/srv/SetBool", data=True).success
    launch.processes("localizer_node")[0].kill()
    launch.wait_for("Ready", 2)
    poses = probe.inbox("/localization/pose_estimator/pose_with_covariance", POSE_TYPE)
    filtered = "/localization/pose_twist_fusion_filter/biased_pose_with_covariance"
    predict = probe.sender(filtered, POSE_TYPE)
    send = probe.sender("/points")

    def feed():
        for stamp in (0.98, 1.02):
            predict(harness.pose(stamp, np.eye(4)))
        send(cloud(1, small_world.scan(0)))

    assert abs(exchange(feed, poses, 1).pose.pose.position.x) < 0.05


def test_launch_files_import_nothing_heavy():
    script = (
        "import glob, runpy, sys\n"
        f"for file in glob.glob('{harness.ROOT}/launch/*.py'):\n"
        "    runpy.run_path(file)['generate_launch_description']()\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = [name for name in modules if name.startswith("lidar_detection_py.")]
    assert not {"numba", "scipy", "rosbags"} & set(modules)
    for name in ours:  # launch_ros imports NumPy itself
        source = (harness.ROOT / name.replace(".", "/")).with_suffix(".py")
        assert not source.exists() or "numpy" not in source.read_text()
