"""The bag of a replay's outputs, as other readers see it."""

from pathlib import Path

import numpy as np
import pytest
import small_world
from mcap.reader import NonSeekingReader, SeekingReader
from rosbags.highlevel import AnyReader
from rosbags.interfaces import QosDurability
from sample_bags import write_bag

from lidar_detection_py.core.files import digest_of
from lidar_detection_py.messages import clouds, geometry
from lidar_detection_py.pipelines.topics import CLOUD_TYPE, POSE_TYPE, Output
from lidar_detection_py.recordings import types
from lidar_detection_py.replay import report, results, run
from lidar_detection_py.replay.bag_process import BagProcess
from lidar_detection_py.replay.output_bag import OutputBag, Publication


def test_each_reader_gets_every_message_and_the_digest_is_the_files(tmp_path, rng):
    bag = OutputBag(tmp_path)
    expected = []
    for time, count in enumerate([0, 3, 100_000, 7, 6000, 200_000, *[1] * 10], start=1):
        header = geometry.header(time, "f" * time)
        cloud = clouds.cloud_fields(header, clouds.xyz_columns(rng.random((count, 3), np.float32)))
        publications = [
            Publication("/now", Output(CLOUD_TYPE), cloud, None),
            Publication("/later", Output(CLOUD_TYPE), cloud.copy, None),
            Publication("/pose", Output(POSE_TYPE, latched=True), {"header": header}, None),
        ]
        bag.add(publications, time)
        for topic, output, message, _ in publications:
            built = types.build(output.type, message() if callable(message) else message)
            expected.append((topic, time, bytes(types.ros2().serialize_cdr(built, output.type))))
    bag.close()

    path = tmp_path / "bag/bag.mcap"
    assert bag.digest == digest_of(path)
    for reader in (SeekingReader, NonSeekingReader):
        with path.open("rb") as file:
            messages = reader(file, validate_crcs=True).iter_messages()
            assert [(c.topic, m.log_time, m.data) for _, c, m in messages] == expected
    for source in (path.parent, path):
        with AnyReader([source]) as reader:
            assert [(c.topic, time, data) for c, time, data in reader.messages()] == expected
            assert (reader.start_time, reader.message_count) == (1, len(expected))
            [qos] = reader.topics["/pose"].connections[0].ext.offered_qos_profiles
            assert qos.durability is QosDurability.TRANSIENT_LOCAL


def test_a_process_writes_the_same_bag_as_threads_do(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(report, "_image", lambda *_: "")  # drawing takes most of a run's time
    monkeypatch.chdir(tmp_path)
    np.save("map.npy", small_world.yard(40_000))
    scans = [small_world.cloud(i, points=small_world.scan(i, 6000)) for i in range(3)]
    write_bag(Path("in.bag"), [small_world.tf("/tf_static", "base_link", "lidar"), *scans])
    options = ("in.bag", "--map", "map.npy", "--initial-pose", "0 0 0", "--model", "starter")
    assert small_world.run("replay", *options, "--out", "threads") == 0
    monkeypatch.setattr(run, "_LONG_RUN", 0)
    monkeypatch.setattr(run, "_MANY_CORES", 0)
    assert small_world.run("replay", *options, "--out", "process") == 0
    digest = results.read_summary(Path("process"))["files"]["bag/bag.mcap"]
    assert digest == digest_of(Path("process/bag/bag.mcap"))
    assert digest == digest_of(Path("threads/bag/bag.mcap"))


def test_a_killed_process_leaves_no_bag_and_says_so(tmp_path):
    bag = BagProcess().open(tmp_path)
    bag._process.kill()
    with pytest.raises(OSError, match="the process that writes the bag was killed"):
        bag.close()
    assert not list(tmp_path.iterdir())


def test_a_bug_on_another_thread_is_raised_and_leaves_no_bag(tmp_path):
    bag = OutputBag(tmp_path)
    bag.add([Publication("/later", Output(CLOUD_TYPE), lambda: 1 / 0, None)], 1)
    with pytest.raises(ZeroDivisionError):
        bag.close()
    assert not list(tmp_path.iterdir())
