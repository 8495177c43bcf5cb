"""Latency over DDS on loopback: both nodes in one process, with markers on, and an echoing peer.

The nodes and the peer get the same scans in turns, so that a busy spell slows both alike.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import workloads

from benchmarks.commands import LARGE, SEED, SMALL
from benchmarks.inputs import check_pose, dataset, denser
from benchmarks.timing import CORES, Row, milliseconds
from lidar_detection_py.compute.device import gpu_problem
from lidar_detection_py.detection import BoxDecoder, Detector
from lidar_detection_py.localization import Localizer
from lidar_detection_py.messages import cdr, geometry
from lidar_detection_py.simulation import Drive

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


class SetUp(NamedTuple):
    environment: dict
    reliability: str  # the publisher's
    is_busy: bool = False  # all cores are kept so
    scans: str = "KITTI"
    period: float = PERIOD


TUNED = FAST_DDS | FAST_DDS_PROFILE | REUSED_MEMORY
SET_UPS = {
    "Fast DDS, profile": SetUp(TUNED, "best_effort"),
    "Cyclone, profile": SetUp(CYCLONE | CYCLONE_PROFILE | REUSED_MEMORY, "best_effort"),
    "Fast DDS, reliable": SetUp(FAST_DDS, "reliable"),
    "Fast DDS, reliable, busy": SetUp(FAST_DDS, "reliable", is_busy=True),
    "Fast DDS, profile, small scans": SetUp(TUNED, "best_effort", scans="small"),
    "Fast DDS, profile, large scans": SetUp(TUNED, "best_effort", scans="large"),
    "Fast DDS, profile, KITTI ten times": SetUp(
        TUNED, "reliable", scans="KITTI ten times", period=0.25
    ),
}


@functools.cache
def place(name):
    """Return a map, and a few scans of x, y, z and intensity, each with its pose."""
    if name == "KITTI":
        return dataset.drive.map, dataset.full_scans
    if name == "KITTI ten times":
        return dataset.drive.map, [(padded(denser(scan, 10)), T) for scan, T in dataset.full_scans]
    lidar = {"small": SMALL, "large": LARGE}[name]
    drive = Drive(SEED, dataclasses.replace(lidar, period=0))  # with no skew
    frames = [drive.frame(stamp) for stamp in (3.0, 3.05)]
    return drive.map, [(padded(f.points), f.T_map_base @ drive.T_base_sensor) for f in frames]


def padded(points):
    return np.pad(points, ((0, 0), (0, 1)))


def rows(names=SET_UPS):
    os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    library = {}  # by the scans' name
    for name in names:
        set_up = SET_UPS[name]
        map_points, scans = place(set_up.scans)
        if set_up.scans not in library:
            library[set_up.scans] = library_times(map_points, scans, set_up.period)
            for work, times in library[set_up.scans].items():
                yield Row(f"The library call for {work}, {len(scans[0][0]):,} points", times)
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/map.npy", map_points)
            # A process can load only one middleware.
            command = [sys.executable, "-m", "benchmarks.nodes", folder, name]
            subprocess.run(command, env=os.environ | set_up.environment, check=True)
            yield from rows_of(name, np.load(f"{folder}/times.npz"), library[set_up.scans])


def rows_of(name, results, library):
    sent = WARM_UP_FRAMES + FRAMES
    yield f"{name}: {results['arrived']} of {sent} scans arrived; ready in {results['ready']:.1f} s"
    echo = answered(results["echo"])
    for work in ("a pose", "objects", "objects from tensors"):
        if work not in results:
            continue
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


def library_times(map_points, scans, period):
    """Time the calls with pauses between them, as a node makes them: the caches are then cold."""
    localizer = Localizer(map_points)
    detector = Detector.load("starter")
    times = {"a pose": [], "objects": []}
    for frame in range(WARM_UP_FRAMES + FRAMES // 2):
        points, _ = scans[frame % len(scans)]
        time.sleep(period)
        times["a pose"].append(
            milliseconds(lambda p=points, f=frame: localizer.update(p, f * period))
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
    for frame, (stamp, start) in enumerate(sent):
        if stamp in by_stamp:
            moment, data = by_stamp[stamp]
            check(message_of(data, kind), frame)
            times[frame] = 1e3 * (moment - start)
    return times[WARM_UP_FRAMES:]


def arrived_at_localizer(diagnostics):
    kind = "diagnostic_msgs/msg/DiagnosticArray"
    statuses = [message_of(data, kind).status[0] for _, data in diagnostics]
    last = [status for status in statuses if status.name == "/localizer_node"][-1]
    return sum(int(v.value) for v in last.values if v.key in ("frames", "dropped_frames"))


def measure_scans(client, scans, is_busy, period):
    import harness

    clouds = [harness.cloud(0, points[:, :3], intensity=points[:, 3]) for points, _ in scans]
    detector = Detector.load("starter")
    detected = [detector.detect(points).boxes for points, _ in scans]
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
        for cloud in itertools.islice(itertools.cycle(clouds), WARM_UP_FRAMES + FRAMES):
            start = time.perf_counter()
            send(cloud)
            client.spin_until(start + 0.7 * period)
            send_to_echo(cloud)
            client.spin_until(start + period)
    client.spin_for(STRAGGLERS)

    def check_cars(answer, frame):
        np.testing.assert_allclose(
            harness.boxes_of(answer), detected[frame % len(scans)], atol=1e-3
        )

    def check_answered_pose(answer, frame):
        check_pose(geometry.pose_from_message(answer.pose.pose), scans[frame % len(scans)][1])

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
    _, reliability, is_busy, scans_name, period = SET_UPS[name]
    _, scans = place(scans_name)
    client = Client(reliability == "reliable")
    words = ["--ros-args", "-r", "~/input/pointcloud:=/points", "-p", "model:=starter"]
    words += ["-p", f"map:={folder}/map.npy", "-p", "tf_mode:=map_base"]
    with (
        running("lidar_detection_py.ros.perception_node", *words, nodes=2) as ready,
        running("benchmarks.echo_node", reliability, environment=REUSED_MEMORY),
    ):
        results = measure_scans(client, scans, is_busy, period)
    if scans_name == "KITTI":
        with running("lidar_detection_py.ros.detector_node"):
            results |= measure_tensors(client)
    np.savez(f"{folder}/times.npz", ready=ready, **results)


if __name__ == "__main__":
    measure(*sys.argv[1:])
