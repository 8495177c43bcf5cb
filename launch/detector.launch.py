"""The detector alone."""

from lidar_detection_py.ros import launching


def nodes(arguments):
    return [launching.detector(arguments)]


def generate_launch_description():
    return launching.describe(nodes, *launching.DETECTOR)
