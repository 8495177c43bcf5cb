"""The localizer in the place of Nav2's AMCL."""

from lidar_detection_py.ros import launching


def nodes(arguments):
    topics = {"~/output/pose": "amcl_pose", "/initialpose": "initialpose"}
    if arguments["namespace"]:  # as Nav2 does for each robot
        topics |= {"/tf": "tf", "/tf_static": "tf_static"}
    return [launching.localizer(arguments, topics, tf_mode="map_odom", max_speed=5.0)]


def generate_launch_description():
    return launching.describe(
        nodes,
        "map",
        "initial_pose",
        "imu",
        base_frame=("", "The frame whose pose is published: base_link, or base_footprint."),
        pose_file=("", "Where the last good pose is saved, to be tried first next time."),
    )
