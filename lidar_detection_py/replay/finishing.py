"""A replay's last stage, which turns a frame's results into the text and bytes to write."""

import numpy as np

from lidar_detection_py import ops
from lidar_detection_py.clouds.sieve import SiftedCloud
from lidar_detection_py.localization.ndt.scan import PreparedScan
from lidar_detection_py.recordings import trajectories, types
from lidar_detection_py.replay import results, rows
from lidar_detection_py.replay.chain import Facts
from lidar_detection_py.replay.frames import Frame
from lidar_detection_py.replay.output_bag import Publication, serialized


def finished(frame: Frame) -> Frame:
    """Put the rows of the tables in place of the results, and all publications in one list."""
    if frame.cloud_header and frame.T_map_base is not None:
        stamp, _ = frame.cloud_header
        frame.tables[results.TRAJECTORY] = trajectories.tum_line(stamp, frame.T_map_base)
    if frame.found is not None:
        frame.tables[results.OBJECTS] = rows.of_objects(frame.scan, frame.found)
    if frame.tracked:
        frame.tables[results.TRACKS] = rows.of_tracks(frame.scan, frame.tracked.beside_objects())
    frame.publications[:0] = frame.localizer_publications()
    frame.localizer_publications = list
    frame.records = []
    frame.cloud = frame.tensors = frame.T_map_base = frame.found = frame.tracked = None
    return frame


class Finisher:
    """The stage for a process of its own, which also spares the bag's threads their messages."""

    def warm_up(self) -> None:
        types.ros2()
        PreparedScan(SiftedCloud(np.ones((1, 4), np.float32), np.array([1]))).deskewed()
        ops.points_in_boxes(np.ones((1, 3), np.float32), np.ones((1, 7), np.float32))

    def process(self, frame: Frame) -> Frame:
        frame = finished(frame)
        frame.publications = [
            Publication(topic, output, serialized(message, output.type), time)
            for topic, output, message, time in frame.publications
        ]
        return frame

    def facts(self, is_final: bool) -> Facts:
        return Facts("cpu", {})
