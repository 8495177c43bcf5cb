"""The detector alone."""

from lidar_detection_py.ros import launching


def generate_launch_description():
    return launching.describe(
        lambda arguments: [launching.detector(arguments)], *launching.DETECTOR
    )
