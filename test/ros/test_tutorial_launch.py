"""The tutorial's launch command, with a subscriber in the place of RViz."""

import tutorial
from harness import POSE_TYPE, wait_until


def test_the_bag_gives_poses_and_tracks_to_draw(launch, probe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tutorial.write_bag_and_map()
    ((_, _, _, file, *words),) = tutorial.commands("ros2", "launch")
    arguments = dict(word.split(":=") for word in words)
    arguments |= {"rviz": "false", "loop": "true", "rate": "0.5"}
    launch(file.removesuffix(".launch.py"), nodes=3, **arguments)
    poses = probe.inbox("/localizer_node/output/pose", POSE_TYPE)
    markers = probe.inbox(
        "/detector_node/output/track_markers", "visualization_msgs/msg/MarkerArray"
    )
    assert poses.next().header.frame_id == "map"
    wait_until(lambda: any("m/s" in marker.text for marker in markers.next().markers))
