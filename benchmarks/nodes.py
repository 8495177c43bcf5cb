"""Latency over DDS on loopback: both nodes in one process, with markers on, and an echoing peer.

The nodes and the peer get the same scans in turns, so that a busy spell slows both alike.
"""

import contextlib
import itertools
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
from benchmarks.timing import CORES, Row, milliseconds
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.detection import BoxDecoder, Detector
from lidar_detection_py.localization import Localizer
from lidar_detection_py.messages import cdr, geometry

CONFIG = Path(__file__).parents[1] / "config"
FRAMES = 100
WARM_UP_FRAMES = 20
PERIOD = 0.25 if gpu_problem() else 0.05  # on a CPU, the model cannot keep up with 20 Hz
STRAGGLERS = 2.0  # seconds for which late answers are awaited

# The publisher's environment. The nodes set their own.
FAST_DDS = {"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp"}
CYCLONE = {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}
REUSED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
FAST_DDS_PROFILE = {"FASTRTPS_DEFAULT_PROFILES_FILE": f"{CONFIG}/fastdds_large_messages.xml"}
CYCLONE_PROFILE = {"CYCLONEDDS_URI": f"file://{CONFIG}/cyclonedds_large_messages.xml"}
# By name: the environment, the publisher's reliability, and whether all cores are kept busy.
SET_UPS = {
    "Fast DDS, profile": (FAST_DDS | FAST_DDS_PROFILE | REUSED_MEMORY, "best_effort", False),
    "Cyclone, profile": (CYCLONE | CYCLONE_PROFILE | REUSED_MEMORY, "best_effort", False),
    "Fast DDS, reliable": (FAST_DDS, "reliable", False),
    "Fast DDS, reliable, busy": (FAST_DDS, "reliable", True),
}


def rows():
    os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    library = library_times()
    for work, times in library.items():
        yield Row(f"The library call for {work}, at this rate", times)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/map.npy", dataset.drive.map)
        for name, (variables, *_) in SET_UPS.items():
            # A process can load only one middleware.
            command = [sys.executable, "-m", "benchmarks.nodes", folder, name]
            subprocess.run(command, env=os.environ | variables, check=True)
            yield from rows_of(name, np.load(f"{folder}/times.npz"), library)


def rows_of(name, results, library):
    sent = WARM_UP_FRAMES + FRAMES
    yield f"{name}: {results['arrived']} of {sent} scans arrived; ready in {results['ready']:.1f} s"
    echo = answered(results["echo"])
    for work in ("a pose", "objects", "objects from tensors"):
        times = answered(results[work])
        remark = f"{FRAMES - len(times)} unanswered"
        if not len(times) or not len(echo):
            yield f"  to {work}: {remark}"
        elif work in library:
            overhead = np.median(times) - np.median(echo) - np.median(library[work])
            remark += f"; {overhead:+.2f} ms beyond the echo and the library call"
            yield Row(f"{name}: to {work}", times, {"echo": echo}, remark)
        else:
            yield Row(f"{name}: to {work}", times, remark=remark)


def answered(times):
    return times[~np.isnan(times)]


def scans_in_turn():
    """Yield indices of the full scans, forth and back, so that the vehicle never jumps."""
    indices = list(range(len(dataset.full_scans)))
    return itertools.cycle(indices + indices[-2:0:-1])


def library_times():
    """Time the calls with pauses between them, as a node makes them: the caches are then cold."""
    localizer = Localizer(dataset.drive.map)
    detector = Detector.load("starter")
    times = {"a pose": [], "objects": []}
    for frame, index in zip(range(WARM_UP_FRAMES + FRAMES // 2), scans_in_turn(), strict=False):
        points, _ = dataset.full_scans[index]
        time.sleep(PERIOD)
        times["a pose"].append(
            milliseconds(lambda p=points, f=frame: localizer.update(p, f * PERIOD))
        )
        times["objects"].append(milliseconds(lambda p=points: detector.detect(p)))
    return {work: np.array(each[WARM_UP_FRAMES:]) for work, each in times.items()}


@contextlib.contextmanager
def running(module, *words, nodes=1, environment=None):
    """Yield the seconds until a module's nodes are ready."""
    began = time.perf_counter()
    command = [sys.executable, "-m", module, *words]
    with tempfile.NamedTemporaryFile("w+") as log:
        process = subprocess.Popen(command, stderr=log, env=os.environ | (environment or {}))
        try:
            while (said := Path(log.name).read_text()).count("Ready") < nodes:
                assert process.poll() is None, said
                time.sleep(0.05)
            yield time.perf_counter() - began
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


@contextlib.contextmanager
def busy_cores(count):
    command = [sys.executable, "-c", "while True: pass"]
    loops = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


class Client:
    """Publishes inputs, and notes when each answer comes."""

    def __init__(self, is_reliable):
        import rclpy

        rclpy.init()
        self.node = rclpy.create_node("benchmark")
        self._executor = rclpy.executors.SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._is_reliable = is_reliable

    def sender(self, topic):
        """Return a function that publishes a message, and a list of each stamp and moment."""
        from sensor_msgs.msg import PointCloud2

        from lidar_detection_py.ros.conversion import fill
        from lidar_detection_py.ros.qos import qos

        publisher = self.node.create_publisher(PointCloud2, topic, qos(10, self._is_reliable))
        sent = []

        def send(message):
            stamp = time.time_ns()
            fill(message.header.stamp, geometry.stamp(stamp))
            sent.append((stamp, time.perf_counter()))
            publisher.publish(message)

        return send, sent

    def inbox(self, topic, kind):
        """Raw, since building Python objects from the answer is the receiver's own work."""
        from lidar_detection_py.ros.conversion import interface

        answers = []
        self.node.create_subscription(
            interface(kind),
            topic,
            lambda data: answers.append((time.perf_counter(), data)),
            10,
            raw=True,
        )
        return answers

    def spin_until(self, moment):
        while (left := moment - time.perf_counter()) > 0:
            self._executor.spin_once(left)

    def spin_for(self, seconds):
        self.spin_until(time.perf_counter() + seconds)


def message_of(data, kind):
    from rclpy.serialization import deserialize_message

    from lidar_detection_py.ros.conversion import interface

    return deserialize_message(data, interface(kind))


def latencies(sent, answers, kind, check):
    """Return each frame's milliseconds, or NaN if it has no answer. `check` takes each answer."""
    by_stamp = {cdr.header_of(data)[0]: (moment, data) for moment, data in answers}
    times = np.full(len(sent), np.nan)
    for frame, ((stamp, start), index) in enumerate(zip(sent, scans_in_turn(), strict=False)):
        if stamp in by_stamp:
            moment, data = by_stamp[stamp]
            check(message_of(data, kind), index)
            times[frame] = 1e3 * (moment - start)
    return times[WARM_UP_FRAMES:]


def arrived_at_localizer(diagnostics):
    kind = "diagnostic_msgs/msg/DiagnosticArray"
    statuses = [message_of(data, kind).status[0] for _, data in diagnostics]
    last = [status for status in statuses if status.name == "/localizer_node"][-1]
    return sum(int(v.value) for v in last.values if v.key in ("frames", "dropped_frames"))


def measure_scans(client, is_busy):
    import harness

    scans = dataset.full_scans
    clouds = [harness.cloud(0, points[:, :3], intensity=points[:, 3]) for points, _ in scans]
    on_cpu = Detector.load("starter", "cpu")
    detected = [on_cpu.detect(points).boxes for points, _ in scans]
    send, sent = client.sender("/points")
    send_to_echo, sent_to_echo = client.sender("/echo/input")
    echo_type = "geometry_msgs/msg/PoseStamped"
    echoes = client.inbox("/echo/output", echo_type)
    poses = client.inbox("/localizer_node/output/pose", harness.POSE_TYPE)
    objects = client.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE)
    client.inbox("/detector_node/output/markers", "visualization_msgs/msg/MarkerArray")
    diagnostics = client.inbox("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
    client.spin_for(2)
    with busy_cores(CORES if is_busy else 0):
        for index in itertools.islice(scans_in_turn(), WARM_UP_FRAMES + FRAMES):
            start = time.perf_counter()
            send(clouds[index])
            client.spin_until(start + 0.7 * PERIOD)
            send_to_echo(clouds[index])
            client.spin_until(start + PERIOD)
    client.spin_for(STRAGGLERS)

    def check_cars(answer, index):
        np.testing.assert_allclose(harness.boxes_of(answer), detected[index], atol=1e-3)

    def check_answered_pose(answer, index):
        check_pose(geometry.pose_from_message(answer.pose.pose), scans[index][1])

    return {
        "arrived": arrived_at_localizer(diagnostics),
        "echo": latencies(sent_to_echo, echoes, echo_type, lambda *_: None),
        "a pose": latencies(sent, poses, harness.POSE_TYPE, check_answered_pose),
        "objects": latencies(sent, objects, harness.OBJECTS_TYPE, check_cars),
    }


def measure_tensors(client):
    import harness

    from lidar_detection_py.ros.conversion import pack_tensors

    head = workloads.head_tensors(100)
    expected = BoxDecoder(device="cpu").decode(head).boxes
    sparse = pack_tensors(head, harness.cloud(0, np.ones((1, 3))).header)
    send, sent = client.sender("/detector_node/input/tensors")
    objects = client.inbox("/detector_node/output/objects", harness.OBJECTS_TYPE)
    client.spin_for(2)
    for _ in range(WARM_UP_FRAMES + FRAMES):
        send(sparse)
        client.spin_for(0.05)

    def check(answer, _):
        np.testing.assert_allclose(harness.boxes_of(answer), expected, atol=1e-4)

    return {"objects from tensors": latencies(sent, objects, harness.OBJECTS_TYPE, check)}


def measure(folder, name):
    _, reliability, is_busy = SET_UPS[name]
    client = Client(reliability == "reliable")
    words = ["--ros-args", "-r", "~/input/pointcloud:=/points", "-p", "model:=starter"]
    words += ["-p", f"map:={folder}/map.npy", "-p", "tf_mode:=map_base"]
    with (
        running("lidar_detection_py.ros.perception_node", *words, nodes=2) as ready,
        running("benchmarks.echo_node", reliability, environment=REUSED_MEMORY),
    ):
        results = measure_scans(client, is_busy)
    with running("lidar_detection_py.ros.detector_node"):
        results |= measure_tensors(client)
    np.savez(f"{folder}/times.npz", ready=ready, **results)


if __name__ == "__main__":
    measure(*sys.argv[1:])
