"""The nodes under real ROS 2, from a colcon workspace, with DDS kept on loopback."""

import contextlib
import importlib.util
import os
import signal

import pytest

if not importlib.util.find_spec("rclpy"):
    collect_ignore_glob = ["test_*.py"]

# A shell's background job ignores Ctrl-C, and the launches would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
os.environ.pop("ROS_STATIC_PEERS", None)
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
else:
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    import harness

    return harness.colcon_build(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def probe():
    import harness

    with contextlib.closing(harness.Probe()) as probe:
        yield probe


@pytest.fixture
def launch(workspace, tmp_path):
    """Return a function that starts a launch file. Every node must end cleanly on Ctrl-C."""
    import harness

    with contextlib.ExitStack() as stack:

        def start(file, nodes=1, **arguments):
            return stack.enter_context(
                harness.launched(workspace, tmp_path, file, nodes, arguments)
            )

        yield start


@pytest.fixture(scope="session")
def kitti_map(drive, tmp_path_factory):
    import numpy as np

    path = tmp_path_factory.mktemp("ma carte à jour") / "map.npy"
    np.save(path, drive.map)
    return path


@pytest.fixture(scope="session")
def yard_map(tmp_path_factory):
    import numpy as np
    import small_world

    path = tmp_path_factory.mktemp("yard") / "yard.npy"
    np.save(path, small_world.yard(20_000))
    return path
