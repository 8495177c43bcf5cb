"""A recording, played with /clock through the localizer and the detector."""

from lidar_detection_py.ros import launching


def nodes(arguments):
    topic = arguments["bag_pointcloud"]
    launched = [launching.detector(arguments)]
    if arguments["map"]:
        launched.append(launching.localizer(arguments))
    player = launching.player(
        arguments,
        recording=arguments["bag"],
        cloud_topic=topic,
        imu_topic=arguments["imu"],
        localized_frame="map" if arguments["map"] else "",
        listeners=len(launched),
    )
    return [*launched, player]


def generate_launch_description():
    return launching.describe(
        nodes,
        *launching.DETECTOR,
        *launching.LOCALIZER,
        bag=(None, "A ROS 2 or ROS 1 bag, or a folder of scans."),
        bag_pointcloud=("", "The bag's cloud topic, if it has several."),
        map=("", "A point-cloud map. Without one, only the detector runs."),
        rate=("1.0", "The speed of playing."),
        loop=("false", "Start again at the end."),
        use_sim_time=("true", "Take the time from /clock."),
    )
