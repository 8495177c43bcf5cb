"""A recording, played with /clock through the localizer and the detector, to its end."""

from lidar_detection_py.pipelines.topics import Delivery
from lidar_detection_py.recordings.topic_options import TOPIC_OPTIONS
from lidar_detection_py.ros import launching

# Seconds. The player takes a few to end after its last scan, and that silence is no fault.
INPUT_TIMEOUT = 5.0


def nodes(arguments):
    has_map = launching.has_map(arguments)
    launched = [launching.detector(arguments, input_timeout=INPUT_TIMEOUT)]
    if has_map:
        launched.append(launching.localizer(arguments, input_timeout=INPUT_TIMEOUT))
    # An optional input, such as imu:=, is played under the name that it has in the bag.
    optional_topics = {
        option: arguments[entry.name]
        for option, entry in TOPIC_OPTIONS.items()
        if entry.argument and entry.delivery is not Delivery.FRAME
    }
    player = launching.player(
        arguments,
        recording=arguments["bag"],
        cloud_topic=arguments["bag_pointcloud"],
        tf_namespace=arguments["bag_tf_namespace"],
        localized_frame="map" if has_map else "",
        **optional_topics,
    )
    return [*launched, player]


def generate_launch_description():
    return launching.describe(
        nodes,
        *launching.DETECTOR,
        *launching.LOCALIZER,
        "one_process",
        bag=(None, "A ROS 2 or ROS 1 bag, or a folder of scans."),
        bag_pointcloud=("", "The bag's cloud topic, if it has several."),
        bag_tf_namespace=("", "Whose TF to play from a bag of several robots, if that is unclear."),
        map=("", "A point-cloud map. Without one, only the detector runs."),
        rate=("1.0", "The speed of playing."),
        loop=("false", "Start again at the end."),
        use_sim_time=("true", "Take the time from /clock."),
    )
