"""Building the package, starting its launch files, and talking to its nodes."""

import contextlib
import importlib.util
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor

from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, TF_TYPE
from lidar_detection_py.ros.conversion import build, fill, interface
from lidar_detection_py.ros.qos import qos

ROOT = Path(__file__).resolve().parents[2]
POSE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"
OBJECTS_TYPE = "vision_msgs/msg/Detection3DArray"
PATIENCE = 300  # seconds, which a first start on a slow machine needs for compiling


def colcon_build(folder, *options):
    """Return the environment of a sourced workspace."""
    unwanted = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "install", "log", "out"
    )
    shutil.copytree(ROOT, folder / "src/lidar_detection_py", ignore=unwanted)
    subprocess.check_output([sys.executable, "-m", "colcon", "build", *options], cwd=folder)
    script = "source install/local_setup.bash && env -0"
    variables = subprocess.check_output(["bash", "-c", script], cwd=folder, text=True)
    return dict(entry.split("=", 1) for entry in variables.split("\0") if entry) | {
        "PWD": str(folder),
        "NUMBA_CACHE_DIR": str(shared_cache()),
    }


def shared_cache():
    """Return a folder with the checkout's compiled functions. Each install would compile anew."""
    folder = ROOT / ".pytest_cache/numba/lidar_detection_py"
    folder.mkdir(parents=True, exist_ok=True)
    for file in (ROOT / "lidar_detection_py").rglob("*.numba"):
        copy = folder / file.name
        if not copy.exists() or copy.stat().st_mtime < file.stat().st_mtime:
            shutil.copy(file, copy)
    return folder.parent


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
    return outcome


def launch_command(file, arguments):
    """Return the words for `ros2 launch`, or for its stand-in where that verb is not installed.

    `file` is a path, or the first part of the name of one of the package's launch files.
    """
    given = [f"{name}:={value}" for name, value in arguments.items()]
    target = [file] if isinstance(file, Path) else ["lidar_detection_py", f"{file}.launch.py"]
    if importlib.util.find_spec("ros2launch"):
        ros2 = "import sys; from ros2cli.cli import main; sys.exit(main())"
        return [sys.executable, "-u", "-c", ros2, "launch", *target, *given]
    return [sys.executable, "-u", Path(__file__).with_name("launch_file.py"), *target, *given]


class Launch:
    """A launch in a process group of its own, with all its output in one file."""

    def __init__(self, workspace, folder, file, arguments):
        self._log = folder / f"launch.{time.monotonic_ns()}.log"
        with self._log.open("w") as output:
            self.process = subprocess.Popen(
                launch_command(file, arguments),
                env=workspace | {"ROS_LOG_DIR": str(folder)},
                cwd=folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def text(self):
        return self._log.read_text()

    def wait_for(self, words, count=1):
        def has_ended():
            return self.process.poll() is not None

        wait_until(lambda: self.text().count(words) >= count or has_ended(), PATIENCE)
        assert self.text().count(words) >= count

    def processes(self, name=""):
        """Return the living processes of this launch that have `name` in their command."""
        import psutil  # the benchmarks use this module without it

        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                is_ours = os.getpgid(process.pid) == self.process.pid
                if is_ours and process.cmdline() and name in " ".join(process.cmdline()[:2]):
                    found.append(process)
        return found

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does
        try:
            self.process.wait(60)
        finally:
            print(self.text())
            with contextlib.suppress(ProcessLookupError):  # leftovers would disturb later tests
                os.killpg(self.process.pid, signal.SIGKILL)


@contextlib.contextmanager
def launched(workspace, folder, file, nodes, arguments):
    """Yield the Launch once so many nodes are ready. They must all end cleanly on Ctrl-C."""
    with contextlib.closing(Launch(workspace, folder, file, arguments)) as launch:
        launch.wait_for("Ready", nodes)
        yield launch
    assert "has died" not in launch.text()
    assert "Traceback" not in launch.text()


def cloud(stamp, points, frame="base_link", **columns):
    header = geometry.header(round(stamp * 1e9), frame)
    return build(CLOUD_TYPE, clouds.cloud_fields(header, clouds.xyz_columns(points) | columns))


def pose(stamp, T, frame="map", variance=0.25):
    uncertain = {"pose": geometry.pose(T), "covariance": variance * np.eye(6).ravel()}
    return build(
        POSE_TYPE, {"header": geometry.header(round(stamp * 1e9), frame), "pose": uncertain}
    )


def tf(stamp, parent, child, T):
    return build(
        TF_TYPE, {"transforms": [geometry.transform(round(stamp * 1e9), parent, child, T)]}
    )


def boxes_of(objects):
    rows = []
    for detection in objects.detections:
        centre, size = detection.bbox.center, geometry.numbers_of(detection.bbox.size)
        yaw = 2 * np.arctan2(centre.orientation.z, centre.orientation.w)
        rows.append([*geometry.numbers_of(centre.position), *size, yaw])
    return np.reshape(rows, (-1, 7))


class Inbox(queue.Queue):
    def next(self, seconds=30):
        return self.get(timeout=seconds)

    def drain(self):
        return [self.get() for _ in range(self.qsize())]


class Probe:
    """A node of the test's own, which spins in the background."""

    def __init__(self):
        self.context = rclpy.Context()
        rclpy.init(context=self.context)
        self.node = rclpy.create_node("probe", context=self.context)
        self._executor, self._is_open = SingleThreadedExecutor(context=self.context), True
        self._executor.add_node(self.node)
        self._diagnostics = Inbox()
        self.node.create_subscription(
            interface("diagnostic_msgs/msg/DiagnosticArray"),
            "/diagnostics",
            self._diagnostics.put,
            100,
        )
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()

    def close(self):
        self._is_open = False
        self._thread.join()
        self.node.destroy_node()
        self.context.shutdown()

    def sender(self, topic, kind=CLOUD_TYPE, readers=1, reliable=True, latched=False):
        publisher = self.node.create_publisher(interface(kind), topic, qos(20, reliable, latched))
        wait_until(lambda: publisher.get_subscription_count() >= readers)
        time.sleep(0.3)  # for the readers to find the writer in turn
        return publisher.publish

    def inbox(self, topic, kind, latched=False, raw=False):
        inbox = Inbox()
        self.node.create_subscription(
            interface(kind), topic, inbox.put, qos(200, latched=latched), raw=raw
        )
        wait_until(lambda: self.node.count_publishers(topic))
        time.sleep(0.3)
        return inbox

    def call(self, service, kind, **fields):
        client = self.node.create_client(interface(kind), service)
        assert client.wait_for_service(30)
        time.sleep(0.5)  # Fast DDS drops the response if the server has not yet found the client
        future = client.call_async(fill(interface(kind).Request(), fields))
        wait_until(future.done)
        return future.result()

    def status(self, node, saying="", level=None, **values):
        """Wait for a diagnostic of a node that has these words, this level and these values."""
        deadline = time.monotonic() + 30
        while True:
            (status,) = self._diagnostics.next().status
            reported = {entry.key: entry.value for entry in status.values}
            if (
                status.name.endswith(node)
                and saying in status.message
                and level in (None, status.level[0])
                and values.items() <= reported.items()
            ):
                return status.level[0], status.message, reported
            assert time.monotonic() < deadline, f"{status.name}: {status.message} {reported}"

    def forget_statuses(self):
        self._diagnostics.drain()

    def _spin(self):
        while self._is_open:
            self._executor.spin_once(0.05)


def exchange(send, inbox, stamp):
    """Send best-effort input, again if DDS drops it, and return the answer with its stamp."""
    for _ in range(6):
        send()
        with contextlib.suppress(queue.Empty):
            while abs(geometry.seconds_of((answer := inbox.next(5)).header) - stamp) > 1e-5:
                pass
            return answer
    raise AssertionError(f"no answer for the stamp {stamp}")
