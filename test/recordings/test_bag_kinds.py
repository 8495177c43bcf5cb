"""Bags as recorders leave them, and as people rename, edit and lose parts of them."""

import contextlib
import re
import shutil
import sqlite3
import struct

import numpy as np
import pytest
import small_world as world
import yaml
import zstandard
from mcap.writer import IndexType, Writer
from rosbags import rosbag1
from sample_bags import write_bag, write_livox_bag

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages import clouds
from lidar_detection_py.pipelines.topics import CLOUD, CLOUD_TYPE, TF, TF_STATIC
from lidar_detection_py.recordings import types
from lidar_detection_py.recordings.bags import TruncatedError
from lidar_detection_py.recordings.opening import open_recording

POINTS = np.arange(1, 13, dtype="f4").reshape(4, 3)


def scans(numbers, topic="/points", frame="lidar"):
    return [world.cloud(number, topic, frame, POINTS) for number in numbers]


def read(path, **options):
    """Return the numbers of the scans that can be read, and what is said to be missing."""
    numbers = []
    with open_recording(path, **options) as recording:
        try:
            for record in recording.records():
                if record.role == CLOUD:
                    np.testing.assert_array_equal(clouds.points_from_message(record.read()), POINTS)
                    numbers.append((record.time - world.START) // world.PERIOD)
        except TruncatedError as error:
            return numbers, str(error)
    return numbers, ""


@contextlib.contextmanager
def metadata_of(bag):
    content = yaml.safe_load((bag / "metadata.yaml").read_text())
    yield content["rosbag2_bagfile_information"]
    (bag / "metadata.yaml").write_text(yaml.safe_dump(content))


def test_one_scan_is_not_taken_for_a_bag(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    with pytest.raises(InputError, match="give the folder"):
        read(tmp_path / "a.npy")


def split_bag(folder, storage="MCAP", compression=None, last=()):
    """Three files of two scans each."""
    bag = folder / "drive"
    bag.mkdir()
    names = []
    for part in range(3):
        messages = scans([2 * part, 2 * part + 1]) + list(last if part == 2 else ())
        written = write_bag(folder / f"drive_{part}", messages, storage, compression)
        (file,) = written.glob("drive*")
        names.append(file.rename(bag / file.name).name)
    shutil.copy(written / "metadata.yaml", bag)
    with metadata_of(bag) as about:
        about["relative_file_paths"] = names
        about["topics_with_message_count"][0]["message_count"] = 6
    return bag


STORAGES = [("MCAP", None), ("SQLITE3", None), ("SQLITE3", "FILE"), ("SQLITE3", "MESSAGE")]
ALL = (list(range(6)), "")


@pytest.mark.parametrize("kind", STORAGES)
def test_metadata_that_is_edited_empty_or_absent(tmp_path, kind):
    bag = split_bag(tmp_path, *kind)
    assert read(bag) == read(bag / "metadata.yaml") == ALL
    for qos in ("- history: 3\n  depth: 0\n  reliability: 1", "", [{"history": "unknown"}]):
        with metadata_of(bag) as about:
            about["version"] = 10
            about["topics_with_message_count"][0]["topic_metadata"]["offered_qos_profiles"] = qos
        assert read(bag) == ALL
    with metadata_of(bag) as about:  # as before Foxy
        about["relative_file_paths"] = [f"drive/{name}" for name in about["relative_file_paths"]]
    assert read(bag) == ALL
    for text in ("", "a: [", "rosbag2_bagfile_information:"):
        (bag / "metadata.yaml").write_text(text)
        assert read(bag) == ALL
    (bag / "metadata.yaml").unlink()
    assert read(bag) == ALL


@pytest.mark.parametrize("kind", STORAGES)
def test_a_middle_file_that_is_damaged_or_missing(tmp_path, kind):
    bag = split_bag(tmp_path, *kind)
    (middle,) = bag.glob("drive_1*")
    middle.write_bytes(middle.read_bytes()[:20])
    for lose in (lambda: None, middle.unlink, (bag / "metadata.yaml").unlink):
        lose()
        numbers, problem = read(bag)
        assert numbers == [0, 1, 4, 5]
        assert "drive_1" in problem


def test_renamed_files_count_if_all_messages_are_there(tmp_path):
    bag = split_bag(tmp_path, "SQLITE3").rename(tmp_path / "run #2, 50%?")
    for file, name in zip(sorted(bag.glob("*.db3")), "cab", strict=True):
        file.rename(bag / f"{name}.DB3")
    assert read(bag) == ALL
    assert read((bag / "a.DB3").rename(tmp_path / "no suffix")) == ([2, 3], "")
    shutil.copy(next(write_bag(tmp_path / "short", scans([2])).glob("*.mcap")), bag)
    assert read(bag) == (
        [0, 1, 2, 4, 5],
        "the bag holds 5 of the 6 messages on /points in its metadata",
    )


def test_a_compressed_file_alone_or_beside_its_content(tmp_path):
    bag = split_bag(tmp_path, "SQLITE3", "FILE")
    packed = bag / "drive_1.db3.zstd"
    assert read(packed) == ([2, 3], "")
    with zstandard.open(packed) as file:
        packed.with_suffix("").write_bytes(file.read())
    with open_recording(bag) as recording:
        assert recording.counts == {CLOUD: 6}


def test_databases_of_foxy_and_of_a_killed_recorder(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "foxy_0.db3")) as database:
        database.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT,
                serialization_format TEXT, offered_qos_profiles TEXT);
            CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER,
                data BLOB);"""
        )
        database.execute("INSERT INTO topics VALUES (1, '/points', ?, 'cdr', '- a')", [CLOUD_TYPE])
        for _, kind, time, fields in scans(range(6)):
            data = types.ros2().serialize_cdr(types.build(kind, fields), kind)
            database.execute("INSERT INTO messages VALUES (NULL, 1, ?, ?)", [time, data])
        database.commit()
        killed = tmp_path / "killed"
        killed.mkdir()
        for file in tmp_path.glob("foxy_0.db3*"):
            shutil.copy(file, killed)
    assert read(killed) == read(tmp_path / "foxy_0.db3") == ALL


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ("cdr", {}),
        ("cdr", {"use_chunking": False}),
        ("cdr", {"index_types": IndexType.CHUNK}),
        ("ros1", {}),
    ],
)
def test_mcap_files_of_another_writer_with_two_publishers(tmp_path, encoding, options):
    is_ros1 = encoding == "ros1"
    store = types.ros1() if is_ros1 else types.ros2()
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file, **options)
        writer.start("ros1" if is_ros1 else "ros2")
        name = "sensor_msgs/PointCloud2" if is_ros1 else CLOUD_TYPE
        schema = writer.register_schema(name, "ros1msg" if is_ros1 else "ros2msg", b"")
        channels = [writer.register_channel("/points", encoding, schema) for _ in range(2)]
        for number, (_, kind, time, fields) in enumerate(scans(range(6))):
            data = bytes(serialize(types.build(kind, fields, store), kind))
            writer.add_message(channels[number % 2], time, data, time)
        writer.finish()
    assert read(tmp_path / "a.mcap") == ALL


@pytest.mark.parametrize("compression", ["BZ2", "LZ4"])
def test_compressed_ros1_bags_with_two_publishers(tmp_path, compression):
    writer = rosbag1.Writer(tmp_path / "a.bag")
    writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    store = types.ros1()
    with writer:
        sources = [
            writer.add_connection(topic, CLOUD_TYPE, typestore=store, callerid=topic)
            for topic in ("points", "/points")
        ]
        for number, (_, kind, time, fields) in enumerate(scans(range(6))):
            data = store.serialize_ros1(types.build(kind, fields, store), kind)
            writer.write(sources[number % 2], time, data)
    shutil.copy(tmp_path / "a.bag", tmp_path / "a.orig.bag")
    assert read(tmp_path / "a.bag") == read(tmp_path) == ALL


def test_bags_side_by_side_are_merged_by_time(tmp_path):
    times = [world.START + number * world.PERIOD - 1 for number in range(3)]
    odometry = [world.tf("/tf", "odom", "base_link", time=time) for time in times]
    write_bag(tmp_path / "lidar.bag", odometry[:1] + scans(range(3)))
    write_bag(tmp_path / "odom.bag", odometry)
    with open_recording(tmp_path) as recording:
        assert [record.role for record in recording.records()] == [TF, CLOUD] * 3


def test_static_tf_in_a_later_split_comes_first(tmp_path):
    late = world.tf("/tf_static", "base_link", "lidar", time=world.START + 10**9)
    with open_recording(split_bag(tmp_path, last=[late])) as recording:
        assert [record.role for record in recording.records()] == [TF_STATIC] + [CLOUD] * 6


def test_a_broken_first_cloud_fails_alone(tmp_path):
    bag = write_bag(tmp_path / "bag", scans(range(2)), "SQLITE3")
    with contextlib.closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 30) WHERE id = 1")
    with open_recording(bag) as recording:
        first, second = recording.records()
        with pytest.raises(InputError, match="a message on /points"):
            first.read()
        assert recording.cloud_frame == second.read().header.frame_id == "lidar"


def robot(namespace, x):
    return [
        world.tf(f"{namespace}/tf_static", "base_link", "lidar", x),
        world.tf(f"{namespace}/tf", "odom", "base_link", x),
    ]


DRIVER = [world.tf("/a/tf_static", "os_sensor", "lidar", 1)]
VEHICLE = [world.tf("/tf_static", "base_link", "os_sensor", 1), *robot("", 1)[1:]]


@pytest.mark.parametrize(
    ("topic", "others", "options", "expected"),
    [
        ("/a/points", robot("/a", 1) + robot("/b", 2), {}, [1, 1]),
        ("/b/lidar/points", robot("/a", 1) + robot("/b", 2), {}, [2, 2]),
        ("/ab/points", robot("/a", 1) + robot("/ab", 2), {}, [2, 2]),
        ("/a/points", robot("/a", 1) + robot("", 2), {}, [1, 1]),
        ("/a/points", robot("/a", 1)[:1] + robot("", 2), {}, [1]),
        ("/a/points", robot("/a", 1)[1:] + robot("", 2)[:1] + scans([0], "/points"), {}, [1]),
        ("/a/points", robot("/a", 1)[1:] + robot("", 1)[:1], {}, [1, 1]),
        ("/a/points", DRIVER + VEHICLE, {}, [1, 1, 1]),
        ("/points", robot("/a", 1) + robot("", 2), {}, [2, 2]),
        ("/points", robot("/a", 1), {}, [1, 1]),
        ("/points", [*robot("", 1), world.tf("/tf_old", "odom", "base_link", 2)], {}, [1, 1]),
        ("/points", robot("/a", 1) + robot("/b", 2), {}, "unclear"),
        ("/points", [*robot("/a", 1), *robot("/b", 2), world.tf("/tf", "u", "v")], {}, "unclear"),
        ("/b/points", robot("/a", 1), {}, "unclear"),
        ("/b/points", robot("/a", 1), {"tf_namespace": "/b"}, []),
        ("/points", robot("/a", 1) + robot("/b", 2), {"tf_namespace": "b"}, [2, 2]),
        ("/points", robot("/a", 1) + robot("/b", 2), {"tf_namespace": "c"}, "TF in /a and /b"),
        ("/points", robot("/a", 1) + robot("/b", 2), {"tf_namespace": None}, []),
    ],
)
def test_only_the_tf_of_the_clouds_robot_is_read(tmp_path, topic, others, options, expected):
    bag = write_bag(tmp_path / "bag", others + scans([0], topic))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read(bag, cloud_topic=topic, **options)
        return
    with open_recording(bag, topic, **options) as recording:
        messages = [record.read() for record in recording.records() if record.role != CLOUD]
    assert [message.transforms[0].transform.translation.x for message in messages] == expected


@pytest.mark.parametrize(
    ("name", "package", "little_endian"),
    [
        ("a.bag", "livox_ros_driver", True),
        ("a.bag", "livox_ros_driver2", True),
        ("a", "livox_ros_driver2", True),
        ("a", "livox_interfaces", False),
    ],
)
@pytest.mark.parametrize("frame", ["", "livox", "livox_frame", "livox_frame_"])
def test_livox_messages_are_clouds_with_times(tmp_path, name, package, little_endian, frame):
    offsets = [0, 5_000, 50_000_000, 99_000_000]
    bag = write_livox_bag(tmp_path / name, package, frame, POINTS, offsets, little_endian)
    if bag.is_dir():  # as Jazzy records a type that is not installed
        with contextlib.closing(sqlite3.connect(bag / "a.db3")) as database, database:
            database.execute(
                "UPDATE message_definitions SET encoding='unknown', encoded_message_definition=''"
            )
    assert read(bag)[0] in ([0], [0, 0])
    with open_recording(bag) as recording:
        assert recording.cloud_frame == (frame or "lidar")
        for record in recording.records():
            # Through CDR, as the player sends it.
            data = types.ros2().serialize_cdr(record.read(), CLOUD_TYPE)
            cloud = clouds.cloud_from_message(types.ros2().deserialize_cdr(data, CLOUD_TYPE))
            np.testing.assert_allclose(clouds.point_times(cloud, 100), np.divide(offsets, 1e9))
            assert (cloud["intensity"].tolist(), cloud["line"].tolist()) == ([7] * 4, [3] * 4)


def test_a_livox_message_with_a_wrong_count_is_refused(tmp_path):
    bag = write_livox_bag(tmp_path / "a.bag", "livox_ros_driver", "a", POINTS, range(4))
    before_points = re.escape(struct.pack("<IIf", 4, 0, 1))
    bag.write_bytes(re.sub(before_points, struct.pack("<IIf", 9, 0, 1), bag.read_bytes()))
    with pytest.raises(InputError, match="9 points of 19 bytes"):
        read(bag)


def test_a_map_is_built_from_a_livox_bag_of_two_robots(tmp_path):
    from lidar_detection_py.clouds import read_points

    folder = tmp_path / "bags"
    folder.mkdir()
    write_livox_bag(folder / "a.bag", "livox_ros_driver", "lidar", POINTS, range(4))
    write_bag(folder / "tf.bag", robot("/a", 1) + robot("/b", 2))
    (tmp_path / "poses.tum").write_text("100 0 0 0 0 0 0 1")
    command = "build-map", folder, "--poses", tmp_path / "poses.tum", "--out"
    assert world.run(*command, tmp_path / "a.pcd") == 0
    np.testing.assert_allclose(np.sort(read_points(tmp_path / "a.pcd"), axis=0), POINTS)
    command = *command, tmp_path / "b.pcd", "--pose-frame", "base_link"
    assert (world.run(*command), world.run(*command, "--tf-namespace", "/b")) == (2, 0)
    assert read_points(tmp_path / "b.pcd")[:, 0].min() == 3


@pytest.mark.parametrize("stamp", [0, 0.05, 0.2, 1, 1.4, 100])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_point_times_soon_after_the_clock_starts(stamp, unit):
    offsets = np.linspace(0, 0.099, 50)
    for times in (offsets, offsets + stamp):
        cloud = np.rec.fromarrays([times / unit], names="timestamp")
        np.testing.assert_allclose(clouds.point_times(cloud, stamp), offsets, atol=1e-6)
