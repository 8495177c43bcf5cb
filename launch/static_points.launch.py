"""The localizer, on the points that the detector leaves."""

from lidar_detection_py.pipelines import topics
from lidar_detection_py.ros import launching


def nodes(arguments):
    static_points = {topics.CLOUD: "detector_node/output/static_points"}
    return [
        launching.detector(arguments, static_margin=0.2),
        launching.localizer(arguments, static_points),
    ]


def generate_launch_description():
    return launching.describe(
        nodes,
        *launching.DETECTOR,
        *launching.LOCALIZER,
        "one_process",
        # Static points need a network, since obstacles include the walls.
        tensors=("/tensors", "The topic of a CenterPoint head's tensors."),
    )
