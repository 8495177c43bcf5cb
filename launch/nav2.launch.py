"""The localizer in the place of Nav2's AMCL, and if asked for, obstacles for its costmaps."""

from lidar_detection_py.pipelines import topics
from lidar_detection_py.ros import launching


def nodes(arguments):
    remappings = {
        topics.POSE: "amcl_pose",
        topics.INITIAL_POSE: "initialpose",
        "~/get_state": "amcl/get_state",
    }
    tf_remappings = {}
    if arguments["namespace"]:  # as Nav2 does for each robot
        tf_remappings = {topics.TF: "tf", topics.TF_STATIC: "tf_static"}
    settings = {"stands_in_for": "amcl", "tf_mode": "map_odom", "planar_tf": True, "max_speed": 5.0}
    launched = [launching.localizer(arguments, remappings | tf_remappings, **settings)]
    if launching.is_true(arguments["obstacles"]):
        base_frame = arguments["base_frame"]
        launched.append(launching.detector(arguments, tf_remappings, base_frame=base_frame))
    return launched


def generate_launch_description():
    return launching.describe(
        nodes,
        "map",
        "initial_pose",
        "imu",
        "one_process",
        obstacles=("false", "Also run the detector, whose obstacle_points feed a costmap."),
        base_frame=("", "The frame whose pose is published: base_link, or base_footprint."),
        pose_file=("", "Where the last good pose is saved, to be tried first next time."),
    )
