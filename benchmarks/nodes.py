"""Latency over DDS on loopback, at 20 Hz, with and without the profile for large messages."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import workloads

from benchmarks.inputs import check_pose, dataset
from benchmarks.timing import Row
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.messages import geometry

CONFIG = Path(__file__).parents[1] / "config"
FRAMES = 100
WARM_UP_FRAMES = 20
PERIOD = 0.05  # an answer that takes longer counts as lost
MODEL_PERIOD = 0.25 if gpu_problem() else PERIOD  # on a CPU, the model cannot keep up with 20 Hz

FAST_DDS = {"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp"}
CYCLONE = {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}
REUSED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
FAST_DDS_PROFILE = {"FASTRTPS_DEFAULT_PROFILES_FILE": f"{CONFIG}/fastdds_large_messages.xml"}
CYCLONE_PROFILE = {"CYCLONEDDS_URI": f"file://{CONFIG}/cyclonedds_large_messages.xml"}
SET_UPS = {
    "Fast DDS, profile": FAST_DDS | FAST_DDS_PROFILE | REUSED_MEMORY,
    "Fast DDS": FAST_DDS,
    "Cyclone, profile": CYCLONE | CYCLONE_PROFILE | REUSED_MEMORY,
}


def rows():
    os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/map.npy", dataset.drive.map)
        for name, variables in SET_UPS.items():
            # A process can load only one middleware.
            command = [sys.executable, "-m", "benchmarks.nodes", folder]
            subprocess.run(command, env=os.environ | variables, check=True)
            for work, results in np.load(f"{folder}/times.npz").items():
                yield row(f"{work}: {name}", ready=results[0], times=results[1:])


def row(name, ready, times):
    answered = times[~np.isnan(times)]
    remark = f"{FRAMES - len(answered)} of {FRAMES} lost; ready in {ready:.1f} s"
    return Row(name, answered, remark=remark) if len(answered) else f"{name}: {remark}"


@contextlib.contextmanager
def running(name, *parameters):
    """Yield the seconds until the node is ready."""
    words = [word for parameter in parameters for word in ("-p", parameter)]
    began = time.perf_counter()
    command = [sys.executable, "-m", f"lidar_detection_py.ros.{name}", "--ros-args", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            assert any("Ready" in line for line in node.stderr)
            yield time.perf_counter() - began
        finally:
            node.send_signal(signal.SIGINT)


def latencies(node, name, input_topic, output_topic, kind, messages, check, period=PERIOD):
    """Publish the messages in turn. Return each answer's milliseconds, or NaN if none came."""
    import rclpy

    from lidar_detection_py.ros.conversion import fill, interface
    from lidar_detection_py.ros.qos import qos

    answers = []
    times = []
    publisher = node.create_publisher(
        type(messages[0]), f"/{name}/input/{input_topic}", qos(5, reliable=False)
    )
    # Raw, since building Python objects from the answer is the receiver's own work.
    node.create_subscription(
        interface(kind),
        f"/{name}/output/{output_topic}",
        lambda data: answers.append((time.perf_counter(), data)),
        10,
        raw=True,
    )
    time.sleep(1.5)
    for frame in range(WARM_UP_FRAMES + FRAMES):
        index = frame % len(messages)
        message = messages[index]
        start = time.perf_counter()
        fill(message.header.stamp, geometry.stamp(time.time_ns()))
        answers.clear()
        publisher.publish(message)
        while (left := start + period - time.perf_counter()) > 0:
            rclpy.spin_once(node, timeout_sec=left)

        latency = np.nan
        for arrival, data in answers:
            answer = rclpy.serialization.deserialize_message(data, interface(kind))
            if answer.header.stamp == message.header.stamp:
                check(answer, index)
                latency = 1e3 * (arrival - start)
        times.append(latency)
    return times[WARM_UP_FRAMES:]


def measure(folder):
    """Save, for each kind of work, the seconds until its node is ready and then its latencies."""
    import harness
    import rclpy
    import rclpy.serialization

    from lidar_detection_py.detection import BoxDecoder, Detector
    from lidar_detection_py.ros.conversion import pack_tensors

    rclpy.init()
    node = rclpy.create_node("benchmark")
    results = {}
    scans = dataset.full_scans
    head = workloads.head_tensors(100)
    clouds = [harness.cloud(0, points[:, :3], intensity=points[:, 3]) for points, _ in scans]
    expected = BoxDecoder(device="cpu").decode(head).boxes
    detected = [Detector.load("starter", "cpu").detect(points).boxes for points, _ in scans]

    def check_objects(answer, _):
        np.testing.assert_allclose(harness.boxes_of(answer), expected, atol=1e-4)

    def check_cars(answer, i):
        np.testing.assert_allclose(harness.boxes_of(answer), detected[i], atol=1e-3)

    def check_answered_pose(answer, i):
        check_pose(geometry.pose_from_message(answer.pose.pose), scans[i][1])

    with running("detector_node") as ready:
        sparse = [pack_tensors(head, clouds[0].header)]
        times = latencies(
            node, "detector_node", "tensors", "objects", harness.OBJECTS_TYPE, sparse, check_objects
        )
        results["Sparse tensors to objects"] = [ready, *times]
    with running("detector_node", "model:=starter") as ready:
        times = latencies(
            node,
            "detector_node",
            "pointcloud",
            "objects",
            harness.OBJECTS_TYPE,
            clouds,
            check_cars,
            MODEL_PERIOD,
        )
        results["A full scan to objects"] = [ready, *times]
    with running("localizer_node", f"map:={folder}/map.npy", "tf_mode:=map_base") as ready:
        times = latencies(
            node,
            "localizer_node",
            "pointcloud",
            "pose",
            harness.POSE_TYPE,
            clouds,
            check_answered_pose,
        )
        results["A full scan to a pose"] = [ready, *times]
    np.savez(f"{folder}/times.npz", **results)
    rclpy.shutdown()


if __name__ == "__main__":
    measure(sys.argv[1])
