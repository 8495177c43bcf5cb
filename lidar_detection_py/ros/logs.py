"""Passing the library's Python logging on to ROS's."""

import contextvars
import logging

import rclpy.logging
from rclpy.impl.rcutils_logger import RcutilsLogger

from lidar_detection_py.ros.dds import PACKAGE

# Each node sets it for its own worker thread. Only a node's logger reaches /rosout.
THREAD_LOGGER: contextvars.ContextVar[RcutilsLogger] = contextvars.ContextVar("ros_logger")


def send_library_log_to_ros() -> None:
    """Log the library's messages under the node that works on them. This is process-wide."""
    library_log = logging.getLogger(PACKAGE)
    library_log.setLevel(logging.INFO)
    library_log.addHandler(_RosHandler())
    library_log.propagate = False


class _RosHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger = THREAD_LOGGER.get(None) or rclpy.logging.get_logger(PACKAGE)
        # rclpy refuses a call site that changes its severity, so each has its own line.
        if record.levelno >= logging.ERROR:
            logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            logger.warning(record.getMessage())
        else:
            logger.info(record.getMessage())
