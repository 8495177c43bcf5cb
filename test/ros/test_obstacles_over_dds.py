"""The detector's launch file with neither a model nor tensors."""

import functools

from harness import OBJECTS_TYPE, cloud, exchange, wait_until
from sensor_msgs_py import point_cloud2

from lidar_detection_py.pipelines.topics import CLOUD_TYPE


def test_a_bare_lidar_gives_obstacles_and_their_points(launch, probe, town):
    launch("detector", device="cpu")
    objects = probe.inbox("/detector_node/output/objects", OBJECTS_TYPE)
    obstacle_points = probe.inbox("/detector_node/output/obstacle_points", CLOUD_TYPE)
    send = probe.sender("/points")
    found = exchange(functools.partial(send, cloud(1, town.frame(0).points)), objects, 1)
    assert {each.results[0].hypothesis.class_id for each in found.detections} == {"UNKNOWN"}
    wait_until(obstacle_points.qsize)
    heights = point_cloud2.read_points(obstacle_points.drain()[-1])["z"] + town.T_base_sensor[2, 3]
    assert len(heights) > 1000
    assert heights.min() > 0.1


def test_nav2s_launch_file_adds_obstacle_points_on_request(launch, probe, town, yard_map):
    launch("nav2", 2, map=yard_map, obstacles="true", device="cpu", namespace="r1")
    obstacle_points = probe.inbox("/r1/detector_node/output/obstacle_points", CLOUD_TYPE)
    send = functools.partial(probe.sender("/points"), cloud(1, town.frame(0).points))
    assert exchange(send, obstacle_points, 1).width > 1000
