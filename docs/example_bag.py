"""Write a ROS 2 bag of the simulated drive, for following the tutorial without a lidar."""

import argparse

from rosbags.rosbag2 import StoragePlugin, Writer

from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE, TF, TF_STATIC, TF_TYPE
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.simulated import simulated
from lidar_detection_py.simulation import Drive

START = 1_700_000_000 * 10**9  # nanoseconds
TOPICS = {CLOUD: ("/points", CLOUD_TYPE), TF: ("/tf", TF_TYPE), TF_STATIC: ("/tf_static", TF_TYPE)}


def write_bag(folder: str, scans: int) -> None:
    store = types.ros2()
    with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {
            role: bag.add_connection(topic, message_type, typestore=store)
            for role, (topic, message_type) in TOPICS.items()
        }
        for record in simulated(Drive(), scans, START).records():
            connection = connections[record.role]
            data = store.serialize_cdr(record.read(), connection.msgtype)
            bag.write(connection, record.time, data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a new folder for the bag")
    parser.add_argument("--scans", type=int, default=100, help="default: 100, which is 10 seconds")
    arguments = parser.parse_args()
    write_bag(arguments.folder, arguments.scans)
