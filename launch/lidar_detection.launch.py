"""The detector and the localizer, side by side on one lidar."""

from lidar_detection_py.ros import launching


def nodes(arguments):
    return [launching.detector(arguments), launching.localizer(arguments)]


def generate_launch_description():
    return launching.describe(nodes, *launching.DETECTOR, *launching.LOCALIZER, "one_process")
