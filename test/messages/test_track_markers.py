import numpy as np
import pytest

from lidar_detection_py.messages import tracks as track_messages
from lidar_detection_py.recordings import types
from lidar_detection_py.tracking import ObjectTracker, trails


@pytest.mark.parametrize(("is_fixed", "labelled"), [(True, ["CAR", "UNKNOWN"]), (False, ["CAR"])])
def test_an_obstacle_that_may_move_only_with_the_sensor_has_no_label(is_fixed, labelled):
    tracker = ObjectTracker(["CAR", "UNKNOWN"])
    for step in range(20):
        boxes = np.array([(10 + step / 2, y, 0, 4, 2, 1.5, 0) for y in (0, 10)])
        tracks = tracker.update(boxes, [1, 1], [0, 1], step / 10)
    drawn = track_messages.markers(0, "lidar", tracks, trails.extended({}, tracks), is_fixed)
    markers = types.ros2().deserialize_cdr(drawn, "visualization_msgs/msg/MarkerArray").markers
    assert sorted(marker.text.split()[0] for marker in markers if marker.text) == labelled
    assert sum(marker.ns == "boxes" for marker in markers) == 2
