"""The `main` of the package's executables: all that is process-wide, from malloc to exit status."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.ros import dds
from lidar_detection_py.ros.logs import send_library_log_to_ros
from lidar_detection_py.ros.node import WorkerNode

_BAD_SETTINGS = 2  # the exit status

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def run(*node_makers: Callable[[], WorkerNode]) -> None:
    """Build the nodes, and spin them under one executor until Ctrl-C, SIGTERM or one is done.

    The process exits with 2 if a node refuses its settings, and with 1 after a later fault.
    """
    _keep_large_buffers()
    os.environ.update(dds.large_message_environment())
    send_library_log_to_ros()
    _on_stop_signal(lambda *_: os._exit(0))  # while loading or compiling, nothing needs saving
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(rclpy.shutdown)
        nodes = []
        for make_node in node_makers:
            node = _build(make_node)
            cleanup.callback(node.destroy_node)
            nodes.append(node)
        _spin(nodes)


def _build(make_node: Callable[[], WorkerNode]) -> WorkerNode:
    try:
        return make_node()
    except InputError as error:
        rclpy.logging.get_logger(dds.PACKAGE).fatal(str(error))
        sys.exit(_BAD_SETTINGS)


def _spin(nodes: list[WorkerNode]) -> None:
    # Only a flag, since an exception or a shutdown at a random moment would break a publish.
    signals_received: list[int] = []
    _on_stop_signal(lambda number, _: signals_received.append(number))
    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
        node.get_logger().info("Ready")
    try:
        while not signals_received and not any(node.is_done for node in nodes):
            executor.spin_once(timeout_sec=0.2)
    except InputError as error:  # one that a node cannot go on after, such as the player's bag
        sys.exit(str(error))
    finally:
        _on_stop_signal(signal.SIG_IGN)  # launch repeats the terminal's Ctrl-C


def _on_stop_signal(handler: Callable[[int, object], object] | signal.Handlers) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)


def _keep_large_buffers() -> None:
    """Have malloc reuse a cloud's buffers. Fresh pages for each cost more than aligning it."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
