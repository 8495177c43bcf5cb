import sample_bags
import small_world

from lidar_detection_py.core.settings import read_yaml
from lidar_detection_py.pipelines.topics import CLOUD, TF
from lidar_detection_py.recordings import bag_folders, bag_play
from lidar_detection_py.recordings.opening import open_recording


def test_rosbag2_plays_the_inputs_under_the_nodes_names(tmp_path):
    messages = [small_world.tf("/r1/tf", "map", "lidar"), small_world.cloud(0, "/r1/scan")]
    bag = sample_bags.write_bag(tmp_path / "my bag", messages)
    topics = {CLOUD: "/points", TF: "/tf"}
    with open_recording(bag) as recording:
        assert bag_play.suits(recording, localized_frame="")
        assert not bag_play.suits(recording, localized_frame="map")
        words = bag_play.command(bag, recording, topics, 0.5, True, tmp_path / "qos.yaml")
    assert read_yaml(tmp_path / "qos.yaml")["/r1/scan"]["reliability"] == "reliable"
    assert words[:4] == ["ros2", "bag", "play", str(bag)]
    rules = ["--topics", "/r1/scan", "/r1/tf", "--remap", "/r1/scan:=/points", "/r1/tf:=/tf"]
    assert words[-7:] == [*rules, "--loop"]


def test_what_needs_converting_is_left_to_our_player(tmp_path, room):
    bag = tmp_path / "a.bag"
    sample_bags.write_livox_bag(bag, "livox_ros_driver", "lidar", room, range(len(room)))
    with open_recording(bag) as recording:
        assert not bag_play.suits(recording, localized_frame="")
    assert not bag_play.can_play(bag)


def test_renamed_and_compressed_files_are_left_to_our_player(tmp_path):
    packed = sample_bags.write_bag(tmp_path / "packed", [small_world.cloud(0)], compression="FILE")
    assert not bag_folders.is_as_listed(packed)
    bag = sample_bags.write_bag(tmp_path / "bag", [small_world.cloud(0)])
    assert bag_folders.is_as_listed(bag)
    (bag / "bag.mcap").rename(bag / "monday.mcap")
    assert not bag_folders.is_as_listed(bag)
