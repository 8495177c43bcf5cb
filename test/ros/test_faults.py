"""What goes wrong on a robot shows in the diagnostics, and the nodes live on."""

import signal
import subprocess
import sys
import time

import fuzz
import numpy as np
import pytest
import small_world
from harness import OBJECTS_TYPE, PATIENCE, POSE_TYPE, cloud, exchange, pose, tf
from rclpy.serialization import serialize_message
from test_nodes import CAR

from lidar_detection_py.detection import DecoderConfig
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.ros.conversion import build, interface, pack_tensors
from lidar_detection_py.simulation import render_head


def node_command(name, *parameters):
    given = [word for parameter in parameters for word in ("-p", parameter)]
    return [sys.executable, "-m", f"lidar_detection_py.ros.{name}", "--ros-args", *given]


def test_bad_input_is_named_and_survived(launch, probe, device, yard_map, rng):
    launch(
        "lidar_detection", 2, map=yard_map, device=device, tf_mode="map_base", tensors="/tensors"
    )
    points = small_world.scan(0)
    poses = probe.inbox("/localizer_node/output/pose", POSE_TYPE)
    objects = probe.inbox("/detector_node/output/objects", OBJECTS_TYPE)
    send, send_tensors = probe.sender("/points"), probe.sender("/tensors")
    send_pose, send_tf = probe.sender("/initialpose", POSE_TYPE), probe.sender("/tf", TF_TYPE)
    probe.status("localizer_node", "nothing arrives on /points")
    scan, head = cloud(1, points), render_head(CAR, [0], DecoderConfig())
    scan.width += 5
    send(scan)
    probe.status("localizer_node", "bytes")
    send(serialize_message(scan)[:40])
    probe.status("localizer_node", "cut short")
    send_tensors(pack_tensors(head | {"dim": head["dim"] * np.nan}, scan.header))
    assert probe.status("detector_node", "NaN")[0] == 2
    assert objects.empty()

    for i in range(fuzz.COUNT // 10):
        send(build(CLOUD_TYPE, fuzz.cloud(rng, points[::5], i)))
        send_tensors(build(CLOUD_TYPE, fuzz.tensors(rng, DecoderConfig(), i)))
        send_pose(build(POSE_TYPE, fuzz.pose(rng, i)))
        send_tf(build(TF_TYPE, fuzz.tf(rng, i)))
        time.sleep(0.005)
    for stamp in (1e6, 1e6 + 60):  # until the broken transforms are forgotten
        hint_and_scan = [(send_pose, pose(stamp, np.eye(4))), (send, cloud(stamp, points))]
        exchange(lambda both=hint_and_scan: [put(message) for put, message in both], poses, stamp)
    header = cloud(1e6, CAR[:, :3]).header
    assert (
        len(exchange(lambda: send_tensors(pack_tensors(head, header)), objects, 1e6).detections)
        == 1
    )


def test_under_overload_the_newest_frame_wins(launch, probe, drive):
    launched = launch("detector", model="starter", device="cpu")
    objects, send = (
        probe.inbox("/detector_node/output/objects", OBJECTS_TYPE),
        probe.sender("/points"),
    )
    (node,) = launched.processes("detector_node")
    sizes = []
    for stamp in range(600):
        send(cloud(stamp, drive.scans[0]))
        sizes.append(node.memory_info().rss)
        time.sleep(0.005)
    exchange(lambda: send(cloud(600, drive.scans[0])), objects, 600)
    probe.status("detector_node", "the node is too slow")
    probe.forget_statuses()
    *_, values = probe.status("detector_node")
    assert int(values["dropped_frames"]) > int(values["frames"]) > 0
    assert sizes[-1] - sizes[300] < 50e6  # the frames since would take 90 MB


def test_the_doctor_names_what_is_wrong(launch, probe, yard_map):
    launch("lidar_detection", 2, map=yard_map, tf_mode="map_base", tensors="/tensors")
    send, send_tf = probe.sender("/points", reliable=False), probe.sender("/tf", TF_TYPE)
    probe.node.create_subscription(interface(CLOUD_TYPE), "/points", lambda _: None, 1)
    command = [sys.executable, "-m", "lidar_detection_py.cli", "doctor", "--live", "4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as doctor:
        for stamp in range(10**6):
            send_tf(tf(stamp / 10, ("map", "odom")[stamp % 2], "base_link", np.eye(4)))
            send(cloud(stamp / 10, small_world.scan(0), "base_link" if stamp % 5 else "nowhere"))
            time.sleep(0.1)
            if doctor.poll() is not None:
                break
        said = doctor.stdout.read()
    assert doctor.returncode == 1
    for finding in [
        "nothing arrives on /tensors",
        "QoS mismatch on /points: probe asks for RELIABLE",
        "no transform between 'base_link' and 'nowhere'",
        "another clock",
        "base_link has a second broadcaster",
        "a second broadcaster sends map to base_link",
        "no TF is sent: base_link has the parent odom",
    ]:
        assert finding in said


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (node_command("detector_node", "score_threshold:=7.0"), "score_threshold must be"),
        (node_command("perception_node", "device:=cuda", "gpu:=99"), "device is 'cuda', but"),
    ],
)
def test_bad_settings_are_refused_at_start(command, cause):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False)
    assert cause in ended.stderr


def test_a_file_with_no_section_for_the_node_is_named(tmp_path):
    file = tmp_path / "other.yaml"
    file.write_text("localiser_node: {ros__parameters: {map: town.pcd}}")
    command = [*node_command("localizer_node"), "--params-file", file]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "No --params-file has parameters for /localizer_node" in ended.stderr
    assert "the parameter map is not set" in ended.stderr


def test_ctrl_c_while_starting_exits_zero():
    with subprocess.Popen(node_command("detector_node"), stderr=subprocess.PIPE, text=True) as node:
        assert any("Warming up" in line for line in node.stderr)
        node.send_signal(signal.SIGINT)
        assert "Traceback" not in node.stderr.read()
    assert node.returncode == 0


FAULTY_NODE = """
import cupy
from lidar_detection_py.pipelines.detection import DetectionPipeline
from lidar_detection_py.ros import detector_node

decode = DetectionPipeline.on_tensors
def with_faults(self, message):
    if message.header.stamp.sec == 1:
        cupy.empty(2**42, "u1")
    if message.header.stamp.sec == 3:
        cupy.RawKernel('extern "C" __global__ void fault() { __trap(); }', "fault")((1,), (1,), ())
    decode(self, message)
DetectionPipeline.on_tensors = with_faults
detector_node.main()
"""


def test_a_full_gpu_is_survived_and_a_cuda_error_ends_the_node(cupy, probe):
    head = render_head(CAR, [0], DecoderConfig())
    with subprocess.Popen(
        [sys.executable, "-c", FAULTY_NODE], stderr=subprocess.PIPE, text=True
    ) as node:
        try:
            assert any("Ready" in line for line in node.stderr)
            objects = probe.inbox("/detector_node/output/objects", OBJECTS_TYPE)
            send = probe.sender("/detector_node/input/tensors")
            first, second, third = (
                pack_tensors(head, cloud(stamp, CAR[:, :3]).header) for stamp in (1, 2, 3)
            )
            send(first)
            probe.status("detector_node", "out of memory")
            assert exchange(lambda: send(second), objects, 2).detections
            send(third)
            assert node.wait(30) > 0
        finally:
            node.kill()
