"""Both nodes in one process, which receives and uploads each cloud once."""

from lidar_detection_py.ros.detector_node import DetectorNode
from lidar_detection_py.ros.feeds import Feeds
from lidar_detection_py.ros.localizer_node import LocalizerNode
from lidar_detection_py.ros.process import run


def main() -> None:
    feeds = Feeds()

    def make_localizer() -> LocalizerNode:
        return LocalizerNode(feeds=feeds)

    def make_detector() -> DetectorNode:
        detector = DetectorNode(feeds=feeds)
        feeds.start(detector)  # only now, since a player starts as soon as it has a reader
        return detector

    run(make_localizer, make_detector)  # the quicker one gets each cloud first


if __name__ == "__main__":
    main()
