"""The localizer alone."""

from lidar_detection_py.ros import launching


def generate_launch_description():
    return launching.describe(
        lambda arguments: [launching.localizer(arguments)], *launching.LOCALIZER
    )
